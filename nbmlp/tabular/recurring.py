"""Target means for a number's recurring values, where the exact value tells more than its size.

A price of 9.99 or a standard tax bracket acts like a category, and no bin is narrow enough for it.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from nbmlp.tabular.categories import cross_fitted_means
from nbmlp.tabular.supervision import Supervision, is_significant

Array = NDArray[np.float64]

_FEWEST_VALUES, _ROWS_PER_VALUE = 17, 10  # fewer values have a hat each
_MOST_TARGETS = 4
_N_PIECES = 24  # of the line that stands for what the size tells


@dataclass
class RecurringEncoder:
    """Encodes one numeric column. A value that it has not seen gets the overall mean.

    Attributes
    ----------
    keys : ndarray of shape (n_values,)
        The values in `unit`s, sorted. In float32, they match whichever type a column has.
    means : ndarray of shape (n_values + 1, n_targets)
        How far each value's targets lie from a line through its neighbours'.
    """

    unit: float
    keys: NDArray[np.float32]
    means: NDArray[np.float32]

    @classmethod
    def fit(
        cls, values: Array, unit: float, supervision: Supervision
    ) -> tuple[Self, NDArray[np.float32]] | None:
        """Also return the rows' means, each from the other folds; or None if those tell nothing."""
        own = _as_keys(values, unit)
        keys = np.unique(own[~np.isnan(own)])
        if not _FEWEST_VALUES <= len(keys) < len(values) / _ROWS_PER_VALUE:
            return None
        codes = keys.searchsorted(own)  # NaN comes last
        targets = _off_the_line(supervision.targets(_MOST_TARGETS), codes, keys)
        means, features = cross_fitted_means(codes, targets, len(keys) + 1, supervision)
        return (cls(unit, keys, means), features) if is_significant(features, targets) else None

    def transform(self, values: Array) -> NDArray[np.float32]:
        own = _as_keys(values, self.unit)
        codes = self.keys.searchsorted(own)
        return self.means.take(np.where(self.keys.take(codes, mode="clip") == own, codes, -1), 0)


@np.errstate(over="ignore")
def _as_keys(values: Array, unit: float) -> NDArray[np.float32]:
    return (values / unit).astype(np.float32)


def _off_the_line(targets: Array, codes: NDArray[np.intp], keys: NDArray[np.float32]) -> Array:
    """Subtract a piecewise-linear fit to the values. A row with no value gets 0."""
    is_known = codes < len(keys)
    counts = np.bincount(codes[is_known])
    sums = np.column_stack([np.bincount(codes[is_known], t[is_known]) for t in targets.T])
    ranks = (np.cumsum(counts) / counts.sum() + np.linspace(0, 1, len(keys))) / 2
    edges = np.interp(np.linspace(0, 1, min(_N_PIECES, len(keys) // 2) + 1), ranks, keys)
    hats = np.column_stack([np.interp(keys, edges, peak) for peak in np.eye(len(edges))])
    heights = np.linalg.lstsq(hats.T @ (hats * counts[:, None]), hats.T @ sums)[0]
    return (targets - (hats @ heights).take(codes, 0, mode="clip")) * is_known[:, None]
