"""Lion, of Chen and others (2023), which moves every weight by the rate, up or down."""

from typing import Any

import numpy as np

import nbmlp


def lion(
    weight: Any, gradient: Any, rate: Any, mean: Any, *, beta_1: float = 0.9, beta_2: float = 0.99
) -> tuple[Any, Any]:
    direction = np.sign(beta_1 * mean + (1 - beta_1) * gradient)
    return weight - rate * direction, beta_2 * mean + (1 - beta_2) * gradient


@nbmlp.hookimpl
def nbmlp_optimizers() -> dict[str, Any]:
    return {"lion": lion}
