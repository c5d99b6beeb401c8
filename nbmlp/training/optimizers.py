"""The stochastic solvers: an update formula each."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbmlp.training.options import Options

RATE = "optimizer/rate"  # the input that holds each step's learning rate, once corrected


def setting_key(name: str) -> str:
    """Name the input that holds one of an optimiser's settings."""
    return f"optimizer/{name}"


class Optimizer(NamedTuple):
    """An update rule.

    Attributes
    ----------
    moments : tuple of str
        The arrays that it keeps for each parameter.
    update : callable
        ``update(weight, gradient, rate, *moments, **settings)`` gives the new weight and moments.
    settings : callable
        Gives the numbers that `update` takes by name.
    corrections : callable
        Gives the factors by which it scales the learning rate, for steps counted from 1.
    """

    moments: tuple[str, ...]
    update: Callable[..., tuple[Any, ...]]
    settings: Callable[[Options], dict[str, float]]
    corrections: Callable[[Options, NDArray[np.float64]], Any]


def _adam(
    w: Any,
    g: Any,
    rate: Any,
    mean: Any,
    square: Any,
    *,
    beta_1: Any,
    rest_1: Any,
    beta_2: Any,
    rest_2: Any,
    epsilon: Any,
) -> tuple[Any, ...]:
    mean = beta_1 * mean + rest_1 * g
    square = beta_2 * square + rest_2 * g**2
    return w - rate * mean / (np.sqrt(square) + epsilon), mean, square


def _adam_settings(options: Options) -> dict[str, float]:
    # In float32, 1 - beta would lose most of its digits.
    rests = {"rest_1": 1 - options.beta_1, "rest_2": 1 - options.beta_2}
    return {"beta_1": options.beta_1, "beta_2": options.beta_2, "epsilon": options.epsilon} | rests


def _adam_corrections(options: Options, steps: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.sqrt(1 - options.beta_2**steps) / (1 - options.beta_1**steps)


def _sgd(
    w: Any, g: Any, rate: Any, velocity: Any, *, momentum: Any, nesterov: Any
) -> tuple[Any, ...]:
    velocity = momentum * velocity - rate * g
    return w + np.where(nesterov, momentum * velocity - rate * g, velocity), velocity


def _sgd_settings(options: Options) -> dict[str, float]:
    return {"momentum": options.momentum, "nesterov": float(options.nesterovs_momentum)}


OPTIMIZERS = {
    "adam": Optimizer(("mean", "square"), _adam, _adam_settings, _adam_corrections),
    "sgd": Optimizer(("velocity",), _sgd, _sgd_settings, lambda _, steps: np.ones_like(steps)),
}
