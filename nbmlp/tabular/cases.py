"""Remembering the cases of a table that is near copies of only a few.

Such a table can be read in two ways. If new rows are new cases, it teaches as little as its few
different rows do, and the members are trained for that. If new rows are further copies, their
targets are known. Each new row shows which it is, by how near it lies to a case.
"""

import itertools
from collections.abc import Callable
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
_UNEXPLAINED = 0.1  # of the variance: about the most that copies differ by, and are still found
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
    def fit(
        cls,
        features: NDArray[Any],
        is_counted: NDArray[np.bool_],
        groups: NDArray[np.int64],
        target: Callable[[Any], Array],
    ) -> Self | None:
        """Measure the groups that have enough rows and take up little room, if there are any.

        Only the features that `is_counted` tell how near a row is. `target` sums up some rows'.
        """
        sizes = np.bincount(groups)
        members = [np.flatnonzero(groups == n) for n in np.flatnonzero(sizes >= FEWEST_COPIES)]
        broad = features.std(axis=0, dtype=float) + 1e-6
        own = np.array([features[rows].std(axis=0, dtype=float) for rows in members])
        spreads = np.maximum(_WIDENING * own, _LEAST_SPREAD * broad)
        narrowness = np.log(broad / spreads) * is_counted
        evidence = np.where(is_counted & (own > 1e-6), narrowness + 0.5, 0).sum(axis=1)
        log_odds = evidence - _VIEWS * np.log(len(sizes))
        is_sharp = narrowness.sum(axis=1) > -np.log(_BLURRED) * is_counted.sum()
        is_kept = is_sharp & (log_odds > _VIEWS * np.log(_LEAST_ODDS))
        members = list(itertools.compress(members, is_kept))
        if not members:
            return None
        return cls(
            centres=np.array([features[rows].mean(axis=0, dtype=float) for rows in members]),
            spreads=np.where(is_counted, spreads[is_kept], np.inf),
            log_odds=log_odds[is_kept],
            trusts=np.array([len(rows) / (len(rows) + 1) for rows in members]),
            targets=np.array([target(rows) for rows in members]),
        )

    def logits(self, features: Any) -> Any:
        """Give the log-odds that each row is a copy of each case. Export traces this too."""
        precisions = self.spreads**-2
        distances = (features * features) @ precisions.T - features @ (
            2 * self.centres * precisions
        ).T
        return self.log_odds - (distances + (self.centres**2 * precisions).sum(axis=1)) / 2

    def _weights(self, features: NDArray[Any]) -> Array:
        logits = self.logits(features[:, : self.centres.shape[1]].astype(float))
        return special.softmax(np.pad(logits, [(0, 0), (0, 1)]), axis=1)[:, :-1] * self.trusts

    def blend(self, weights: Any, predictions: Any) -> Any:
        """Give each case's targets their weight in each row's prediction."""
        rest = 1 - weights @ np.ones((len(self.trusts), 1))
        return weights @ self.targets + rest * predictions

    def apply(self, features: NDArray[Any], predictions: Array) -> Array:
        """Move the predictions for copies of a case to its targets."""
        return self.blend(self._weights(features), predictions)

    def narrowing(self, features: NDArray[Any]) -> Array:
        """Give each row's uncertainty, as a share of a new case's."""
        return np.sqrt(np.maximum(1 - self._weights(features).sum(axis=1), _UNEXPLAINED))
