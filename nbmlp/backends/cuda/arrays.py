"""Other libraries' arrays that are already on a GPU."""

import contextlib
import dataclasses
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbmlp.backends.cuda.interface import Device


@dataclasses.dataclass(frozen=True)
class DeviceArray:
    """What ``__cuda_array_interface__`` says of an array, which `owner` keeps alive.

    Attributes
    ----------
    stored : dtype
        The type of its elements.
    dtype : dtype
        The type that kernels convert those to as they read them.
    is_ready : bool
        Whether this call has already waited for its owner to write it.
    """

    owner: Any
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    stream: int | None
    stored: np.dtype[Any]
    dtype: np.dtype[Any]
    is_ready: bool = False

    @classmethod
    def of(cls, array: Any) -> "DeviceArray":
        interface = array.__cuda_array_interface__
        if interface.get("mask") is not None:
            raise ValueError("A masked GPU array cannot be used; fill in its missing values first.")
        shape, dtype = tuple(map(int, interface["shape"])), np.dtype(interface["typestr"])
        row_major = [dtype.itemsize * math.prod(shape[i + 1 :]) for i in range(len(shape))]
        strides = tuple(map(int, interface.get("strides") or row_major))
        address, stream = interface["data"][0], interface.get("stream")
        return cls(array, address, shape, strides, stream, dtype, dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def read_as(self, dtype: Any) -> "DeviceArray":
        """Check that kernels can read this array where it lies, as numbers of `dtype`."""
        if self.stored not in (np.float32, np.float64):
            raise ValueError(f"X on a GPU must be float32 or float64, not {self.stored}; cast it.")
        if any(n % self.stored.itemsize for n in (self.address, *self.strides)):
            raise ValueError("X on a GPU must be aligned to its elements; copy it.")
        return dataclasses.replace(self, dtype=np.dtype(dtype))

    def to_host(self, device: Device) -> NDArray[Any]:
        """Copy the array, with the gaps between its elements."""
        if 0 in self.shape:
            return np.empty(self.shape, self.stored)
        reaches = [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]
        before = -sum(reach for reach in reaches if reach < 0)
        memory = np.empty(sum(map(abs, reaches)) + self.stored.itemsize, np.uint8)
        device.adopt(self.address, self.stream)
        with contextlib.closing(device.open_stream()) as stream:
            stream.download(memory, self.address - before)
            stream.wait()
        return np.ndarray(self.shape, self.stored, memory, before, self.strides)
