"""What the back end needs from a GPU. `driver` supplies it from a real one, `simulator` without."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from nbmlp.backends.cuda.records import Geometry, Recipe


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

    @property
    def is_idle(self) -> bool:
        """Whether nothing has been queued since the last `wait` that succeeded."""

    def allocate(self, n_bytes: int) -> int:
        """Return the address of zeroed memory, aligned to 256 bytes."""

    def free(self, address: int) -> None: ...

    def clear(self, address: int, n_bytes: int) -> None: ...

    def upload(self, address: int, array: NDArray[Any]) -> None:
        """Queue a copy of a contiguous array to the device. It must not change before `wait`."""

    def download(self, array: NDArray[Any], address: int) -> None:
        """Queue a copy from the device into a contiguous array, which is ready after `wait`."""

    def launch(
        self, recipe: Recipe, n_blocks: int, arguments: Sequence[int], n_teams: int = 1
    ) -> None:
        """Queue a kernel with `n_blocks` for each team. A ``steps`` kernel's all run at once."""

    def multiply(self, gemm: Gemm) -> None: ...

    def capture(self, queue_work: Callable[[], None]) -> Callable[[], None]:
        """Record some launches and products, and return a function that queues them again."""

    def wait(self) -> None:
        """Wait for the queued work. If there is none, this costs nothing."""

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
