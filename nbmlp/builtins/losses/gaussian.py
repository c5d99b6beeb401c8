"""The negative log-density of a Gaussian whose mean and covariance depend on x.

The raw outputs are each target's mean, then the logarithm of each variance's excess over the floor.
A full covariance adds, row by row, a strictly lower triangle: the slopes of each target's error on
the earlier targets' errors. The variances are then of what those leave unexplained. Any such
numbers make a valid covariance, and the density needs no solve.
"""

import functools
import math
from typing import Any

import numpy as np
from scipy import special

from nbmlp.builtins.losses.statistics import Array, weighted_mean
from nbmlp.network.parts import Loss

_NO_SPREAD = 1e-6  # of the floor
_normal_quantile = functools.lru_cache(maxsize=64)(special.ndtri)


def log_variance(raw: Any, min_variance: Any) -> Any:
    return np.logaddexp(raw, np.log(min_variance))


def raw_variance(variance: Array, min_variance: float) -> Array:
    """Invert `log_variance`, but stay far enough above the floor for there to be a slope.

    A target with no spread starts at 1. At the floor, the errors that the random starting weights
    make would have gradients large enough to throw SGD out.
    """
    excess = np.maximum(variance - min_variance, min_variance)
    return np.log(np.where(variance > _NO_SPREAD * min_variance, excess, 1))


def log_normal(error: Any, log_variance: Any) -> Any:
    """The log-density of errors that have a mean of zero."""
    standardized = error * np.exp(-0.5 * log_variance)
    return -0.5 * (standardized**2 + log_variance + math.log(2 * math.pi))


def _n_targets(z: Any, covariance: str) -> int:
    width = int(z.shape[1])
    return (math.isqrt(9 + 8 * width) - 3) // 2 if covariance == "full" else width // 2


def _unexplained(error: Any, slopes: Any) -> Any:
    identity = np.eye(error.shape[1])
    later, earlier = np.tril_indices(len(identity), -1)
    return error - (slopes * (error @ identity[earlier].T)) @ identity[later]


def gaussian(y: Any, z: Any, *, covariance: str = "diagonal", min_variance: float = 1e-6) -> Any:
    n = _n_targets(z, covariance)
    error = y - z[:, :n]
    if z.shape[1] > 2 * n:
        error = _unexplained(error, z[:, 2 * n :])
    return -log_normal(error, log_variance(z[:, n : 2 * n], min_variance))


def mean(z: Any, *, covariance: str) -> Any:
    return z[:, : _n_targets(z, covariance)]


class Gaussian:
    """Each row's distribution, with SciPy's method names."""

    def __init__(self, z: Array, *, covariance: str, min_variance: float) -> None:
        n = _n_targets(z, covariance)
        self._mean, raw, self._slopes = z[:, :n], z[:, n : 2 * n], z[:, 2 * n :]
        self._log_variance = log_variance(raw, min_variance)
        self._std: Array | None = None

    def _factor(self) -> Array:
        """Find each row's lower Cholesky factor of the covariance."""
        n_rows, n = self._mean.shape
        whitening = np.tile(np.eye(n), (n_rows, 1, 1))
        whitening[:, *np.tril_indices(n, -1)] = -self._slopes
        return np.linalg.inv(whitening) * np.exp(self._log_variance / 2)[:, None]

    def std(self) -> Array:
        if self._std is None and self._slopes.size:
            self._std = np.linalg.norm(self._factor(), axis=2)
        if self._std is None:
            self._std = np.exp(self._log_variance * 0.5)
        return self._std

    def cdf(self, y: Array) -> Array:
        return special.ndtr((y - self._mean) / self.std())

    def ppf(self, level: float) -> Array:
        return self._mean + self.std() * _normal_quantile(level)

    def rvs(self, size: tuple[int, ...], random_state: np.random.RandomState) -> Array:
        noise = random_state.standard_normal(size)
        if self._slopes.size:
            return self._mean + np.einsum("rij,drj->dri", self._factor(), noise)
        return self._mean + self.std() * noise

    def logpdf(self, y: Array) -> Array:
        error = y - self._mean
        error = _unexplained(error, self._slopes) if self._slopes.size else error
        return log_normal(error, self._log_variance)


def n_outputs(n_targets: int, *, covariance: str) -> int:
    return 2 * n_targets + (covariance == "full") * math.comb(n_targets, 2)


def initial_bias(y: Array, sample_weight: Array, *, covariance: str, min_variance: float) -> Array:
    centre = weighted_mean(y, sample_weight)
    error, slopes = y - centre, np.empty(0)
    if covariance == "full":
        slopes = _least_squares_slopes(error, sample_weight, min_variance)
        error = _unexplained(error, slopes[None])
    return np.r_[centre, raw_variance(weighted_mean(error**2, sample_weight), min_variance), slopes]


def _least_squares_slopes(error: Array, sample_weight: Array, min_variance: float) -> Array:
    shares, n = sample_weight.astype(float) / sample_weight.sum(dtype=float), error.shape[1]
    # The extra rows keep the rounding noise of a constant target from explaining another.
    rows = np.vstack([error * np.sqrt(shares)[:, None], np.sqrt(min_variance) * np.eye(n)])
    r: Any = np.linalg.qr(rows, mode="r")
    return np.concatenate([np.linalg.solve(r[:j, :j], r[:j, j]) for j in range(n)])


def check_floor(min_variance: float) -> None:
    if min_variance < 1e-30:  # its reciprocal must fit a float32, with room for a squared error
        raise ValueError(f"min_variance must be at least 1e-30, not {min_variance}.")


def check(*, covariance: str, min_variance: float) -> None:
    check_floor(min_variance)
    if not isinstance(covariance, str) or covariance not in ("diagonal", "full"):
        raise ValueError(
            f"The gaussian loss needs a covariance of 'diagonal' or 'full', not {covariance!r}."
        )


LOSS = Loss(
    gaussian,
    task="regression",
    link=mean,
    n_outputs=n_outputs,
    initial_bias=initial_bias,
    distribution=Gaussian,
    target_scaling="standardize",
    check=check,
)
