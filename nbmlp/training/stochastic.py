"""The epoch loop of the solvers that take a step for each batch."""

import math
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning

from nbmlp.graph.random import COUNTER_LIMIT, SEED, STEP
from nbmlp.network.initialization import Parameters
from nbmlp.network.objective import PER_WEIGHT
from nbmlp.training.optimizers import OPTIMIZERS, RATE, RATE_CUT, SMALLEST_RATE, sgd_rate
from nbmlp.training.plans import step_plan
from nbmlp.training.shuffling import Shuffler
from nbmlp.training.trainer import Trainer
from nbmlp.training.validation import Rows

# An epoch goes to the back end in stretches of this many steps, which bounds the memory for their
# rates, and the time spent on a run that has diverged.
_STRETCH = 4096
_WORTH_OVERLAPPING = 4096  # rows; fewer are shuffled before a thread has woken


class StochasticTrainer(Trainer):
    """Adam or SGD, for up to `max_iter` epochs."""

    def _load(self) -> None:
        options, progress = self.options, self.progress
        self._optimizer = OPTIMIZERS[options.solver]
        self._batch_size = self._choose_batch_size()
        plan = step_plan(self.network["graph"], self.shapes, options.solver, self.is_sparse)
        self._is_random = any(buffer.name == STEP for buffer in plan.buffers)
        per_step = [RATE, PER_WEIGHT] + [SEED, STEP] * self._is_random
        self._routine = self.workspace.load(plan, self._batch_size, per_step)

        self._moments = [f"{m}/{name}" for m in self._optimizer.moments for name in self.parameters]
        if progress["moments"].keys() != set(self._moments):  # another solver came before
            progress["moments"], progress["n_steps"] = {}, 0
        if progress["learning_rate_init"] != options.learning_rate_init:
            progress["learning_rate_init"], progress["n_rate_cuts"] = options.learning_rate_init, 0
        self._shuffler = Shuffler(progress, self.n_rows)
        self._first_step = progress["n_steps"]
        settings = {f"optimizer/{k}": v for k, v in self._optimizer.settings(options).items()}
        self.workspace.write(settings | progress["moments"])

    def _choose_batch_size(self) -> int:
        if self.options.batch_size == "auto":
            return min(200, self.n_rows)
        if int(self.options.batch_size) > self.n_rows:
            warnings.warn(
                f"Got `batch_size` less than 1 or larger than sample size. It is going to be "
                f"clipped to {self.n_rows}.",
                stacklevel=7,
            )
        return min(int(self.options.batch_size), self.n_rows)

    def _current_state(self, is_final: bool = False) -> tuple[Parameters, Parameters, int]:
        weights = {name: self.workspace.read(name) for name, _ in self.shapes}
        moments = {name: self.workspace.read(name, copy=not is_final) for name in self._moments}
        return weights, moments, self._first_step + self._routine.n_steps_run

    def _close(self) -> None:
        super()._close()
        if self.has_begun:
            self._shuffler.rewind()

    def _train(self) -> None:
        for n_left in reversed(range(self.options.max_iter)):
            if self._take_epoch(is_last=n_left == 0):
                return
        warnings.warn(
            f"Stochastic Optimizer: Maximum iterations ({self.options.max_iter}) reached and the "
            "optimization hasn't converged yet.",
            ConvergenceWarning,
            stacklevel=6,
        )

    def _take_epoch(self, is_last: bool) -> bool:
        """Train for one epoch, and tell whether to stop."""
        options, progress = self.options, self.progress
        rows, total, n_rows = self._next_rows(), 0.0, 0
        looks_ahead = options.shuffle and not is_last and len(rows) >= _WORTH_OVERLAPPING
        meanwhile = self._shuffler.look_ahead if looks_ahead else None
        for start in range(0, len(rows), _STRETCH * self._batch_size):
            stretch, weight_sums = self._weigh(rows[start : start + _STRETCH * self._batch_size])
            self._routine.run(stretch, self._per_step(weight_sums), meanwhile)
            progress["n_steps"] += len(weight_sums)
            total, n_rows = total + self._routine.take_tally(), n_rows + len(stretch)
            if not math.isfinite(total):
                break
        progress["n_samples_seen"] += len(rows)
        reason = self._end_epoch(total / n_rows)
        if reason is None:
            return False
        if (options.solver, options.learning_rate) != ("sgd", "adaptive"):
            self.log(f"{reason} Stopping.")
            return True
        if (rate := sgd_rate(options, progress)) <= SMALLEST_RATE:
            self.log(f"{reason} Learning rate too small. Stopping.")
            return True
        progress["n_rate_cuts"], progress["n_bad_epochs"] = progress["n_rate_cuts"] + 1, 0
        self.log(f"{reason} Setting learning rate to {rate / RATE_CUT:f}")
        return False

    def _next_rows(self) -> Rows:
        order = self._shuffler.next() if self.options.shuffle else np.arange(self.n_rows)
        return order if self.rows is None else self.rows[order]

    def _weigh(self, rows: Rows) -> tuple[Rows, NDArray[np.float64]]:
        """Find each batch's sum of weights, and drop the batches that have none."""
        starts = np.arange(0, len(rows), self._batch_size)
        if self.data.sample_weight is None:
            return rows, np.minimum(len(rows) - starts, float(self._batch_size))
        sums = np.add.reduceat(self.data.sample_weight[rows], starts, dtype=float)
        if sums.all():
            return rows, sums
        return rows[np.repeat(sums > 0, self._batch_size)[: len(rows)]], sums[sums > 0]

    def _per_step(self, weight_sums: NDArray[np.float64]) -> dict[str, Any]:
        progress, n_steps = self.progress, len(weight_sums)
        rates = self._optimizer.rates(self.options, progress, n_steps)
        per_step = {RATE: rates, PER_WEIGHT: 1 / weight_sums}
        if self._is_random:
            laps, steps = np.divmod(progress["n_steps"] + np.arange(n_steps), COUNTER_LIMIT)
            per_step |= {SEED: (progress["seed"] + laps) % COUNTER_LIMIT, STEP: steps}
        return per_step


class IncrementalTrainer(StochasticTrainer):
    """One epoch of Adam or SGD, for `partial_fit`."""

    def _train(self) -> None:
        self._take_epoch(is_last=True)
