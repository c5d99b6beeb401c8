"""Two views of each numeric column: a smooth one, and one in bins, which can learn a threshold."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import special

Array = NDArray[np.float64]

_MOST_KNOTS, _KNOTS_IN_ALL, _FEWEST_KNOTS = 1000, 2**19, 32  # for a column, and for a table
_MOST_BINS, _BINS_IN_ALL = 16, 256
_BIN_HEIGHT = 0.05  # small, so that bins count only as far as their learned scales grow


def soft_clip(z: Array) -> Array:
    """Bend values towards ±3."""
    z = np.clip(z, -1e6, 1e6)
    return z / np.sqrt(1 + (z / 3) ** 2)


class Measures(NamedTuple):
    """What is measured of one column, in a `unit` in which no difference overflows.

    Attributes
    ----------
    knots, scores : ndarray
        Some of its values, and their ranks as normal scores.
    edges, levels : ndarray
        The ends of its bins, and each bin's mean.
    """

    unit: float
    median: float
    spread: float
    has_gaps: bool
    knots: Array
    scores: Array
    edges: Array
    levels: Array


@dataclass
class NumberEncoder:
    """Encodes float64 columns on any scale, as float32. A constant column gives nothing.

    The smooth features are, for each column: its distance from the median in interquartile ranges,
    softly clipped; its rank as a normal score, if it has over two values; and a flag, if any
    training value was missing. Those count as the median. After them come piecewise-linear bins,
    each of which rises across its own range.

    The attributes are the columns' `Measures`, laid end to end. Column `j` has the knots from
    ``knot_ends[j]`` to ``knot_ends[j + 1]``, and bin `b` belongs to the column ``binned[b]``.
    """

    units: Array
    medians: Array
    spreads: Array
    has_gaps: NDArray[np.bool_]
    knot_ends: NDArray[np.int64]
    knots: Array
    scores: NDArray[np.float32]
    binned: NDArray[np.int64]
    bin_starts: Array
    bin_widths: Array
    bin_levels: Array

    @classmethod
    def fit(cls, columns: Sequence[Array]) -> Self:
        n_knots = int(np.clip(_KNOTS_IN_ALL // max(1, len(columns)), _FEWEST_KNOTS, _MOST_KNOTS))
        n_graded = sum(map(_is_graded, columns))
        n_bins = min(_MOST_BINS, _BINS_IN_ALL // max(1, n_graded))
        return cls.of([_measure(values, n_knots, n_bins) for values in columns])

    @classmethod
    def of(cls, columns: Sequence[Measures]) -> Self:
        def joined(arrays: Any) -> Array:
            return np.concatenate([np.empty(0), *arrays])

        return cls(
            units=np.array([column.unit for column in columns], float),
            medians=np.array([column.median for column in columns], float),
            spreads=np.array([column.spread for column in columns], float),
            has_gaps=np.array([column.has_gaps for column in columns], bool),
            knot_ends=np.cumsum([0, *(len(column.knots) for column in columns)]),
            knots=joined(column.knots for column in columns),
            scores=joined(column.scores for column in columns).astype(np.float32),
            binned=np.repeat(np.arange(len(columns)), [len(column.levels) for column in columns]),
            bin_starts=joined(column.edges[:-1] for column in columns),
            bin_widths=joined(np.diff(column.edges) for column in columns),
            bin_levels=joined(column.levels for column in columns),
        )

    def _has_feature(self) -> NDArray[np.bool_]:
        """Tell which columns have a distance, a score and a flag: shape (n_columns, 3)."""
        n_knots = np.diff(self.knot_ends)
        return np.column_stack([n_knots > 1, n_knots > 2, self.has_gaps])

    def owners(self) -> NDArray[np.int64]:
        """Give the column that each feature comes from."""
        return np.concatenate([np.nonzero(self._has_feature())[0], self.binned])

    def transform(self, X: Array) -> NDArray[np.float32]:
        """Encode `X`, of shape (n_columns, n_rows), as (n_rows, n_features)."""
        has_feature, ends = self._has_feature(), self.knot_ends.tolist()
        medians, is_missing = self.medians[:, None], np.isnan(X)
        smooth = np.empty((len(X), 3, X.shape[1]), np.float32)
        with np.errstate(over="ignore"):
            values = np.where(is_missing, medians, X / self.units[:, None])
            smooth[:, 0] = soft_clip((values - medians) / self.spreads[:, None])
        for column in np.flatnonzero(has_feature[:, 1]).tolist():
            own = slice(ends[column], ends[column + 1])
            smooth[column, 1] = np.interp(values[column], self.knots[own], self.scores[own])
        smooth[:, 2] = is_missing
        ramps = _ramps(values[self.binned], self.bin_starts, self.bin_widths)
        bins = (ramps - self.bin_levels[:, None]) * _BIN_HEIGHT
        return np.concatenate([smooth[has_feature], bins], dtype=np.float32).T


def _is_graded(values: Array) -> bool:
    """Tell whether there are more than two different values."""
    return bool(((values > np.fmin.reduce(values)) & (values < np.fmax.reduce(values))).any())


def _ramps(values: Array, starts: Array, widths: Array) -> Array:
    with np.errstate(over="ignore"):
        return np.clip((values - starts[:, None]) / widths[:, None], 0, 1)


def _measure(values: Array, n_knots: int, n_bins: int) -> Measures:
    known = values[~np.isnan(values)]
    has_gaps = 0 < len(known) < len(values)
    known = known if len(known) else np.zeros(1)
    unit = float(np.ldexp(1.0, np.frexp(abs(known).max())[1] - 1))
    distinct, counts = np.unique(known := known / unit, return_counts=True)
    low, median, high = np.quantile(known, [0.25, 0.5, 0.75])
    width = distinct[-1] - distinct[0]
    spread = (high - low or width / 2) if len(distinct) > 2 else width or 1.0
    ranks = (np.cumsum(counts) - counts / 2) / len(known)
    # Half by rows and half by distinct values, so that the rare values beside a very common one
    # still get bins of their own.
    positions = (ranks + np.linspace(0, 1, len(distinct))) / 2
    kept = np.unique(np.searchsorted(positions, np.linspace(positions[0], positions[-1], n_knots)))
    knots, edges = distinct[kept], np.empty(0)
    if len(distinct) > 2 and n_bins >= 2:
        cuts = np.interp(np.linspace(0, 1, n_bins + 1), positions[kept], knots)
        edges = np.unique(cuts) if len(knots) > n_bins + 1 else knots
    filled = np.where(np.isnan(values), median, values / unit)
    levels = _ramps(filled, edges[:-1], np.diff(edges)).mean(axis=1)
    scores = special.ndtri(ranks[kept])
    return Measures(unit, median, spread, has_gaps, knots, scores, edges, levels)


class _Column:
    """What a pickle of format 1 has in place of `Measures`."""
