"""Two views of each numeric column: a smooth one, and one in bins, which can learn a threshold."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import special
from sklearn.base import BaseEstimator, TransformerMixin

Array = NDArray[np.float64]

_MOST_KNOTS = 1000
_MOST_BINS, _BINS_IN_ALL = 16, 256  # for a column, and for a table
_BIN_HEIGHT = 0.05  # small, so that bins count only as far as their learned scales grow


def soft_clip(z: Array) -> Array:
    """Bend values towards ±3."""
    z = np.clip(z, -1e6, 1e6)
    return z / np.sqrt(1 + (z / 3) ** 2)


class NumberEncoder(TransformerMixin, BaseEstimator):
    """Encodes float64 columns on any scale, as float32. A constant column gives nothing.

    The first `n_smooth_` features are, for each column: its distance from the median in
    interquartile ranges, softly clipped; its rank as a normal score; and a flag, if any training
    value was missing. Those count as the median. The rest are piecewise-linear bins, each of which
    rises across its own range.
    """

    def fit(self, X: Array, y: Any = None) -> Self:
        columns = [_Column(values) for values in X.T]
        n_bins = min(_MOST_BINS, _BINS_IN_ALL // max(1, sum(c.is_graded for c in columns)))
        for column, values in zip(columns, X.T, strict=True):
            column.choose_bins(values, n_bins)
        self.columns_ = columns
        self.n_smooth_ = sum(column.n_smooth for column in columns)
        self.n_bins_ = sum(len(column.levels) for column in columns)
        return self

    def transform(self, X: Array) -> NDArray[np.float32]:
        result = np.empty((len(X), self.n_smooth_ + self.n_bins_), np.float32)
        smooth, bins = 0, self.n_smooth_
        for column, given in zip(self.columns_, X.T, strict=True):
            values = column.filled(given)
            for feature in column.smooth(values) + [np.isnan(given)] * column.has_gaps:
                result[:, smooth], smooth = feature, smooth + 1
            start, bins = bins, bins + len(column.levels)
            result[:, start:bins] = (column.ramps(values) - column.levels) * _BIN_HEIGHT
        return result


class _Column:
    """What is measured of one column, in a `unit` in which no difference overflows."""

    def __init__(self, values: Array) -> None:
        known = values[~np.isnan(values)]
        self.has_gaps = 0 < len(known) < len(values)
        known = known if len(known) else np.zeros(1)
        self.unit = float(np.ldexp(1.0, np.frexp(abs(known).max())[1] - 1))
        distinct, counts = np.unique(known := known / self.unit, return_counts=True)
        low, self.median, high = np.quantile(known, [0.25, 0.5, 0.75])
        self.is_graded = len(distinct) > 2
        self.spread = (high - low) or (distinct[-1] - distinct[0]) / 2
        self.n_smooth = min(len(distinct) - 1, 2) + self.has_gaps
        ranks = (np.cumsum(counts) - counts / 2) / len(known)
        # Half by rows and half by distinct values, so that the rare values beside a very common one
        # still get bins of their own.
        positions = (ranks + np.linspace(0, 1, len(distinct))) / 2
        wanted = np.linspace(positions[0], positions[-1], _MOST_KNOTS)
        kept = np.unique(np.searchsorted(positions, wanted))
        self.knots, self.scores = distinct[kept], special.ndtri(ranks[kept])
        self.positions = positions[kept]
        self.edges = self.levels = np.empty(0)

    def choose_bins(self, values: Array, n_bins: int) -> None:
        if not self.is_graded or n_bins < 2:
            return
        self.edges = self.knots
        if len(self.knots) > n_bins + 1:
            cuts = np.linspace(0, 1, n_bins + 1)
            self.edges = np.unique(np.interp(cuts, self.positions, self.knots))
        self.levels = self.ramps(self.filled(values)).mean(axis=0)

    def filled(self, values: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.where(np.isnan(values), self.median, values / self.unit)

    def smooth(self, values: Array) -> list[Array]:
        if len(self.knots) == 1:
            return []
        with np.errstate(over="ignore"):
            if not self.is_graded:
                return [soft_clip((values - self.median) / (self.knots[1] - self.knots[0]))]
            distance = soft_clip((values - self.median) / self.spread)
        return [distance, np.interp(values, self.knots, self.scores)]

    def ramps(self, values: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.clip((values[:, None] - self.edges[:-1]) / np.diff(self.edges), 0, 1)
