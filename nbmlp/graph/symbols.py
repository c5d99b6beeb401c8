"""The stand-in for an array that a formula is called with. NumPy calls on it add graph nodes."""

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from nbmlp.graph import reductions, vocabulary
from nbmlp.graph.broadcasting import broadcast, constant_array, describe, matrix_product
from nbmlp.graph.nodes import BATCH, ONE, SCALAR, Graph, Node
from nbmlp.graph.remedies import name_of, unsupported

_COMPARISONS = frozenset({"greater", "greater_equal", "equal", "not_equal"})
_SELECTIONS = frozenset({"where", "maximum", "minimum", "absolute", "stop"})  # they keep the type
_MATRIX, _COLUMN, _ROW = (0, 1), (0,), (1,)


class NotRealError(TypeError):
    """Something asked a symbol for its numbers, which do not exist yet."""


def _method(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *args, **options: function(self, *args, **options)


class Symbol(np.lib.mixins.NDArrayOperatorsMixin):
    """A traced array.

    Parameters
    ----------
    graph : Graph
        Where new nodes go.
    node : Node
        The value, which is always 2-D.
    dims : tuple of int
        Which of the node's dimensions NumPy would show: a sum over each row without `keepdims`
        is a column node that shows only dimension 0.
    boolean : bool
        Whether NumPy would hold truth values, for which ``+`` means "or".
    """

    def __init__(
        self, graph: Graph, node: Node, dims: tuple[int, ...] = _MATRIX, boolean: bool = False
    ) -> None:
        self.graph, self.node, self.dims, self.boolean = graph, node, dims, boolean
        self._shares_memory = False  # in NumPy, as a slice and its source do

    # ---- NumPy's protocols

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **options: Any) -> Any:
        if "out" in options and isinstance(options["out"][0], Symbol):
            (out,) = options.pop("out")
            return out._overwrite(self.__array_ufunc__(ufunc, method, *args, **options))
        if "out" in options:
            raise TypeError(
                "a real array cannot hold a traced value; write a = a + b in place of a += b"
            )
        if method == "reduce" and ufunc in vocabulary.REDUCTIONS:
            return vocabulary.call(ufunc.reduce, vocabulary.REDUCTIONS[ufunc], args, options)
        if method != "__call__":
            raise unsupported(f"{name_of(ufunc)}.{method}")
        if options:
            raise TypeError(
                f"call {name_of(ufunc)} without keyword arguments; "
                "choose elements with np.where, and use its result"
            )
        if ufunc is np.matmul:
            return _matmul(self.graph, *args)
        symbols = [lift(self.graph, arg) for arg in args]
        if ufunc in vocabulary.BOOLEAN_UFUNCS and all(symbol.boolean for symbol in symbols):
            return vocabulary.BOOLEAN_UFUNCS[ufunc](*symbols)
        if ufunc not in vocabulary.UFUNCS:
            raise unsupported(name_of(ufunc))
        return vocabulary.UFUNCS[ufunc](*symbols)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function not in vocabulary.FUNCTIONS:
            raise unsupported(name_of(function))
        return vocabulary.call(function, vocabulary.FUNCTIONS[function], args, options)

    def __operation__(self, name: str, *args: Any) -> "Symbol":
        symbols = [lift(self.graph, arg) for arg in args]
        kinds = {symbol.dims for symbol in symbols} - {()}
        if _COLUMN in kinds and len(kinds) > 1:
            raise ValueError(
                "a 1-D value with one entry per row meets one that runs along the columns; "
                "keep it 2-D with keepdims=True or [:, None]"
            )
        nodes = broadcast(self.graph, [symbol.node for symbol in symbols])
        dims = max(kinds, key=len, default=())
        choices = symbols[1:] if name == "where" else symbols
        boolean = name in _COMPARISONS or (name in _SELECTIONS and all(x.boolean for x in choices))
        return Symbol(self.graph, self.graph.apply(name, *nodes), dims, boolean)

    def _overwrite(self, result: "Symbol") -> "Symbol":
        if self.ndim == 0:  # numbers are immutable: `n += 1` leaves other names for n alone
            return result
        if self._shares_memory:
            raise TypeError(
                "a formula cannot change a slice, or a value that it has sliced, in place; "
                "write a = a * b in place of a *= b"
            )
        self.node, self.dims, self.boolean = result.node, result.dims, result.boolean
        return self

    # ---- What a formula cannot do

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "a formula cannot branch on a value with `if`, `and`, `or`, `max` or `min`; "
            "write np.where(condition, a, b), &, |, np.maximum or np.minimum"
        )

    def __float__(self) -> NoReturn:
        raise NotRealError(
            "a traced value is not one Python number; write np.exp in place of math.exp and the "
            "like, or give a function of one number to nbmlp.elementwise"
        )

    __index__ = __int__ = __float__

    def __round__(self, ndigits: int = 0) -> "Symbol":
        return vocabulary.FUNCTIONS[np.round](self, ndigits)

    def __array__(self, *args: Any, **options: Any) -> NoReturn:
        raise NotRealError(
            "a traced value cannot become a real array; "
            "use the functions that docs/plugins.md lists, or nbmlp.elementwise"
        )

    def __iter__(self) -> NoReturn:
        raise TypeError(
            "a formula cannot loop over a value's rows; compute on the whole array, "
            "or give a function of one number to nbmlp.elementwise"
        )

    def __len__(self) -> NoReturn:
        raise TypeError("len() of a traced value is not a Python number; write x.shape[0]")

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise TypeError("a formula cannot assign to elements; write np.where(condition, new, old)")

    # ---- An array's attributes and methods

    sum, mean, var, std = _method(np.sum), _method(np.mean), _method(np.var), _method(np.std)
    max, min, argmax = _method(np.max), _method(np.min), _method(np.argmax)
    cumsum, dot, copy = _method(np.cumsum), _method(np.dot), _method(np.copy)
    clip, prod, round = _method(np.clip), _method(np.prod), _method(np.round)

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(length(self.graph, self.node.shape[dim]) for dim in self.dims)

    @property
    def ndim(self) -> int:
        return len(self.dims)

    @property
    def size(self) -> "Symbol":
        return self.count(None)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The widest type that the formula may be compiled for."""
        return np.dtype(bool if self.boolean else float)

    @property
    def T(self) -> Any:
        return Transposed(self) if self.ndim == 2 else self

    def astype(self, dtype: Any) -> "Symbol":
        kind = np.dtype(dtype).kind
        if kind == "b":
            return self.__operation__("not_equal", self, 0)
        return self * 1 if kind == "f" or self.boolean else vocabulary.UFUNCS[np.trunc](self)

    def __getitem__(self, key: Any) -> "Symbol":
        graph, node = self.graph, self.node
        if isinstance(key, Symbol) and key.dims == _COLUMN and self.ndim == 2:
            if not key.boolean:
                shape = key.node.shape[0], node.shape[1]
                gathered = graph.node("gather", (node, key.node), shape)
                return Symbol(graph, gathered, _MATRIX, self.boolean)
        elif isinstance(key, tuple) and len(key) == 2:
            rows, columns = key
            if self.ndim == 2 and _is_everything(rows) and isinstance(columns, slice):
                return self._columns(range(self.shape[1])[columns])
            if self.ndim == 2 and _is_everything(rows) and isinstance(columns, int | np.integer):
                return self._view(graph.slice(node, ONE, range(self.shape[1])[columns]), _COLUMN)
            if (
                self.ndim == 1
                and key[1 - self.dims[0]] is None
                and _is_everything(key[self.dims[0]])
            ):
                return self._view(node)
        raise TypeError(
            "this index is not supported; use x[:, a:b], x[:, j], x[rows] or x[:, None], "
            "and np.where in place of a mask"
        )

    def _columns(self, columns: range) -> "Symbol":
        if not columns:
            raise ValueError(f"the slice takes none of the {self.shape[1]} columns")
        if columns == range(self.shape[1]):
            return self._view(self.node)
        axis = self.graph.axis(len(columns))
        return self._view(self.graph.slice(self.node, axis, columns.start, columns.step))

    def _view(self, node: Node, dims: tuple[int, ...] = _MATRIX) -> "Symbol":
        view = Symbol(self.graph, node, dims, self.boolean)
        self._shares_memory = view._shares_memory = True
        return view

    # ---- What the vocabulary is built on

    def _folded(self, axis: Any) -> list[int]:
        axes = range(self.ndim) if axis is None else axis if isinstance(axis, tuple) else [axis]
        return sorted((self.dims[a] for a in axes), reverse=True)

    def fold(self, op: str, axis: Any, keepdims: bool) -> "Symbol":
        node, folded = self.node, self._folded(axis)
        for dim in folded:
            if op == "prod":
                node = reductions.product_along(Symbol(self.graph, node), dim).node
            else:
                node = self.graph.fold(op, node, dim)
        dims = tuple(d for d in self.dims if keepdims or d not in folded)
        return Symbol(self.graph, node, dims, self.boolean and op == "max")

    def count(self, axis: Any) -> "Symbol":
        """The number of elements that a fold along `axis` combines."""
        sizes = [self.graph.size(self.node.shape[dim]) for dim in self._folded(axis)]
        symbols = [Symbol(self.graph, size, ()) for size in sizes]
        return functools.reduce(operator.mul, symbols, lift(self.graph, 1))

    def indices(self, axis: int) -> "Symbol":
        """Each element's position along `axis`."""
        dim = self.dims[axis]
        return Symbol(self.graph, self.graph.index(self.node.shape[dim], dim), self.dims)

    def filled(self, value: Any) -> "Symbol":
        """Broadcast a value to this symbol's shape."""
        value = lift(self.graph, value)
        node = self.__operation__("where", 1, value, self).node
        own, given = (describe(self.graph, x.shape) for x in (self.node, node))
        if own != given:
            raise ValueError(f"a value of shape {given} cannot fill an array of shape {own}")
        return Symbol(self.graph, node, self.dims, value.boolean)

    def broadcast_to(self, shape: Any) -> "Symbol":
        lengths = shape if isinstance(shape, list | tuple) else [shape]
        axes = [_axis(self.graph, length) for length in lengths]
        if len(axes) > 2:
            raise ValueError(f"a formula's values have at most two axes, not {len(axes)}")
        is_column = axes == [BATCH] or (len(axes) == 1 and self.dims == _COLUMN)
        dims = _COLUMN if is_column else ((), _ROW, _MATRIX)[len(axes)]
        named = dict(zip(dims, axes, strict=True))
        zeros = self.graph.spread(self.graph.constant(0), (named.get(0, ONE), named.get(1, ONE)))
        return Symbol(self.graph, zeros, dims).filled(self)

    def running_sum(self, axis: int | None) -> "Symbol":
        if self._folded(axis) != [1]:
            raise ValueError("np.cumsum works along columns only: pass axis=1")
        node = self.graph.node("cumsum", (self.node,), self.node.shape, False)
        return Symbol(self.graph, node, self.dims)

    def concatenate(self, arrays: Sequence[Any], axis: int) -> "Symbol":
        symbols = [lift(self.graph, array) for array in arrays]
        if axis not in (1, -1) or any(symbol.ndim != 2 for symbol in symbols):
            raise ValueError("np.concatenate joins 2-D values side by side only: pass axis=1")
        starts = np.cumsum([0] + [int(symbol.shape[1]) for symbol in symbols]).tolist()
        joined = self.graph.axis(starts.pop())
        padded = [
            Symbol(self.graph, self.graph.pad(symbol.node, joined, start), _MATRIX, symbol.boolean)
            for symbol, start in zip(symbols, starts, strict=True)
        ]
        return functools.reduce(operator.add, padded)


@dataclass
class Transposed:
    """The result of ``x.T``, which exists only to be multiplied."""

    symbol: Symbol

    def __matmul__(self, other: Any) -> Symbol:
        return _matmul(self.symbol.graph, self, other)

    def __rmatmul__(self, other: Any) -> Symbol:
        return _matmul(self.symbol.graph, other, self)

    def __mul__(self, other: Any) -> "Transposed":
        """Scale it by a number, as ``0.5 * x.T @ x`` does before it multiplies."""
        if lift(self.symbol.graph, other).node.shape != SCALAR:
            raise TypeError(
                "a transpose can be scaled by one number, and otherwise only be used in @"
            )
        return Transposed(self.symbol * other)

    __rmul__ = __mul__

    @property
    def T(self) -> Symbol:
        return self.symbol

    __array_ufunc__ = None  # so that an array on the left defers to __rmatmul__


class Width(int):
    """An entry of ``x.shape``. It is an int, but in NumPy arithmetic it is read at run time."""

    symbol: Symbol

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **options: Any) -> Any:
        return self.symbol.__array_ufunc__(ufunc, method, *args, **options)


def length(graph: Graph, axis: str) -> Width | Symbol:
    """The length of an axis, as a formula sees it. The batch's changes from step to step."""
    symbol = Symbol(graph, graph.size(axis), ())
    if axis == BATCH:
        return symbol
    width = Width(graph.sizes[axis])
    width.symbol = symbol
    return width


def _axis(graph: Graph, length: Any) -> str:
    """Find the axis that an entry of a shape stands for."""
    if isinstance(length, Width | Symbol) and (node := lift(graph, length).node).op == "size":
        return node.detail
    if (size := operator.index(length)) < 1:
        raise ValueError(f"each length in a shape must be at least 1, not {size}")
    return ONE if size == 1 else graph.axis(size)


def lift(graph: Graph, value: Any) -> Symbol:
    """Turn a number, or an array of up to two dimensions, into a symbol."""
    if isinstance(value, Symbol):
        return value
    if isinstance(value, Width):
        return value.symbol
    if isinstance(value, Transposed):
        raise TypeError("a transpose can only be an operand of @")
    if isinstance(value, float | int):
        return Symbol(graph, graph.constant(value), (), isinstance(value, bool))
    array = np.asarray(value)
    if array.dtype.kind not in "biuf" or array.ndim > 2 or array.size == 0:
        raise TypeError(f"expected real numbers in at most two dimensions, but got {value!r}")
    node = graph.constant(array.item()) if array.size == 1 else None
    node = node or constant_array(graph, np.atleast_2d(array))
    return Symbol(graph, node, ((), _ROW, _MATRIX)[array.ndim], array.dtype == bool)


def scalar(graph: Graph, name: str) -> Symbol:
    """A number that is supplied at run time."""
    return Symbol(graph, graph.input(name, SCALAR), ())


def _is_everything(key: Any) -> bool:
    return key is Ellipsis or (isinstance(key, slice) and key == slice(None))


def _matmul(graph: Graph, a: Any, b: Any) -> Symbol:
    form = "".join("t" if isinstance(x, Transposed) else "n" for x in (a, b))
    a, b = (lift(graph, x.symbol if isinstance(x, Transposed) else x) for x in (a, b))
    if form == "nn" and a.ndim == 2 and b.dims == _ROW:
        result: Symbol = (a * b).sum(axis=1)
    elif form != "tt" and a.ndim == b.ndim == 2:
        result = Symbol(graph, matrix_product(graph, a.node, b.node, form))
    else:
        raise TypeError("@ takes 2-D values, of which at most one is transposed")
    return result != 0 if a.boolean and b.boolean else result
