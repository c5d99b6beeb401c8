"""Remembering the cases of a table that is near copies of only a few.

Such a table can be read in two ways. If new rows are new cases, it teaches as little as its few
different rows do, and the members are trained for that. If new rows are further copies, their
targets are known. Each new row shows which it is, by how near it lies to a case.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import special

Array = NDArray[np.float64]

FEWEST_COPIES = 8  # which show how far a case's rows spread
_LEAST_SPREAD = 0.002  # of a feature's spread in the table
_WIDENING = 1.5  # of a case's spread, which a few rows only estimate
_VIEWS = 2  # features for each number, whose evidence is the same
_BLURRED = 0.25  # of the table's spread, from which a case's rows blur into others
_LEAST_ODDS = 4  # below which new cases would often be taken for copies


class Cases(NamedTuple):
    """A mixture of a normal distribution for each case, and a broad one for new cases.

    Attributes
    ----------
    centres, spreads : ndarray of shape (n_cases, n_features)
        The mean and the standard deviation of each case's features, which are the first ones.
    log_odds : ndarray of shape (n_cases,)
        That a row at the centre is a copy of the case, rather than a new one.
    trusts : ndarray of shape (n_cases,)
        The weight of the case's targets in the prediction for a sure copy.
    targets : ndarray of shape (n_cases, n_outputs)
        Its mean target, or its classes' shares.
    """

    centres: Array
    spreads: Array
    log_odds: Array
    trusts: Array
    targets: Array

    @classmethod
    def fit(cls, features: NDArray[Any], targets: Array, groups: NDArray[np.int64]) -> Self | None:
        """Measure the groups that have enough rows and take up little room, if there are any."""
        sizes = np.bincount(groups)
        members = [groups == group for group in np.flatnonzero(sizes >= FEWEST_COPIES)]
        broad = features.std(axis=0, dtype=float) + 1e-6
        own = np.array([features[rows].std(axis=0, dtype=float) for rows in members])
        spreads = np.maximum(_WIDENING * own, _LEAST_SPREAD * broad)
        narrowness = np.where(own > 1e-6, np.log(broad / spreads) + 0.5, 0).sum(axis=1)
        log_odds = narrowness / _VIEWS - np.log(len(sizes))
        counts = np.sum(members, axis=1)
        centres = np.array([features[rows].mean(axis=0, dtype=float) for rows in members])
        means = np.array([targets[rows].mean(axis=0) for rows in members])
        measures = centres, spreads, log_odds, counts / (counts + 1), means
        is_sharp = np.log(spreads / broad).mean(axis=1) < np.log(_BLURRED)
        is_narrow = is_sharp & (log_odds > np.log(_LEAST_ODDS))
        return cls(*(values[is_narrow] for values in measures)) if is_narrow.any() else None

    def logits(self, features: Any) -> Any:
        """Give the log-odds that each row is a copy of each case. Export traces this too."""
        precisions = self.spreads**-2
        distances = (features * features) @ precisions.T - features @ (
            2 * self.centres * precisions
        ).T
        return _VIEWS * self.log_odds - (distances + (self.centres**2 * precisions).sum(axis=1)) / 2

    def apply(self, features: NDArray[Any], predictions: Array) -> Array:
        """Move the predictions for copies of a case to its targets."""
        logits = self.logits(features[:, : self.centres.shape[1]].astype(float))
        weights = special.softmax(np.pad(logits, [(0, 0), (0, 1)]), axis=1)[:, :-1] * self.trusts
        return weights @ self.targets + (1 - weights.sum(axis=1, keepdims=True)) * predictions
