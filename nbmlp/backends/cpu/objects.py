"""Where CPython and NumPy keep the fields of a tuple and an array, which one kernel reads.

Python calls that kernel as it does its own built-in functions.
"""

import ctypes
import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

_WORD = 8
_HEADER = object.__basicsize__
TYPE = _HEADER - _WORD  # of any object
LENGTH, ITEMS = _HEADER, tuple.__basicsize__  # of a tuple
DATA, NDIM, SHAPE, STRIDES, DESCR = (_HEADER + offset for offset in (0, 8, 16, 24, 40))
CHARACTER, BYTE_ORDER = _HEADER + 9, _HEADER + 10  # of a dtype
_ONE_ARGUMENT = 8  # CPython's METH_O


@functools.cache
def has_known_layout() -> bool:
    """Tell whether real objects have their fields at those offsets."""
    if sys.implementation.name != "cpython" or ctypes.sizeof(ctypes.c_void_p) != _WORD:
        return False  # `id` may not be an address
    matrix, vector = np.empty((3, 7), np.float32)[:, 1:6], np.empty(9, np.float64)
    arrays: tuple[NDArray[Any], ...] = matrix, vector
    return (
        _word(id(arrays) + LENGTH) == len(arrays)
        and all(_word(id(arrays) + ITEMS + i * _WORD) == id(a) for i, a in enumerate(arrays))
        and all(map(_is_laid_out, arrays))
    )


class _Method(ctypes.Structure):
    """CPython's ``PyMethodDef``."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("address", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


@functools.cache  # a function does not keep its definition alive
def _method_at(address: int) -> _Method:
    return _Method(b"kernel", address, _ONE_ARGUMENT, None)


def as_builtin(address: int, first: object) -> Callable[[Any], Any]:
    """Make a function of one object from a kernel that takes `first` and that, and returns a third.

    A call through ctypes takes a third of a microsecond longer. The GIL is kept.
    """
    kind = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    new = kind(("PyCFunction_NewEx", ctypes.pythonapi))
    return new(ctypes.addressof(_method_at(address)), first, None)


def _word(address: int) -> int:
    return ctypes.c_int64.from_address(address).value


def _is_laid_out(array: NDArray[Any]) -> bool:
    """Check an array's fields. A pointer is followed only after all the rest have agreed."""
    at, descr = id(array), id(array.dtype)
    shape, strides = _word(at + SHAPE), _word(at + STRIDES)
    return (
        _word(at + TYPE) == id(np.ndarray)
        and _word(at + DATA) == array.ctypes.data
        and _word(at + DESCR) == descr
        and ctypes.c_int32.from_address(at + NDIM).value == array.ndim
        and ctypes.string_at(descr + CHARACTER, 1) == array.dtype.char.encode()
        and ctypes.string_at(descr + BYTE_ORDER, 1) == b"="
        and strides == shape + array.ndim * _WORD  # NumPy allocates the two together
        and tuple(_word(shape + i * _WORD) for i in range(array.ndim)) == array.shape
        and tuple(_word(strides + i * _WORD) for i in range(array.ndim)) == array.strides
    )
