"""Users' own scalar functions, as operations. A graph holds only a hash of each one's code."""

import hashlib
import inspect
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

import numpy as np

from nbmlp.graph.formulas import Formula
from nbmlp.graph.operations import apply, stop_gradient
from nbmlp.graph.symbols import Symbol

Scalar = Callable[[float], float]

_known: dict[str, Scalar] = {}  # by fingerprint


class elementwise:
    """Make an operation for any formula, from two scalar functions that Numba can compile.

    They may branch and loop, and call `math` and other jitted functions. One that raises gives NaN
    on the CPU. The operation has no second derivative.

    Parameters
    ----------
    function, derivative : callable
        Each takes one float and returns one.

    Examples
    --------
    >>> import nbmlp
    >>> ramp = nbmlp.elementwise(lambda x: x if x > 0 else 0.0, lambda x: 1.0 if x > 0 else 0.0)
    >>> ramp([-2.0, 3.0])
    array([0., 3.])
    """

    def __init__(self, function: Scalar, derivative: Scalar) -> None:
        self.function, self.derivative = function, derivative
        for scalar in (function, derivative):
            if not inspect.isfunction(plain := _plain(scalar)) or plain.__code__.co_argcount != 1:
                raise TypeError(
                    f"elementwise needs Python functions of one number, not {scalar!r}."
                )
            _register(scalar)  # so that a model that was saved with it finds it
        self.__name__ = function.__name__

    def __call__(self, x: Any) -> Any:
        if not isinstance(x, Symbol):
            return np.vectorize(_plain(self.function), otypes=[float])(x)

        def call(scalar: Scalar, value: Symbol) -> Symbol:
            node = x.graph.node("scalar", (value.node,), value.node.shape, _register(scalar))
            return Symbol(x.graph, node, x.dims)

        return apply(
            "with_slope", call(self.function, stop_gradient(x)), x, call(self.derivative, x)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return elementwise, (self.function, self.derivative)


def scalars_in(formula: Formula) -> dict[str, Scalar]:
    """Find the functions that a formula calls, by fingerprint."""
    keys = [
        instruction.detail for instruction in formula.instructions if instruction.op == "scalar"
    ]
    return {key: find_scalar(key) for key in keys}


def find_scalar(key: str) -> Scalar:
    if key not in _known or _fingerprint(_known[key]) != key:
        raise ValueError(
            "This model uses a function from nbmlp.elementwise that is not loaded, or that has "
            "changed, or that came from another version of Python. Import it, or fit again."
        )
    return _known[key]


def _plain(function: Any) -> Any:
    return getattr(function, "py_func", function)


def _register(scalar: Scalar) -> str:
    _known[key := _fingerprint(_plain(scalar))] = _plain(scalar)
    return key


def _fingerprint(function: Scalar) -> str:
    return hashlib.sha256(repr(list(_describe(function, (), set()))).encode()).hexdigest()[:32]


def _describe(value: Any, names: tuple[str, ...], seen: set[Any]) -> Iterator[Any]:
    """Yield all that Numba would freeze of a value. `names` are the attributes that may be read."""
    value = _plain(value)
    if inspect.isfunction(value) and id(value) not in seen:
        seen.add(id(value))
        names = tuple(name for code in _codes(value.__code__) for name in code.co_names)
        used = [value.__globals__[name] for name in names if name in value.__globals__]
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        yield from _describe((value.__code__, value.__defaults__, *cells, *used), names, seen)
    elif isinstance(value, CodeType):
        yield value.co_code, value.co_names
        yield from _describe(value.co_consts, names, seen)
    elif inspect.ismodule(value):
        yield value.__name__
        for name in names:
            member = vars(value).get(name)
            if member is not None and (id(value), name) not in seen:
                seen.add((id(value), name))
                yield from _describe(member, names, seen)
    elif isinstance(value, tuple):
        yield len(value)
        for item in value:
            yield from _describe(item, names, seen)
    elif isinstance(value, np.ndarray):
        yield value.dtype.str, value.shape, value.tobytes()
    elif isinstance(value, frozenset):
        yield sorted(map(repr, value))
    else:
        yield getattr(value, "__name__", None) or repr(value)


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)
