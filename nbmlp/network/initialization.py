"""Ways to draw a layer's starting weights."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray

from nbmlp.network.description import Network

Parameters = dict[str, NDArray[Any]]  # each 2-D, under its name in the network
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


def shape_of(network: Network, parameter: str) -> tuple[int, int]:
    rows, columns = network["parameters"][parameter]
    return network["sizes"][rows], network["sizes"][columns]


def initial_settings(network: Network) -> Parameters:
    """Fill in each learned setting with its starting value."""
    return {name: np.full(shape_of(network, name), x) for name, x in network["starts"].items()}


def without_absent(parameters: Parameters, network: Network) -> Parameters:
    """Zero the weights that the connectivity leaves out."""
    masks = {name: network["values"].get(f"mask/{name}") for name in parameters}
    return parameters | {
        k: np.where(m, parameters[k], 0) for k, m in masks.items() if m is not None
    }
