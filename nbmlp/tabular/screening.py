"""Leaving out irrelevant columns, which cost a network far more than they cost trees.

Boosted trees rank the columns. Small networks then race on all of them, on the best four, on the
best eight, and so on. Columns are left out only if that wins clearly on rows that the trees did not
see.
"""

import time
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from nbmlp.estimators.classifier import MLPClassifier
from nbmlp.estimators.regressor import MLPRegressor
from nbmlp.sklearn_private import split_gains
from nbmlp.tabular import folds, recipe
from nbmlp.tabular.ensemble import outputs_of
from nbmlp.tabular.preprocessing import Features
from nbmlp.tabular.supervision import Supervision, is_quantity, strata_of

Rows = NDArray[np.intp]

_FEWEST_COLUMNS, _FEWEST_ROWS = 12, 40  # in a table that is screened
_MOST_ROWS, _MOST_TARGETS = 5000, 8  # that the trees learn from
_COUNTS = 4, 8, 16, 32, 64, 128  # of the columns that may be kept
_CLEARLY, _BEYOND_CHANCE = 1.5, 2.0  # standard errors of the gain: over all columns, and a constant
_RACER = {"hidden_layer_sizes": (64, 64), "max_iter": 40}


class Screen(NamedTuple):
    """The training rows, with their smooth features and the column that each feature comes from."""

    features: Features
    owners: NDArray[np.int64]
    supervision: Supervision
    weights: NDArray[np.float64]
    settings: dict[str, Any]  # the racers' seed, device and threads

    def relevant_columns(self, groups: NDArray[np.int64], deadline: float) -> Rows | None:
        """List the columns to keep, or give None for all, as also when time runs out."""
        n_columns, rng = len(set(self.owners)), np.random.RandomState(self.settings["random_state"])
        strata = strata_of(self.supervision.y)
        held_out = folds.held_out_rows(strata, groups, True, 1, rng)
        if not held_out or time.monotonic() > deadline:
            return None
        trained, judged = (
            rng.permutation(np.flatnonzero(mask))[:_MOST_ROWS]
            for mask in (~held_out[0], held_out[0])
        )
        judged = judged[np.isin(strata[judged], strata[trained])]
        if len(judged) < 2:
            return None
        gains, losses = self._gains(trained), dict[int, NDArray[np.float64]]()
        for count in n_columns, *(count for count in _COUNTS if count <= n_columns / 2):
            if time.monotonic() > deadline:
                return None
            losses[count] = self._race(_best(gains, count if losses else None), trained, judged)
        weights = self.weights[judged]
        best = min(losses, key=lambda count: losses[count] @ weights)
        # A wide table also leaves each column few bins, which the race does not show.
        margin = _CLEARLY / 3 if n_columns > _COUNTS[-1] else _CLEARLY
        rivals = (losses[n_columns], margin), (self._of_constant(trained, judged), _BEYOND_CHANCE)
        if not all(_is_above_zero((loss - losses[best]) * weights, by) for loss, by in rivals):
            return None
        return _best(gains + self._gains(np.concatenate([judged, trained])[:_MOST_ROWS]), best)

    def _gains(self, rows: Rows) -> NDArray[np.float64]:
        """Sum what boosted trees gain by splitting on each column's features."""
        from sklearn.ensemble import HistGradientBoostingRegressor

        targets = self.supervision.targets(_MOST_TARGETS)[rows]
        trees = HistGradientBoostingRegressor(
            learning_rate=0.15,
            max_iter=max(10, 50 // targets.shape[1]),
            max_leaf_nodes=8,
            min_samples_leaf=int(np.clip(len(rows) // 10, 3, 20)),
            max_bins=32,
            early_stopping=False,
            random_state=0,
        )
        X = self.features[rows]
        with threadpool_limits(1, "openmp"):  # so that the result does not depend on the cores
            gains = sum(split_gains(trees.fit(X, target)) for target in targets.T)
        return np.bincount(self.owners, gains).astype(float)

    def _of_constant(self, trained: Rows, judged: Rows) -> NDArray[np.float64]:
        """Give each judged row's squared error under the training rows' mean."""
        y, weights = self.supervision.y, self.weights[trained]
        if is_quantity(self.supervision.y):
            y = self.supervision.targets(None)
            return ((y[judged] - np.average(y[trained], 0, weights)) ** 2).sum(axis=1)
        shares = np.bincount(y[trained], weights) / weights.sum()
        return 1 - 2 * shares[y[judged]] + shares @ shares

    def _race(self, columns: Rows, trained: Rows, judged: Rows) -> NDArray[np.float64]:
        """Train on some columns, and give each judged row's squared error."""
        X, y = self.features[:, np.isin(self.owners, columns)], self.supervision.y
        if is_quantity(self.supervision.y):
            model: Any = MLPRegressor(scoring="loss")
            goals = self.supervision.targets(None)
            y = goals.reshape(y.shape)
        else:
            model = MLPClassifier(scoring="brier")
        params = recipe.default_params(recipe.SMOOTH, len(trained), None)
        model.set_params(**params | _RACER | self.settings)
        recipe.fit_members([model], X, y, self.weights, [trained], [judged], n_jobs=model.n_jobs)
        goals = goals[judged] if is_quantity(y) else model.classes_ == y[judged, None]
        return ((outputs_of(model, X[judged]) - goals) ** 2).sum(axis=1)


def is_worthwhile(n_columns: int, n_rows: int) -> bool:
    return n_columns >= _FEWEST_COLUMNS and n_rows >= _FEWEST_ROWS


def _best(gains: NDArray[np.float64], count: int | None) -> Rows:
    return np.sort(np.argsort(-gains, kind="stable")[:count])


def _is_above_zero(values: NDArray[np.float64], n_errors: float) -> bool:
    return bool(values.mean() > n_errors * values.std() / np.sqrt(len(values)))
