"""Scores of data that lie in pieces: each piece is summed up where it lies."""

import contextlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nbmlp.dask.cluster import Cluster, Parcel
from nbmlp.dask.replicas import Setup
from nbmlp.dask.shards import Shard
from nbmlp.network.parameters import Weights
from nbmlp.training.options import Data
from nbmlp.training.residuals import Residuals, pooled
from nbmlp.training.validation import Scores, Scoring, separate_validator


class ClusterValidator:
    """Scores weights on validation shards, as a `Validator` does on one table."""

    def __init__(self, cluster: Cluster, setup: Any, shards: list[Shard], scoring: Scoring) -> None:
        self._cluster, self._setup, self._scoring = cluster, setup, scoring
        self._shards = [shard for shard in shards if shard.weight]
        self.baseline = -math.inf

    def __call__(self, read_weights: Callable[[], Weights], is_loaded: bool = True) -> Scores:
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
    setup: Parcel[Setup], weights: Parcel[Weights], data: Data, scoring: Scoring
) -> tuple[Any, float, float]:
    fixed = setup.open()
    network, placement = fixed.network, fixed.on_worker().placement
    is_r2 = scoring == "score" and network.task == "regression"
    with contextlib.closing(placement.open(data.X.dtype, network.sizes)) as workspace:
        validator = separate_validator(workspace, network, data, "loss" if is_r2 else scoring)
        score, loss = validator(weights.open)
    if is_r2 and math.isfinite(loss):
        return Residuals.of(data.y, validator.decisions, data.sample_weight), loss, -math.inf
    return score, loss, validator.baseline
