"""The basic elementwise operations: what each computes, and its derivative.

Everything else that a formula may call is a composition of these (see `vocabulary`). Truth
values are the numbers 0 and 1.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special

# The multipliers of Chris Wellons's "lowbias32" integer hash, and 2**32 over the golden ratio.
_HASH_MULTIPLIERS = 0x7FEB352D, 0x846CA68B
_HASH_STRIDE = 0x9E3779B9
DRAW_BITS = 23  # with the half step that keeps a draw off 0 and 1, this fills a float32


class Operation(NamedTuple):
    """One row of the table.

    Attributes
    ----------
    arity : int
        The number of arguments.
    evaluate : callable
        The operation on NumPy arrays.
    adjoints : callable or None
        ``adjoints(g, y, *arguments)`` gives each argument's adjoint from the result `y` and its
        adjoint `g`, or None for an argument that has none. Rules use `y` where they can, because
        it is usually stored anyway.
    """

    arity: int
    evaluate: Callable[..., Any]
    adjoints: Callable[..., tuple[Any, ...]] | None = None


def is_traced(value: Any) -> bool:
    """Tell a symbol from a number or an array."""
    return hasattr(value, "__operation__")


def apply(name: str, *arguments: Any) -> Any:
    """Apply a basic operation: traced if any argument is symbolic, and otherwise in NumPy."""
    for argument in arguments:
        if is_traced(argument):
            return argument.__operation__(name, *arguments)
    return OPERATIONS[name].evaluate(*arguments)


def chain(g: Any, slope: Any) -> Any:
    """Multiply so that 0 times anything is 0: a branch that was not taken contributes nothing."""
    return apply("chain", g, slope)


def stop_gradient(x: Any) -> Any:
    """Return `x`, to be treated as a constant by every derivative."""
    return apply("stop", x)


def mix(state: Any, word: Any) -> Any:
    """Hash one more word into a state. Both are 32 bits without a sign, in integers of any type."""
    state = (state + (word + 1) * _HASH_STRIDE) & 0xFFFFFFFF
    state = (state ^ (state >> 16)) * _HASH_MULTIPLIERS[0] & 0xFFFFFFFF
    state = (state ^ (state >> 15)) * _HASH_MULTIPLIERS[1] & 0xFFFFFFFF
    return state ^ (state >> 16)


def _draw(*counters: Any) -> Any:
    with np.errstate(over="ignore"):
        state = functools.reduce(mix, [np.asarray(c).astype(np.uint32) for c in counters], 0)
    return ((state >> (32 - DRAW_BITS)) + 0.5) / 2**DRAW_BITS


def row_number(value: float, n_rows: int) -> int:
    """Read a float as a row number, as NumPy would. One out of range, or NaN, is clipped."""
    row = value + n_rows if value < 0 else value
    return (int(row) if row < n_rows - 1 else n_rows - 1) if row > 0 else 0


def digamma(x: Any) -> Any:
    """The derivative of `gammaln`, from operations that can be differentiated again."""
    shifted = np.where(x > 0, x, 1 - x)
    steps = sum(1 / (shifted + k) for k in range(10))  # the series needs an argument above 10
    shifted = shifted + 10
    series = 0.0
    for order, bernoulli in reversed(list(enumerate(special.bernoulli(14)[2::2], 1))):
        series = (series + bernoulli / (2 * order)) / shifted**2
    positive = np.log(shifted) - 0.5 / shifted - series - steps
    return np.where(x > 0, positive, positive - np.pi / np.tan(np.pi * (x - np.rint(x))))


def _unary(evaluate: Callable[..., Any], slope: Callable[[Any, Any], Any]) -> Operation:
    return Operation(1, evaluate, lambda g, y, a: (chain(g, slope(y, a)),))


def _comparison(compare: np.ufunc) -> Operation:
    return Operation(2, lambda a, b: compare(a, b) * 1.0)


def _route(condition: Any, g: Any) -> tuple[Any, Any]:
    return np.where(condition, g, 0), np.where(condition, 0, g)


def _product_rule(g: Any, y: Any, a: Any, b: Any) -> tuple[Any, Any]:
    return chain(g, b), chain(g, a)


def _power_rule(g: Any, y: Any, a: Any, b: Any) -> tuple[Any, Any]:
    lowered = a ** (b - 1)
    lowered = np.where(b < 1, np.where(y == 0, 0, lowered), lowered)  # any root is like `sqrt`
    return chain(chain(g, b), lowered), chain(g, chain(y, np.log(a)))


def _logaddexp_rule(g: Any, y: Any, a: Any, b: Any) -> tuple[Any, Any]:
    return chain(g, special.expit(a - b)), chain(g, special.expit(b - a))


def _refuse_second_derivative(*arguments: Any) -> tuple[Any, ...]:
    raise ValueError(
        "A function from nbmlp.elementwise has no second derivative, which this needs. "
        "Write it as a NumPy formula, or use a first-order solver."
    )


def _gaussian(a: Any) -> Any:
    return 2 / np.sqrt(np.pi) * np.exp(-(a**2))


OPERATIONS: dict[str, Operation] = {
    "add": Operation(2, np.add, lambda g, y, a, b: (g, g)),
    "subtract": Operation(2, np.subtract, lambda g, y, a, b: (g, -g)),
    "negative": Operation(1, np.negative, lambda g, y, a: (-g,)),
    "multiply": Operation(2, np.multiply, _product_rule),
    "chain": Operation(2, lambda a, b: np.where((a == 0) | (b == 0), 0, a * b), _product_rule),
    "divide": Operation(2, np.divide, lambda g, y, a, b: (chain(g, 1 / b), chain(g, -y / b))),
    "power": Operation(2, np.power, _power_rule),
    "logaddexp": Operation(2, np.logaddexp, _logaddexp_rule),
    # A tie goes to the second argument, so ReLU's slope at 0 is 0 and needs only its result.
    # Saved graphs rely on that. `np.maximum` and `np.minimum` share a tie: see `vocabulary`.
    "maximum": Operation(2, np.maximum, lambda g, y, a, b: _route(y > b, g)),
    "minimum": Operation(2, np.minimum, lambda g, y, a, b: _route(y < b, g)),
    "where": Operation(3, np.where, lambda g, y, c, a, b: (None, *_route(c, g))),
    "absolute": _unary(np.absolute, lambda y, a: np.sign(a)),
    "square": _unary(np.square, lambda y, a: 2 * a),
    # A slope of 0 at 0 gives a norm its subgradient, even where its squares underflow.
    "sqrt": _unary(np.sqrt, lambda y, a: np.where(y == 0, 0, 0.5 / y)),
    "exp": _unary(np.exp, lambda y, a: y),
    "expm1": _unary(np.expm1, lambda y, a: np.exp(a)),
    "log": _unary(np.log, lambda y, a: 1 / a),
    "log1p": _unary(np.log1p, lambda y, a: 1 / (1 + a)),
    "tanh": _unary(np.tanh, lambda y, a: 1 - y**2),
    "expit": _unary(special.expit, lambda y, a: y * (1 - y)),
    "sin": _unary(np.sin, lambda y, a: np.cos(a)),
    "cos": _unary(np.cos, lambda y, a: -np.sin(a)),
    "arctan": _unary(np.arctan, lambda y, a: 1 / (1 + a**2)),
    "erf": _unary(special.erf, lambda y, a: _gaussian(a)),
    "erfc": _unary(special.erfc, lambda y, a: -_gaussian(a)),
    "gammaln": _unary(special.gammaln, lambda y, a: digamma(a)),
    "sign": Operation(1, np.sign),
    "floor": Operation(1, np.floor),
    "rint": Operation(1, np.rint),
    "greater": _comparison(np.greater),
    "greater_equal": _comparison(np.greater_equal),
    "equal": _comparison(np.equal),
    "not_equal": _comparison(np.not_equal),
    # Uniform in (0, 1), from the whole numbers seed, step, stream, row and column.
    "draw": Operation(5, _draw),
    # A function from `scalars.elementwise`. Only its derivative is ever differentiated.
    "scalar": Operation(1, NotImplemented, _refuse_second_derivative),
    # The rest only steer derivatives. The planner replaces them by their first argument.
    "variable": Operation(1, lambda a: a, lambda g, y, a: (g,)),
    "stop": Operation(1, lambda a: a),
    "with_slope": Operation(
        3,
        lambda value, x, slope: value,
        lambda g, y, value, x, slope: (g, chain(g, slope), None),
    ),
}
