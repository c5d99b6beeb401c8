"""Batch and layer normalisation, with PyTorch's definitions and constants."""

from typing import Any

import numpy as np

from nbmlp.graph.nodes import ONE
from nbmlp.graph.symbols import Symbol
from nbmlp.network.tracer import Tracer, Weights

EPSILON, MOMENTUM = 1e-5, 0.1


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
        self.statistics: Weights = {}
        self.updates: Weights = {}

    def add(self, layer: int, axis: str) -> Weights:
        """Make a layer's parameters, and return those that are trained."""

        def make(**starts: float) -> Weights:
            named = {_name(key, layer): start for key, start in starts.items()}
            self._tracer.starts |= named
            return {name: self._tracer.parameter(name, (ONE, axis)) for name in named}

        trained = make(scale=1.0, shift=0.0) if self._kind else {}
        self.statistics |= make(mean=0.0, variance=1.0) if self._kind == "batch" else {}
        return trained

    def __call__(self, z: Any, weights: Weights, layer: int, shares: Symbol | None) -> Symbol:
        if self._kind is None:
            return z
        scale, shift = (weights[_name(key, layer)] for key in ("scale", "shift"))
        if self._kind == "layer":
            centred = z - np.mean(z, axis=1, keepdims=True)
            variance = np.mean(centred**2, axis=1, keepdims=True)
            return centred * (1 / np.sqrt(variance + EPSILON)) * scale + shift
        names = _name("mean", layer), _name("variance", layer)
        mean, variance = (self.statistics[name] for name in names)
        if shares is not None:
            # One row has no variance, so it is treated as in prediction and changes neither.
            n = np.sum(np.where(shares > 0, 1.0, 0.0), axis=0, keepdims=True)
            own_mean = np.where(n > 1, np.sum(shares * z, axis=0, keepdims=True), mean)
            spread = np.sum(shares * (z - own_mean) ** 2, axis=0, keepdims=True)
            unbiased = np.where(n > 1, spread * (n / (n - 1)), variance)
            for name, old, new in zip(names, (mean, variance), (own_mean, unbiased), strict=True):
                self.updates.setdefault(name, old + MOMENTUM * (new - old))
            mean, variance = own_mean, np.where(n > 1, spread, variance)
        return (z - mean) * (scale / np.sqrt(variance + EPSILON)) + shift


def is_variance(name: str) -> bool:
    """Tell a statistic that is a variance from one that is a mean."""
    return name.startswith("normalization__variance/")


def _name(key: str, layer: int) -> str:
    return f"normalization__{key}/{layer}"
