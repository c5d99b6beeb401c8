"""A y that holds a probability for each class, for ``soft_labels=True``."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

_TOLERANCE = 0.005  # of a row's sum, which ten classes rounded to three decimals may need


def as_rows(y: Any, classes: NDArray[Any] | None = None) -> Any:
    """Give a column for each class, unless y holds labels.

    One column of fractions is the probability of 1, if the `classes` are 0 and 1 or not yet known.
    """
    y = y.toarray() if sparse.issparse(y) else np.asarray(y)
    y = y[:, 0] if y.shape[1:] == (1,) else y
    may_be_one_column = y.ndim == 1 and (classes is None or classes.tolist() == [0, 1])
    if may_be_one_column and y.dtype.kind == "f" and ((y > 0) & (y < 1)).any():
        return np.column_stack([1 - y, y])
    return y


def name_columns(n_columns: int, declared: Any) -> NDArray[Any]:
    """Give the classes that `partial_fit` has `declared`, or else number them."""
    if declared is None:
        return np.arange(n_columns)
    classes = np.unique(declared)
    if len(classes) != n_columns or not np.array_equal(classes, declared):
        raise ValueError(
            f"classes must name the {n_columns} columns of y, in sorted order, but is {declared!r}."
        )
    return classes


def checked(y: NDArray[Any], n_classes: int) -> NDArray[np.float64]:
    """Check rows of probabilities, and make each sum to exactly 1."""
    if y.shape[1] != n_classes:
        raise ValueError(f"y has probabilities of {y.shape[1]} classes, but the model {n_classes}.")
    if y.dtype.kind not in "biufO":
        raise ValueError(f"With soft_labels=True, a 2-D y must hold numbers, not {y.dtype}.")
    y = y.astype(float)
    sums = y.sum(axis=1, keepdims=True)
    is_sound = (y >= 0).all(axis=1) & (abs(sums[:, 0] - 1) <= _TOLERANCE)
    if not is_sound.all():
        row = int(is_sound.argmin())
        raise ValueError(
            "With soft_labels=True, each row of y must hold probabilities that sum to 1, but row "
            f"{row} has the sum {sums[row, 0]:.6g} and the least value {y[row].min():.6g}."
        )
    return y / sums
