"""Judging a solver's epochs: validating them, keeping the best, stopping, and telling watchers."""

import copy
import math
from collections.abc import Sequence

from nbmlp.network.parameters import Weights
from nbmlp.training.averaging import fingerprint
from nbmlp.training.options import BestEpoch, Progress, Snapshot
from nbmlp.training.solvers.base import DivergenceError, Solver
from nbmlp.training.solvers.schedules import RATE_CUT, SMALLEST_RATE, epoch_rate, schedule_of
from nbmlp.training.validation import Judge, Scores


class Watcher:
    """Follows a fit's epochs. If it raises an exception, the fit keeps what it has."""

    def before_epoch(self) -> None:
        """Note that an epoch begins. A full-batch solver only knows once the epoch has ended."""

    def after_epoch(self, monitor: "Monitor") -> bool:
        """Tell whether to stop."""
        return False


class Monitor:
    """Follows one call of `fit` or `partial_fit`.

    Attributes
    ----------
    losses, validations : list
        The training loss, and any validation `Scores`, of each finished epoch.
    best, best_snapshot, best_epoch
        What early stopping would keep, or None: its scores, its state, and the epochs of this call
        that it had seen. That count is None if it is the best of an earlier call.
    is_in_watcher : bool
        Whether a watcher is running, or has raised an exception.
    result : tuple or None
        The weights to keep and their `Progress`, once there are any.
    """

    def __init__(
        self, solver: Solver, judge: Judge | None, watchers: Sequence[Watcher] = ()
    ) -> None:
        self.solver, self.judge, self._watchers = solver, judge, watchers
        self.options, self.progress = solver.options, solver.progress
        self.losses: list[float] = []
        self.validations: list[Scores] = []
        self.best: Scores | None = None
        self.best_snapshot: Snapshot | None = None
        self.best_epoch: int | None = None
        self.is_in_watcher = False
        self.result: tuple[Weights, Progress] | None = None
        self._earlier_best = self.progress.pop("best", None)

    def score_start(self) -> None:
        """Let the starting weights compete for the best epoch, and one that a checkpoint holds."""
        if not (self.judge and self.options.early_stopping):
            return
        start, earlier = self.solver.snapshot(), self._earlier_best
        if earlier and earlier["fingerprint"] == fingerprint(start.weights):
            snapshot = Snapshot(
                copy.deepcopy(earlier["weights"]), earlier["moments"], earlier["n_steps"]
            )
            self._offer(self.judge(lambda: snapshot.weights, is_loaded=False), snapshot, None)
        self._offer(self.judge(lambda: start.weights, is_loaded=False), start, earlier and 0)

    def _offer(self, scores: Scores, snapshot: Snapshot, epoch: int | None) -> None:
        if not math.isnan(scores.score) and self._compare(scores)[0]:
            self.best, self.best_snapshot, self.best_epoch = scores, snapshot, epoch

    def _compare(self, scores: Scores) -> tuple[bool, bool]:
        """Tell whether scores are the best yet, and whether they are better by at least `tol`.

        On imbalanced data, accuracy can sit at the baseline for many epochs while the model learns.
        Until an epoch beats the baseline, the validation loss decides.
        """
        assert self.judge
        if self.best is None:
            return True, True
        if max(scores.score, self.best.score) <= self.judge.baseline:
            return _compare_losses(scores.loss, self.best.loss, self.options.tol)
        return _compare_losses(-scores.score, -self.best.score, self.options.tol)

    def begin_epoch(self) -> None:
        self.is_in_watcher = bool(self.losses)  # until then, there is no epoch to keep
        for watcher in self._watchers:
            watcher.before_epoch()
        self.is_in_watcher = False

    def end_epoch(self, loss: float) -> bool:
        """Record an epoch, show it to every watcher, and tell whether to stop."""
        self.losses.append(loss)
        if self.options.verbose:
            print(f"Iteration {len(self.losses)}, loss = {loss:.8f}")
        if self.judge:
            is_finite = math.isfinite(loss)
            scores = self.judge(self.solver.weights) if is_finite else Scores(math.nan, math.nan)
            self.validations.append(scores)
            self.log(f"Validation score: {scores.score:f}")
        has_converged = self._has_lost_patience(loss) and self._gives_up()
        self.is_in_watcher = True
        answers = [watcher.after_epoch(self) for watcher in self._watchers]
        self.is_in_watcher = False
        return has_converged or any(answers)

    def _has_lost_patience(self, loss: float) -> bool:
        """Note the epoch if it is the best, and count it if it gained less than `tol`."""
        options, progress = self.options, self.progress
        if self.judge and options.early_stopping:
            scores = self.validations[-1]
            if math.isnan(scores.score):
                raise DivergenceError
            is_best, has_gained = self._compare(scores)
            if is_best:
                self._offer(scores, self.solver.snapshot(), len(self.losses))
        else:
            if not math.isfinite(loss):
                raise DivergenceError
            is_best, has_gained = _compare_losses(loss, progress["best_loss"], options.tol)
            progress["best_loss"] = loss if is_best else progress["best_loss"]
        # While the rate warms up, slow progress says nothing about convergence.
        has_gained |= progress["n_steps"] < options.warmup_steps
        progress["n_bad_epochs"] = 0 if has_gained else progress["n_bad_epochs"] + 1
        return progress["n_bad_epochs"] > options.n_iter_no_change

    def _gives_up(self) -> bool:
        """Decide what the end of the patience means. The adaptive schedule cuts its rate first."""
        options, progress = self.options, self.progress
        if options.rule is None and not options.early_stopping:
            return False  # `tol` bounds the gradient, as it does in scikit-learn
        if schedule_of(options) != "adaptive":
            return self._report(True, "Stopping.")
        if (rate := epoch_rate(options, progress)) <= SMALLEST_RATE:
            return self._report(True, "Learning rate too small. Stopping.")
        progress["n_rate_cuts"] += 1
        progress["n_bad_epochs"] = 0
        return self._report(False, f"Setting learning rate to {rate / RATE_CUT:f}")

    def _report(self, stops: bool, decision: str) -> bool:
        if (options := self.options).verbose:
            watched = "Validation score" if options.early_stopping else "Training loss"
            print(
                f"{watched} did not improve more than tol={options.tol:f} for "
                f"{options.n_iter_no_change:d} consecutive epochs. {decision}"
            )
        return stops

    def checkpoint(self) -> tuple[Weights, Progress]:
        """Between epochs, copy the latest weights, and all that is needed to carry on."""
        latest = self.solver.snapshot()
        progress = self.solver.progress_at(latest, is_final=False)
        if self.best_snapshot and self.best_epoch != len(self.losses):
            weights, moments, n_steps = copy.deepcopy(self.best_snapshot)
            summary = fingerprint(latest.weights)
            progress["best"] = BestEpoch(
                weights=weights, moments=moments, n_steps=n_steps, fingerprint=summary
            )
        return latest.weights, progress

    def log(self, message: str) -> None:
        if self.options.verbose:
            print(message)


def _compare_losses(loss: float, best: float, tol: float) -> tuple[bool, bool]:
    return loss < best, loss <= best - tol
