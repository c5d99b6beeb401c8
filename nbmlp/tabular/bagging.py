"""Training the members: each stops on its own fold or, on a small table, all stop together."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbmlp.estimators import class_weights, parameters
from nbmlp.estimators.preparation import Recipe
from nbmlp.estimators.scaling import tamed
from nbmlp.sklearn_private import InvalidParameterError
from nbmlp.tabular import folds, recipe, shrinking
from nbmlp.tabular.folds import Mask
from nbmlp.tabular.preparation import Prepared
from nbmlp.tabular.shrinking import Shrinkage, Verdict
from nbmlp.tabular.supervision import is_quantity, strata_of
from nbmlp.training.options import Data

_LENGTHS = 4, 12, 40, recipe.MOST_EPOCHS  # in epochs, of which it takes the best


@dataclass
class Bagging:
    """One fit's members.

    Attributes
    ----------
    new_member : callable
        Makes an estimator with the task's settings, the device and the threads.
    own_params : dict
        The user's `member_params`.
    y : ndarray
        The members' targets: labels, or a quantity in their units.
    deadline : float
        When `max_time` runs out, by `time.monotonic`.
    """

    new_member: Callable[[], Any]
    own_params: dict[str, Any]
    data: Prepared
    y: NDArray[Any]
    deadline: float
    progress: bool

    def train(self, n_members: int, n_validation: int, seed: int) -> tuple[list[Any], Shrinkage]:
        """Fit the members. The last `n_validation` rows, if any, are the user's validation data."""
        n_rows, rng = len(self.y), np.random.RandomState(seed)
        n_folds = max(n_members, folds.N_FOLDS)
        seeds = rng.randint(np.iinfo(np.int32).max, size=n_folds).tolist()
        if n_validation:
            held_out = [np.arange(n_rows) >= n_rows - n_validation] * n_folds
        elif self.own_params.get("early_stopping", True):
            has_weight = self._row_weights() > 0
            held_out = folds.held_out_rows(
                strata_of(self.data.y), self.data.groups, has_weight, n_folds, rng
            )
        else:
            held_out = []
        if not held_out:
            no_rows = [np.zeros(n_rows, bool)] * n_members
            return _fitted(self._fit(seeds[:n_members], no_rows, recipe.MOST_EPOCHS)), Shrinkage()
        is_small = self.data.groups.max() < folds.SMALL_GROUPS and n_rows <= folds.SMALL_ROWS
        if is_small and not n_validation and "early_stopping" not in self.own_params:
            members, shrinkage = self._stop_together(seeds, held_out)
            return members[:n_members], shrinkage
        return _fitted(self._fit(seeds[:n_members], held_out[:n_members], None)), Shrinkage()

    def _stop_together(self, seeds: list[int], held_out: list[Mask]) -> tuple[list[Any], Shrinkage]:
        """Try some lengths of training, and judge each by all the folds.

        One fold of a few rows would stop its member by chance, and then flatter it.
        """
        tried: list[tuple[Verdict, list[Any]]] = []
        for length in [self.own_params["max_iter"]] if "max_iter" in self.own_params else _LENGTHS:
            members = self._fit(seeds, held_out, length)
            is_late = time.monotonic() > self.deadline
            if not (is_late and tried):  # members that were cut short cannot be compared
                tried.append((self._judge(members, held_out), members))
            if is_late:
                break
        verdict, members = max(tried, key=lambda pair: pair[0].log_evidence)
        return _fitted(members), verdict.shrinkage

    def _judge(self, members: list[Any], held_out: list[Mask]) -> Verdict:
        pairs = [pair for pair in zip(members, held_out, strict=True) if _fitted([pair[0]])]
        rows = np.concatenate([np.flatnonzero(mask) for _, mask in pairs])
        method = "predict" if is_quantity(self.data.y) else "predict_proba"
        found = [getattr(member, method)(self.data.features[mask]) for member, mask in pairs]
        predictions, weights = np.concatenate(found, dtype=float), self._row_weights()
        shares = weights[rows] * (len(set(self.data.groups[rows])) / weights[rows].sum())
        if is_quantity(self.data.y):
            return shrinking.judge_quantities(predictions, tamed(self.y)[rows], shares)
        classes = np.unique(self.data.y, return_inverse=True)[1]
        prior = np.bincount(classes, weights) / weights.sum()
        return shrinking.judge_probabilities(predictions, classes[rows], shares, prior)

    def _row_weights(self) -> NDArray[np.float64]:
        """Give the weight that the loss gives each row."""
        if (class_weight := getattr(self.new_member(), "class_weight", None)) is None:
            return self.data.weights
        labels, classes = np.unique(self.y, return_inverse=True)
        data = Data(None, classes[:, None], self.data.weights)
        factors = class_weights.weight_of_each_class(class_weight, labels, data)
        return self.data.weights * factors[classes]

    def _fit(self, seeds: list[int], held_out: list[Mask], length: int | None) -> list[Any]:
        """Train a member for each seed and fold: for a `length` of epochs, or until it stops."""
        members = [
            self._member(number, seed, int((~mask).sum()), length)
            for number, (seed, mask) in enumerate(zip(seeds, held_out, strict=True))
        ]
        seconds = max(self.deadline - time.monotonic(), 1e-9)
        recipe.fit_members(
            members,
            self.data.features,
            self.y,
            self.data.weights,
            [~mask for mask in held_out],
            None if length else held_out,
            n_jobs=members[0].n_jobs,
            max_time=seconds if seconds < np.inf else None,
            progress=self.progress,
        )
        return members

    def _member(self, number: int, seed: int, n_rows: int, length: int | None) -> Any:
        member, own = self.new_member(), self.own_params
        member.set_params(**recipe.default_params(n_rows, length)).set_params(**own)
        member.set_params(random_state=seed)
        try:
            Recipe(member, is_incremental=False)  # for its checks
        except InvalidParameterError as error:
            error.add_note("The members have defaults of their own, which member_params replaces.")
            raise
        if "dropout" not in own and not parameters.hidden_widths(member.hidden_layer_sizes):
            member.dropout = 0.0
        if number % 2 and (n_bins := self.data.preprocessor.n_bins) and not member.connectivity:
            member.connectivity = recipe.without_bins(member, self.data.features.shape[1], n_bins)
        return member


def _fitted(members: list[Any]) -> list[Any]:
    """Leave out the members that diverged, or whose turn came too late."""
    return [member for member in members if member.__sklearn_is_fitted__()]
