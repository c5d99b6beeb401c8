"""Users' own scalar functions, as operations. A graph holds only a hash of each one's code."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from nbmlp.graph.fingerprints import Fingerprint, fingerprint, plain, portable
from nbmlp.graph.formulas import Formula
from nbmlp.graph.operations import apply, stop_gradient
from nbmlp.graph.rebuilding import rebuilt
from nbmlp.graph.symbols import Symbol

Scalar = Callable[[float], float]

# By each name that a model may hold. A fingerprint keeps its opaque objects, and so their ids.
_known: dict[str, tuple[Scalar, Fingerprint]] = {}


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
            if not inspect.isfunction(own := plain(scalar)) or own.__code__.co_argcount != 1:
                raise TypeError(
                    f"elementwise needs Python functions of one number, not {scalar!r}."
                )
            _register(scalar)  # so that a model that was saved with it finds it
        self.__name__ = function.__name__
        self._copy = "", function  # with fresh helpers, after the key of what they read

    def __call__(self, x: Any) -> Any:
        if not isinstance(x, Symbol):
            if (key := fingerprint(function := plain(self.function)).key) != self._copy[0]:
                self._copy = key, rebuilt(function)
            return np.vectorize(self._copy[1], otypes=[float])(x)

        def call(scalar: Scalar, value: Symbol) -> Symbol:
            node = x.graph.node("scalar", (value.node,), value.node.shape, _register(scalar))
            return Symbol(x.graph, node, x.dims)

        return apply(
            "with_slope", call(self.function, stop_gradient(x)), x, call(self.derivative, x)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return elementwise, (self.function, self.derivative)


def scalars_in(formula: Formula) -> dict[str, Scalar]:
    """Find the functions that a formula calls, by key."""
    return {i.detail: find_scalar(i.detail) for i in formula.instructions if i.op == "scalar"}


def find_scalar(key: str) -> Scalar:
    for name in key, portable(key):
        if name in _known:
            function, registered = _known[name]
            if fingerprint(function).key == registered.key:
                return function
            break
    raise ValueError(
        "This model uses a function from nbmlp.elementwise that is not loaded, or that has "
        "changed. Import it before loading the model, or fit again."
    )


def _register(scalar: Scalar) -> str:
    found = fingerprint(function := plain(scalar))
    for name in found.key, portable(found.key):
        _known[name] = function, found
    return found.key
