"""The NumPy and SciPy functions that a formula may call, as compositions of basic operations.

The compositions are written to keep their values and derivatives finite wherever the originals'
are. Their arguments are `Symbol` objects or plain numbers.
"""

import functools
import inspect
import math
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from nbmlp.graph import curves, reductions
from nbmlp.graph.operations import OPERATIONS, apply, chain, digamma, is_traced, stop_gradient
from nbmlp.graph.remedies import name_of
from nbmlp.graph.special import erfcx, exprel, gamma, log_ndtr

_LARGE = 1e9  # from here, x**2 + 1 equals x**2 in either precision


def _odd(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Extend a function of x >= 0 to an odd one. Unlike `abs`, this keeps the slope at 0."""

    def extended(x: Any) -> Any:
        value = function(np.where(x < 0, -x, x))
        return np.where(x < 0, -value, value)

    return extended


def _sharing_ties(name: str, wins: np.ufunc) -> Callable[[Any, Any], Any]:
    """Make a maximum or a minimum whose slope at a tie is the mean of those on either side.

    That of `abs` is too, so kinks that cancel, as in ``maximum(z, 0) - abs(z) / 2``, leave the
    true slope.
    """

    def extreme(a: Any, b: Any) -> Any:
        value = apply(name, a, b)
        with value.graph.allowance(math.inf):  # the user wrote one operation
            share = np.where(a == b, 0.5, wins(a, b))
            value = apply("with_slope", stop_gradient(value), a, share)
            return apply("with_slope", value, b, 1 - share)

    return extreme


def _sinh(x: Any) -> Any:
    return 0.5 * (np.expm1(x) - np.expm1(-x))


def _arcsinh(x: Any) -> Any:
    near = np.log1p(x + x**2 / (1 + np.sqrt(1 + x**2)))
    return np.where(x < _LARGE, near, np.log(x) + np.log(2))


def _arccosh(x: Any) -> Any:
    near = np.log1p(x - 1 + np.sqrt(x - 1) * np.sqrt(x + 1))
    return np.where(x < _LARGE, near, np.log(x) + np.log(2))


def _arctan2(y: Any, x: Any) -> Any:
    half_turn = np.where(y < 0, -np.pi, np.pi)
    slope = np.where(np.isinf(x) & np.isinf(y), np.sign(y * x), np.where(x == 0, 0 * y, y / x))
    flat = np.arctan(slope) + np.where(x < 0, half_turn, 0)
    return np.where(abs(y) > abs(x), half_turn / 2 - np.arctan(x / y), flat)


def _hypot(a: Any, b: Any) -> Any:
    largest = stop_gradient(np.maximum(abs(a), abs(b)))
    scale = np.where((largest > 0) & (largest < np.inf), largest, 1)
    length = scale * np.sqrt((a / scale) ** 2 + (b / scale) ** 2)
    return np.where(np.isinf(a) | np.isinf(b), np.inf, length)


def _times_log(log: Callable[[Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda x, y: np.where((x == 0) & (y == y), chain(x, log(y)), x * log(y))


def _digamma(x: Any) -> Any:
    return np.where((x < 0) & (x == np.floor(x)), np.nan, digamma(x))


def _huber(delta: Any, r: Any) -> Any:
    loss = np.where(abs(r) <= delta, 0.5 * r**2, delta * (abs(r) - 0.5 * delta))
    return np.where(delta < 0, np.inf, loss)


def _sinc(x: Any) -> Any:
    angle = np.pi * x  # near 0, the quotient's derivatives cancel to nothing
    series = 1 - angle**2 / 6 * (1 - angle**2 / 20 * (1 - angle**2 / 42))
    return np.where(abs(angle) < 0.04, series, np.sin(angle) / angle)


def _trunc(x: Any) -> Any:
    return np.where(x < 0, np.ceil(x), np.floor(x))


_BASIC = {
    function: functools.partial(apply, name)
    for name in OPERATIONS
    if isinstance(function := getattr(np, name, getattr(special, name, None)), np.ufunc)
}

UFUNCS: dict[Any, Callable[..., Any]] = _BASIC | {
    np.positive: lambda x: x * 1,
    np.maximum: _sharing_ties("maximum", np.greater),
    np.minimum: _sharing_ties("minimum", np.less),
    np.fabs: np.absolute,
    np.reciprocal: lambda x: 1 / x,
    np.float_power: np.power,
    np.cbrt: _odd(lambda x: x ** (1 / 3)),
    np.exp2: lambda x: np.exp(x * np.log(2)),
    np.log2: lambda x: np.log(x) / np.log(2),
    np.log10: lambda x: np.log(x) / np.log(10),
    np.logaddexp2: lambda a, b: np.logaddexp(a * np.log(2), b * np.log(2)) / np.log(2),
    np.tan: lambda x: np.sin(x) / np.cos(x),
    np.arcsin: lambda x: _arctan2(x, np.sqrt((1 - x) * (1 + x))),
    np.arccos: lambda x: _arctan2(np.sqrt((1 - x) * (1 + x)), x),
    np.arctan2: _arctan2,
    np.hypot: _hypot,
    np.sinh: _sinh,
    np.cosh: lambda x: 0.5 * (np.exp(x) + np.exp(-x)),
    np.arcsinh: _odd(_arcsinh),
    np.arccosh: _arccosh,
    np.arctanh: lambda x: 0.5 * (np.log1p(x) - np.log1p(-x)),
    np.deg2rad: lambda x: x * (np.pi / 180),
    np.rad2deg: lambda x: x * (180 / np.pi),
    np.ceil: lambda x: -np.floor(-x),
    np.trunc: _trunc,
    np.floor_divide: lambda a, b: np.floor(a / b),
    np.remainder: lambda a, b: a - b * np.floor(a / b),
    np.fmod: lambda a, b: a - b * _trunc(a / b),
    np.fmax: lambda a, b: np.where(np.isnan(a), b, np.where(np.isnan(b), a, np.maximum(a, b))),
    np.fmin: lambda a, b: -np.fmax(-a, -b),
    np.copysign: lambda a, b: np.where((a < 0) == ((b < 0) | (1 / b < 0)), a, -a),
    np.heaviside: lambda x, at_zero: np.where(x == 0, at_zero, np.maximum(np.sign(x), 0)),
    np.less: lambda a, b: np.greater(b, a),
    np.less_equal: lambda a, b: np.greater_equal(b, a),
    np.isnan: lambda x: x != x,
    np.isinf: lambda x: abs(x) == np.inf,
    np.isfinite: lambda x: abs(x) < np.inf,
    np.logical_not: lambda x: x == 0,
    np.logical_and: lambda a, b: np.where(a, b != 0, 0) != 0,
    np.logical_or: lambda a, b: np.where(a, 1, b != 0) != 0,
    np.logical_xor: lambda a, b: np.not_equal(a != 0, b != 0),
    special.xlogy: _times_log(np.log),
    special.xlog1py: _times_log(np.log1p),
    special.log_expit: lambda x: -np.logaddexp(-x, 0),
    special.logit: lambda x: np.log(x) - np.log1p(-x),
    special.ndtr: lambda x: 0.5 * special.erfc(-x / np.sqrt(2)),
    special.log_ndtr: log_ndtr,
    special.erfcx: erfcx,
    special.exprel: exprel,
    special.gamma: gamma,
    special.digamma: _digamma,
    special.betaln: lambda a, b: special.gammaln(a) + special.gammaln(b) - special.gammaln(a + b),
    special.huber: _huber,
    special.expm1: np.expm1,
    special.log1p: np.log1p,
}

# What NumPy's operators mean when every argument is a truth value.
BOOLEAN_UFUNCS: dict[Any, Callable[..., Any]] = {
    np.add: np.logical_or,
    np.multiply: np.logical_and,
    np.maximum: np.logical_or,
    np.minimum: np.logical_and,
    np.fmin: np.logical_and,
    np.bitwise_and: np.logical_and,
    np.bitwise_or: np.logical_or,
    np.bitwise_xor: np.logical_xor,
    np.invert: np.logical_not,
}


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = a_min if min is None else min, a_max if max is None else max
    a = a if low is None else np.maximum(a, low)
    return a if high is None else np.minimum(a, high)


def _select(condlist: list[Any], choicelist: list[Any], default: Any = 0) -> Any:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = np.where(condition, choice, default)
    return default


def _nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    if not copy:
        raise ValueError("np.nan_to_num cannot work in place; leave out `copy`, and use its result")
    if x.boolean:
        return x.copy()
    largest = _largest_like(x)
    result = np.where(x == np.inf, largest if posinf is None else posinf, x)
    result = np.where(x == -np.inf, -largest if neginf is None else neginf, result)
    return np.where(np.isnan(x), nan, result)


def _largest_like(x: Any) -> Any:
    """Give the largest finite number of the type that is compiled, wherever `x` is infinite.

    A graph has no type, so this computes float64's from `x` and sees whether that overflows.
    """
    in_float64 = (np.isinf(x) * 2.0**127) ** 8 * (sys.float_info.max / 2.0 ** (127 * 8))
    return np.where(in_float64 == np.inf, np.finfo(np.float32).max, in_float64)


def _expand_dims(a: Any, axis: Any) -> Any:
    shape = np.expand_dims(np.empty((0,) * a.ndim), axis).shape
    if len(shape) > 2:
        raise ValueError("np.expand_dims would make a third axis, and a formula has only two")
    if a.ndim == 0:
        return np.where(np.ones(shape), a, a)
    if a.ndim == 2 or shape == (0,):
        return a
    if shape[a.dims[0]]:
        raise ValueError("np.expand_dims cannot turn a row into a column, or a column into a row")
    return a[tuple(None if length else slice(None) for length in shape)]


def _full_like(a: Any, fill_value: Any, dtype: Any = None) -> Any:
    return a.filled(fill_value).astype(a.dtype if dtype is None else dtype)


def _split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    if axis not in (1, -1):
        raise ValueError("np.split works along columns only: pass axis=1")
    pieces = np.split(np.arange(ary.shape[1]), indices_or_sections)
    return [ary[:, piece[0] : piece[-1] + 1] for piece in pieces]


def _diff(a: Any, *, axis: int = -1) -> Any:
    if axis not in (1, -1):
        raise ValueError("np.diff works along columns only: pass axis=1")
    return (np.not_equal if a.boolean else np.subtract)(a[:, 1:], a[:, :-1])


def _concatenate(arrays: Any, axis: int = 0) -> Any:
    return next(a for a in arrays if is_traced(a)).concatenate(arrays, axis)


def _column_stack(arrays: Any) -> Any:
    return _concatenate([a[:, None] if a.ndim == 1 else a for a in arrays], 1)


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.where: lambda condition, x, y: apply("where", condition, x, y),
    np.select: _select,
    np.clip: _clip,
    np.round: lambda a, decimals=0: np.rint(a * 10.0**decimals) / 10.0**decimals,
    np.sinc: _sinc,
    np.copy: lambda a: a.astype(a.dtype),
    np.nan_to_num: _nan_to_num,
    np.piecewise: curves.piecewise,
    np.interp: curves.interp,
    np.polyval: curves.polyval,
    np.full_like: _full_like,
    np.zeros_like: lambda a, dtype=None: _full_like(a, 0, dtype),
    np.ones_like: lambda a, dtype=None: _full_like(a, 1, dtype),
    np.empty_like: lambda prototype, dtype=None: _full_like(prototype, 0, dtype),
    np.broadcast_to: lambda array, shape: array.broadcast_to(shape),
    np.expand_dims: _expand_dims,
    np.prod: reductions.prod,
    np.sum: reductions.total,
    np.mean: reductions.mean,
    np.var: reductions.var,
    np.std: reductions.std,
    np.max: reductions.largest,
    np.amax: reductions.largest,
    np.min: reductions.smallest,
    np.amin: reductions.smallest,
    np.argmax: reductions.argmax,
    np.linalg.norm: reductions.norm,
    np.cumsum: lambda a, axis=None: a.running_sum(axis),
    np.diff: _diff,
    np.split: _split,
    np.concatenate: _concatenate,
    np.hstack: lambda arrays: _concatenate(arrays, 1),
    np.column_stack: _column_stack,
    np.dot: operator.matmul,
    np.transpose: lambda a: a.T,
    np.shape: lambda a: a.shape,
    np.ndim: lambda a: a.ndim,
}


def _from_axis_0(fold: Callable[..., Any]) -> Callable[..., Any]:
    return lambda a, axis=0, *, keepdims=False: fold(a, axis, keepdims=keepdims)


REDUCTIONS: dict[Any, Callable[..., Any]] = {
    np.add: _from_axis_0(reductions.total),
    np.multiply: _from_axis_0(reductions.prod),
    np.maximum: _from_axis_0(reductions.largest),
    np.minimum: _from_axis_0(reductions.smallest),
    np.logaddexp: reductions.logsumexp,
}


def call(function: Any, composition: Callable[..., Any], args: Any, options: Any) -> Any:
    """Call the composition that stands for a NumPy function, which may take more arguments."""
    try:
        return composition(*args, **options)
    except TypeError as error:
        signature = inspect.signature(composition)
        try:
            signature.bind(*args, **options)
        except TypeError as mismatch:
            names = ", ".join(signature.parameters)
            raise TypeError(
                f"{name_of(function)} takes only ({names}) in a formula: {mismatch}"
            ) from error
        raise
