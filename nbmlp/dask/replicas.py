"""What a replica does in a round, and how the replicas' results are averaged."""

import contextlib
import dataclasses
import math
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from nbmlp.backends.cpu.threads import worker_threads
from nbmlp.dask.acceleration import Acceleration
from nbmlp.dask.cluster import Parcel
from nbmlp.graph.random import COUNTER_LIMIT
from nbmlp.network.description import Network
from nbmlp.network.parameters import Weights
from nbmlp.training.options import Data, Options, Progress, Snapshot
from nbmlp.training.predictor import load_scalars
from nbmlp.training.solvers.base import Problem
from nbmlp.training.solvers.schedules import step_rates
from nbmlp.training.solvers.stochastic import Stochastic


class Setup(NamedTuple):
    """What stays the same throughout a fit.

    Attributes
    ----------
    parts : dict
        What the network was traced from. Unpickling it defines any `elementwise` functions.
    n_sharing : int
        The replicas that divide a worker's threads.
    first_epoch, n_turns : int
        The epochs before this fit, and each replica's shards.
    """

    network: Network
    options: Options
    parts: dict[str, Any]
    n_sharing: int
    first_epoch: int
    n_turns: int
    acceleration: Acceleration

    def on_worker(self) -> Options:
        """Make ready to run the network, on this task's share of the worker's threads."""
        load_scalars(self.network)
        placement = self.options.placement
        n_jobs = placement.n_jobs or max(1, (worker_threads() or 1) // self.n_sharing)
        return dataclasses.replace(self.options, placement=placement._replace(n_jobs=n_jobs))


class Outcome(NamedTuple):
    """The mean result of some replicas. The arrays count by `weight`, and the loss by rows."""

    weights: Weights
    moments: Weights
    n_steps: int
    weight: float
    n_rows: int
    total_loss: float
    losses: tuple[float, ...] = ()  # of each shard


def train(
    setup: Parcel[Setup],
    start: Parcel[tuple[Weights, Progress]],
    before: Outcome | None,
    data: Data,
    weight: float,
    place: tuple[int, int],
) -> Outcome:
    """Train on one shard, whose `place` is its replica and its turn.

    It carries on from the round's `start`, or from the replica's shards `before` it in the round.
    The result depends on the arguments alone, so Dask may run this again on any worker.
    """
    weights, progress = start.open()
    before = before or Outcome(weights, progress["moments"], progress["n_steps"], 0.0, 0, 0.0)
    entropy = [progress["seed"], progress["n_epochs"], *place]
    progress["random_state"] = generator = np.random.RandomState(np.random.PCG64(entropy))
    progress["seed"] = int(generator.randint(COUNTER_LIMIT))
    progress["moments"], progress["n_steps"] = before.moments, before.n_steps
    snapshot, loss = _pass_over(setup.open(), before.weights, progress, data, place[1])
    return Outcome(
        *snapshot,
        before.weight + weight,
        before.n_rows + len(data.y),
        before.total_loss + len(data.y) * loss,
        (*before.losses, loss),
    )


def average(*outcomes: Outcome) -> Outcome:
    """Merge outcomes, each by its weight."""
    total = sum(outcome.weight for outcome in outcomes)

    def mean(arrays: list[Weights]) -> Weights:
        pairs = [(a, outcome.weight / total) for a, outcome in zip(arrays, outcomes, strict=True)]
        with np.errstate(over="ignore", invalid="ignore"):
            return {k: cast(Any, sum(share * a[k] for a, share in pairs)) for k in arrays[0]}

    return Outcome(
        mean([outcome.weights for outcome in outcomes]),
        mean([outcome.moments for outcome in outcomes]),
        max(outcome.n_steps for outcome in outcomes),
        total,
        sum(outcome.n_rows for outcome in outcomes),
        sum(outcome.total_loss for outcome in outcomes),
        tuple(loss for outcome in outcomes for loss in outcome.losses),
    )


@np.errstate(over="ignore", invalid="ignore")  # the client judges the result
def _pass_over(
    setup: Setup, weights: Weights, progress: Progress, data: Data, turn: int
) -> tuple[Snapshot, float]:
    """Take the passes over one shard, as a part of the whole fit's epoch.

    Only the first pass's loss is reported, since later ones have begun to memorise the shard.
    """
    acceleration, n_rows = setup.acceleration, len(data.y)
    # The batches are even: in a short pass, a last batch of a few rows is mostly noise.
    batch_size = math.ceil(n_rows / math.ceil(n_rows / setup.options.rows_per_batch))
    options = dataclasses.replace(setup.on_worker(), batch_size=batch_size)
    problem, losses = Problem(setup.network, options, data), list[float]()

    class Replica(Stochastic):
        def rates(self, starts: range) -> NDArray[np.float64]:
            turns = turn + (len(losses) + np.array(starts) / n_rows) / acceleration.n_passes
            place = setup.first_epoch, len(starts), lambda: turns / setup.n_turns
            return acceleration.boost * step_rates(options, self.progress, *place)

    sizes = options.sizes_for(setup.network)
    with contextlib.closing(options.placement.open(data.X.dtype, sizes)) as workspace:
        solver = Replica(workspace, problem, progress)
        solver.start(problem, weights, progress)
        for _ in range(acceleration.n_passes):
            losses.append(solver.advance(is_last=True))
            solver.progress["n_samples_seen"] = progress["n_samples_seen"]  # for "invscaling"
        return solver.snapshot(is_final=True), losses[0]
