"""NumPy's reductions, as compositions of the two basic folds: the sum and the maximum."""

import functools
from typing import Any

import numpy as np

from nbmlp.graph.operations import is_traced, stop_gradient


def total(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return a.fold("sum", axis, keepdims)


def largest(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return a.fold("max", axis, keepdims)


def smallest(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    flip = np.logical_not if a.boolean else np.negative
    return flip(largest(flip(a), axis, keepdims=keepdims))


def prod(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return a.astype(float).fold("prod", axis, keepdims)


def product_along(a: Any, axis: int) -> Any:
    """Multiply along one axis of a matrix, and keep that axis."""
    if axis == 0 or is_traced(a.shape[1]):
        return _product_by_logarithms(a, axis)
    leftover: Any = 1
    while (width := int(a.shape[1])) > 1:
        if width % 2:
            leftover = leftover * a[:, -1][:, None]
        half = width // 2
        a = a[:, :half] * a[:, half : 2 * half]
    return total(a, 1, keepdims=True) * leftover


def _product_by_logarithms(a: Any, axis: int) -> Any:
    """Multiply along an axis that cannot be sliced."""
    summed = functools.partial(total, axis=axis, keepdims=True)
    size = np.exp(summed(np.log(np.where(a == 0, 1, abs(a)))))
    sign = 1 - 2 * (summed(a < 0) % 2)
    # The zeros' product is written as a polynomial in them, so that it has its two derivatives.
    zeros, n_zeros = np.where(a == 0, a, 0), summed(a == 0)
    pair = (summed(zeros) ** 2 - summed(zeros**2)) / 2
    return (
        sign
        * size
        * np.select([n_zeros == 0, n_zeros == 1, n_zeros == 2], [1, summed(zeros), pair])
    )


def mean(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return total(a, axis, keepdims=keepdims) / a.count(axis)


def var(a: Any, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    squares = (a - mean(a, axis, keepdims=True)) ** 2
    return total(squares, axis, keepdims=keepdims) / (a.count(axis) - ddof)


def std(a: Any, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    return np.sqrt(var(a, axis, ddof=ddof, keepdims=keepdims))


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    if ord in (None, "fro") or (ord == 2 and (x.ndim if axis is None else np.size(axis)) == 1):
        return np.sqrt(total(x**2, axis, keepdims=keepdims))
    raise ValueError("np.linalg.norm works with the default `ord`; write others with np.sum")


def logsumexp(a: Any, axis: Any = 0, *, keepdims: bool = False) -> Any:
    def shift(keepdims: bool) -> Any:  # it cancels, so it needs no derivative
        top = largest(stop_gradient(a), axis, keepdims=keepdims)
        return stop_gradient(np.where(np.isfinite(top), top, 0))

    return shift(keepdims) + np.log(total(np.exp(a - shift(True)), axis, keepdims=keepdims))


def argmax(a: Any, axis: int, *, keepdims: bool = False) -> Any:
    a = stop_gradient(a)
    candidates = np.where(a == largest(a, axis, keepdims=True), a.indices(axis), np.inf)
    return smallest(candidates, axis, keepdims=keepdims)
