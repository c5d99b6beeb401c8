"""Averaging the members, and what the scouts' held-out rows say about how to do that."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbmlp.estimators.classifier import MLPClassifier
from nbmlp.tabular.folds import Mask
from nbmlp.tabular.preprocessing import Features
from nbmlp.tabular.recipe import LOCAL, SMOOTH
from nbmlp.tabular.shrinking import Shrinkage

Array = NDArray[np.float64]

_PRIOR_ROWS = 20  # a share of 0.5 + s costs as much as the error of so many rows, times s**2
_LEAST_SHARE = 0.05


def outputs_of(member: Any, features: Features) -> NDArray[Any]:
    """Give a column for each class, label or target."""
    if isinstance(member, MLPClassifier):
        return member.predict_proba(features)
    return member.predict(features).reshape(len(features), -1)


def average(members: Sequence[Any], weights: Array, features: Features) -> Array:
    """Add up the members' outputs, with weights whose sum is 1."""
    total, views = None, {features.shape[1]: features}
    for member, weight in zip(members, weights.tolist(), strict=True):
        if (width := member.n_features_in_) not in views:  # it reads only the first features
            views[width] = np.ascontiguousarray(features[:, :width])
        outputs = outputs_of(member, views[width])
        outputs *= weight
        total = outputs if total is None else np.add(total, outputs, total)
    return np.asarray(total, float)


class Team(NamedTuple):
    """Fitted networks, with the kind of each and its share of their average."""

    members: list[Any]
    kinds: NDArray[np.intp]
    weights: Array

    @classmethod
    def of(cls, members: list[Any], shares: Array) -> "Team":
        """Divide each kind's share among networks whose kinds alternate, less any unfitted."""
        numbers = _fitted(members)
        kinds = numbers % 2
        weights = shares[kinds] / np.bincount(kinds)[kinds]
        return cls([members[n] for n in numbers], kinds, weights / weights.sum())

    def first(self, n: int) -> "Team":
        return Team(self.members[:n], self.kinds[:n], self.weights[:n] / self.weights[:n].sum())


def _fitted(members: list[Any]) -> NDArray[np.intp]:
    """Number those that have not diverged, and whose turn did not come too late."""
    return np.flatnonzero([member.__sklearn_is_fitted__() for member in members])


class Scouts(NamedTuple):
    """Networks that held rows out, and what those rows showed.

    Attributes
    ----------
    held_out : list of ndarray
        Each one's rows.
    shares : ndarray of shape (2,)
        The weight that each kind deserves.
    predictions : ndarray of shape (n_rows, n_outputs)
        For each row, the average of the scouts that held it out, or NaN if there are none.
    disagreement : ndarray of shape (n_outputs,)
        The variance of the difference between the kinds, over that of their mean's error.
    shrinkage : Shrinkage
        What to do with an average. It has not been applied to `predictions`.
    """

    team: Team
    held_out: list[Mask]
    shares: Array
    predictions: NDArray[np.float32]
    disagreement: Array
    shrinkage: Shrinkage = Shrinkage()

    @property
    def is_predicted(self) -> Mask:
        return ~np.isnan(self.predictions[:, 0])


def weigh(
    scouts: list[Any],
    held_out: list[Mask],
    features: Features,
    goals: NDArray[Any],
    row_weights: Array,
) -> Scouts:
    """Predict the held-out rows, and share the weight between the two kinds, which alternate.

    `goals` are the rows' ideal outputs, and `row_weights` add up to the independent rows.
    """
    means, counts = np.zeros((2, *goals.shape), np.float32), np.zeros((2, len(goals), 1))
    for number in (numbers := _fitted(scouts)):
        scout, mask, kind = scouts[number], held_out[number], number % 2
        if mask.any():
            means[kind, mask] += outputs_of(scout, features[mask, : scout.n_features_in_])
            counts[kind, mask] += 1
    means /= np.maximum(counts, 1)
    both = counts.all(axis=0)[:, 0] & (row_weights > 0)
    local, disagreement = _compare_kinds(means[:, both], goals[both], row_weights[both])
    shares = np.array([1 - local, local])
    present = (shares[:, None, None] * (counts > 0)).astype(np.float32)
    with np.errstate(invalid="ignore"):
        predictions = (means * present).sum(axis=0) / present.sum(axis=0)
    held_out = [held_out[number] for number in numbers]
    return Scouts(Team.of(scouts, shares), held_out, shares, predictions, disagreement)


def _compare_kinds(means: Features, goals: NDArray[Any], weights: Array) -> tuple[float, Array]:
    """Give the local kind's share, and the `disagreement`.

    The share minimises the held-out squared error, with a pull towards one half. The errors' mean
    is left out, since a loss may aim at a quantile.
    """
    if len(goals) < 2:
        return 0.5, np.zeros(goals.shape[1])
    errors, gaps = goals - means.mean(axis=0), means[LOCAL] - means[SMOOTH]
    errors, gaps = (x - np.average(x, 0, weights).astype(x.dtype) for x in (errors, gaps))
    of_errors, of_gaps = weights @ errors**2 + 1e-30, weights @ gaps**2
    pull = _PRIOR_ROWS * of_errors.sum() / weights.sum()
    share = 0.5 + (weights @ (errors * gaps)).sum() / (of_gaps.sum() + pull)
    return float(np.clip(share, _LEAST_SHARE, 1 - _LEAST_SHARE)), of_gaps / of_errors
