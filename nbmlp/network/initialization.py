"""Ways to draw a layer's starting weights."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray

from nbmlp.network.description import Network
from nbmlp.network.parameters import Weights

WeightInit = Callable[[RandomState, int, int], NDArray[Any]]
_AT_ONCE = 2**13  # draws, so that a float32 matrix needs no float64 copy in fresh memory


def glorot_uniform(
    random_state: RandomState, fan_in: int, fan_out: int, scale: float = 6.0, dtype: Any = float
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Draw weights, and then biases, as scikit-learn does."""
    bound = np.sqrt(scale / (fan_in + fan_out))
    weights, n_rows = np.empty((fan_in, fan_out), dtype), max(1, _AT_ONCE // fan_out)
    for start in range(0, fan_in, n_rows):
        rows = weights[start : start + n_rows]
        rows[...] = random_state.uniform(-bound, bound, rows.shape)
    return weights, random_state.uniform(-bound, bound, fan_out)


def _normal(variance: Callable[[int, int], float]) -> WeightInit:
    return lambda rng, *shape: rng.normal(0, np.sqrt(variance(*shape)), shape)


def _uniform(variance: Callable[[int, int], float]) -> WeightInit:
    return lambda rng, *shape: rng.uniform(-1, 1, shape) * np.sqrt(3 * variance(*shape))


def _orthogonal(random_state: RandomState, fan_in: int, fan_out: int) -> NDArray[Any]:
    q, r = np.linalg.qr(random_state.standard_normal((max(fan_in, fan_out), min(fan_in, fan_out))))
    q *= np.copysign(1, np.diag(r))  # or the factorisation's convention would bias the signs
    return q if fan_in >= fan_out else q.T


_VARIANCES: dict[str, Callable[[int, int], float]] = {
    "glorot": lambda fan_in, fan_out: 2 / (fan_in + fan_out),
    "he": lambda fan_in, fan_out: 2 / fan_in,
    "lecun": lambda fan_in, fan_out: 1 / fan_in,
}
WEIGHT_INITS: dict[str, WeightInit] = {
    "orthogonal": _orthogonal,
    **{name: _uniform(variance) for name, variance in _VARIANCES.items()},
    **{f"{name}_normal": _normal(variance) for name, variance in _VARIANCES.items()},
}


def initial_settings(network: Network) -> Weights:
    """Fill in each parameter that has a starting value."""
    settings = [parameter for parameter in network.parameters if parameter.start is not None]
    return {p.name: np.full(network.shape_of(p), p.start) for p in settings}


def without_absent(weights: Weights, network: Network) -> Weights:
    """Zero the weights that the connectivity leaves out."""
    masks = network.masks.items()
    return weights | {k: np.where(mask, weights[k], 0) for k, mask in masks if k in weights}
