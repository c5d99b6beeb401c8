"""Where a model runs, and opening a workspace there."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from nbmlp.backends.cpu.workspace import CPUWorkspace
from nbmlp.backends.cuda.device import get_device
from nbmlp.backends.interface import Workspace

PRECISIONS = "full", "tf32", "bfloat16"


class Placement(NamedTuple):
    """A device and how to use it.

    Attributes
    ----------
    gpu : int or None
        The GPU's number, or None for the CPU.
    precision : str
        On a GPU, the least precision that a product may give its float32 factors.
    n_jobs : int or None
        On the CPU, the most threads to use.
    keeper : object
        On a GPU, a model for which a workspace's memory is kept between calls, or None.
    """

    gpu: int | None = None
    precision: str = "full"
    n_jobs: int | None = None
    keeper: object = None

    @classmethod
    def parse(cls, device: Any, precision: Any = "full", n_jobs: int | None = None) -> "Placement":
        match = isinstance(device, str) and re.fullmatch(r"cpu|cuda(?::([0-9]{1,9}))?", device)
        if not match:
            raise ValueError(f"device must be 'cpu', 'cuda' or such as 'cuda:1', got {device!r}.")
        if precision not in PRECISIONS:
            raise ValueError(f"precision must be one of {PRECISIONS}, got {precision!r}.")
        return cls(None if device == "cpu" else int(match[1] or 0), precision, n_jobs)

    def most_at_once(self, n_cores: int) -> int:
        """Count the fits that can run side by side."""
        return n_cores if self.gpu is None else get_device(self.gpu).n_multiprocessors

    def open(self, dtype: Any, sizes: Mapping[str, int]) -> Workspace:
        """Open a workspace.

        Raises
        ------
        DeviceError
            If the GPU cannot be used. The CPU never stands in for it.
        """
        if self.gpu is None:
            return CPUWorkspace(dtype, sizes, self.n_jobs)
        if self.precision != "full" and np.dtype(dtype) != np.float32:
            raise ValueError(f"precision={self.precision!r} needs dtype='float32', not {dtype}.")
        from nbmlp.backends.cuda.workspace import CUDAWorkspace

        return CUDAWorkspace(get_device(self.gpu), dtype, sizes, self.precision, self.keeper)
