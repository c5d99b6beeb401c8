"""A y that holds a probability for each class, for ``soft_labels=True``."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

_TOLERANCE = 0.005  # of a row's sum, which ten classes rounded to three decimals may need


def as_rows(y: Any) -> Any:
    """Give a column for each class, unless y holds labels. One column is the second class's."""
    if sparse.issparse(y):
        return y.toarray()
    if y.ndim == 1 and y.dtype.kind == "f" and ((y > 0) & (y < 1)).any():
        return np.column_stack([1 - y, y])
    return y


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
