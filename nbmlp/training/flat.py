"""A network's trained parameters as one vector."""

import math

import numpy as np
from numpy.typing import NDArray

from nbmlp.network.description import Network
from nbmlp.network.parameters import Weights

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
        self.shapes = {p: network.shape_of(p) for p in network.formulas.trained}
        self.size = sum(map(math.prod, self.shapes.values()))

    def pack(self, weights: Weights) -> Vector:
        return np.concatenate([weights[p.name] for p in self.shapes], axis=None, dtype=float)

    def unpack(self, vector: Vector) -> Weights:
        """Return views of `vector`."""
        weights, start = {}, 0
        for parameter, shape in self.shapes.items():
            stop = start + math.prod(shape)
            weights[parameter.name], start = vector[start:stop].reshape(shape), stop
        return weights
