"""NVIDIA's compiler and assembler: their versions, their failures, and assembling PTX.

They come from separate packages, which other libraries pin, so their versions often differ. This
module can be imported without any of them, and imports Numba only after a failure.
"""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator
from importlib import metadata
from pathlib import Path

from nbmlp.backends.cuda.records import Recipe
from nbmlp.backends.interface import DeviceError, DeviceMemoryError
from nbmlp.backends.interrupts import deferred_interrupt
from nbmlp.graph.scalars import Scalar, scalars_in
from nbmlp.graph.tracing import FormulaError

_PTX_VERSION = re.compile(r"^\.version \S+", re.MULTILINE)
_NEWEST_ACCEPTED = re.compile(r"Unsupported \.version \S+; current version is '([\d.]+)'")
_MISSING = "not installed"
_EMPTY_MODULE = b"""
target triple = "nvptx64-nvidia-cuda"
target datalayout = "e-i64:64-i128:128-v16:16-v32:32-n16:32:64"
!nvvmir.version = !{!0}
!0 = !{i32 2, i32 0}
"""


class _LinkerError(Exception):
    """nvJitLink has refused some PTX. The message has its log."""


def assemble(ptx: str, capability: tuple[int, int]) -> bytes:
    """Turn PTX into a binary, even if it comes from an NVVM that is newer than nvJitLink.

    Installing PyTorch can lower nvJitLink and leave NVVM, which marks all its output with its own
    version of PTX. The kernels need nothing so new, and an instruction that does is still refused.
    """
    try:
        return _link(ptx, capability)
    except _LinkerError as error:
        accepted = _NEWEST_ACCEPTED.search(str(error))  # nvJitLink gives this nowhere else
        if not accepted:
            raise
    return _link(_PTX_VERSION.sub(f".version {accepted[1]}", ptx, count=1), capability)


def _link(ptx: str, capability: tuple[int, int]) -> bytes:
    from cuda.bindings import nvjitlink

    source = ptx.encode()
    linker = nvjitlink.create(1, ["-arch=sm_{}{}".format(*capability)])
    try:
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, source, len(source), "nbmlp")
        nvjitlink.complete(linker)
        binary = bytearray(nvjitlink.get_linked_cubin_size(linker))
        nvjitlink.get_linked_cubin(linker, binary)
    except nvjitlink.nvJitLinkError as error:
        log = bytearray(nvjitlink.get_error_log_size(linker))
        nvjitlink.get_error_log(linker, log)
        text = log.rstrip(b"\0").decode(errors="replace")
        raise _LinkerError(f"{error}\n{text}") from None
    finally:
        nvjitlink.destroy(linker)
    return bytes(binary)


@contextlib.contextmanager
def reporting(problem: str) -> Iterator[None]:
    """Turn any error into a `DeviceError` with the `problem`, the error's log and the versions."""
    try:
        yield
    except (DeviceMemoryError, FormulaError):
        raise
    except Exception as error:
        kind = "" if isinstance(error, DeviceError | _LinkerError) else f"{type(error).__name__}: "
        listed = ", ".join(f"{name} {version}" for name, version in versions().items())
        raise DeviceError(
            f"{problem} Install nbmlp again with its `cuda` extra, or `cuda12` for a driver older "
            "than CUDA 13; or use device='cpu'. If that does not help, report this message.\n"
            f"{kind}{str(error).strip()}\nVersions: {listed}"
        ) from error


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """Report a CUDA package that is missing, or that does not suit the others."""
    try:
        with deferred_interrupt():
            yield
    except ModuleNotFoundError as error:
        raise DeviceError(
            f"device='cuda' needs packages that are not installed ({error}). Install nbmlp with "
            "its `cuda` extra, or `cuda12` for a driver older than CUDA 13; or use device='cpu'."
        ) from error
    except Exception:
        with reporting("The CUDA packages could not be imported."):
            raise


@contextlib.contextmanager
def compiling(recipe: Recipe, capability: tuple[int, int]) -> Iterator[None]:
    """Report a failure to import the compiler, or to compile or assemble a recipe.

    Raises
    ------
    FormulaError
        If a function that the user gave to `nbmlp.elementwise` is at fault.
    DeviceError
        Otherwise.
    """
    scalars = [scalar for formula in recipe.formulas for scalar in scalars_in(formula).values()]
    with reporting("A CUDA kernel for sm_{}{} could not be compiled.".format(*capability)):
        try:
            yield
        except Exception:
            fault = functools.partial(_fault_in, dtype=recipe.dtype.name, capability=capability)
            # A toolchain that cannot compile the simplest function would fail on any other.
            for scalar in scalars if scalars and not fault(lambda x: x) else ():
                if error := fault(scalar):
                    problem = f"Numba cannot compile it for a GPU: {error}"
                    raise FormulaError.about(scalar, problem) from None
            raise


def _fault_in(scalar: Scalar, dtype: str, capability: tuple[int, int]) -> Exception | None:
    """Compile and assemble a function alone, and return the error if there is one."""
    try:
        from numba import cuda

        ptx, _ = cuda.compile_ptx(scalar, f"{dtype}({dtype})", device=True, cc=capability)
        assemble(ptx, capability)
    except Exception as error:
        return error
    return None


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
