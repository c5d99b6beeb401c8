"""Encoding a table's numbers in one call, where NumPy would take thirty."""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbmlp.backends.cpu.library import kernel_address
from nbmlp.backends.cpu.records import ENCODED_AT_ONCE

_SCRATCH = np.zeros(ENCODED_AT_ONCE)


@functools.cache
def _kernel() -> Any:
    return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 7)(kernel_address("encoding"))


def encode(columns: NDArray[Any], knots: NDArray[Any], X: Sequence[Any], out: NDArray[Any]) -> None:
    """Run `kernels.encoding` on a list of columns. `out` may be some columns of a matrix."""
    values = np.concatenate([*X, _SCRATCH], dtype=float)
    assert len(values) == len(columns) * len(out) + ENCODED_AT_ONCE
    tables = columns.ctypes.data, len(columns), knots.ctypes.data
    _kernel()(*tables, values.ctypes.data, len(out), out.ctypes.data, out.strides[0])
