"""Built-in losses."""

from typing import Any

import numpy as np
from scipy.special import xlogy

from nbmlp.hookspecs import hookimpl
from nbmlp.network.parts import Loss


def log_loss(y: Any, z: Any, *, multiclass: bool) -> Any:
    if multiclass:
        return np.logaddexp.reduce(z, axis=1) - np.sum(y * z, axis=1)
    return np.logaddexp(z, 0) - y * z


def squared_error(y: Any, z: Any) -> Any:
    return 0.5 * (z - y) ** 2


def poisson(y: Any, z: Any) -> Any:
    """Half the Poisson deviance, for the mean ``exp(z)``."""
    return np.exp(z) - y * z + (xlogy(y, y) - y)


def non_negative(y: Any) -> Any:
    return y >= 0


@hookimpl
def nbmlp_losses() -> dict[str, Any]:
    return {
        "log_loss": Loss(log_loss, task="classification"),
        "poisson": Loss(poisson, task="regression", link=np.exp, valid_targets=non_negative),
        "squared_error": Loss(squared_error, task="regression"),
    }
