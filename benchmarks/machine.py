"""The hardware and software that a run was measured on."""

import contextlib
import platform
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path

import joblib

from benchmarks.peers import PEERS

_PACKAGES: tuple[str, ...] = (
    "nbmlp",
    "numba",
    "llvmlite",
    "numpy",
    "scipy",
    "scikit-learn",
    "numba-cuda",
)
_PACKAGES += "catboost", "pytabkit", "onnxruntime"


def describe_run(threads: int) -> dict[str, object]:
    """Return what every saved record begins with: the date, the machine and the thread limit."""
    date = datetime.now(UTC).isoformat(timespec="seconds")
    return {"date": date, "machine": describe_machine(), "threads": threads}


def describe_machine() -> dict[str, object]:
    """Return the processor, its usable cores, the system and the installed versions."""
    versions = {"python": platform.python_version()}
    for package in (*_PACKAGES, *(name for peer in PEERS.values() for name in peer.packages)):
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return {
        "processor": processor_name(),
        "logical_cores": joblib.cpu_count(),
        "physical_cores": joblib.cpu_count(only_physical_cores=True),
        "system": platform.platform(),
        "versions": versions,
    }


def processor_name() -> str:
    """Return the processor's model, which `platform` does not give on Linux."""
    with contextlib.suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
