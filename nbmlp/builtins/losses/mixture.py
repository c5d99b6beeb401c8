"""A mixture density network: the negative log-density of a mixture of diagonal Gaussians.

The raw outputs are blocks with a column for each component: the logits of their weights, then each
target's means, then each target's variances in the form that `gaussian` uses.
"""

import functools
from numbers import Integral
from typing import Any

import numpy as np
from scipy import special

from nbmlp.builtins.losses.gaussian import check_floor, log_normal, log_variance, raw_variance
from nbmlp.builtins.losses.statistics import Array, bisect, repeating, weighted_mean
from nbmlp.network.parts import Loss

_EM_ROWS, _EM_STEPS = 512, 20
_LEAST_SHARE = 1e-2  # of a target's variance: a component that starts as a spike would stay one


def _blocks(z: Any, n_components: int) -> tuple[Any, Any, Any]:
    """Split the raw outputs. The means and the variances have a block for each target."""
    n_means = (z.shape[1] - n_components) // 2
    logits, means, raw = np.split(z, [n_components, n_components + n_means], axis=1)
    return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True), means, raw


def _by_component(n_targets: int, n_components: int) -> Array:
    return np.tile(np.eye(n_components), (n_targets, 1))


def gaussian_mixture(y: Any, z: Any, *, n_components: int = 3, min_variance: float = 1e-6) -> Any:
    (log_weights, means, raw), shape = _blocks(z, n_components), (int(y.shape[1]), n_components)
    each = log_normal(y @ repeating(*shape) - means, log_variance(raw, min_variance))
    return -np.logaddexp.reduce(log_weights + each @ _by_component(*shape), axis=1)


def mean(z: Any, *, n_components: int) -> Any:
    log_weights, means, _ = _blocks(z, n_components)
    shape = means.shape[1] // n_components, n_components
    return (np.exp(log_weights) @ _by_component(*shape).T * means) @ repeating(*shape).T


class Mixture:
    """Each row's distribution, with SciPy's method names. Arrays are (row, target, component)."""

    def __init__(self, z: Array, *, n_components: int, min_variance: float) -> None:
        self._log_weights, *blocks = _blocks(z, n_components)
        means, raw = (block.reshape(len(z), -1, n_components) for block in blocks)
        self._weights, self._means = np.exp(self._log_weights)[:, None], means
        self._log_variances = log_variance(raw, min_variance)

    def _average(self, values: Array) -> Array:
        return np.sum(self._weights * values, axis=2)

    def std(self) -> Array:
        between = self._average((self._means - self._average(self._means)[..., None]) ** 2)
        within = np.exp(self._log_weights[:, None] + self._log_variances).sum(axis=2)
        return np.sqrt(between + within)

    @functools.cached_property
    def _stds(self) -> Array:
        return np.exp(self._log_variances / 2)

    def cdf(self, y: Array) -> Array:
        return self._average(special.ndtr((y[..., None] - self._means) / self._stds))

    def ppf(self, level: float) -> Array:
        each = self._means + self._stds * special.ndtri(level)
        return bisect(lambda y: self.cdf(y) - level, each.min(axis=2), each.max(axis=2))

    def rvs(self, size: tuple[int, ...], random_state: np.random.RandomState) -> Array:
        edges = np.cumsum(self._weights[:, 0, :-1], axis=1)
        chosen = np.sum(random_state.uniform(size=(*size[:2], 1)) > edges, axis=2)
        picks = np.arange(size[1]), slice(None), chosen
        stds = np.exp(self._log_variances[picks] / 2)
        return self._means[picks] + stds * random_state.standard_normal(size)

    def logpdf(self, y: Array) -> Array:
        each = log_normal(y[..., None] - self._means, self._log_variances).sum(axis=1)
        return np.logaddexp.reduce(self._log_weights + each, axis=1)


def n_outputs(n_targets: int, *, n_components: int) -> int:
    return int(n_components) * (1 + 2 * n_targets)


def initial_bias(
    y: Array, sample_weight: Array, *, n_components: int, min_variance: float
) -> Array:
    """Fit a mixture that ignores x."""
    centre = weighted_mean(y, sample_weight)
    spread = weighted_mean((y - centre) ** 2, sample_weight)
    rows = _evenly_spaced(y[:, spread.argmax()], sample_weight, max(_EM_ROWS, n_components))
    floor = _LEAST_SHARE * spread[:, None] + min_variance
    weights, means, variances = _expect_and_maximize(y[rows] - centre, n_components, floor)
    means += 0.1 * np.sqrt(floor) * np.linspace(-1, 1, n_components)  # tied targets leave twins
    means += (centre - means @ weights)[:, None]
    is_constant = np.ptp(y[rows], axis=0)[:, None] == 0
    raw = raw_variance(np.where(is_constant, 0, variances), min_variance)
    return np.r_[np.log(weights), means.ravel(), raw.ravel()]


def _evenly_spaced(key: Array, sample_weight: Array, n_rows: int) -> Array:
    """Choose rows at equal steps of weight, in the order of `key`."""
    order = np.argsort(key, kind="stable")
    totals = np.cumsum(sample_weight[order], dtype=float)
    return order[np.searchsorted(totals, (np.arange(n_rows) + 0.5) / n_rows * totals[-1])]


def _expect_and_maximize(y: Array, n_components: int, floor: Array) -> tuple[Array, Array, Array]:
    """Run EM, from components that each own an equal run of the rows."""
    owners = np.eye(n_components)[np.arange(len(y)) * n_components // len(y)]
    for _ in range(_EM_STEPS):
        counts = owners.sum(axis=0)
        means = y.T @ owners / counts
        errors = y[..., None] - means
        variances = np.maximum(np.einsum("rk,rtk->tk", owners, errors**2) / counts, floor)
        joint = np.log(counts) + log_normal(errors, np.log(variances)).sum(axis=1)
        owners = special.softmax(joint, axis=1) + 1e-12  # so that no component is left empty
    return counts / counts.sum(), means, variances


def check(*, n_components: int, min_variance: float) -> None:
    check_floor(min_variance)
    if isinstance(n_components, bool) or not isinstance(n_components, Integral) or n_components < 1:
        raise ValueError(
            "The gaussian_mixture loss needs n_components to be a whole number of at least 1, "
            f"not {n_components!r}."
        )


LOSS = Loss(
    gaussian_mixture,
    task="regression",
    link=mean,
    n_outputs=n_outputs,
    initial_bias=initial_bias,
    distribution=Mixture,
    target_scaling="standardize",
    check=check,
)
