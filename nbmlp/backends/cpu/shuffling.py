"""Shuffling rows without the GIL, for which many fits at once would otherwise queue."""

import ctypes

import numpy as np
from numpy.typing import NDArray

from nbmlp.backends.cpu.library import kernel_address
from nbmlp.backends.cpu.records import DRAWS_AT_ONCE

_SHUFFLE = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 2, *[ctypes.c_void_p] * 3)
_FEW = 1024  # rows, which NumPy shuffles in the time that it takes to call a kernel


def shuffle(order: NDArray[np.int64], random_state: np.random.RandomState) -> None:
    """Do exactly what ``random_state.shuffle(order)`` does, to a contiguous array."""
    address = kernel_address("shuffle")  # now, so that no later fit compiles
    if not _FEW < len(order) < 2**32 or type(random_state) is not np.random.RandomState:
        random_state.shuffle(order)
        return
    source, partners = random_state._bit_generator, np.empty(DRAWS_AT_ONCE, np.int64)
    generator = source.ctypes.next_uint32, source.ctypes.state
    with source.lock:
        _SHUFFLE(address)(order.ctypes.data, len(order), *generator, partners.ctypes.data)
