"""An open solver's epoch on a few dense rows, in one call of a kernel.

Most of such an epoch is otherwise spent in Python, on checking and copying arrays one by one.
"""

import copy
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbmlp.backends.cpu.direct import ROWS, Direct, Slot
from nbmlp.network.parts import same
from nbmlp.network.weights import held_shape
from nbmlp.training.options import Data, Progress
from nbmlp.training.solvers.shuffling import shuffled
from nbmlp.training.solvers.stochastic import Stochastic
from nbmlp.training.tables import cast

_MOST_REPLAYED = 1024  # epochs
_FORESEEN = 256  # steps


class DirectEpochs:
    """Takes epochs with an open solver, on data of the shape of its last."""

    def __init__(self, solver: Stochastic, n_rows: int, n_columns: int) -> None:
        self._solver, self._n_rows, network = solver, n_rows, solver.network
        tables = [Slot("X", (ROWS, network.widths[0])), Slot("y", (ROWS, n_columns))]
        weights = [Slot(p.name, held_shape(network, p)) for p in network.listed]
        moments = [Slot(name, network.shape_of(p)) for name, p in solver.moments.items()]
        results = [slot._replace(is_output=True) for slot in (*weights, *moments)]
        slots = [*tables, Slot("sample_weight", (ROWS, 1)), *weights, *results]
        self._direct = Direct(solver.routine, slots, n_rows)
        self._shapes, self._n_weights = [slot.shape for slot in results], len(weights)
        self._ones = np.ones((n_rows, 1), solver.dtype)
        self._foreseen, self._first_foreseen = np.empty((0, 0)), 0
        self._mark(solver.progress)

    def advance(
        self, data: Data, arrays: Sequence[Any], progress: Progress
    ) -> tuple[float, list[NDArray[Any]]] | None:
        """Give the loss and the new weights. If anything is amiss, only give None."""
        solver, (X, y, weights) = self._solver, data
        if weights is not None and not weights.all():  # a batch might be dropped
            return None
        if self._n_epochs >= _MOST_REPLAYED:
            self._mark(progress)
        solver.resume(progress, weights)
        results = list(map(np.empty, self._shapes, itertools.repeat(y.dtype)))
        column = self._ones if weights is None else weights[:, None]
        total = math.nan
        try:
            rows, sums = solver.weigh(solver.next_rows())
            self._direct.set_steps(rows, self._scalars(sums, is_weighted=weights is not None))
            is_done = self._run((X, y, column, *arrays, *results))
            tally = solver.routine.take_tally()
            total = tally if is_done else total
        finally:
            if not math.isfinite(total):
                self._take_back_shuffle(progress)
        if not math.isfinite(total):
            return None
        self._n_epochs += 1
        progress = solver.progress
        moments = dict(zip(solver.moments, results[self._n_weights :], strict=True))
        progress["moments"] = solver.held = moments
        progress["n_steps"] += len(sums)
        progress["n_samples_seen"] += self._n_rows
        progress["n_epochs"] += 1
        return total / self._n_rows, results[: self._n_weights]

    def _scalars(self, sums: NDArray[Any], is_weighted: bool) -> NDArray[Any]:
        """Give the inputs of an epoch's steps. If they can be foreseen, find many at once."""
        solver, n_steps = self._solver, len(sums)
        if is_weighted or solver.options.learning_rate != "constant":
            return np.array([*solver.per_step(sums, 0).values()])
        start = solver.progress["n_steps"] - self._first_foreseen
        if not 0 <= start <= self._foreseen.shape[1] - n_steps:
            many = np.tile(sums, -(-_FORESEEN // n_steps))
            self._foreseen = np.array([*solver.per_step(many, 0).values()])
            self._first_foreseen, start = solver.progress["n_steps"], 0
        return self._foreseen[:, start : start + n_steps]

    def _run(self, arrays: tuple[Any, ...]) -> bool:
        """Call the kernel. If it refuses the arrays before any step, try them in its own type."""
        routine = self._solver.routine
        n_steps = routine.n_steps_run
        if self._direct.run(arrays):
            return True
        is_refused = routine.n_steps_run == n_steps
        return is_refused and self._direct.run(tuple(cast(arrays, self._solver.dtype)))

    def _mark(self, progress: Progress) -> None:
        """Note where the generator is. That takes too long to do before every epoch."""
        self._position = progress["random_state"].get_state(legacy=False)
        self._n_epochs = 0

    def _take_back_shuffle(self, progress: Progress) -> None:
        """Repeat the shuffles since the mark, to find where the generator was before the last."""
        generator, replacement = progress["random_state"], self._solver.options.replacement
        replay, positions = copy.deepcopy(generator), [self._position]
        replay.set_state(self._position)
        for _ in range(self._n_epochs + 1):
            shuffled(None, replay, self._n_rows, replacement)
            positions = [positions[-1], replay.get_state(legacy=False)]
        if same(positions[1], generator.get_state(legacy=False)):  # or others have drawn from it
            generator.set_state(positions[0])
