"""Built-in regularizers."""

from typing import Any

import numpy as np

from nbmlp.graph.random import Random
from nbmlp.hookspecs import hookimpl
from nbmlp.network.parts import Regularizer


class Dropout(Regularizer):
    """Zero each hidden output with probability `rate`, and scale the rest to keep the mean."""

    def perturb_hidden(self, h: Any, rng: Random, *, rate: float = 0.5) -> Any:
        return np.where(rng.uniform(size=h.shape) < rate, 0, h * (1 / (1 - rate)))

    def check(self, *, rate: float) -> None:
        if not 0 <= rate < 1:
            raise ValueError(f"The dropout rate must be in [0, 1), not {rate}.")


@hookimpl
def nbmlp_regularizers() -> dict[str, Any]:
    return {"dropout": Dropout(), "l1": np.absolute, "l2": np.square}
