"""A y in which some targets are missing, for ``missing_targets="ignore"``."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_array

from nbmlp.training.tables import as_weights


@np.errstate(over="ignore", invalid="ignore")  # the check sums y before looking closer
def read_with_gaps(y: Any) -> NDArray[np.float64]:
    """Make y an array of floats, with NaN for each None, NA or masked element."""
    if np.ma.isMaskedArray(y):
        y = np.ma.filled(y.astype(float), np.nan)
    if (array := np.asarray(y)).dtype == object:
        import pandas as pd

        y = np.where(pd.isna(array), np.nan, array)
    options = {"ensure_2d": False, "ensure_all_finite": "allow-nan"}
    return check_array(y, dtype=np.float64, input_name="y", **options)


def check_every_column(y: NDArray[Any], sample_weight: Any) -> None:
    y, weights = y.reshape(len(y), -1), as_weights(sample_weight, y)
    counted = y if weights is None else y[weights > 0]
    if len(empty := np.flatnonzero(np.isnan(counted).all(axis=0))):
        raise ValueError(
            f"The columns {empty.tolist()} of y have no value, so nothing can be learned of them. "
            "Leave them out."
        )


def filled(y: NDArray[Any]) -> NDArray[Any]:
    """Fill each column's gaps with its other values, so that its distribution stays about the same.

    A column with no value borrows those of the others.
    """
    is_missing, y = np.isnan(y), y.copy()
    anywhere = y[~is_missing][:1] if not is_missing.all() else np.ones(1)
    for column, gaps in zip(y.T, is_missing.T, strict=True):
        values = anywhere if gaps.all() else column[~gaps]
        column[gaps] = values[np.linspace(0, len(values) - 1, gaps.sum()).round().astype(int)]
    return y
