"""The basic operations that ONNX lacks, as formulas of those that it has."""

from typing import Any

import numpy as np
from scipy import special

from nbmlp.graph.curves import horner
from nbmlp.graph.special import positive_erfcx

_STIRLING_SHIFT = 6  # from here up, six terms of the series are within 1e-12


def chain(a: Any, b: Any) -> Any:
    return np.where(a == 0, 0, np.where(b == 0, 0, a * b))


def expit(a: Any) -> Any:
    """ONNX Runtime's own Sigmoid rounds small results to 0, which a logarithm would expose."""
    return 1 / (1 + np.exp(-a))


def expm1(a: Any) -> Any:
    half = np.tanh(a / 2)
    return np.where(abs(a) < 0.5, 2 * half / (1 - half), np.exp(a) - 1)


def log1p(a: Any) -> Any:
    rounded = 1 + a
    correction = np.where(rounded == 1, a, (a - (rounded - 1)) / rounded)
    return np.log(rounded) + np.where(abs(a) < 1, correction, 0)


def logaddexp(a: Any, b: Any) -> Any:
    gap = np.where(a == b, 0, abs(a - b))  # equal infinities have no difference
    return np.maximum(a, b) + log1p(np.exp(-gap))


def erfc(a: Any, degree: int) -> Any:
    """Keep the relative accuracy in the tail, where ``1 - erf(a)`` is 0."""
    tail = np.exp(-(a * a)) * positive_erfcx(abs(a), degree)
    return np.where(a < 0, 2 - tail, tail)


def gammaln(a: Any) -> Any:
    """Stirling's series, with the recurrence for small arguments and reflection for negative."""
    x = np.where(a > 0, a, 1 - a)
    shifted, orders = x + _STIRLING_SHIFT, np.arange(2, 13, 2)
    terms = special.bernoulli(12)[orders] / (orders * (orders - 1))
    series = horner(terms, 1 / (shifted * shifted)) / shifted
    # Each factor of the recurrence is divided by `shifted` first, so that little cancels.
    steps = sum(np.log((x + k) / shifted) for k in range(_STIRLING_SHIFT))
    positive = (x - 0.5) * np.log(shifted) - shifted - steps + series + np.log(2 * np.pi) / 2
    return np.where(
        a > 0, positive, np.log(np.pi / abs(np.sin(np.pi * (a - np.rint(a))))) - positive
    )


def row_number(rows: Any, n_rows: Any) -> Any:
    """Wrap and clip the rows of a gather, as `operations.row_number` does."""
    rows = np.where(rows < 0, rows + n_rows, rows)
    return np.where(rows > 0, np.minimum(rows, n_rows - 1), 0)
