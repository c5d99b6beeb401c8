"""What a solver is, and the loop over epochs."""

import abc
import copy
from typing import NamedTuple, Protocol

from sklearn.exceptions import ConvergenceWarning

from nbmlp.network.description import Network
from nbmlp.network.parameters import Weights
from nbmlp.training.averaging import fingerprint
from nbmlp.training.options import Data, Options, Progress, Snapshot
from nbmlp.training.selection import Rows
from nbmlp.training.warning import warn


class DivergenceError(ValueError):
    """The loss or the weights are no longer finite."""


class Problem(NamedTuple):
    """What a solver in this process is to train.

    Attributes
    ----------
    rows : ndarray or None
        The training rows, unless they are all of them.
    is_scored : bool
        Whether each epoch is validated, so that the workspace must then hold its weights.
    """

    network: Network
    options: Options
    data: Data
    rows: Rows | None = None
    is_scored: bool = False

    @property
    def n_rows(self) -> int:
        return len(self.data.y if self.rows is None else self.rows)


class Listener(Protocol):
    """What a solver tells its monitor."""

    def begin_epoch(self) -> None: ...

    def end_epoch(self, loss: float) -> bool:
        """Tell whether to stop."""


class Solver(abc.ABC):
    """Moves the weights. It updates `progress` as it goes, and so does its monitor."""

    options: Options
    progress: Progress

    def run(self, monitor: Listener) -> None:
        """Take epochs until the monitor has had enough, or there have been `max_iter`.

        A full-batch solver has a loop of its own, since it has its own tests of convergence.
        """
        options = self.options
        for n_left in reversed(range(1 if options.is_incremental else options.max_iter)):
            monitor.begin_epoch()
            loss = self.advance(is_last=n_left == 0)
            self.progress["n_epochs"] += 1
            if monitor.end_epoch(loss):
                return
        if not (options.is_incremental or options.learning_rate == "cosine"):  # which end here
            warn(
                f"Stochastic Optimizer: Maximum iterations ({options.max_iter}) reached and the "
                "optimization hasn't converged yet.",
                ConvergenceWarning,
            )

    def advance(self, is_last: bool) -> float:
        """Take an epoch's steps for `run`, and return its loss."""
        raise NotImplementedError

    @abc.abstractmethod
    def snapshot(self, is_final: bool = False) -> Snapshot:
        """Copy the state after the last finished step. If that `is_final`, it may share memory."""

    def weights(self) -> Weights:
        return self.snapshot(is_final=True).weights

    def progress_at(self, snapshot: Snapshot, is_final: bool) -> Progress:
        """Say how to carry on from a snapshot. Unless that `is_final`, the generator is a copy."""
        progress = self.progress.copy()
        progress["moments"], progress["n_steps"] = snapshot.moments, snapshot.n_steps
        if self.options.average:
            progress["fingerprint"] = fingerprint(snapshot.weights)
        if not is_final:
            progress["random_state"] = copy.deepcopy(progress["random_state"])
        return progress
