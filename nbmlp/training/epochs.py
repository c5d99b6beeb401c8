"""The loop over epochs, and what becomes of a fit whose patience has run out."""

import abc
import warnings

from sklearn.exceptions import ConvergenceWarning

from nbmlp.training.schedules import RATE_CUT, SMALLEST_RATE, epoch_rate
from nbmlp.training.trainer import Trainer


class EpochTrainer(Trainer):
    """Trains for up to `max_iter` epochs."""

    @abc.abstractmethod
    def _run_epoch(self, is_last: bool) -> float:
        """Take an epoch's steps, and return its loss."""

    def _train(self) -> None:
        for n_left in reversed(range(self.options.max_iter)):
            self._tell_epoch_begins()
            has_converged = self._take_epoch(is_last=n_left == 0)
            if self._is_told_to_stop() or has_converged:
                return
        if self.options.learning_rate == "cosine":  # which plans to end here
            return
        warnings.warn(
            f"Stochastic Optimizer: Maximum iterations ({self.options.max_iter}) reached and the "
            "optimization hasn't converged yet.",
            ConvergenceWarning,
            stacklevel=7,
        )

    def _take_epoch(self, is_last: bool) -> bool:
        """Train for one epoch, and tell whether to stop."""
        options, progress, loss = self.options, self.progress, self._run_epoch(is_last)
        progress["n_epochs"] += 1
        reason = self._end_epoch(loss)
        if reason is None:
            return False
        if (options.solver, options.learning_rate) != ("sgd", "adaptive"):
            self.log(f"{reason} Stopping.")
            return True
        if (rate := epoch_rate(options, progress)) <= SMALLEST_RATE:
            self.log(f"{reason} Learning rate too small. Stopping.")
            return True
        progress["n_rate_cuts"], progress["n_bad_epochs"] = progress["n_rate_cuts"] + 1, 0
        self.log(f"{reason} Setting learning rate to {rate / RATE_CUT:f}")
        return False
