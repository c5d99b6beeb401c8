"""The pinball loss, for several quantiles that cannot cross.

Each target has a block of raw outputs: its lowest quantile, then the gap up to each next one,
before a softplus.
"""

import functools
from typing import Any

import numpy as np

from nbmlp.builtins.losses.statistics import Array, repeating, weighted_quantiles
from nbmlp.network.parts import Loss

_LEAST_GAP = 1e-3  # of the widest: tied quantiles would start where the softplus has no slope


def _levels(quantiles: Any) -> Any:
    """Sort the levels. A bare number may be traced, and is left as it is."""
    return np.sort(quantiles) if np.ndim(quantiles) else quantiles


def _count(quantiles: Any) -> int:
    return len(quantiles) if np.ndim(quantiles) else 1


def _ordered(z: Any, n_levels: int) -> Any:
    """Find each target's block of quantiles, with a column for each level."""
    is_lowest, summing = _blocks(int(z.shape[1]) // n_levels, n_levels)
    return np.where(is_lowest, z, np.logaddexp(z, 0)) @ summing


@functools.lru_cache(maxsize=16)
def _blocks(n_targets: int, n_levels: int) -> tuple[Array, Array]:
    """Mark each block's first column, and make the matrix that sums along the blocks."""
    is_lowest = np.arange(n_targets * n_levels) % n_levels == 0
    return is_lowest, np.kron(np.eye(n_targets), np.tri(n_levels).T)


def _pinball(error: Any, level: Any) -> Any:
    return error * np.where(error > 0, level, level - 1)


def quantile(y: Any, z: Any, *, quantiles: Any) -> Any:
    levels, n_levels = _levels(quantiles), _count(quantiles)
    if n_levels == 1:
        return _pinball(y - z, levels)
    n_targets = int(y.shape[1])
    errors = y @ repeating(n_targets, n_levels) - _ordered(z, n_levels)
    return _pinball(errors, np.tile(levels, n_targets))


def median(z: Any, *, quantiles: Any) -> Any:
    """Interpolate the level 0.5, or take the nearest if all are on one side of it."""
    if (n_levels := _count(quantiles)) == 1:
        return z
    shares = np.array([np.interp(0.5, _levels(quantiles), row) for row in np.eye(n_levels)])
    return _ordered(z, n_levels) @ np.kron(np.eye(z.shape[1] // n_levels), shares[:, None])


class Quantiles:
    """The levels that were fitted, which is all that the loss knows of the distribution."""

    def __init__(self, z: Array, *, quantiles: Any) -> None:
        self._levels = sorted(np.ravel(quantiles).tolist())
        self._values = _ordered(z, len(self._levels)).reshape(len(z), -1, len(self._levels))

    def ppf(self, level: float) -> Array:
        distances = [abs(fitted - level) for fitted in self._levels]
        if (least := min(distances)) > 1e-7:  # a level may have passed through float32
            raise ValueError(
                f"The loss 'quantile' was fitted with quantiles={self._levels}, so it "
                f"cannot predict {level}. Add that to loss__quantiles, and fit again."
            )
        return self._values[..., distances.index(least)]


def n_outputs(n_targets: int, *, quantiles: Any) -> int:
    return n_targets * _count(quantiles)


def initial_bias(y: Array, sample_weight: Array, *, quantiles: Any) -> Array:
    values = weighted_quantiles(y, sample_weight, np.atleast_1d(_levels(quantiles))).T
    gaps = np.diff(values, axis=1)
    widest = gaps.max(axis=1, keepdims=True, initial=0)
    gaps = np.where(gaps > 0, gaps, _LEAST_GAP * np.where(widest > 0, widest, 1))
    return np.hstack([values[:, :1], gaps + np.log(-np.expm1(-gaps))]).ravel()


def check(*, quantiles: Any) -> None:
    levels = np.atleast_1d(quantiles)
    is_list = levels.dtype.kind == "f" and levels.shape == (len(np.unique(levels)),)
    if not (is_list and levels.size and ((levels > 0) & (levels < 1)).all()):
        raise ValueError(
            "The quantile loss needs `quantiles` to be one or more different numbers between "
            f"0 and 1, not {quantiles!r}."
        )


LOSS = Loss(
    quantile,
    task="regression",
    link=median,
    n_outputs=n_outputs,
    initial_bias=initial_bias,
    distribution=Quantiles,
    target_scaling="standardize",
    check=check,
    # Here and not in the signature, where a tuple would make a bare number fixed at tracing.
    quantiles=(0.1, 0.5, 0.9),
)
