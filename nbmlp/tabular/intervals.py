"""A regressor's quantiles and standard deviations, in the members' units.

Each has the shape (n_rows, n_targets), with one more axis for any levels, and is measured from the
prediction.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import special

from nbmlp.builtins.losses.statistics import bisect
from nbmlp.estimators.model import without_optimizer
from nbmlp.estimators.predicting import predict
from nbmlp.estimators.predictive import Predictive
from nbmlp.estimators.regressor import MLPRegressor
from nbmlp.graph.curves import soft_clip
from nbmlp.tabular import recipe
from nbmlp.tabular.ensemble import Features, average

Array = NDArray[np.float64]

_FEWEST_GROUPS = 100  # from which networks learn how the errors' size varies
MOST_ROWS = 20_000  # that those learn from
_NETWORK: dict[str, Any] = {
    "hidden_layer_sizes": (32,),
    "max_iter": 40,
    "dropout": 0.0,
    "input_scale_rate": 20.0,
}
_AVOIDABLE = 0.4  # chosen so that nine public tables' 90% intervals hold 90% of their test rows
_LEAST_SIZE = 1e-3  # of the mean, since an exact fit in one region must not make a ratio infinite
_SCORES = np.linspace(-5, 5, 401)  # normal scores of the levels that are stored


class Errors(NamedTuple):
    """Some rows that were held out: their smooth features, predictions, errors and weights."""

    features: Features
    predictions: Array
    errors: Array
    weights: Array
    groups: NDArray[np.int64]


class Spread(NamedTuple):
    """Errors as they were on held-out rows: a size that follows the row, times a fixed shape.

    Attributes
    ----------
    networks : list of MLPRegressor
        Their mean is the size. Each learned from half of the rows, and the shape was measured on
        the other half. With none, the size is 1.
    ratios : ndarray of shape (n_scores, n_targets)
        The quantiles of an error over its size.
    std : ndarray of shape (n_targets,)
        The root mean square of that ratio.
    """

    networks: list[Any]
    ratios: Array
    std: Array

    @classmethod
    def fit(cls, held_out: Errors, settings: dict[str, Any], seconds: float | None) -> Self:
        """`settings` has the networks' seed, device and threads."""
        features, predictions, errors, weights, groups = held_out
        sizes, networks = np.ones(errors.shape), []
        labels, groups = np.unique(groups, return_inverse=True)
        if len(labels) >= _FEWEST_GROUPS and errors.any(axis=0).all():
            X = _inputs(features, predictions)
            half = np.random.RandomState(settings["random_state"]).permutation(len(labels)) % 2 == 0
            halves = [half[groups], ~half[groups]]
            params = recipe.default_params(recipe.LOCAL, len(X) // 2, None) | _NETWORK | settings
            networks = [MLPRegressor("poisson", scoring="loss", **params) for _ in halves]
            y = abs(errors) / np.average(abs(errors), 0, weights)
            y = y if y.shape[1] > 1 else y[:, 0]
            options = {"n_jobs": settings["n_jobs"], "max_time": seconds}
            recipe.fit_members(networks, X, y, weights, halves, halves[::-1], **options)
            if not all(network.__sklearn_is_fitted__() for network in networks):
                networks = []
            for network, rows in zip(networks, halves[::-1], strict=False):
                sizes[rows] = _sizes([network], X[rows])
        ratios = errors / sizes
        return cls(
            [without_optimizer(network) for network in networks],
            np.column_stack([_shape(column, weights, len(labels)) for column in ratios.T]),
            np.sqrt(np.average(ratios**2, 0, weights)),
        )

    def narrowed(self, disagreement: Any) -> Self:
        """Allow for the members' smaller error: they are more than a pair, and see every row.

        Both help as far as the data leave a fit open, which the scouts' `disagreement` measures.
        """
        factor = (1 + _AVOIDABLE * disagreement) ** -0.5
        return self._replace(ratios=self.ratios * factor, std=self.std * factor)

    def deviations(self, features: Features, predictions: Array, levels: Any) -> Array:
        """Give the quantiles at some `levels` or, for None, the standard deviation."""
        sizes = np.ones(predictions.shape)
        if self.networks:
            n_smooth = self.networks[0].n_features_in_ - predictions.shape[1]
            sizes = _sizes(self.networks, _inputs(features[:, :n_smooth], predictions))
        if levels is None:
            return sizes * self.std
        ratios = [np.interp(special.ndtri(levels), _SCORES, column) for column in self.ratios.T]
        return sizes[..., None] * np.array(ratios)


def _inputs(features: Features, predictions: Array) -> Features:
    return np.hstack([features, soft_clip(predictions)], dtype=np.float32)


def _sizes(networks: list[Any], X: Features) -> Array:
    return average(networks, np.full(len(networks), 1 / len(networks)), X) + _LEAST_SIZE


def _shape(ratios: Array, weights: Array, n_independent: int) -> Array:
    """Give the quantiles at `_SCORES`. Beyond the outermost rows, they go on as a normal's would.

    A new row falls below the k-th of n with a probability of k / (n + 1), as in conformal
    prediction.
    """
    order = np.argsort(ratios)
    ratios, weights = ratios[order], weights[order] * (n_independent / weights.sum())
    scores = special.ndtri((np.cumsum(weights) - weights / 2 + 0.5) / (n_independent + 1))
    slope = np.sqrt(np.average(ratios**2, weights=weights))
    beyond = _SCORES - np.clip(_SCORES, scores[0], scores[-1])
    return np.interp(_SCORES, scores, ratios) + slope * beyond


def mixture_deviations(
    members: Sequence[Any], weights: Array, features: Features, levels: Any
) -> Array:
    """Do the same for the mixture of the members' own distributions.

    If those have no `cdf`, as under the loss "quantile", their quantiles are averaged.
    """
    means, each = [], []
    for member in members:
        mean, raw = predict(member, features[:, : member.n_features_in_], "prediction", "raw")
        means.append(mean)
        each.append(Predictive(member, raw))
    centre = np.average(means, 0, weights)
    if levels is None:
        variances = np.square([member.std() for member in each]) + (means - centre) ** 2
        return np.sqrt(np.average(variances, 0, weights))
    quantiles = np.array([member.quantiles(levels) for member in each])
    if not each[0].offers("cdf"):
        return np.average(quantiles, 0, weights) - centre[..., None]

    def solve(level: float, own: Array) -> Array:
        def excess(y: Array) -> Array:
            return np.average([member.cdf(y) for member in each], 0, weights) - level

        return bisect(excess, own.min(axis=0), own.max(axis=0))

    solved = [solve(level, quantiles[..., i]) for i, level in enumerate(levels)]
    return np.stack(solved, axis=2) - centre[..., None]
