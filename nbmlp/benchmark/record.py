"""Timings, and the hardware and software that they were measured on, for JSON."""

import contextlib
import platform
import statistics
from collections.abc import Iterable
from dataclasses import asdict
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path

from nbmlp.backends.cpu.target import host
from nbmlp.benchmark.timing import Race

_PACKAGES = "nbmlp", "numba", "llvmlite", "numpy", "scipy", "scikit-learn", "numba-cuda"


def run_record(threads: int, more_packages: Iterable[str] = ()) -> dict[str, object]:
    """Return what every saved record begins with: the date, the machine and the thread limit."""
    from joblib import cpu_count

    versions = {"python": platform.python_version()}
    for package in (*_PACKAGES, *more_packages):
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    machine = {
        "processor": processor_name(),
        "instruction_set": host().instruction_set.name,
        "logical_cores": cpu_count(),
        "physical_cores": cpu_count(only_physical_cores=True),
        "system": platform.platform(),
        "versions": versions,
    }
    date = datetime.now(UTC).isoformat(timespec="seconds")
    return {"date": date, "machine": machine, "threads": threads}


def processor_name() -> str:
    """Return the processor's model, which `platform` does not give on Linux."""
    with contextlib.suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def race_record(race: Race) -> dict[str, object]:
    """Return a race's shape and every fit, for JSON."""
    contestants = {
        name: {
            "microseconds_per_step": statistics.median(race.step_times(name)),
            "ratio": race.ratio(name),
            "fits": [fit._asdict() for fit in fits],
        }
        for name, fits in race.fits.items()
    }
    record = {**asdict(race.job.shape), "contestants": contestants}
    if race.job.gpu is not None:
        best = race.best_peer()
        record |= {
            "device": race.job.device,
            "precision": race.job.precision,
            "best_peer": best,
            "best_peer_ratio": None if best is None else race.ratio(best),
        }
    return record
