"""Batch and layer normalisation, with PyTorch's definitions and constants."""

import functools
from typing import Any

import numpy as np

from nbmlp.graph.nodes import ONE
from nbmlp.graph.symbols import Symbol
from nbmlp.network.parameters import name_of
from nbmlp.network.tracer import Symbols, Tracer

EPSILON, MOMENTUM = 1e-5, 0.1
_SCALE, _SHIFT = "normalization__scale", "normalization__shift"
MEAN, VARIANCE = "normalization__mean", "normalization__variance"


class Normalization:
    """Normalises each hidden layer's affine output, if `kind` is "batch" or "layer".

    Attributes
    ----------
    statistics : dict
        The running means and variances, which are saved like weights but not trained.
    updates : dict
        Their next values, from the first training pass that was traced. `training/statistics.py`
        recovers a batch's own statistics from these, in saved networks too.
    """

    def __init__(self, tracer: Tracer, kind: str | None) -> None:
        self._tracer, self._kind = tracer, kind
        self.statistics: Symbols = {}
        self.updates: Symbols = {}

    def add(self, layer: int, axis: str) -> Symbols:
        """Make a layer's parameters, and return those that are trained."""
        tracer, shape = self._tracer, (ONE, axis)
        trained: Symbols = {}
        if self._kind:
            trained |= tracer.declare(_SCALE, layer, shape, "setting", start=1.0)
            trained |= tracer.declare(_SHIFT, layer, shape, "setting", start=0.0)
        if self._kind == "batch":
            measured = functools.partial(tracer.declare, is_trained=False)
            self.statistics |= measured(MEAN, layer, shape, "mean", start=0.0)
            self.statistics |= measured(VARIANCE, layer, shape, "variance", start=1.0)
        return trained

    def __call__(self, z: Any, weights: Symbols, layer: int, shares: Symbol | None) -> Symbol:
        if self._kind is None:
            return z
        scale, shift = weights[name_of(_SCALE, layer)], weights[name_of(_SHIFT, layer)]
        if self._kind == "layer":
            centred = z - np.mean(z, axis=1, keepdims=True)
            variance = np.mean(centred**2, axis=1, keepdims=True)
            return centred * (1 / np.sqrt(variance + EPSILON)) * scale + shift
        names = name_of(MEAN, layer), name_of(VARIANCE, layer)
        mean, variance = (self.statistics[name] for name in names)
        if shares is not None and layer not in self._tracer.frozen:
            # One row has no variance, so it is treated as in prediction and changes neither.
            n = np.sum(np.where(shares > 0, 1.0, 0.0), axis=0, keepdims=True)
            own_mean = np.where(n > 1, np.sum(shares * z, axis=0, keepdims=True), mean)
            spread = np.sum(shares * (z - own_mean) ** 2, axis=0, keepdims=True)
            unbiased = np.where(n > 1, spread * (n / (n - 1)), variance)
            for name, old, new in zip(names, (mean, variance), (own_mean, unbiased), strict=True):
                self.updates.setdefault(name, old + MOMENTUM * (new - old))
            mean, variance = own_mean, np.where(n > 1, spread, variance)
        return (z - mean) * (scale / np.sqrt(variance + EPSILON)) + shift
