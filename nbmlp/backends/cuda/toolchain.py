"""NVIDIA's compiler and assembler: their versions, their failures, and assembling PTX.

They come from separate packages, which other libraries pin, so their versions often differ. This
module imports no Numba, and can be imported without any of them.
"""

import contextlib
import functools
import re
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

_MISSING = "not installed"
_EMPTY_MODULE = b"""
target triple = "nvptx64-nvidia-cuda"
target datalayout = "e-i64:64-i128:128-v16:16-v32:32-n16:32:64"
!nvvmir.version = !{!0}
!0 = !{i32 2, i32 0}
"""


@functools.cache
def compiler_versions() -> dict[str, str]:
    """Give the version of each package and library that turns a kernel into a binary."""
    return {
        "numba-cuda": _packages("numba-cuda"),
        "cuda-bindings": _packages("cuda-bindings"),
        "NVVM": _library(_nvvm_release, "nvidia-nvvm", "nvidia-cuda-nvcc-cu12"),
        "nvJitLink": _library(_linker_release, "nvidia-nvjitlink", "nvidia-nvjitlink-cu12"),
    }


def versions() -> dict[str, str]:
    """Give the version of everything that a GPU needs, or why it has none."""
    return {
        "numba": _packages("numba"),
        **compiler_versions(),
        "cuda-core": _packages("cuda-core"),
        "cuda-pathfinder": _packages("cuda-pathfinder"),
        "nvmath-python": _packages("nvmath-python"),
        "cuBLAS": _packages("nvidia-cublas", "nvidia-cublas-cu12"),
        "driver": _library(_driver_release),
    }


def _installed(names: tuple[str, ...]) -> list[str]:
    found = []
    for name in names:
        with contextlib.suppress(metadata.PackageNotFoundError):
            found.append(metadata.version(name))
    return found


def _packages(*names: str) -> str:
    return " and ".join(_installed(names)) or _MISSING


def _library(release: Callable[[], str], *packages: str) -> str:
    """Ask the library itself, as the one that is loaded may be the system's and not a package's."""
    try:
        loaded = release()
    except Exception as error:
        loaded = f"cannot be loaded: {type(error).__name__}"
    installed = _installed(packages)
    if installed in ([], [loaded]):
        return loaded
    return f"{loaded} (package {' and '.join(installed)})"


def _nvvm_release() -> str:
    """NVVM's own version has been 2.0 for years. Only the header of its output gives CUDA's."""
    from cuda.bindings import nvvm

    program = nvvm.create_program()
    try:
        nvvm.add_module_to_program(program, _EMPTY_MODULE, len(_EMPTY_MODULE), "empty")
        nvvm.compile_program(program, 0, [])
        ptx = bytearray(nvvm.get_compiled_result_size(program))
        nvvm.get_compiled_result(program, ptx)
    finally:
        nvvm.destroy_program(program)
    release = re.search(r"release [\d.]+, V([\d.]+)", ptx.decode())
    return release[1] if release else "unknown"


def _linker_release() -> str:
    from cuda.bindings import nvjitlink

    return "{}.{}".format(*nvjitlink.version())


def _driver_release() -> str:
    from cuda.bindings import driver

    status, number = driver.cuDriverGetVersion()
    if status != driver.CUresult.CUDA_SUCCESS:
        return status.name
    release = f"for CUDA {number // 1000}.{number % 1000 // 10}"
    with contextlib.suppress(OSError):  # only Linux has this file
        if own := re.search(r" (\d+\.[\d.]+) ", Path("/proc/driver/nvidia/version").read_text()):
            return f"{own[1]}, {release}"
    return release
