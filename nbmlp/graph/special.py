"""SciPy's special functions whose compositions need a series or a fitted polynomial."""

import functools
import math
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev
from scipy import special

from nbmlp.graph.curves import horner

_ERFCX_DEGREE = 27  # enough for float64

# Below this, the derivatives of expm1(x) / x lose digits by cancellation.
_EXPREL_CUTOFF = 0.5
_EXPREL_SERIES = [1 / math.factorial(k + 1) for k in range(16)]


@functools.cache
def _erfcx_series(degree: int) -> list[float]:
    """Fit ``erfcx(a) / t`` in powers of ``2 * t - 1``. With ``t = 2 / (2 + a)``, it is smooth."""

    def residual(u: Any) -> Any:
        t = (u + 1) / 2
        return special.erfcx(2 / t - 2) / t - horner(series, u)

    series = np.zeros(degree + 1)
    for _ in range(2):  # the second fit removes the first one's rounding
        correction = chebyshev.cheb2poly(chebyshev.chebinterpolate(residual, degree))
        series[: len(correction)] += correction
    return series.tolist()


def positive_erfcx(a: Any, degree: int = _ERFCX_DEGREE) -> Any:
    """Compute ``exp(a**2) * erfc(a)`` for a >= 0, where those factors overflow and underflow."""
    t = 2 / (2 + a)
    return t * horner(_erfcx_series(degree), 2 * t - 1)


def erfcx(x: Any) -> Any:
    mirrored = positive_erfcx(np.where(x < 0, -x, x))  # `abs` would have no slope at 0
    return np.where(x < 0, 2 * np.exp(x**2) - mirrored, mirrored)


def log_ndtr(x: Any) -> Any:
    """Use ``ndtr(-abs(x)) = scaled * exp(exponent)``, whose logarithm needs no `exp`."""
    scaled = 0.5 * positive_erfcx(np.where(x < 0, -x, x) * math.sqrt(0.5))
    exponent = -0.5 * x * x
    return np.where(x < 0, np.log(scaled) + exponent, np.log1p(-scaled * np.exp(exponent)))


def exprel(x: Any) -> Any:
    rise = np.expm1(x)
    far = np.where(rise == np.inf, rise, rise / x)  # the quotient's slope would be inf - inf
    return np.where(abs(x) < _EXPREL_CUTOFF, horner(_EXPREL_SERIES, x), far)


def gamma(x: Any) -> Any:
    size = np.exp(special.gammaln(x))
    signed = np.where((x < 0) & (np.floor(x) % 2 == 1), -size, size)
    at_pole = np.where(x == 0, 1 / x, np.nan)
    return np.where((x <= 0) & (x == np.floor(x)), at_pole, signed)
