"""From a table's columns to the matrix that the members read."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator

from nbmlp.tabular.categories import CategoryEncoder
from nbmlp.tabular.columns import CATEGORY, DATE, Column
from nbmlp.tabular.numbers import NumberEncoder

_DAY = 86_400  # seconds
_AT_ONCE = 2**13  # rows, whose features stay in the cache


class Preprocessor(BaseEstimator):
    """Encodes columns as float32: categories, then the numbers' smooth features, then their bins.

    Parameters are those of `CategoryEncoder`.

    Attributes
    ----------
    n_bins_ : int
        How many of the last features are bins.
    """

    def __init__(self, is_regression: bool, random_state: int) -> None:
        self.is_regression, self.random_state = is_regression, random_state

    def fit_transform(self, columns: Sequence[Column], y: NDArray[Any]) -> NDArray[np.float32]:
        numbers, names = _by_kind(columns)
        self.numbers_ = NumberEncoder().fit(numbers)
        self.n_bins_ = self.numbers_.n_bins_
        self.categories_ = CategoryEncoder(self.is_regression, self.random_state)
        categories = self.categories_.fit_transform(names, y) if names.size else names
        return self._join(categories, numbers)

    def transform(self, columns: Sequence[Column]) -> NDArray[np.float32]:
        numbers, names = _by_kind(columns)
        return self._join(self.categories_.transform(names) if names.size else names, numbers)

    def _join(self, categories: NDArray[Any], numbers: NDArray[Any]) -> NDArray[np.float32]:
        n_rows, first = categories.shape
        last = first + self.numbers_.n_smooth_ + self.n_bins_
        result = np.zeros((n_rows, max(last, 1)), np.float32)  # a network needs some input
        result[:, :first] = categories
        for start in range(0, n_rows, _AT_ONCE):
            rows = slice(start, start + _AT_ONCE)
            result[rows, first:last] = self.numbers_.transform(numbers[rows])
        return result


def _by_kind(columns: Sequence[Column]) -> tuple[NDArray[np.float64], NDArray[Any]]:
    numbers: list[NDArray[np.float64]] = []
    names, n_rows = [], len(columns[0].values)
    for field, values in columns:
        if field.kind == CATEGORY:
            names.append(values)
        else:
            numbers += _calendar(values) if field.kind == DATE else [values]
    return np.array(numbers).reshape(-1, n_rows).T, np.array(names, object).reshape(-1, n_rows).T


def _calendar(seconds: NDArray[np.float64]) -> list[NDArray[np.float64]]:
    """Give the time itself, and its place in the year, the month, the week and the day."""
    is_known = ~np.isnan(seconds)
    number, time_of_day = np.divmod(np.where(is_known, seconds, 0), _DAY)
    days = number.astype("datetime64[D]")
    since = [(days - days.astype(f"datetime64[{unit}]")).astype(float) for unit in "YM"]
    weekday = (number + 3) % 7  # day 0 was a Thursday
    return [seconds, *(np.where(is_known, x, np.nan) for x in (*since, weekday, time_of_day))]
