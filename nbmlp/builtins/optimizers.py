"""The built-in optimizers."""

from typing import Any

import numpy as np

from nbmlp.hookspecs import hookimpl
from nbmlp.network.parts import Optimizer
from nbmlp.network.settings import require_setting

# Of Keller Jordan's quintic. Five rounds bring all but tiny singular values to between 0.7 and 1.2.
_LINEAR, _CUBIC, _QUINTIC = 3.4445, -4.775, 2.0315
_LEAST_NORM = 1e-7
_ADAMS_SIZE = 0.2  # the usual root mean square of Adam's steps, in units of the rate


def adam(
    weight: Any,
    gradient: Any,
    rate: Any,
    mean: Any,
    square: Any,
    *,
    step: Any,
    beta_1: float = 0.9,
    beta_2: float = 0.999,
    epsilon: float = 1e-8,
) -> tuple[Any, ...]:
    mean = beta_1 * mean + (1 - beta_1) * gradient
    square = beta_2 * square + (1 - beta_2) * gradient**2
    rate = rate * (np.sqrt(1 - beta_2**step) / (1 - beta_1**step))
    return weight - rate * mean / (np.sqrt(square) + epsilon), mean, square


def sgd(
    weight: Any,
    gradient: Any,
    rate: Any,
    velocity: Any,
    *,
    momentum: float = 0.9,
    nesterov: bool = True,
) -> tuple[Any, ...]:
    velocity = momentum * velocity - rate * gradient
    return weight + (momentum * velocity - rate * gradient if nesterov else velocity), velocity


def muon(
    weight: Any, gradient: Any, rate: Any, mean: Any, *, beta: float = 0.95, n_rounds: int = 5
) -> tuple[Any, ...]:
    """Step along the orthogonalised momentum, as far as Adam would."""
    mean = beta * mean + (1 - beta) * gradient
    ahead = beta * mean + (1 - beta) * gradient  # Nesterov's
    scale = _ADAMS_SIZE * max(map(int, weight.shape)) ** 0.5
    return weight - rate * scale * _orthogonalized(ahead, n_rounds), mean


def _orthogonalized(matrix: Any, n_rounds: int) -> Any:
    """Bring each singular value near 1, by Newton-Schulz rounds on the smaller Gram matrix."""
    n_rows, n_columns = map(int, matrix.shape)
    x = matrix / np.maximum(np.sqrt(np.sum(matrix**2)), _LEAST_NORM)
    for _ in range(n_rounds):
        gram = x @ x.T if n_rows < n_columns else x.T @ x
        factor = _CUBIC * gram + _QUINTIC * (gram @ gram)
        x = _LINEAR * x + (factor @ x if n_rows < n_columns else x @ factor)
    return x


def _check_decay(name: str, value: float) -> None:
    require_setting(0 <= value < 1, f"{name} must be at least 0 and below 1", value)


def _check_adam(*, beta_1: float, beta_2: float, epsilon: float) -> None:
    _check_decay("beta_1", beta_1)
    _check_decay("beta_2", beta_2)
    require_setting(epsilon > 0, "epsilon must be above 0", epsilon)


def _check_sgd(*, momentum: float) -> None:
    require_setting(0 <= momentum <= 1, "momentum must be from 0 to 1", momentum)


def _check_muon(*, beta: float, n_rounds: int) -> None:
    _check_decay("beta", beta)
    is_count = isinstance(n_rounds, int | np.integer) and n_rounds >= 1
    require_setting(bool(is_count), "n_rounds must be a whole number above 0", n_rounds)


@hookimpl
def nbmlp_optimizers() -> dict[str, Any]:
    return {
        "adam": Optimizer(adam, check=_check_adam),
        "muon": Optimizer(muon, vectors="adam", output="adam", check=_check_muon),
        "sgd": Optimizer(sgd, check=_check_sgd),
    }
