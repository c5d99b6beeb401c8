"""Tracing the NumPy functions that never hand a call to their arguments.

``np.ones(z.shape)`` and ``np.maximum.reduce([a, b])`` convert their arguments at once, so a symbol
cannot take the call over. A formula that fails is therefore run again as a copy, in which the
names that it reads give substitutes. NumPy is not patched, because other threads are using it.
"""

import contextlib
import functools
import sys
from collections.abc import Callable
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from nbmlp.graph import curves, vocabulary
from nbmlp.graph.symbols import Symbol, Width, lift

_NOT_COPIED = sys.stdlib_module_names | {"numpy", "scipy", "numba"}


def _symbols(*values: Any) -> list[Symbol]:
    """Find the symbols among some values, and in those that are lists or tuples."""
    items = [x for v in values for x in (v if isinstance(v, list | tuple) else [v])]
    return [item for item in items if isinstance(item, Symbol)]


def _full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    lengths = tuple(shape) if isinstance(shape, list | tuple) else (shape,)
    widths = [length.symbol for length in lengths if isinstance(length, Width)]
    graph = _symbols(lengths, fill_value, widths)[0].graph
    value = lift(graph, fill_value)
    return value.astype(value.dtype if dtype is None else dtype).broadcast_to(lengths)


def _as_array(a: Any, dtype: Any = None) -> Any:
    if not isinstance(a, Symbol):
        return np.asarray(a)  # which refuses a list of symbols
    return a if dtype is None or dtype == a.dtype else a.astype(dtype)


def _reduce(ufunc: np.ufunc, a: Any, axis: Any = 0) -> Any:
    """Reduce a list of values as if it were stacked along a new first axis."""
    if axis not in (0, None):
        raise ValueError(
            "a list of traced values can be reduced only with axis=0 or None; "
            "for another axis, join them with np.column_stack"
        )
    graph = _symbols(a)[0].graph
    items = [lift(graph, item) for item in a]
    if ufunc in (np.add, np.multiply):  # these count truth values
        items = [item.astype(float) for item in items]
    result = functools.reduce(ufunc, items[1:], items[0].copy())
    return ufunc.reduce(result, None) if axis is None and result.ndim else result


def _of_list(ufunc: np.ufunc) -> Callable[..., Any]:
    return lambda a, axis=None: _reduce(ufunc, a, axis)


def _mean(a: Any, axis: Any = None) -> Any:
    mean = _reduce(np.add, a, 0 if axis is None else axis) / len(a)
    return mean.mean() if axis is None else mean


def _has_symbol(*args: Any, **options: Any) -> bool:
    return bool(_symbols(*args, *options.values()))


def _has_traced_shape(shape: Any = None, *args: Any, **options: Any) -> bool:
    """`W.shape` holds no symbol, but ``+=`` can add one to ``np.zeros(W.shape)`` only if traced."""
    is_of_matrix = isinstance(shape, tuple) and list(map(type, shape)) == [Width, Width]
    return is_of_matrix or _has_symbol(shape, *args, **options)


def _has_list(a: Any = None, *args: Any, **options: Any) -> bool:
    return isinstance(a, list | tuple) and _has_symbol(a)


def _substitute(original: Any, applies: Callable[..., bool], composition: Any) -> Any:
    """Make a function that leaves a call to NumPy unless `applies` is true of its arguments."""

    def call(*args: Any, **options: Any) -> Any:
        if applies(*args, **options):
            return vocabulary.call(original, composition, args, options)
        return original(*args, **options)

    return call


_TABLE: list[tuple[Any, Callable[..., bool], Callable[..., Any]]] = [
    (np.full, _has_traced_shape, _full),
    (np.ones, _has_traced_shape, lambda shape, dtype=None: _full(shape, 1, dtype)),
    (np.zeros, _has_traced_shape, lambda shape, dtype=None: _full(shape, 0, dtype)),
    (np.empty, _has_traced_shape, lambda shape, dtype=None: _full(shape, 0, dtype)),
    (np.broadcast_to, _has_symbol, lambda array, shape: _full(shape, array)),
    (np.asarray, _has_symbol, _as_array),
    (np.asanyarray, _has_symbol, _as_array),
    (np.array, _has_symbol, lambda object, dtype=None: _as_array(object, dtype).copy()),
    (np.sum, _has_list, _of_list(np.add)),
    (np.prod, _has_list, _of_list(np.multiply)),
    (np.max, _has_list, _of_list(np.maximum)),
    (np.amax, _has_list, _of_list(np.maximum)),
    (np.min, _has_list, _of_list(np.minimum)),
    (np.amin, _has_list, _of_list(np.minimum)),
    (np.mean, _has_list, _mean),
    (np.interp, _has_symbol, curves.interp),
    (np.polyval, _has_symbol, curves.polyval),
    (np.polynomial.polynomial.polyval, _has_symbol, lambda x, c: curves.polyval(c[::-1], x)),
]
_SUBSTITUTES = {id(row[0]): _substitute(*row) for row in _TABLE}  # a global may be unhashable


class _Module:
    """A module whose attributes are substituted."""

    def __init__(self, module: ModuleType) -> None:
        self.__module = module

    def __getattr__(self, name: str) -> Any:
        return substituted(getattr(self.__module, name))


class _Ufunc:
    """A ufunc whose `reduce` takes a list of symbols."""

    def __init__(self, ufunc: np.ufunc) -> None:
        self.__ufunc = ufunc
        self.reduce = _substitute(ufunc.reduce, _has_list, functools.partial(_reduce, ufunc))

    def __call__(self, *args: Any, **options: Any) -> Any:
        return self.__ufunc(*args, **options)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__ufunc, name)


class _Globals(dict[str, Any]):
    """A function's globals, each substituted as it is read."""

    def __getitem__(self, name: str) -> Any:
        return substituted(super().__getitem__(name))


def substituted(value: Any, copies: dict[Any, Any] | None = None) -> Any:
    """Give what a formula should see in place of a value: usually the value itself.

    `copies` holds the functions that are being copied, because a closure may hold itself.
    """
    if id(value) in _SUBSTITUTES:
        return _SUBSTITUTES[id(value)]
    if isinstance(value, ModuleType):
        return _Module(value)
    if isinstance(value, np.ufunc) and value.nin == 2:
        return _Ufunc(value)
    if isinstance(value, MethodType):
        return MethodType(substituted(value.__func__, copies), value.__self__)
    if isinstance(value, functools.partial):
        return functools.partial(substituted(value.func, copies), *value.args, **value.keywords)
    if isinstance(value, FunctionType) and _is_users(value):
        return _copy(value, copies or {})
    return value


def _is_users(function: FunctionType) -> bool:
    module = function.__globals__.get("__name__", "")
    return module.partition(".")[0] not in _NOT_COPIED and not module.startswith("nbmlp.graph.")


def _copy(function: FunctionType, copies: dict[Any, Any]) -> FunctionType:
    if function in copies:
        return copies[function]
    cells = tuple(CellType() for _ in function.__closure__ or ())
    names = _Globals(function.__globals__)
    copy = FunctionType(function.__code__, names, function.__name__, function.__defaults__, cells)
    copy.__kwdefaults__ = function.__kwdefaults__
    copy.__dict__ = function.__dict__
    copies[function] = copy
    for cell, original in zip(cells, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # a variable that is not yet assigned stays so
            cell.cell_contents = substituted(original.cell_contents, copies)
    return copy
