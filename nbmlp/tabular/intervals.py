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
from nbmlp.estimators.scaling import is_robust
from nbmlp.estimators.targets import like_y
from nbmlp.graph.curves import soft_clip
from nbmlp.network.bound import Bound
from nbmlp.network.parts import Loss
from nbmlp.tabular import recipe
from nbmlp.tabular.ensemble import average
from nbmlp.tabular.preprocessing import Features
from nbmlp.tabular.supervision import without_wild

Array = NDArray[np.float64]

FEWEST_ROWS, MOST_ROWS = 8, 20_000  # that a `Spread` is measured on
_FEWEST_FOR_SIZES = 100  # rows, from which networks learn how the errors' size varies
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
    """Some rows that were held out.

    Attributes
    ----------
    features : ndarray
        Their smooth features.
    y : ndarray
        Their targets in the user's units, unlike the `predictions` and the `errors`.
    n_independent : int
        How many of them there are, if near copies count as one.
    """

    features: Features
    predictions: Array
    errors: Array
    y: Array
    weights: Array
    groups: NDArray[np.int64]
    n_independent: int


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
    least, reach : ndarray of shape (n_targets,)
        In the user's units, a quantile that is below `reach` becomes `least`.
    """

    networks: list[Any]
    ratios: Array
    std: Array
    least: Array
    reach: Array

    @classmethod
    def fit(cls, held_out: Errors, loss: Bound[Loss], settings: dict[str, Any]) -> Self:
        """`settings` are the networks' own parameters: at least the seed, device and threads."""
        networks, sizes = _learn_sizes(held_out, settings)
        ratios, weights = held_out.errors / sizes, held_out.weights
        shapes = [_shape(column, weights, held_out.n_independent) for column in ratios.T]
        usual = without_wild(ratios) if is_robust(loss) else ratios
        floors = [_floor(y, is_positive=loss.part.link is np.exp) for y in held_out.y.T]
        std = np.sqrt(np.average(usual**2, 0, weights))
        return cls(networks, np.column_stack(shapes), std, *np.array(floors).T)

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


def _learn_sizes(held_out: Errors, settings: dict[str, Any]) -> tuple[list[Any], Array]:
    """Fit the networks, if there are enough rows, and give each row the other half's size."""
    errors = without_wild(held_out.errors)
    weights = held_out.weights
    sizes = np.ones(errors.shape)
    labels, groups = np.unique(held_out.groups, return_inverse=True)
    if held_out.n_independent < _FEWEST_FOR_SIZES or len(labels) < 2:
        return [], sizes
    X = _inputs(held_out.features, held_out.predictions)
    half = np.random.RandomState(settings["random_state"]).permutation(len(labels)) % 2 == 0
    halves = [half[groups], ~half[groups]]
    params = recipe.default_params(recipe.LOCAL, len(X) // 2, None) | _NETWORK | settings
    networks = [MLPRegressor("poisson", scoring="loss", **params) for _ in halves]
    y = like_y(abs(errors) / (np.average(abs(errors), 0, weights) + 1e-300))
    recipe.fit_members(networks, X, y, weights, halves, halves[::-1], n_jobs=settings["n_jobs"])
    for network, rows in zip(networks, halves[::-1], strict=True):
        sizes[rows] = _sizes([network], X[rows])
    return [without_optimizer(network) for network in networks], sizes


def _floor(y: Array, is_positive: bool) -> tuple[float, float]:
    """Give a target's `least` and `reach`.

    If most rows have its least value, as most policies have no claim, so do their low quantiles. A
    bound just above that would shut all of those rows out.
    """
    least, others = y.min(), y[y > y.min()]
    if 0 < len(others) < len(y) / 2:
        return least, (least + np.quantile(others, 0.1)) / 2
    return (0, 0) if is_positive else (-np.inf, -np.inf)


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
