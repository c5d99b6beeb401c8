"""What every way of training shares: the history, the watchers and the best epoch."""

import abc
import contextlib
import copy
import math
import warnings
from collections.abc import Sequence

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from nbmlp.network.description import Network
from nbmlp.network.initialization import Parameters
from nbmlp.training.averaging import fingerprint
from nbmlp.training.options import BestEpoch, Options, Progress
from nbmlp.training.stopping import judge_loss, judge_validation
from nbmlp.training.validation import Judge, Scores

_DIVERGED = (
    "Solver produced non-finite parameter weights. The input data may contain large values and "
    "need to be preprocessed. Scale X and y, for example with StandardScaler, or lower "
    "learning_rate_init; with a plugin, `nbmlp check NAME` tests that it stays finite. Adam also "
    "needs finite squared gradients, which in float32 overflow for data near 1e10."
)


class DivergenceError(ValueError):
    """The loss or the weights are no longer finite."""


class Watcher:
    """Follows a trainer's epochs. If it raises an exception, the trainer keeps what it has."""

    def before_epoch(self) -> None:
        """Note that an epoch begins. A full-batch solver only knows once the epoch has ended."""

    def after_epoch(self, trainer: "Trainer") -> bool:
        """Tell whether to stop."""
        return False


class Trainer(abc.ABC):
    """One call of `fit` or `partial_fit`. A solver's subclass supplies the loop.

    Attributes
    ----------
    parameters : dict
        The weights. After `run`, even an interrupted one, they are those to keep.
    progress : Progress
        What the next call needs, likewise.
    losses, validations : list
        The training loss, and any validation `Scores`, of each finished epoch.
    best, best_epoch
        The scores of the weights that early stopping keeps, or None, and the epochs of this call
        that they had seen. That count is None if they are the best of an earlier call.
    is_interrupted : bool
        Whether Ctrl-C or a watcher's exception ended `run`, and left something to keep.
    cleanup : ExitStack
        What is closed when `run` ends.
    has_begun : bool
        Whether the preparations are over, so that an interruption leaves something to keep.
    """

    def __init__(
        self,
        network: Network,
        parameters: Parameters,
        progress: Progress,
        options: Options,
        validates: bool,
    ) -> None:
        self.network, self.parameters, self.progress = network, parameters, progress.copy()
        self.options, self.validates = options, validates
        self.losses: list[float] = []
        self.validations: list[Scores] = []
        self.best: Scores | None = None
        self.best_epoch: int | None = None
        self.has_begun = self.is_interrupted = self._is_in_watcher = False
        self.cleanup = contextlib.ExitStack()
        self._best_state: tuple[Parameters, Parameters, int] | None = None
        self._earlier_best = self.progress.pop("best", None)
        self._validator: Judge | None = None

    @abc.abstractmethod
    def _prepare(self) -> None:
        """Make ready to train, and set `_validator` if there is validation."""

    @abc.abstractmethod
    def _train(self) -> None:
        """Train until a stopping rule says so, calling `_end_epoch` after each epoch."""

    @abc.abstractmethod
    def _current_state(self, is_final: bool = False) -> tuple[Parameters, Parameters, int]:
        """Copy the last finished step's weights and moments, and the moments' count of steps.

        If that step `is_final`, the moments need not be copied.
        """

    def run(self, resuming: bool, watchers: Sequence[Watcher] = ()) -> None:
        """Train. With `resuming`, the starting weights compete for early stopping's best epoch."""
        self._watchers = watchers
        try:
            # A value beyond the type's range ends as a divergence, whose error names the remedy.
            with np.errstate(over="ignore", invalid="ignore"), self._surroundings():
                self._prepare()
                if resuming and self._validator and self.options.early_stopping:
                    self._enter_start(self._validator)
                self.has_begun = True
                self._keep(self._train_to_end())
        except BaseException as error:
            if self.has_begun and (self._is_in_watcher or isinstance(error, KeyboardInterrupt)):
                self._keep(self._best_state or self._current_state())
                self.is_interrupted = True
            raise
        finally:
            self._close()
        self._check_result()

    def _check_result(self) -> None:
        if not all(np.isfinite(value).all() for value in self.parameters.values()):
            raise DivergenceError(_DIVERGED)

    def checkpoint(self) -> tuple[Parameters, Progress]:
        """Between epochs, copy the latest weights, and all that is needed to carry on."""
        state, progress = self._current_state(), self.progress.copy()
        progress["random_state"] = self._copy_generator()
        self._record(state, progress)
        if self._best_state and self.best_epoch != len(self.losses):
            weights, moments, n_steps = copy.deepcopy(self._best_state)
            progress["best"] = BestEpoch(
                weights=weights, moments=moments, n_steps=n_steps, fingerprint=fingerprint(state[0])
            )
        return state[0], progress

    def _copy_generator(self) -> np.random.RandomState:
        return copy.deepcopy(self.progress["random_state"])

    def _read_weights(self) -> Parameters:
        return self._current_state(is_final=True)[0]

    def _surroundings(self) -> contextlib.AbstractContextManager[None]:
        """Set up whatever the solver needs of the process while it runs."""
        return contextlib.nullcontext()

    def _score_other(self, validator: Judge, weights: Parameters) -> Scores:
        """Score weights that are not those in training."""
        return validator(lambda: weights)

    def _enter_start(self, validator: Judge) -> None:
        """Let the starting weights compete, and the best epoch that a checkpoint remembers."""
        scores, state = validator(self._read_weights), self._current_state()
        if not math.isnan(scores.score):
            self.best, self._best_state = scores, state
        if (earlier := self._earlier_best) is None:
            return
        self.best_epoch = 0
        if earlier["fingerprint"] != fingerprint(state[0]):
            return
        scores = self._score_other(validator, earlier["weights"])
        if math.isnan(scores.score):
            return
        if not (self.best and judge_validation(self.best, scores, validator.baseline, 0)[0]):
            weights = {name: np.array(value) for name, value in earlier["weights"].items()}
            self._best_state = weights, earlier["moments"], earlier["n_steps"]
            self.best, self.best_epoch = scores, None

    def _train_to_end(self) -> tuple[Parameters, Parameters, int]:
        """Train, and return the state to keep."""
        try:
            self._train()
        except DivergenceError:
            if len(self.validations) < 2 or not self.options.early_stopping:
                raise DivergenceError(_DIVERGED) from None
            warnings.warn(
                f"Training diverged in epoch {len(self.losses)}; the best earlier weights are "
                "kept. Try a lower learning_rate_init.",
                ConvergenceWarning,
                stacklevel=6,
            )
        return self._best_state or self._current_state(is_final=True)

    def _close(self) -> None:
        self.cleanup.close()

    def _keep(self, state: tuple[Parameters, Parameters, int]) -> None:
        self.parameters = state[0]
        self._record(state, self.progress)

    def _record(self, state: tuple[Parameters, Parameters, int], progress: Progress) -> None:
        _, progress["moments"], progress["n_steps"] = state

    def _end_epoch(self, loss: float) -> str | None:
        """Record and judge an epoch. If the patience has run out, return a sentence saying so."""
        options, progress = self.options, self.progress
        self.losses.append(loss)
        self.log(f"Iteration {len(self.losses)}, loss = {loss:.8f}")
        if self._validator:
            self._validate(self._validator, loss)
        if self._validator and options.early_stopping:
            is_progress = self._judge_validation(self._validator.baseline)
        else:
            if not math.isfinite(loss):
                raise DivergenceError
            is_best, is_progress = judge_loss(loss, progress["best_loss"], options.tol)
            progress["best_loss"] = loss if is_best else progress["best_loss"]
        # While the rate warms up, slow progress says nothing about convergence.
        is_progress |= progress["n_steps"] < options.warmup_steps
        progress["n_bad_epochs"] = 0 if is_progress else progress["n_bad_epochs"] + 1
        if progress["n_bad_epochs"] <= options.n_iter_no_change:
            return None
        watched = "Validation score" if options.early_stopping else "Training loss"
        return (
            f"{watched} did not improve more than tol={options.tol:f} for "
            f"{options.n_iter_no_change:d} consecutive epochs."
        )

    def _validate(self, validator: Judge, loss: float) -> None:
        is_finite = math.isfinite(loss)
        scores = validator(self._read_weights) if is_finite else Scores(math.nan, math.nan)
        self.validations.append(scores)
        self.log(f"Validation score: {scores.score:f}")

    def _judge_validation(self, baseline: float) -> bool:
        scores = self.validations[-1]
        if math.isnan(scores.score):
            raise DivergenceError
        is_best, is_progress = judge_validation(scores, self.best, baseline, self.options.tol)
        if is_best:
            # The three are set with no call between them, where Ctrl-C could land.
            best = scores, self._current_state(), len(self.losses)
            self.best, self._best_state, self.best_epoch = best
        return is_progress

    def _tell_epoch_begins(self) -> None:
        self._is_in_watcher = bool(self.losses)  # until then, there is no epoch to keep
        for watcher in self._watchers:
            watcher.before_epoch()
        self._is_in_watcher = False

    def _is_told_to_stop(self) -> bool:
        """Show the finished epoch to every watcher, and tell whether any has had enough."""
        self._is_in_watcher = True
        answers = [watcher.after_epoch(self) for watcher in self._watchers]
        self._is_in_watcher = False
        return any(answers)

    def log(self, message: str) -> None:
        if self.options.verbose:
            print(message)
