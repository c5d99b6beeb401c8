"""What the back end needs from a GPU. `driver` supplies it from a real one, `simulator` without."""

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from nbmlp.backends.cuda.records import Geometry, Recipe
from nbmlp.backends.interface import DeviceError


class Gemm(NamedTuple):
    """The arguments of BLAS's column-major ``c = op(a) @ op(b)``. Leading sizes count elements.

    `precision` is float64, float32, tf32, or bfloat16, in which `a` and `b` are then stored.
    """

    transpose_a: bool
    transpose_b: bool
    m: int
    n: int
    k: int
    a: int
    lda: int
    b: int
    ldb: int
    c: int
    ldc: int
    precision: str


class Stream(Protocol):
    """An ordered queue of work on a device, and the memory that was allocated through it."""

    def allocate(self, n_bytes: int) -> int:
        """Return the address of zeroed memory, aligned to 256 bytes."""

    def free(self, address: int) -> None: ...

    def clear(self, address: int, n_bytes: int) -> None: ...

    def upload(self, address: int, array: NDArray[Any]) -> None:
        """Copy a contiguous array to the device, after the work that is queued."""

    def download(self, array: NDArray[Any], address: int) -> None:
        """Fill a contiguous array from the device, after the work that is queued."""

    def launch(
        self, recipe: Recipe, n_blocks: int, arguments: Sequence[int], n_teams: int = 1
    ) -> None:
        """Queue a kernel with `n_blocks` for each team. A ``steps`` kernel's all run at once."""

    def multiply(self, gemm: Gemm) -> None: ...

    def capture(self, queue_work: Callable[[], None]) -> Callable[[], None]:
        """Record some launches and products, and return a function that queues them again."""

    def wait(self) -> None: ...

    def close(self) -> None:
        """Free everything."""


class Device(Protocol):
    """One GPU."""

    name: str
    compute_capability: tuple[int, int]
    n_multiprocessors: int
    n_bytes: int

    def geometry(self, dtype: np.dtype[Any]) -> Geometry: ...

    def prepare(self, recipe: Recipe) -> int:
        """Load a kernel. Return how many of its blocks can run at once: 0 if that cannot be had."""

    def adopt(self, address: int, stream: int | None) -> None:
        """Check that another library's array is on this device, and wait until it is written."""

    def open_stream(self) -> Stream: ...


def get_device(number: int) -> Device:
    """Return a GPU, or the simulator if ``NUMBA_ENABLE_CUDASIM`` is 1.

    Raises
    ------
    DeviceError
        If there is no such GPU, with the remedy.
    """
    return _device(number, is_simulated())


def is_simulated() -> bool:
    return os.environ.get("NUMBA_ENABLE_CUDASIM") == "1"


@functools.cache
def _device(number: int, simulated: bool) -> Device:
    if simulated:
        from nbmlp.backends.cuda.simulator import SimulatedDevice

        return SimulatedDevice(number)
    try:
        from nbmlp.backends.cuda.driver import GPU
    except ImportError as error:
        raise DeviceError(missing_extra(error)) from error
    return GPU(number)


def missing_extra(error: Exception) -> str:
    return (
        f"device='cuda' needs packages that are not installed ({error}). Install nbmlp with its "
        "`cuda` extra, or `cuda12` for a driver older than CUDA 13; or use device='cpu'."
    )
