"""Weighted summaries of targets, and the root finder that some need. None of this is traced."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

_MOST_HALVINGS = 1100  # enough to narrow the widest finite interval
_TOLERANCE = 1e-14
_MOST_STORED_CLASSES = 1024  # whose one-hot rows take 8 MB


def weighted_mean(y: Array, sample_weight: Array) -> Array:
    """Average each column, in float64."""
    shares = (sample_weight / sample_weight.sum(dtype=float)).astype(float)
    # A product would copy the view from `one_hot_rows` in full.
    return np.einsum("i,i...", shares, y) if y.strides[0] < 0 else shares @ y


def one_hot_rows(n_classes: int) -> Array:
    """Make the identity matrix. A large one is a read-only view, whose rows overlap in memory."""
    if n_classes <= _MOST_STORED_CLASSES:
        return np.eye(n_classes)
    (line,) = np.eye(1, 2 * n_classes - 1, n_classes - 1)
    return np.lib.stride_tricks.sliding_window_view(line, n_classes)[::-1]


def weighted_quantiles(y: Array, sample_weight: Array, levels: Any) -> Array:
    """Find each column's quantiles, as though rows were repeated by their weights."""
    weights = sample_weight.astype(float)
    return np.quantile(y, levels, axis=0, weights=weights, method="inverted_cdf").astype(float)


def bisect(increasing: Callable[[Array], Array], low: Array, high: Array) -> Array:
    """Find where each element of a function crosses zero, between `low` and `high`."""
    least = _TOLERANCE * np.minimum(high - low, 1)
    for _ in range(_MOST_HALVINGS):
        middle = low / 2 + high / 2
        if not (high - low > least + _TOLERANCE * abs(middle)).any():
            break
        is_below = increasing(middle) < 0
        low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)
    return middle


def repeating(n_targets: int, n_each: int) -> Array:
    """Make the matrix that repeats each target's column. Its transpose sums each one's block.

    Unlike a loop over the targets, a product with it keeps a formula short and its vectors full.
    """
    return np.repeat(np.eye(n_targets), n_each, axis=1)
