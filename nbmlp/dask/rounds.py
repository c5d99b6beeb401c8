"""The client's side of training: rounds of replicas, with momentum on their average."""

import math
from collections import defaultdict
from typing import Any

import numpy as np

from nbmlp.dask import replicas
from nbmlp.dask.acceleration import Momentum
from nbmlp.dask.cluster import Cluster
from nbmlp.dask.replicas import Outcome, Setup
from nbmlp.dask.shards import MOST_STEPS, Shard
from nbmlp.network.parameters import Weights
from nbmlp.training.options import Progress, Snapshot
from nbmlp.training.solvers.base import Solver
from nbmlp.training.solvers.schedules import restart_if_rate_changed


class Rounds(Solver):
    """Trains on shards that lie on a cluster.

    The whole state between rounds is here, so a lost worker costs only its shards and one round.

    Attributes
    ----------
    setup : Future
        The `Setup`, on the workers.
    """

    def __init__(
        self,
        cluster: Cluster,
        setup: Setup,
        weights: Weights,
        progress: Progress,
        shards: list[Shard],
    ) -> None:
        self.options, self.progress = setup.options, progress.copy()
        restart_if_rate_changed(self.progress, self.options)
        self._cluster, self._rounds = cluster, _in_rounds(shards, setup)
        self.setup = cluster.share(setup)
        self._momentum = Momentum(setup.acceleration.memory)
        self._state = Snapshot(weights, progress["moments"], progress["n_steps"])
        self._frozen = {p.name: weights[p.name] for p in setup.network.frozen}
        self._ahead = weights  # where the replicas begin the next round

    def snapshot(self, is_final: bool = False) -> Snapshot:
        weights = {name: np.array(value) for name, value in self._state.weights.items()}
        return self._state._replace(weights=weights)

    def advance(self, is_last: bool) -> float:
        total, n_rows = 0.0, 0
        for shards in self._rounds:
            outcome = self._run_round(shards)
            total, n_rows = total + outcome.total_loss, n_rows + outcome.n_rows
            if not math.isfinite(total):
                break
        self.progress["n_samples_seen"] += n_rows
        return total / n_rows

    def _run_round(self, shards: list[Shard]) -> Outcome:
        cluster, (previous, moments, n_steps) = self._cluster, self._state
        progress = self.progress | {"moments": moments, "n_steps": n_steps, "order": None}
        start = cluster.broadcast((self._ahead, progress | {"random_state": None}))
        cluster.replace_lost_workers()
        latest: dict[int, Any] = {}
        for data, replica, turn, _, weight in shards:
            arguments = self.setup, start, latest.get(replica), data, weight, (replica, turn)
            latest[replica] = cluster.submit(replicas.train, *arguments, replica=replica)
        outcome = cluster.reduce(replicas.average, [latest[r] for r in sorted(latest)])
        outcome.weights.update(self._frozen)  # which averaging has rounded
        with np.errstate(over="ignore", invalid="ignore"):
            momentum = self._momentum.after(outcome.total_loss / outcome.n_rows, outcome.losses)
            ahead = {k: w + momentum * (w - previous[k]) for k, w in outcome.weights.items()}
        self._ahead = ahead
        self._state = Snapshot(outcome.weights, outcome.moments, outcome.n_steps)
        self.progress["n_steps"] = outcome.n_steps
        return outcome


def _in_rounds(shards: list[Shard], setup: Setup) -> list[list[Shard]]:
    """Cut an epoch into as few rounds as `MOST_STEPS` allows, without the shards of no weight."""
    n_steps = max(shard.n_rows for shard in shards) / setup.options.rows_per_batch * setup.n_turns
    n_rounds, rounds = math.ceil(n_steps / MOST_STEPS), defaultdict(list)
    for shard in sorted(shards, key=lambda shard: shard.turn):
        if shard.weight:
            rounds[shard.turn * n_rounds // setup.n_turns].append(shard)
    return list(rounds.values())
