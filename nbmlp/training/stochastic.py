"""An epoch of the solvers that take a step for each batch."""

import math
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbmlp.graph.random import COUNTER_LIMIT, SEED, STEP
from nbmlp.network.initialization import Parameters
from nbmlp.network.objective import LEARNING_RATE, PER_WEIGHT
from nbmlp.training import averaging
from nbmlp.training.averaging import SHARE
from nbmlp.training.epochs import EpochTrainer
from nbmlp.training.local import LocalTrainer
from nbmlp.training.optimizers import OPTIMIZERS, RATE
from nbmlp.training.options import Progress
from nbmlp.training.plans import Step, step_plan
from nbmlp.training.schedules import restart_if_rate_changed, step_rates
from nbmlp.training.selection import Rows
from nbmlp.training.shuffling import Shuffler
from nbmlp.training.statistics import BATCH_SHARE, Measurer, running_shares, statistic_names
from nbmlp.training.stepping import load_steps
from nbmlp.training.validation import Judge

# An epoch goes to the back end in stretches of this many steps, which bounds the memory for their
# rates, and the time spent on a run that has diverged.
_STRETCH = 4096
_WORTH_OVERLAPPING = 4096  # rows; fewer are shuffled before a thread has woken
_HUGE_LOSS = 1e12  # in float32, the square of a gradient overflows from 1.8e19
_PER_STEP = RATE, PER_WEIGHT, LEARNING_RATE, SEED, STEP, SHARE, BATCH_SHARE


class StochasticTrainer(LocalTrainer, EpochTrainer):
    """Adam or SGD, for up to `max_iter` epochs."""

    _has_all_rows = True
    _measurers: tuple[Measurer, ...] = ()
    _n_steps_measured = 0

    def _load(self) -> None:
        options, progress, network = self.options, self.progress, self.network
        self._optimizer = OPTIMIZERS[options.solver]
        self._batch_size = self._choose_batch_size()
        step = Step(
            network["graph"], self.shapes, options.solver, self.is_sparse, bool(options.average)
        )
        self._has_statistics = network["couples_rows"] and bool(statistic_names(network["graph"]))
        if self._has_statistics and self._has_all_rows:
            self._load_measurer()
        if self._has_statistics and not self._measurers:
            step = step._replace(moves_statistics=True)
        used = {buffer.name for buffer in step_plan(step).buffers}
        self._supplied = [name for name in _PER_STEP if name in used]
        self._routine = load_steps(self.workspace, network, step, self._batch_size, self._supplied)

        names = [f"{m}/{name}" for m in self._optimizer.moments for name in self.parameters]
        self._moments = [name for name in names if name in used]
        if not progress["moments"].keys() >= set(self._moments):  # another solver came before
            progress["moments"], progress["n_steps"] = {}, 0
        restart_if_rate_changed(progress, options)
        iterates = averaging.iterates(self.parameters, progress) if options.average else {}
        self._moments += iterates
        self._shuffler = Shuffler(progress, self.n_rows, options.replacement)
        self._first_step, self._first_epoch = progress["n_steps"], progress["n_epochs"]
        settings = {f"optimizer/{k}": v for k, v in self._optimizer.settings(options).items()}
        self.workspace.write(settings | progress["moments"] | iterates)

    def _choose_batch_size(self) -> int:
        if self.options.batch_size != "auto" and self.options.rows_per_batch > self.n_rows:
            warnings.warn(
                f"Got `batch_size` less than 1 or larger than sample size. It is going to be "
                f"clipped to {self.n_rows}.",
                stacklevel=8,
            )
        return min(self.options.rows_per_batch, self.n_rows)

    def _load_measurer(self) -> None:
        rows = np.arange(self.n_rows) if self.rows is None else self.rows
        weights, seed = self.data.sample_weight, self.progress["seed"]
        rows = rows if weights is None else rows[weights[rows] > 0]
        if len(rows) > 1:
            arguments = self.network, self.is_sparse, rows, weights, seed
            # `partial_fit` carries on from the statistics of the optimiser's own weights.
            prefixes = ("", f"{averaging.ITERATE}/") if self.options.average else ("",)
            self._measurers = tuple(Measurer(self.workspace, *arguments, p) for p in prefixes)

    def _measure_statistics(self) -> None:
        """Bring batch normalisation's statistics up to date with the weights."""
        if self._measurers and self._n_steps_measured != self._routine.n_steps_run:
            for measurer in self._measurers:
                measurer.measure()
            self._n_steps_measured = self._routine.n_steps_run

    def _validate(self, validator: Judge, loss: float) -> None:
        self._measure_statistics()
        super()._validate(validator, loss)

    def _current_state(self, is_final: bool = False) -> tuple[Parameters, Parameters, int]:
        self._measure_statistics()
        weights = {name: self.workspace.read(name) for name, _ in self.shapes}
        moments = {name: self.workspace.read(name, copy=not is_final) for name in self._moments}
        return weights, moments, self._first_step + self._routine.n_steps_run

    def _record(self, state: tuple[Parameters, Parameters, int], progress: Progress) -> None:
        super()._record(state, progress)
        if self.options.average:
            progress["fingerprint"] = averaging.fingerprint(state[0])

    def _copy_generator(self) -> np.random.RandomState:
        self._shuffler.rewind(generator := super()._copy_generator())
        return generator

    def _close(self) -> None:
        super()._close()
        if self.has_begun:
            self._shuffler.rewind(self.progress["random_state"])

    def _run_epoch(self, is_last: bool) -> float:
        options, progress = self.options, self.progress
        rows, total, n_rows = self._next_rows(), 0.0, 0
        looks_ahead = options.shuffle and not is_last and len(rows) >= _WORTH_OVERLAPPING
        meanwhile = self._shuffler.look_ahead if looks_ahead else None
        for start in range(0, len(rows), _STRETCH * self._batch_size):
            stretch, weight_sums = self._weigh(rows[start : start + _STRETCH * self._batch_size])
            self._routine.run(stretch, self._per_step(weight_sums, start), meanwhile)
            progress["n_steps"] += len(weight_sums)
            total, n_rows = total + self._routine.take_tally(), n_rows + len(stretch)
            if not math.isfinite(total):
                break
        progress["n_samples_seen"] += len(rows)
        return math.inf if self._has_overflowed(total) else total / n_rows

    def _has_overflowed(self, total_loss: float) -> bool:
        """Tell whether a moment is infinite. Adam's steps are then 0, and all else looks well."""
        # Reading the moments takes time, and a gradient that large comes with a huge loss.
        if not _HUGE_LOSS < abs(total_loss) < math.inf:
            return False
        return any(np.isinf(self.workspace.read(name, copy=False)).any() for name in self._moments)

    def _next_rows(self) -> Rows:
        order = self._shuffler.next() if self.options.shuffle else np.arange(self.n_rows)
        rows, weights = order if self.rows is None else self.rows[order], self.data.sample_weight
        while self.options.replacement and weights is not None and not weights[rows].any():
            rows = self._next_rows()  # a draw without weight has nothing to teach or to report
        return rows

    def _weigh(self, rows: Rows) -> tuple[Rows, NDArray[np.float64]]:
        """Find each batch's sum of weights, and drop the batches that have nothing to teach."""
        starts, weights = np.arange(0, len(rows), self._batch_size), self.data.sample_weight
        if weights is None:
            sums = np.minimum(len(rows) - starts, float(self._batch_size))
        else:
            sums = np.add.reduceat(weights[rows], starts, dtype=float)
        if self._has_statistics:
            # One row is not centred on its batch, so its gradient can dwarf all the others.
            counts = sums if weights is None else np.add.reduceat(weights[rows] > 0, starts)
            sums = np.where(counts > 1, sums, 0) if counts.max() > 1 else sums
        elif weights is None:
            return rows, sums
        if sums.all():
            return rows, sums
        return rows[np.repeat(sums > 0, self._batch_size)[: len(rows)]], sums[sums > 0]

    def _rates(self, fractions: NDArray[np.float64]) -> NDArray[np.float64]:
        return step_rates(self.options, self.progress, self._first_epoch, fractions)

    def _per_step(self, weight_sums: NDArray[np.float64], start: int) -> dict[str, Any]:
        """Supply the inputs of the steps that begin at row `start` of the epoch."""
        options, progress, offsets = self.options, self.progress, np.arange(len(weight_sums))
        firsts, steps = start + self._batch_size * offsets, progress["n_steps"] + offsets
        rates = self._rates(firsts / self.n_rows)
        corrected = rates * self._optimizer.corrections(options, (steps + 1).astype(float))
        values = {LEARNING_RATE: rates, RATE: corrected, PER_WEIGHT: 1 / weight_sums}
        if STEP in self._supplied:
            laps, values[STEP] = np.divmod(steps, COUNTER_LIMIT)
            values[SEED] = (progress["seed"] + laps) % COUNTER_LIMIT
        if BATCH_SHARE in self._supplied:
            values[BATCH_SHARE] = running_shares(steps)
        if options.average:
            seen = progress["n_samples_seen"] + np.minimum(firsts + self._batch_size, self.n_rows)
            values[SHARE] = averaging.shares(options, progress, seen)
        return {name: values[name] for name in self._supplied}


class IncrementalTrainer(StochasticTrainer):
    """One epoch of Adam or SGD, for `partial_fit`."""

    _has_all_rows = False

    def _train(self) -> None:
        self._take_epoch(is_last=True)
