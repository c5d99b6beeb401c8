"""A network's trained parameters as one vector."""

import math

import numpy as np
from numpy.typing import NDArray

from nbmlp.network.description import Network
from nbmlp.network.initialization import Parameters, shape_of

Vector = NDArray[np.float64]


class FlatLayout:
    """Where each trained parameter lies in a vector. Running statistics are not among them.

    Attributes
    ----------
    shapes : dict
        The shape of each parameter, in the vector's order.
    size : int
        The length of the vector.
    """

    def __init__(self, network: Network) -> None:
        outputs = dict(network["graph"][1])
        trained = [name for name in network["parameters"] if f"statistic/{name}" not in outputs]
        self.shapes = {name: shape_of(network, name) for name in trained}
        self.size = sum(map(math.prod, self.shapes.values()))

    def pack(self, parameters: Parameters) -> Vector:
        return np.concatenate([parameters[name] for name in self.shapes], axis=None, dtype=float)

    def unpack(self, vector: Vector) -> Parameters:
        """Return views of `vector`."""
        parameters, start = {}, 0
        for name, shape in self.shapes.items():
            parameters[name] = vector[start : (start := start + math.prod(shape))].reshape(shape)
        return parameters
