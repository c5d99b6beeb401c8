"""Encoding a table's numbers in one call, where NumPy would take thirty."""

import ctypes
import functools
from typing import Any

from numpy.typing import NDArray

from nbmlp.backends.cpu.library import kernel_address


@functools.cache
def _kernel() -> Any:
    return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 7)(kernel_address("encoding"))


def encode(columns: NDArray[Any], knots: NDArray[Any], X: NDArray[Any], out: NDArray[Any]) -> None:
    """Run `kernels.encoding`. Every array is C-ordered, but `out` may be some columns of one."""
    assert X.shape == (len(columns), len(out))
    assert X.flags.c_contiguous
    tables = columns.ctypes.data, len(columns), knots.ctypes.data
    _kernel()(*tables, X.ctypes.data, len(out), out.ctypes.data, out.strides[0])
