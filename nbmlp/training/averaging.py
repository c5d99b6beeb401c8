"""Averaging the weights over the steps.

The parameters under their own names hold the average, so validation and the fitted attributes need
know nothing of it. The optimiser moves a copy of each, which is saved among its moments.
"""

import zlib

import numpy as np
from numpy.typing import NDArray

from nbmlp.network.description import Network
from nbmlp.network.parameters import Weights
from nbmlp.training.options import Options, Progress

ITERATE = "iterate"  # the `Parameter.key` of that copy
SHARE = "optimizer/share"  # the input that holds each step's share of the average


def fingerprint(weights: Weights) -> int:
    """Summarise the averaged weights, to notice if a user edits them."""
    return sum(zlib.crc32(np.ascontiguousarray(value).data) for value in weights.values())


def iterates(network: Network, weights: Weights, progress: Progress) -> Weights:
    """Return the weights that the optimiser carries on from: its own, unless those are stale."""
    keys = {parameter.key(ITERATE): parameter.name for parameter in network.formulas.moving}
    is_known = progress["moments"].keys() >= keys.keys()
    if is_known and progress["fingerprint"] == fingerprint(weights):
        return {key: progress["moments"][key] for key in keys}
    progress["first_averaged"] = None
    return {key: weights[name] for key, name in keys.items()}


def shares(options: Options, progress: Progress, seen: NDArray[np.int64]) -> NDArray[np.float64]:
    """Weigh the next steps, after which the model will have `seen` so many samples."""
    steps = progress["n_steps"] + np.arange(len(seen))
    if progress["first_averaged"] is None and len(due := steps[seen >= options.average]):
        progress["first_averaged"] = int(due[0])
    first = progress["first_averaged"]
    if first is None:
        return np.ones(len(seen))
    least = 1 - options.average if options.average < 1 else 0  # that of a moving mean
    return np.maximum(1 / np.maximum(steps - first + 1.0, 1), least)
