"""What every solver shares: the workspace, the validation rows, the history and the best epoch."""

import abc
import contextlib
import copy
import math
import warnings

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from nbmlp.network.description import Network
from nbmlp.network.initialization import Parameters
from nbmlp.training.options import Data, Options, Progress
from nbmlp.training.stopping import judge_loss, judge_validation
from nbmlp.training.validation import Rows, Scores, Validator, split

_DIVERGED = (
    "Solver produced non-finite parameter weights. The input data may contain large values and "
    "need to be preprocessed. Scale X and y, for example with StandardScaler, or lower "
    "learning_rate_init; with a plugin, `nbmlp check NAME` tests that it stays finite."
)


class DivergenceError(ValueError):
    """The loss or the weights are no longer finite."""


class Trainer(abc.ABC):
    """One call of `fit` or `partial_fit`. A solver's subclass supplies the loop.

    Attributes
    ----------
    parameters : dict
        The weights. After `run`, even an interrupted one, they are those to keep.
    progress : Progress
        What the next call needs, likewise.
    losses, validation_scores : list of float
        One for each finished epoch.
    best : Scores or None
        The validation scores of the weights that early stopping keeps.
    has_begun : bool
        Whether the preparations are over, so that an interruption leaves something to keep.
    """

    def __init__(
        self,
        network: Network,
        parameters: Parameters,
        progress: Progress,
        data: Data,
        options: Options,
    ) -> None:
        self.network, self.parameters, self.progress = network, parameters, progress.copy()
        self.data, self.options, self.is_sparse = data, options, sparse.issparse(data.X)
        self.shapes = tuple(network["parameters"].items())
        self.losses: list[float] = []
        self.validation_scores: list[float] = []
        self.best: Scores | None = None
        self.has_begun = False
        self._best_state: tuple[Parameters, Parameters, int] | None = None
        self._validator: Validator | None = None

    @abc.abstractmethod
    def _load(self) -> None:
        """Load the solver's plan, and write whatever inputs only it knows of."""

    @abc.abstractmethod
    def _train(self) -> None:
        """Train until a stopping rule says so, calling `_end_epoch` after each epoch."""

    @abc.abstractmethod
    def _current_state(self, is_final: bool = False) -> tuple[Parameters, Parameters, int]:
        """Copy the last finished step's weights and moments, and the moments' count of steps.

        If that step `is_final`, the moments need not be copied.
        """

    def run(self, resuming: bool) -> None:
        """Train. With `resuming`, the starting weights compete for early stopping's best epoch."""
        self.workspace = self.options.placement.open(self.data.X.dtype, self.network["sizes"])
        try:
            # A value beyond the type's range ends as a divergence, whose error names the remedy.
            with np.errstate(over="ignore", invalid="ignore"), self._surroundings():
                self._prepare()
                if resuming and self._validator:
                    self._enter_start(self._validator())
                self.has_begun = True
                self._keep(self._train_to_end())
        except KeyboardInterrupt:
            if self.has_begun:
                self._keep(self._current_state())
            raise
        finally:
            self._close()
        if not all(np.isfinite(value).all() for value in self.parameters.values()):
            raise ValueError(_DIVERGED)

    def _surroundings(self) -> contextlib.AbstractContextManager[None]:
        """Set up whatever the solver needs of the process while it runs."""
        return contextlib.nullcontext()

    def _enter_start(self, scores: Scores) -> None:
        if not math.isnan(scores.score):
            self.best, self._best_state = scores, self._current_state()

    def _train_to_end(self) -> tuple[Parameters, Parameters, int]:
        """Train, and return the state to keep."""
        try:
            self._train()
        except DivergenceError:
            if len(self.validation_scores) < 2:
                raise ValueError(_DIVERGED) from None
            warnings.warn(
                f"Training diverged in epoch {len(self.losses)}; the best earlier weights are "
                "kept. Try a lower learning_rate_init.",
                ConvergenceWarning,
                stacklevel=5,
            )
        return self._best_state or self._current_state(is_final=True)

    def _close(self) -> None:
        self.workspace.close()

    def _keep(self, state: tuple[Parameters, Parameters, int]) -> None:
        self.parameters, self.progress["moments"], self.progress["n_steps"] = state

    def _prepare(self) -> None:
        workspace, (X, y, weights) = self.workspace, self.data
        self.rows: Rows | None = None  # the training rows, unless they are all of them
        if self.options.early_stopping:
            self.rows, held_out = self._split()
            self._validator = Validator(workspace, self.network, self.data, held_out)
        self.n_rows = len(y if self.rows is None else self.rows)
        self._load()
        ones = np.broadcast_to(np.ones(1, y.dtype), (len(y), 1))
        workspace.bind("X", X)
        workspace.bind("y", y)
        workspace.bind("sample_weight", ones if weights is None else weights[:, None])
        workspace.write(self.network["values"] | self.parameters)
        self.parameters = {}  # the workspace has them, and fresh memory is slow to touch

    def _split(self) -> tuple[Rows, Rows]:
        random_state = self.progress["random_state"]
        if self.progress["split"] is None:
            self.progress["split"] = random_state.get_state(legacy=False)
        else:  # replay the first draw, so that no row that was trained on is held out
            random_state = copy.deepcopy(random_state)
            random_state.set_state(self.progress["split"])
        return split(
            self.data, self.network["task"], self.options.validation_fraction, random_state
        )

    def _end_epoch(self, loss: float) -> str | None:
        """Record and judge an epoch. If the patience has run out, return a sentence saying so."""
        options, progress = self.options, self.progress
        self.losses.append(loss)
        self.log(f"Iteration {len(self.losses)}, loss = {loss:.8f}")
        if self._validator is None:
            if not math.isfinite(loss):
                raise DivergenceError
            is_best, is_progress = judge_loss(loss, progress["best_loss"], options.tol)
            progress["best_loss"] = loss if is_best else progress["best_loss"]
        else:
            is_progress = self._validate(self._validator, loss)
        progress["n_bad_epochs"] = 0 if is_progress else progress["n_bad_epochs"] + 1
        if progress["n_bad_epochs"] <= options.n_iter_no_change:
            return None
        return (
            f"{'Validation score' if self._validator else 'Training loss'} did not improve more "
            f"than tol={options.tol:f} for {options.n_iter_no_change:d} consecutive epochs."
        )

    def _validate(self, validator: Validator, loss: float) -> bool:
        scores = validator() if math.isfinite(loss) else Scores(math.nan, math.nan)
        self.validation_scores.append(scores.score)
        self.log(f"Validation score: {scores.score:f}")
        if math.isnan(scores.score):
            raise DivergenceError
        is_best, is_progress = judge_validation(
            scores, self.best, validator.baseline, self.options.tol
        )
        if is_best:
            self.best, self._best_state = scores, self._current_state()
        return is_progress

    def log(self, message: str) -> None:
        if self.options.verbose:
            print(message)
