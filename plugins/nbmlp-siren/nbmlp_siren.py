"""SIREN (Sitzmann and others, 2020): sine units, which need weights that suit their frequency."""

from typing import Any

import numpy as np

import nbmlp


def siren(z: Any, *, omega: float = 30.0) -> Any:
    return np.sin(omega * z)


def init(rng: np.random.RandomState, fan_in: int, fan_out: int, *, layer: int, omega: float) -> Any:
    # The first layer spans many periods of inputs in [-1, 1]. The rest keep their inputs' spread.
    bound = 1 / fan_in if layer == 0 else np.sqrt(6 / fan_in) / omega
    return rng.uniform(-bound, bound, (fan_in, fan_out)), rng.uniform(-bound, bound, fan_out)


@nbmlp.hookimpl
def nbmlp_activations() -> dict[str, Any]:
    return {"siren": nbmlp.Activation(siren, init=init)}
