"""What a replica does in a round, and how the replicas' results are averaged."""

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
from nbmlp.network.initialization import Parameters
from nbmlp.training.options import Data, Options, Progress
from nbmlp.training.prediction import load_scalars
from nbmlp.training.stochastic import StochasticTrainer
from nbmlp.training.validation import Validation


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

    weights: Parameters
    moments: Parameters
    n_steps: int
    weight: float
    n_rows: int
    total_loss: float
    losses: tuple[float, ...] = ()  # of each shard


def train(
    setup: Parcel[Setup],
    start: Parcel[tuple[Parameters, Progress]],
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
    trainer = _Replica(setup.open(), before.weights, progress, data, place[1])
    trainer.run(resuming=True)
    return Outcome(
        trainer.parameters,
        trainer.progress["moments"],
        trainer.progress["n_steps"],
        before.weight + weight,
        before.n_rows + len(data.y),
        before.total_loss + len(data.y) * trainer.losses[0],
        (*before.losses, trainer.losses[0]),
    )


def average(*outcomes: Outcome) -> Outcome:
    """Merge outcomes, each by its weight."""
    total = sum(outcome.weight for outcome in outcomes)

    def mean(arrays: list[Parameters]) -> Parameters:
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


class _Replica(StochasticTrainer):
    """The passes over one shard, as a part of the whole fit's epoch. The client judges the result.

    Only the first pass's loss is reported, since later ones have begun to memorise the shard.
    """

    def __init__(
        self, setup: Setup, weights: Parameters, progress: Progress, data: Data, turn: int
    ) -> None:
        beta_1 = setup.acceleration.beta_1
        options = dataclasses.replace(setup.on_worker(), early_stopping=False, beta_1=beta_1)
        super().__init__(setup.network, weights, progress, data, options, Validation())
        self._setup, self._turn = setup, turn

    def _choose_batch_size(self) -> int:
        """Make the batches even: in a short pass, a last batch of a few rows is mostly noise."""
        n_batches = math.ceil(self.n_rows / self.options.rows_per_batch)
        return math.ceil(self.n_rows / n_batches)

    def _rates(self, fractions: NDArray[np.float64]) -> NDArray[np.float64]:
        self._first_epoch = self._setup.first_epoch
        acceleration = self._setup.acceleration
        turns = self._turn + (len(self.losses) + fractions) / acceleration.n_passes
        return acceleration.boost * super()._rates(turns / self._setup.n_turns)

    def _train(self) -> None:
        n_samples_seen = self.progress["n_samples_seen"]
        for _ in range(self._setup.acceleration.n_passes):
            self.losses.append(self._run_epoch(is_last=True))
            self.progress["n_samples_seen"] = n_samples_seen  # which sets the rate of "invscaling"

    def _check_result(self) -> None:
        """Leave a divergence to the client, where early stopping may have a better epoch."""
