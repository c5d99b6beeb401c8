"""Two views of each numeric column: a smooth one, and a local one that can learn a threshold."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import special

from nbmlp.backends.cpu.encoding import encode
from nbmlp.backends.cpu.records import ABSENT, ENCODING, RAMP_HEIGHT

Array = NDArray[np.float64]
Indices = NDArray[np.int64]

_MOST_KNOTS, _KNOTS_IN_ALL, _FEWEST_KNOTS = 256, 2**18, 32  # for a column, and for a table
_MOST_BINS, _BINS_IN_ALL = 24, 320


class Measures(NamedTuple):
    """What is measured of one column, in a `unit` in which no difference overflows.

    Attributes
    ----------
    knots, scores : ndarray
        Some of its values, and their ranks as normal scores.
    edges : ndarray
        The ends of its bins, if it has any.
    """

    unit: float
    median: float
    spread: float
    has_gaps: bool
    knots: Array
    scores: Array
    edges: Array


@dataclass
class NumberEncoder:
    """Encodes float64 columns on any scale, as float32. A constant column gives nothing.

    The smooth features are, for each column: its distance from the median in interquartile ranges,
    softly clipped; its rank as a normal score, if it has over two values; and a flag, if any
    training value was missing. Those count as the median. After them come the local features: a
    hat for each edge of a bin, which peaks there and falls to 0 at the next edges.

    The attributes are the columns' `Measures`, laid end to end. Column `j` has the knots from
    ``knot_ends[j]`` to ``knot_ends[j + 1]``.

    Attributes
    ----------
    places : ndarray
        How many of its column's bins lie below each knot, with a fraction for its own.
    levels : ndarray
        Empty, unless the model is of format 1. Each bin then has a ramp, less this mean of it.
    """

    units: Array
    medians: Array
    spreads: Array
    has_gaps: NDArray[np.bool_]
    knot_ends: Indices
    knots: Array
    scores: NDArray[np.float32]
    places: NDArray[np.float32]
    levels: Array

    @classmethod
    def fit(cls, columns: Sequence[Array]) -> Self:
        n_knots = int(np.clip(_KNOTS_IN_ALL // max(1, len(columns)), _FEWEST_KNOTS, _MOST_KNOTS))
        n_graded = sum(map(_is_graded, columns))
        n_bins = min(_MOST_BINS, _BINS_IN_ALL // max(1, n_graded))
        return cls.of([_measure(values, n_knots, n_bins) for values in columns])

    @classmethod
    def of(cls, columns: Sequence[Measures], levels: Sequence[Array] = ()) -> Self:
        def joined(arrays: Any) -> Array:
            return np.concatenate([np.empty(0), *arrays])

        knots = [np.union1d(column.knots, column.edges) for column in columns]
        pairs = list(zip(knots, columns, strict=True))
        return cls(
            units=np.array([column.unit for column in columns], float),
            medians=np.array([column.median for column in columns], float),
            spreads=np.array([column.spread for column in columns], float),
            has_gaps=np.array([column.has_gaps for column in columns], bool),
            knot_ends=np.cumsum([0, *map(len, knots)]),
            knots=joined(knots),
            scores=joined(np.interp(x, c.knots, c.scores) for x, c in pairs).astype(np.float32),
            places=joined(_places(x, column.edges) for x, column in pairs).astype(np.float32),
            levels=joined(levels),
        )

    @functools.cached_property
    def columns(self) -> NDArray[Any]:
        """Give an `ENCODING` for each column."""
        n_knots, has_ramps = np.diff(self.knot_ends), len(self.levels) > 0
        columns = np.zeros(len(n_knots), ENCODING)
        columns["unit"], columns["median"] = self.units, self.medians
        columns["spread"], columns["has_ramps"] = self.spreads, has_ramps
        columns["first_knot"], columns["n_knots"] = self.knot_ends[:-1], n_knots
        columns["n_bins"] = n_bins = self.places[self.knot_ends[1:] - 1].astype(np.int64)
        has_feature = np.column_stack([n_knots > 1, n_knots > 2, self.has_gaps])
        places = np.where(has_feature, np.cumsum(has_feature).reshape(-1, 3) - 1, ABSENT)
        columns["distance"], columns["score"], columns["flag"] = places.T
        n_local = self._n_local(n_bins)
        columns["local"] = has_feature.sum() + np.cumsum(n_local) - n_local
        return columns

    def _n_local(self, n_bins: Indices) -> Indices:
        """Count each column's ramps or hats."""
        return n_bins if len(self.levels) else n_bins + (n_bins > 0)

    @property
    def n_smooth(self) -> int:
        return int(self.columns["local"][0]) if len(self.columns) else 0

    def owners(self) -> Indices:
        """Give the column that each feature comes from."""
        columns, n_bins = self.columns, self.columns["n_bins"]
        places = np.column_stack([columns["distance"], columns["score"], columns["flag"]])
        n_local = self._n_local(n_bins)
        return np.append(np.nonzero(places != ABSENT)[0], np.arange(len(n_bins)).repeat(n_local))

    @functools.cached_property
    def _table(self) -> Array:
        return np.column_stack([self.knots, self.scores, self.places])

    def write(self, columns: Sequence[Array], out: NDArray[np.float32]) -> None:
        """Encode some rows of each column, into zeros."""
        if columns:
            encode(self.columns, self._table, columns, out)
        if len(self.levels):
            out[:, self.n_smooth :] -= RAMP_HEIGHT * self.levels


def _is_graded(values: Array) -> bool:
    """Tell whether there are more than two different values."""
    return bool(((values > np.fmin.reduce(values)) & (values < np.fmax.reduce(values))).any())


def _places(values: Array, edges: Array) -> Array:
    return np.interp(values, edges, np.arange(len(edges))) if len(edges) else 0 * values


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
    return Measures(unit, median, spread, has_gaps, knots, special.ndtri(ranks[kept]), edges)


class _Column:
    """What a pickle of format 1 has in place of `Measures`."""
