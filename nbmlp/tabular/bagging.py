"""Training the members. Scouts first hold rows out, to find how long that should take.

Each pair, with a scout of each kind, stops on its own fold or, on a small table, all stop together.
The members then train for that long on every row, unless the scouts are to serve as the members.
"""

import functools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbmlp.estimators import class_weights, parameters
from nbmlp.estimators.preparation import Recipe
from nbmlp.estimators.sharing import EachX
from nbmlp.network.parts import Loss
from nbmlp.registry import bind
from nbmlp.sklearn_private import InvalidParameterError
from nbmlp.tabular import folds, recipe, shrinking
from nbmlp.tabular.ensemble import Scouts, Team, weigh
from nbmlp.tabular.folds import Mask
from nbmlp.tabular.preparation import Prepared, goals_of
from nbmlp.tabular.recipe import LOCAL, MOST_EPOCHS, SMOOTH
from nbmlp.tabular.shrinking import Verdict
from nbmlp.tabular.supervision import is_quantity, strata_of
from nbmlp.training.options import Data

_LENGTHS = 1, 4, 12, 40, MOST_EPOCHS  # in epochs, of which a small table takes the best
_OWN_STOPPING = {"early_stopping", "learning_rate"}  # parameters that a length may not suit
_N_SCOUTS = 2 * folds.N_FOLDS
_LONGER = 1.4  # than a scout took, since a member's learning rate falls to 0 in that time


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
        The members' targets: labels, or quantities in their units.
    deadline : float
        When `max_time` runs out, by `time.monotonic`.
    """

    new_member: Callable[[], Any]
    own_params: dict[str, Any]
    data: Prepared
    y: NDArray[Any]
    deadline: float
    progress: bool

    def train(self, n_members: int, n_validation: int, seed: int) -> tuple[Team, Scouts]:
        """Fit the members. The last `n_validation` rows, if any, are the user's validation data."""
        n_rows, rng, started = len(self.y), np.random.RandomState(seed), time.monotonic()
        seeds = rng.randint(np.iinfo(np.int32).max, size=n_members + _N_SCOUTS).tolist()
        held_out = self._hold_out(max(n_members, _N_SCOUTS), n_validation, rng)
        holds_out = held_out[0].any()
        if n_validation or not holds_out or self.own_params.keys() & _OWN_STOPPING:
            lengths = None if holds_out else [self.own_params.get("max_iter", MOST_EPOCHS)] * 2
            scouts = self._weigh(self._fit(seeds[:n_members], held_out, lengths), held_out)
            return scouts.team, scouts
        if self.data.groups.max() < folds.SMALL_GROUPS and n_rows <= folds.SMALL_ROWS:
            scouts, lengths = self._stop_together(seeds[-_N_SCOUTS:], held_out)
        else:
            scouts = self._weigh(self._fit(seeds[-_N_SCOUTS:][:n_members], held_out), held_out)
            lengths = [self._length(scouts.team, kind) for kind in (SMOOTH, LOCAL)]
        now = time.monotonic()
        if now + (now - started) < self.deadline:
            members = self._fit(seeds[:n_members], [np.zeros(n_rows, bool)] * n_members, lengths)
            if time.monotonic() < self.deadline:  # or some were cut short
                return Team.of(members, scouts.shares), scouts
        return scouts.team.first(n_members), scouts

    def _hold_out(self, n_scouts: int, n_validation: int, rng: np.random.RandomState) -> list[Mask]:
        """Mark the rows that each scout holds out, if any. The two of a pair share their mask."""
        n_rows, n_pairs, masks = len(self.y), math.ceil(n_scouts / 2), []
        if n_validation:
            masks = [np.arange(n_rows) >= n_rows - n_validation] * n_pairs
        elif self.own_params.get("early_stopping", True):
            has_weight, strata = self.row_weights > 0, strata_of(self.data.y)
            masks = folds.held_out_rows(strata, self.data.groups, has_weight, n_pairs, rng)
        return [mask for mask in masks or [np.zeros(n_rows, bool)] * n_pairs for _ in range(2)]

    def _length(self, scouts: Team, kind: int) -> int:
        """Count the epochs for the members of a kind."""
        epochs = np.array([scout.best_epoch_ for scout in scouts.members])
        own = epochs[scouts.kinds == kind] if kind in scouts.kinds else epochs
        return int(np.clip(round(_LONGER * own.mean()), 2, scouts.members[0].max_iter))

    def _stop_together(self, seeds: list[int], held_out: list[Mask]) -> tuple[Scouts, list[int]]:
        """Try some lengths of training, and judge each by all the folds.

        One fold of a few rows would stop its scout by chance, and then flatter it.
        """
        tried: list[tuple[Verdict, Scouts, int]] = []
        for length in [self.own_params["max_iter"]] if "max_iter" in self.own_params else _LENGTHS:
            scouts = self._weigh(self._fit(seeds, held_out, [length] * 2), held_out)
            is_late = time.monotonic() > self.deadline
            if not (is_late and tried):  # scouts that were cut short cannot be compared
                tried.append((self._judge(scouts), scouts, length))
            if is_late:
                break
        verdict, scouts, length = max(tried, key=lambda each: each[0].log_evidence)
        return scouts._replace(shrinkage=verdict.shrinkage), [length] * 2

    @functools.cached_property
    def goals(self) -> NDArray[Any]:
        return goals_of(self.data, self.y)

    def _weigh(self, members: list[Any], held_out: list[Mask]) -> Scouts:
        weights = self.row_weights
        weights = weights * ((self.data.groups.max() + 1) / weights.sum())
        return weigh(members, held_out, self.data.features, self.goals, weights)

    def _judge(self, scouts: Scouts) -> Verdict:
        rows, weights = scouts.is_predicted, self.row_weights
        predictions = scouts.predictions[rows].astype(float)
        shares = weights[rows] * (len(set(self.data.groups[rows])) / weights[rows].sum())
        if is_quantity(self.data.y):
            return shrinking.judge_quantities(predictions, self.goals[rows], shares)
        classes = self.goals.argmax(axis=1)
        prior = np.bincount(classes, weights) / weights.sum()
        return shrinking.judge_probabilities(predictions, classes[rows], shares, prior)

    @functools.cached_property
    def row_weights(self) -> NDArray[np.float64]:
        """Give the weight that the loss gives each row."""
        if (class_weight := getattr(self.new_member(), "class_weight", None)) is None:
            return self.data.weights
        labels, classes = np.unique(self.y, return_inverse=True)
        data = Data(None, classes[:, None], self.data.weights)
        factors = class_weights.weight_of_each_class(class_weight, labels, data)
        return self.data.weights * factors[classes]

    def _fit(
        self, seeds: list[int], held_out: list[Mask], lengths: list[int] | None = None
    ) -> list[Any]:
        """Train a network for each seed: for its kind's length in epochs, or until it stops."""
        held_out = held_out[: len(seeds)]
        members = [
            self._member(number % 2, seed, int((~mask).sum()), lengths and lengths[number % 2])
            for number, (seed, mask) in enumerate(zip(seeds, held_out, strict=True))
        ]
        seconds = max(self.deadline - time.monotonic(), 1e-9)
        smooth = self.data.features[:, : self.data.preprocessor.layout.n_smooth]
        views = {SMOOTH: smooth, LOCAL: self.data.features}
        recipe.fit_members(
            members,
            EachX(views[number % 2] for number in range(len(members))),
            self.y,
            self.data.weights,
            [~mask for mask in held_out],
            None if lengths else held_out,
            n_jobs=members[0].n_jobs,
            max_time=seconds if seconds < math.inf else None,
            progress=self.progress,
        )
        return members

    def _member(self, kind: int, seed: int, n_rows: int, length: Any) -> Any:
        member, own = self.new_member(), self.own_params
        member.set_params(**recipe.default_params(kind, n_rows, length)).set_params(**own)
        member.set_params(random_state=seed, max_iter=length or member.max_iter)
        try:
            Recipe(member, is_incremental=False)  # for its checks
        except InvalidParameterError as error:
            error.add_note("The members have defaults of their own, which member_params replaces.")
            raise
        # A network would learn dropout's noise as a part of the target's.
        has_spread = bind(Loss, member.loss).part.distribution
        is_linear = not parameters.hidden_widths(member.hidden_layer_sizes)
        if "dropout" not in own and (has_spread or is_linear):
            member.dropout = 0.0
        return member
