"""The basic operations on vectors.

The transcendental ones reduce their argument and sum a series. They are within a few units in the
last place, except that `power` loses ``|b log a|`` of them. Kernels flush subnormal numbers to 0.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from scipy import special

from nbmlp.backends.cpu.kernels.lanes import INT32, Lanes, Variable, call, loop, select
from nbmlp.graph.operations import DRAW_BITS, mix

_PI = Fraction("3.14159265358979323846264338327950288419716939937510582097494459")
_LOG_2 = Fraction("0.69314718055994530941723212145817656807550013436025525412068001")


def _by_precision(x: Lanes, single: Any, double: Any) -> Any:
    return single if x.info.bits == 32 else double


def _polynomial(x: Lanes, coefficients: Sequence[float]) -> Lanes:
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total.call("fmuladd", x, coefficient)
    return total


def _reduce(x: Lanes, multiple: Lanes, period: Fraction, n_terms: int) -> Lanes:
    """Subtract ``multiple * period``, with the period carried to `n_terms` times x's precision."""
    for _ in range(n_terms):
        term = float(x.info.dtype.type(float(period)))
        x, period = multiple.call("fma", -term, x), period - Fraction(term)
    return x


def _nearest(x: Lanes) -> tuple[Lanes, Lanes]:
    """Round to a whole number, and also return that in the low bits of an integer."""
    shift = 1.5 * 2.0**x.info.nmant
    return (shifted := x + shift) - shift, shifted.bits()


def _at_least(x: Lanes, bound: Any) -> Lanes:
    return select(x < bound, bound, x)  # in this order, NaN stays


def _at_most(x: Lanes, bound: Any) -> Lanes:
    return select(x > bound, bound, x)


def maximum(a: Lanes, b: Lanes) -> Lanes:
    return select(b.differs(b), b, _at_least(a, b))


def minimum(a: Lanes, b: Lanes) -> Lanes:
    return select(b.differs(b), b, _at_most(a, b))


def _exponential(x: Lanes) -> tuple[Lanes, Lanes]:
    """Find `half` and `rest` such that ``exp(x) = 2 * half * (1 + rest)``.

    Halving keeps the largest results from overflowing early. At the lower bound, `half` is 0.
    """
    info = x.info
    x = _at_most(_at_least(x, info.minexp * math.log(2)), (info.maxexp + 0.25) * math.log(2))
    n, bits = _nearest(x * (1 / math.log(2)))
    r = _reduce(x, n, _LOG_2, 2)
    series = [1 / math.factorial(k) for k in range(2, _by_precision(x, 8, 14))]
    half = x.with_bits((bits + (info.maxexp - 2)) << info.nmant)
    return half, (r * r).call("fmuladd", _polynomial(r, series), r)


def exp(x: Lanes) -> Lanes:
    half, rest = _exponential(x)
    return half * rest.call("fmuladd", 2, 2)  # unfused, `half * rest` could be flushed to 0


def expm1(x: Lanes) -> Lanes:
    half, rest = _exponential(x)
    return half.call("fmuladd", rest, half - 0.5) * 2


def tanh(x: Lanes) -> Lanes:
    grown = expm1(_at_most(abs(x), 20) * 2)  # tanh(20) rounds to 1
    return (grown / (grown + 2)).call("copysign", x)


def log(x: Lanes) -> Lanes:
    # x = m * 2**n with m between sqrt(1/2) and sqrt(2), and log(m) = 2 * arctanh(s).
    info, root, one = x.info, x.like(math.sqrt(0.5)).bits(), x.like(1).bits()
    biased = x.bits() + (one - root)
    exponent = (biased >> info.nmant).convert("trunc", INT32)
    n = x.with_number(exponent) - (info.maxexp - 1)
    f = x.with_bits((biased & (2**info.nmant - 1)) + root) - 1
    s = f / (f + 2)
    series = [2 / (2 * k + 1) for k in range(1, _by_precision(x, 5, 11))]
    result = n.call("fmuladd", math.log(2), f - s * (f - s * s * _polynomial(s * s, series)))
    beyond = select(x.equals(0), -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), result, beyond)


def log1p(x: Lanes) -> Lanes:
    rounded = x + 1
    lost = (x - (rounded - 1)) / rounded
    return log(rounded) + select(lost.equals(lost), lost, 0)


def logaddexp(a: Lanes, b: Lanes) -> Lanes:
    gap = select(a.equals(b), 0, -abs(a - b))  # equal infinities have no difference
    return _at_least(a, b) + log1p(exp(gap))


def power(a: Lanes, b: Lanes) -> Lanes:
    size = exp(select(abs(a).equals(1) | b.equals(0), 0, b * log(abs(a))))
    half, whole = b * 0.5, b.call("floor")
    signed = select(
        whole.equals(b) & half.call("floor").differs(half), size.call("copysign", a), size
    )
    return select((a < 0) & (a > -math.inf) & whole.differs(b), math.nan, signed)


def _from_c_library(name: str, x: Lanes) -> Lanes:
    """Call a scalar function on each lane."""
    builder, result, name = x.builder, Variable(x), name + _by_precision(x, "f", "")
    with loop(x.wrap(INT32(0)), x.wrap(INT32(x.type.count))) as lane:
        value = call(builder, name, x.type.element, [builder.extract_element(x.value, lane.value)])
        result.set(x.wrap(builder.insert_element(result.get().value, value, lane.value)))
    return result.get()


def _sinusoid(name: str, phase: float, x: Lanes) -> Lanes:
    """Compute ``sin(x + phase * pi)``, which the C library calls `name`."""
    n, bits = _nearest(x.call("fmuladd", 1 / math.pi, phase))
    r = _reduce(x, n - phase, _PI, 3)
    series = [(-1) ** k / math.factorial(2 * k + 1) for k in range(1, _by_precision(x, 7, 12))]
    sine = (r * r * r).call("fmuladd", _polynomial(r * r, series), r)
    result = Variable(x.with_bits(sine.bits() ^ (bits << (x.info.bits - 1))))
    large = abs(x) > _by_precision(x, 1e5, 1e12)  # beyond this, `n` itself is inexact
    any_large = large.as_word().differs(0)
    with x.builder.if_then(any_large.value, likely=False):
        result.set(select(large, _from_c_library(name, x), result.get()))
    return result.get()


def arctan(x: Lanes) -> Lanes:
    a = abs(x)
    steep, middle = a > math.tan(3 * math.pi / 8), a > math.tan(math.pi / 8)
    r = select(steep, -1, select(middle, a - 1, a)) / select(steep, a, select(middle, a + 1, 1))
    series = [(-1) ** k / (2 * k + 1) for k in range(_by_precision(x, 9, 20))]
    base = select(steep, math.pi / 2, select(middle, math.pi / 4, x.like(0)))
    return r.call("fmuladd", _polynomial(r * r, series), base).call("copysign", x)


def _upper_tail(a: Lanes) -> Lanes:
    """Compute erfc(a) for a >= 0, as ``exp(-a**2) * t * polynomial(t)`` with t = 2 / (2 + a)."""

    def residual(u: Any, series: Any) -> Any:
        t = (u + 1) / 2
        return special.erfcx(2 / t - 2) / t - np.polynomial.polynomial.polyval(u, series)

    chebyshev, degree = np.polynomial.chebyshev, _by_precision(a, 11, 27)
    series = np.zeros(degree + 1)
    for _ in range(2):  # the second fit removes the first one's rounding, which is over 100 ulps
        correction = chebyshev.cheb2poly(chebyshev.chebinterpolate(residual, degree, (series,)))
        series[: len(correction)] += correction
    a = _at_most(a, 30)  # the result has underflowed by here
    t, square = 2 / (a + 2), a * a
    gaussian = exp(-square) * (1 - a.call("fma", a, -square))
    return gaussian * t * _polynomial(t * 2 - 1, series.tolist())


def erfc(x: Lanes) -> Lanes:
    tail = _upper_tail(abs(x))
    return select(x < 0, 2 - tail, tail)


def erf(x: Lanes) -> Lanes:
    series = [
        2 / math.sqrt(math.pi) * (-1) ** k / (math.factorial(k) * (2 * k + 1))
        for k in range(_by_precision(x, 8, 16))
    ]
    far = (1 - _upper_tail(abs(x))).call("copysign", x)
    return select(abs(x) < 0.75, x * _polynomial(x * x, series), far)


def draw(*counters: Lanes) -> Lanes:
    words = [counter.convert("fptosi", INT32) for counter in counters]
    bits = functools.reduce(mix, words, words[0].like(0)) >> (32 - DRAW_BITS)
    return (counters[0].with_number(bits) + 0.5) * 2.0**-DRAW_BITS


def _keeping_zero(function: Callable[[Lanes], Lanes]) -> Callable[[Lanes], Lanes]:
    """Restore the sign of -0, which a sum with +0 loses."""
    return lambda x: select(x.equals(0), x, function(x))


def _truth(compare: Callable[[Lanes, Lanes], Lanes]) -> Callable[[Lanes, Lanes], Lanes]:
    return lambda a, b: select(compare(a, b), a.like(1), 0)


FUNCTIONS: dict[str, Callable[..., Lanes]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "negative": operator.neg,
    "multiply": operator.mul,
    "chain": lambda a, b: select(a.differs(0) & b.differs(0), a * b, 0),
    "divide": operator.truediv,
    "power": power,
    "logaddexp": logaddexp,
    "maximum": maximum,
    "minimum": minimum,
    "where": lambda condition, a, b: select(condition.differs(0), a, b),
    "absolute": abs,
    "square": lambda x: x * x,
    "sqrt": lambda x: x.call("sqrt"),
    "exp": exp,
    "expm1": _keeping_zero(expm1),
    "log": log,
    "log1p": _keeping_zero(log1p),
    "tanh": tanh,
    "expit": lambda x: 1 / (exp(-x) + 1),
    "sin": _keeping_zero(functools.partial(_sinusoid, "sin", 0.0)),
    "cos": functools.partial(_sinusoid, "cos", 0.5),
    "arctan": arctan,
    "erf": erf,
    "erfc": erfc,
    "gammaln": functools.partial(_from_c_library, "lgamma"),
    "sign": lambda x: select(x > 0, 1, select(x < 0, -1, x)),
    "floor": lambda x: x.call("floor"),
    "rint": lambda x: x.call("rint"),
    "greater": _truth(operator.gt),
    "greater_equal": _truth(operator.ge),
    "equal": _truth(Lanes.equals),
    "not_equal": _truth(Lanes.differs),
    "draw": draw,
}
# Those that sum a series, in one long chain of instructions.
SERIES = frozenset(
    {
        "arctan",
        "cos",
        "erf",
        "erfc",
        "exp",
        "expit",
        "expm1",
        "log",
        "log1p",
        "logaddexp",
        "power",
        "sin",
        "tanh",
    }
)
