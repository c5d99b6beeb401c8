"""The stochastic solvers: an update formula each, and the rate of every step."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbmlp.training.options import Options, Progress

RATE = "optimizer/rate"  # the input that holds each step's learning rate
SMALLEST_RATE, RATE_CUT = 1e-6, 5.0  # of the adaptive schedule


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
    rates : callable
        ``rates(options, progress, n_steps)`` gives the rates of the next steps.
    """

    moments: tuple[str, ...]
    update: Callable[..., tuple[Any, ...]]
    settings: Callable[[Options], dict[str, float]]
    rates: Callable[[Options, Progress, int], NDArray[np.float64]]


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


def _adam_rates(options: Options, progress: Progress, n_steps: int) -> NDArray[np.float64]:
    t = np.arange(progress["n_steps"] + 1, progress["n_steps"] + n_steps + 1, dtype=float)
    return options.learning_rate_init * np.sqrt(1 - options.beta_2**t) / (1 - options.beta_1**t)


def _sgd(
    w: Any, g: Any, rate: Any, velocity: Any, *, momentum: Any, nesterov: Any
) -> tuple[Any, ...]:
    velocity = momentum * velocity - rate * g
    return w + np.where(nesterov, momentum * velocity - rate * g, velocity), velocity


def _sgd_settings(options: Options) -> dict[str, float]:
    return {"momentum": options.momentum, "nesterov": float(options.nesterovs_momentum)}


def sgd_rate(options: Options, progress: Progress) -> float:
    """Find the rate of the current epoch."""
    rate = float(options.learning_rate_init)
    if options.learning_rate == "invscaling":
        return rate * (progress["n_samples_seen"] + 1.0) ** -options.power_t
    if options.learning_rate == "adaptive":
        return rate / RATE_CUT ** progress["n_rate_cuts"]
    return rate


def _sgd_rates(options: Options, progress: Progress, n_steps: int) -> NDArray[np.float64]:
    return np.full(n_steps, sgd_rate(options, progress))


OPTIMIZERS = {
    "adam": Optimizer(("mean", "square"), _adam, _adam_settings, _adam_rates),
    "sgd": Optimizer(("velocity",), _sgd, _sgd_settings, _sgd_rates),
}
