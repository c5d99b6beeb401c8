"""Scores of data that lie in pieces: each piece is summed up where it lies."""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbmlp.dask.cluster import Cluster, Parcel
from nbmlp.dask.replicas import Setup
from nbmlp.dask.shards import Shard
from nbmlp.network.initialization import Parameters
from nbmlp.training.options import Data
from nbmlp.training.validation import Scores, Scoring, SeparateValidator


class Residuals(NamedTuple):
    """What R² needs of some rows: for each target, its mean, its variance and the squared error."""

    mean: NDArray[np.float64]
    variance: NDArray[np.float64]
    error: NDArray[np.float64]

    @classmethod
    def of(cls, y: Any, prediction: Any, weights: Any) -> "Residuals":
        y, prediction = (np.asarray(a, float).reshape(len(y), -1) for a in (y, prediction))
        if y.shape != prediction.shape:
            raise ValueError(f"y has {y.shape[1]} targets, but the model {prediction.shape[1]}.")
        mean = y[0] + np.average(y - y[0], 0, weights)  # exact for a constant
        return cls(mean, *(np.average((y - x) ** 2, 0, weights) for x in (mean, prediction)))


def pooled(pieces: Sequence[Any], weights: Sequence[float]) -> float:
    """Average the pieces' scores or, if they are `Residuals`, find the R² of all their rows."""
    if not isinstance(pieces[0], Residuals):
        return float(np.average(pieces, weights=weights))
    means = np.array([piece.mean for piece in pieces])
    _, within, error = np.average(pieces, 0, weights)
    mean = means[0] + np.average(means - means[0], 0, weights)
    variance = within + np.average((means - mean) ** 2, 0, weights)
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(np.where(variance > 0, 1 - error / variance, error == 0).mean())


class ClusterValidator:
    """Scores weights on validation shards, as a `Validator` does on one table."""

    def __init__(self, cluster: Cluster, setup: Any, shards: list[Shard], scoring: Scoring) -> None:
        self._cluster, self._setup, self._scoring = cluster, setup, scoring
        self._shards = [shard for shard in shards if shard.weight]
        self.baseline = -math.inf

    def __call__(self, read_weights: Callable[[], Parameters]) -> Scores:
        cluster, arguments = self._cluster, (self._setup, self._cluster.broadcast(read_weights()))
        tasks = [
            cluster.submit(_validate, *arguments, shard.data, self._scoring, replica=shard.replica)
            for shard in self._shards
        ]
        scores, losses, baselines = zip(*cluster.client.gather(tasks), strict=True)
        weights = [shard.weight for shard in self._shards]
        if not np.isfinite(losses).all():
            return Scores(math.nan, math.nan)
        # The sum is taken in the order of the score's, so that guessing ties with it.
        self.baseline = pooled(baselines, weights)
        return Scores(pooled(scores, weights), pooled(losses, weights))


def _validate(
    setup: Parcel[Setup], weights: Parcel[Parameters], data: Data, scoring: Scoring
) -> tuple[Any, float, float]:
    fixed = setup.open()
    network, placement = fixed.network, fixed.on_worker().placement
    is_r2 = scoring == "score" and network["task"] == "regression"
    with contextlib.closing(placement.open(data.X.dtype, network["sizes"])) as workspace:
        validator = SeparateValidator(workspace, network, data, "loss" if is_r2 else scoring)
        score, loss = validator(weights.open)
    if is_r2 and math.isfinite(loss):
        return Residuals.of(data.y, validator.decisions, data.sample_weight), loss, -math.inf
    return score, loss, validator.baseline
