"""An optimizer's step for each batch."""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbmlp.backends.cpu.objects import has_known_layout
from nbmlp.backends.interface import Workspace
from nbmlp.graph.random import COUNTER_LIMIT, SEED, STEP
from nbmlp.network.objective import LEARNING_RATE, PER_WEIGHT
from nbmlp.network.parameters import Weights
from nbmlp.network.rules import RATE, STEP_NUMBER
from nbmlp.training import averaging, optimizers
from nbmlp.training.averaging import ITERATE, SHARE
from nbmlp.training.options import Progress, Snapshot, without_moments
from nbmlp.training.plans import OWN_RATE, Step, step_plan
from nbmlp.training.selection import Rows, is_sparse, table_rows
from nbmlp.training.solvers.base import Problem, Solver
from nbmlp.training.solvers.schedules import restart_if_rate_changed, step_rates
from nbmlp.training.solvers.shuffling import Shuffler
from nbmlp.training.solvers.stepping import load_steps
from nbmlp.training.statistics import BATCH_SHARE, Measurer, running_shares
from nbmlp.training.tables import bind_data
from nbmlp.training.warning import warn

# An epoch goes to the back end in stretches of this many steps, which bounds the memory for their
# rates, and the time spent on a run that has diverged.
_STRETCH = 4096
_WORTH_OVERLAPPING = 4096  # rows; fewer are shuffled before a thread has woken
_SMALL_WORK, _SMALL_ROWS = 2**23, 1024  # multiply-adds in a forward pass, and rows
_HUGE_LOSS = 1e12  # in float32, the square of a gradient overflows from 1.8e19
_PER_STEP = PER_WEIGHT, LEARNING_RATE, SEED, STEP, SHARE, BATCH_SHARE

Array = NDArray[np.float64]


def _batch_size(problem: Problem) -> int:
    return min(problem.options.rows_per_batch, problem.n_rows)


@functools.lru_cache(maxsize=16)
def _batch_sizes(n_rows: int, batch_size: int) -> Array:
    return np.minimum(np.arange(n_rows, 0, -batch_size, dtype=float), batch_size)


def _is_small(problem: Problem) -> bool:
    """Tell whether an epoch is short, and needs nothing of Python but its rows and its rates."""
    network, options, (X, y, _) = problem[:3]
    is_short = len(y) <= _SMALL_ROWS and len(y) * network.n_weights <= _SMALL_WORK
    is_clipped = options.batch_size != "auto" and options.rows_per_batch > len(y)  # which warns
    has_lone_row = network.couples_rows and len(y) % options.rows_per_batch == 1 < len(y)
    is_special = is_clipped or has_lone_row or network.frozen or options.average or network.masks
    return is_short and isinstance(X, np.ndarray) and not is_special and has_known_layout()


class Stochastic(Solver):
    """The optimiser's step, loaded in a workspace. It can `start` again on other rows.

    Attributes
    ----------
    moments : dict
        The parameter of each of the optimiser's arrays, by that array's name.
    held : dict or None
        The moments that the workspace is known to hold.
    is_small : bool
        Whether `DirectEpochs` can take further rows like the last.
    """

    def __init__(self, workspace: Workspace, problem: Problem, progress: Progress) -> None:
        network, options = problem.network, problem.options
        self.options, self.network, self.dtype = options, network, workspace.dtype
        self._workspace = workspace
        self._batch_size, self._is_sparse = _batch_size(problem), is_sparse(problem.data.X)
        self._has_statistics = bool(network.formulas.statistics)
        self._measurer = self._load_measurer(problem, progress["seed"])
        averages, moves = bool(options.average), self._has_statistics and not self._measurer
        rule, formulas = options.rule, network.formulas
        assert rule
        for_kernels, self._for_host = optimizers.split(rule)
        self._rule_values, owners = rule.values, tuple(rule.moments.items())
        step = Step(formulas, for_kernels, owners, self._is_sparse, averages, moves)
        computed = self._computed(np.ones(1), first=0)
        fixed = {name: value for name, value in computed.items() if not np.ndim(value)}
        used = {buffer.name for buffer in step_plan(step).buffers} - fixed.keys()
        self._supplied = [name for name in (*computed, *_PER_STEP) if name in used]
        self.routine = load_steps(workspace, network, step, self._batch_size, self._supplied)
        trained = {parameter.name: parameter for parameter in formulas.trained}
        self.moments = {key: trained[name] for key, name in owners}
        self._iterates = [p.key(ITERATE) for p in formulas.moving] if averages else []
        self.held: Weights | None = None
        rates = {p.key(OWN_RATE): p.rate for p in trained.values() if p.rate is not None}
        workspace.write(network.values | rule.values | fixed | rates)

    def _load_measurer(self, problem: Problem, seed: int) -> Measurer | None:
        network, options, data, rows, _ = problem
        if not self._has_statistics or options.is_incremental:
            return None
        rows = np.arange(problem.n_rows) if rows is None else rows
        rows = rows if data.sample_weight is None else rows[data.sample_weight[rows] > 0]
        if len(rows) < 2:
            return None
        return Measurer(self._workspace, network, data, rows, seed, bool(options.average))

    def can_resume(self, problem: Problem, progress: Progress) -> bool:
        """Tell whether this solver left off at `progress`, and has the plan for a problem."""
        return (
            progress["moments"] is self.held
            and problem.network is self.network
            and (problem.options is self.options or problem.options == self.options)
            and problem.data.X.dtype == self.dtype
            and (_batch_size(problem), is_sparse(problem.data.X))
            == (self._batch_size, self._is_sparse)
        )

    def start(self, problem: Problem, weights: Weights, progress: Progress) -> None:
        """Attach the data, and take the state to train from."""
        options, workspace = self.options, self._workspace
        if options.batch_size != "auto" and options.rows_per_batch > problem.n_rows:
            warn(
                "Got `batch_size` less than 1 or larger than sample size. It is going to be "
                f"clipped to {problem.n_rows}."
            )
        self._rows, self.n_rows, self._is_scored = problem.rows, problem.n_rows, problem.is_scored
        self.is_small = options.is_incremental and _is_small(problem)
        self.resume(progress, problem.data.sample_weight)
        progress = self.progress
        restart_if_rate_changed(progress, options)
        if options.average:
            workspace.write(averaging.iterates(self.network, weights, progress))
        workspace.write(weights)
        bind_data(workspace, problem.data)
        self._X = problem.data.X
        self._n_steps_measured = self.routine.n_steps_run
        self._steps_before = progress["n_steps"] - self._n_steps_measured

    def resume(self, progress: Progress, sample_weight: NDArray[Any] | None) -> None:
        """Take the optimiser's state, which the workspace may hold already."""
        self.progress, self._sample_weight = progress.copy(), sample_weight
        if progress["moments"] is not self.held:
            if progress["moments"].keys() >= self.moments.keys():
                self._workspace.write(progress["moments"])
            else:  # another solver came before, or none
                self.progress = without_moments(progress)
        self.held = None
        self._shuffler = Shuffler(self.progress, self.n_rows, self.options.replacement)
        self._first_epoch = progress["n_epochs"]

    def close(self) -> None:
        """Let go of the threads and the data, and take back the draws of an unused shuffle."""
        try:
            self._workspace.close()
        finally:
            self._shuffler.rewind(self.progress["random_state"])
            self._X = self._sample_weight = None

    # ---- Reading the state

    def _measure_statistics(self) -> None:
        """Bring batch normalisation's statistics up to date with the weights."""
        if self._measurer and self._n_steps_measured != self.routine.n_steps_run:
            self._measurer.measure()
            self._n_steps_measured = self.routine.n_steps_run

    def weights(self) -> Weights:
        self._measure_statistics()
        return {p.name: self._workspace.read(p.name) for p in self.network.parameters}

    def snapshot(self, is_final: bool = False) -> Snapshot:
        weights, copies = self.weights(), not is_final or self.options.is_incremental
        moments = {k: self._workspace.read(k, copies) for k in (*self.moments, *self._iterates)}
        self.held = moments if is_final else None
        return Snapshot(weights, moments, self._steps_before + self.routine.n_steps_run)

    def progress_at(self, snapshot: Snapshot, is_final: bool) -> Progress:
        progress = super().progress_at(snapshot, is_final)
        if not is_final:
            self._shuffler.rewind(progress["random_state"])
        return progress

    # ---- An epoch

    def advance(self, is_last: bool) -> float:
        options, progress, routine = self.options, self.progress, self.routine
        rows = self.next_rows()
        looks_ahead = options.shuffle and not is_last and len(rows) >= _WORTH_OVERLAPPING
        meanwhile = self._shuffler.look_ahead if looks_ahead else None
        total, n_rows = 0.0, 0
        for start in range(0, len(rows), _STRETCH * self._batch_size):
            stretch, weight_sums = self.weigh(rows[start : start + _STRETCH * self._batch_size])
            stretch = table_rows(self._X, stretch)
            routine.run(stretch, self.per_step(weight_sums, start), meanwhile, options.stop)
            progress["n_steps"] += len(weight_sums)
            total += routine.take_tally()
            n_rows += len(stretch)
            if not math.isfinite(total):
                break
        progress["n_samples_seen"] += len(rows)
        if self._is_scored:
            self._measure_statistics()
        return math.inf if self._has_overflowed(total) else total / n_rows

    def _has_overflowed(self, total_loss: float) -> bool:
        """Tell whether a moment is infinite. Adam's steps are then 0, and all else looks well."""
        # Reading the moments takes time, and a gradient that large comes with a huge loss.
        if not _HUGE_LOSS < abs(total_loss) < math.inf:
            return False
        return any(np.isinf(self._workspace.read(name, copy=False)).any() for name in self.moments)

    def next_rows(self) -> Rows:
        order = self._shuffler.next() if self.options.shuffle else np.arange(self.n_rows)
        rows, weights = order if self._rows is None else self._rows[order], self._sample_weight
        while self.options.replacement and weights is not None and not weights[rows].any():
            rows = self.next_rows()  # a draw without weight has nothing to teach or to report
        return rows

    def weigh(self, rows: Rows) -> tuple[Rows, Array]:
        """Find each batch's sum of weights, and drop the batches that have nothing to teach."""
        weights, n_rows, batch_size = self._sample_weight, len(rows), self._batch_size
        sizes = _batch_sizes(n_rows, batch_size)
        if weights is None and not self._has_statistics:
            return rows, sizes
        starts = np.arange(0, n_rows, batch_size)
        sums = sizes if weights is None else np.add.reduceat(weights[rows], starts, dtype=float)
        if self._has_statistics:
            # One row is not centred on its batch, so its gradient can dwarf all the others.
            counts = sizes if weights is None else np.add.reduceat(weights[rows] > 0, starts)
            sums = np.where(counts > 1, sums, 0) if counts.max() > 1 else sums
        if sums.all():
            return rows, sums
        return rows[np.repeat(sums > 0, batch_size)[:n_rows]], sums[sums > 0]

    def rates(self, starts: range) -> Array:
        """Find the learning rates of the steps that begin at these rows of the epoch."""
        return step_rates(
            self.options,
            self.progress,
            self._first_epoch,
            len(starts),
            lambda: np.array(starts) / self.n_rows,
        )

    def _computed(self, rates: Array, first: int) -> dict[str, Any]:
        """Compute the host's part of the rule, for the steps that follow `first` others."""
        numbers = np.arange(first + 1, first + 1 + len(rates), dtype=float)
        inputs = self._rule_values | {RATE: rates, STEP_NUMBER: numbers}
        return optimizers.evaluate(self._for_host, inputs)

    def per_step(self, weight_sums: Array, start: int) -> dict[str, Any]:
        """Supply the inputs of the steps that begin at row `start` of the epoch."""
        options, progress, n_steps = self.options, self.progress, len(weight_sums)
        first, batch_size = progress["n_steps"], self._batch_size
        rates = self.rates(range(start, start + n_steps * batch_size, batch_size))
        values = {LEARNING_RATE: rates, PER_WEIGHT: 1 / weight_sums} | self._computed(rates, first)
        if STEP in self._supplied:
            laps, values[STEP] = np.divmod(np.arange(first, first + n_steps), COUNTER_LIMIT)
            values[SEED] = (progress["seed"] + laps) % COUNTER_LIMIT
        if BATCH_SHARE in self._supplied:
            values[BATCH_SHARE] = running_shares(np.arange(first, first + n_steps))
        if options.average:
            ends = start + batch_size * np.arange(1, n_steps + 1)
            seen = progress["n_samples_seen"] + np.minimum(ends, self.n_rows)
            values[SHARE] = averaging.shares(options, progress, seen)
        return {name: values[name] for name in self._supplied}
