"""Taking the optimiser's steps: one plan for a batch that fits, and two for a huge one."""

from collections.abc import Callable, Mapping
from threading import Event
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nbmlp.backends.interface import Routine, Workspace
from nbmlp.graph.random import COUNTER_LIMIT, SEED
from nbmlp.network.description import Network
from nbmlp.network.objective import PENALTY_SHARE
from nbmlp.training import plans
from nbmlp.training.plans import Step
from nbmlp.training.selection import Rows

_LARGEST_BATCH = 8192  # rows; a larger batch is taken in blocks, so that memory stays bounded
_SEED_STRIDE = 7919  # between the seeds of a batch's blocks


def load_steps(
    workspace: Workspace, network: Network, step: Step, batch_size: int, per_step: list[str]
) -> Routine:
    """Prepare a routine whose steps each take one batch."""
    if batch_size <= _LARGEST_BATCH or network.couples_rows:
        return workspace.load(plans.step_plan(step), batch_size, per_step)
    return _InBlocks(workspace, step, batch_size, per_step)


class _InBlocks:
    """Adds up a batch's gradient block by block, and then updates the weights."""

    def __init__(
        self, workspace: Workspace, step: Step, batch_size: int, per_step: list[str]
    ) -> None:
        self._batch_size, self._block_rows = batch_size, workspace.block_rows
        plan = plans.gradient_plan(step)
        self._gradient = workspace.load(plan, self._block_rows, [*per_step, PENALTY_SHARE])
        self._update = workspace.load(plans.update_plan(step), 1, per_step)
        self._tally = 0.0

    @property
    def n_steps_run(self) -> int:
        return self._update.n_steps_run

    def run(
        self,
        rows: Rows,
        per_step: Mapping[str, ArrayLike] | None = None,
        meanwhile: Callable[[], None] | None = None,
        stop: Event | None = None,
    ) -> None:
        for number, start in enumerate(range(0, len(rows), self._batch_size)):
            batch = rows[start : start + self._batch_size]
            n_blocks = -(-len(batch) // self._block_rows)
            values: dict[str, Any] = {
                k: np.full(n_blocks, np.asarray(v)[number]) for k, v in (per_step or {}).items()
            }
            if SEED in values:  # rows are numbered within a block, so each needs its own draws
                values[SEED] = (values[SEED] + _SEED_STRIDE * np.arange(n_blocks)) % COUNTER_LIMIT
            shares = {PENALTY_SHARE: np.full(n_blocks, 1 / n_blocks)}
            self._gradient.run(batch, values | shares, meanwhile, stop)
            self._tally += len(batch) * self._gradient.take_tally()
            self._update.run(batch[:1], values)

    def take_tally(self) -> float:
        total, self._tally = self._tally, 0.0
        return total
