"""The pseudo-Huber loss: squared for errors below `delta`, and linear for outliers beyond it."""

from typing import Any

import numpy as np

import nbmlp


def pseudo_huber(y: Any, z: Any, *, delta: float = 1.0) -> Any:
    # Equal to delta**2 * (sqrt(1 + (error / delta)**2) - 1), without its cancellation near 0.
    error = z - y
    return error**2 / (1 + np.sqrt(1 + (error / delta) ** 2))


def check(*, delta: float) -> None:
    if delta <= 0:
        raise ValueError(f"The pseudo-Huber loss needs a delta above 0, not {delta}.")


@nbmlp.hookimpl
def nbmlp_losses() -> dict[str, Any]:
    return {"pseudo_huber": nbmlp.Loss(pseudo_huber, task="regression", check=check)}
