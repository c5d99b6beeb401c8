"""Built-in activations."""

from typing import Any

import numpy as np
from scipy.special import expit

from nbmlp.hookspecs import hookimpl
from nbmlp.network.initialization import glorot_uniform
from nbmlp.network.parts import Activation


def identity(z: Any) -> Any:
    return z


def relu(z: Any) -> Any:
    return np.maximum(z, 0)


def _logistic_init(random_state: np.random.RandomState, fan_in: int, fan_out: int) -> Any:
    return glorot_uniform(random_state, fan_in, fan_out, scale=2.0)


@hookimpl
def nbmlp_activations() -> dict[str, Any]:
    return {
        "identity": identity,
        "logistic": Activation(expit, init=_logistic_init),
        "relu": relu,
        "tanh": np.tanh,
    }
