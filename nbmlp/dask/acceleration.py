"""Making the average of many replicas learn as much in an epoch as one local model.

Each replica sees only its share of the rows, so it takes too few steps. Three things make up for
that: more passes over a small share, a higher rate for Adam, and momentum between the rounds.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nbmlp.dask.shards import Shard
from nbmlp.training.options import Options

# In a round. The solver's own momentum lags by ten steps, and in a round of about that length it
# resonates with the momentum between rounds.
LEAST_STEPS = 32
_MOST_PASSES = 8  # with more, each replica memorises its rows, and their average learns less
_MOST_BOOST = 2.0
_FIRST_MEMORY = 4.0  # rounds
_NOISE = 2.0  # standard errors


def replicas_fed(n_rows: int, options: Options) -> int:
    """Count the replicas that could each take `LEAST_STEPS` in one pass over their rows."""
    return max(1, n_rows // (LEAST_STEPS * options.rows_per_batch))


class Acceleration(NamedTuple):
    """How the replicas make up for their fewer steps.

    `n_passes * boost * memory` is the steps of a local epoch over those of a replica's pass.

    Attributes
    ----------
    n_passes : int
        The passes that a replica takes over each of its shards in an epoch.
    boost : float
        The factor for the replicas' learning rate. Averaging lowers the noise, so Adam, whose steps
        are bounded, can bear one.
    memory : float
        The most that 1 / (1 - momentum) may be.
    beta_1 : float
        Adam's, which is lowered if a round has fewer than `LEAST_STEPS`.
    """

    n_passes: int
    boost: float
    memory: float
    beta_1: float

    @classmethod
    def of(cls, shards: Sequence[Shard], options: Options, beta_1: float) -> "Acceleration":
        """Choose the factors for these training shards, given the estimator's `beta_1`."""
        rows: Counter[int] = Counter()
        for shard in shards:
            rows[shard.replica] += shard.n_rows if shard.weight else 0
        local_steps = math.ceil(rows.total() / options.rows_per_batch)
        replica_steps = math.ceil(max(rows.values()) / options.rows_per_batch)
        wanted = math.ceil(LEAST_STEPS / replica_steps)
        n_passes = min(wanted, _MOST_PASSES, local_steps // replica_steps)
        n_steps = n_passes * replica_steps
        shortfall = local_steps / n_steps
        boost = min(math.sqrt(shortfall), _MOST_BOOST) if options.solver == "adam" else 1.0
        if shortfall > 1 and n_steps < LEAST_STEPS:
            beta_1 **= LEAST_STEPS / n_steps  # so that it forgets as much in a round
        return cls(n_passes, boost, shortfall / boost, beta_1)


class Momentum:
    """Nesterov's momentum between rounds, which restarts when the loss rises.

    Its memory, 1 / (1 - momentum), grows by one in each round up to `most`, and a rise halves it.
    """

    def __init__(self, most: float) -> None:
        self._most = most
        self._memory = min(most, _FIRST_MEMORY)
        self._lowest = math.inf  # since the last restart

    def after(self, loss: float, shard_losses: Sequence[float]) -> float:
        """Give the momentum that follows a round with this loss.

        A rise within the noise does not count, or dropout would keep the momentum near zero.
        """
        standard_error = np.std(shard_losses) / math.sqrt(max(len(shard_losses) - 1, 1))
        if loss > self._lowest + _NOISE * standard_error:
            self._lowest = loss
            self._memory = max(1.0, self._memory / 2)
            return 0.0
        self._lowest = min(self._lowest, loss)
        self._memory = min(self._most, self._memory + 1)
        return 1 - 1 / self._memory
