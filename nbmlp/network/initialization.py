"""Starting values for a network's parameters."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbmlp.network.bound import Bound
from nbmlp.network.description import Network
from nbmlp.network.parts import Activation

Parameters = dict[str, NDArray[Any]]  # each 2-D, under its name in the network


def glorot_uniform(
    random_state: np.random.RandomState, fan_in: int, fan_out: int, scale: float = 6.0
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Draw weights, and then biases, as scikit-learn does."""
    bound = np.sqrt(scale / (fan_in + fan_out))
    weights = random_state.uniform(-bound, bound, (fan_in, fan_out))
    return weights, random_state.uniform(-bound, bound, fan_out)


def shape_of(network: Network, parameter: str) -> tuple[int, int]:
    rows, columns = network["parameters"][parameter]
    return network["sizes"][rows], network["sizes"][columns]


def initial_layers(
    network: Network, activation: Bound[Activation], random_state: np.random.RandomState
) -> Parameters:
    """Draw each layer's weights and biases."""
    parameters, init = {}, activation.part.init or glorot_uniform
    for layer in range(len(network["widths"]) - 1):
        shape = shape_of(network, f"coef/{layer}")
        weights, biases = map(np.asarray, activation.call(init, random_state, *shape, layer=layer))
        if (weights.shape, biases.shape) != (shape, shape[1:]):
            raise ValueError(
                f"The `init` of the {activation.label} must return arrays of shapes {shape} and "
                f"{shape[1:]}, not {weights.shape} and {biases.shape}."
            )
        parameters[f"coef/{layer}"], parameters[f"intercept/{layer}"] = weights, biases[None]
    return parameters


def initial_settings(network: Network) -> Parameters:
    """Fill in each learned setting with its starting value."""
    return {name: np.full(shape_of(network, name), x) for name, x in network["starts"].items()}
