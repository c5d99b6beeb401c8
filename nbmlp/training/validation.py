"""Holding rows out, and scoring the model on them."""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from nbmlp.backends.interface import Workspace
from nbmlp.network.description import Network, Task
from nbmlp.network.parameters import Weights
from nbmlp.sklearn_private import approximate_mode
from nbmlp.training.options import Data
from nbmlp.training.outputs import output_plan
from nbmlp.training.residuals import accuracy_of_present, r2_of_present
from nbmlp.training.selection import Rows, is_sparse, table_rows
from nbmlp.training.tables import bind_data

# "score" is accuracy or R². A function takes the held-out rows, or None if the validation data are
# separate, and returns a function that scores weights.
Scoring = Literal["score", "loss", "brier"] | Callable[[Rows | None], Callable[[Weights], float]]


class Validation(NamedTuple):
    """How to score epochs, and on what: `data`, or else the rows that early stopping holds out."""

    scoring: Scoring = "score"
    data: Data | None = None


def split(
    data: Data, task: Task, fraction: float, random_state: np.random.RandomState
) -> tuple[Rows, Rows]:
    """Choose the training and validation rows, stratified by class where there are classes.

    The draws are those of scikit-learn's `train_test_split`, which is not called because it builds
    lists of rows, and refuses a class of one member.
    """
    n_samples = len(data.y)
    n_held_out = math.ceil(fraction * n_samples)
    if task in ("binary", "multiclass"):
        training, held_out = _stratified(_likeliest(data.y), n_held_out, random_state)
    else:
        held_out, training = np.split(random_state.permutation(n_samples), [n_held_out])
    if len(held_out) < 2:
        raise ValueError(
            "The validation set is too small. Increase 'validation_fraction' or the size of your "
            "dataset. Or set early_stopping=False."
        )
    for name, rows in ("training", training), ("validation", held_out):
        if not (len(rows) if data.sample_weight is None else data.sample_weight[rows].any()):
            raise ValueError(
                f"With validation_fraction={fraction}, no {name} row has a weight above zero. "
                "Change it, or set early_stopping=False."
            )
    return training, held_out


def _likeliest(y: NDArray[Any]) -> NDArray[np.int32]:
    """Give each row's class, whether y holds its number or probabilities."""
    return (np.rint(y[:, 0]) if y.shape[1] == 1 else y.argmax(axis=1)).astype(np.int32)


def _stratified(
    labels: NDArray[np.int32], n_held_out: int, random_state: np.random.RandomState
) -> tuple[Rows, Rows]:
    counts = np.bincount(labels)
    members = np.split(np.argsort(labels, kind="stable"), np.cumsum(counts)[:-1])
    training, held_out = [rows for rows in members if len(rows) < 2], [np.empty(0, np.int64)]
    members, counts = [rows for rows in members if len(rows) >= 2], counts[counts >= 2]
    if members:
        n_kept = approximate_mode(counts, max(counts.sum() - n_held_out, 0), random_state)
        n_kept = np.maximum(n_kept, 1)
        for rows, n in zip(members, n_kept, strict=True):
            random_state.shuffle(rows)
            training.append(rows[:n])
            held_out.append(rows[n:])
    first, second = np.concatenate(training), np.concatenate(held_out)
    random_state.shuffle(first)
    random_state.shuffle(second)
    return first, second


class Scores(NamedTuple):
    """The score, where higher is better, and the mean loss. NaN if the output is not finite."""

    score: float
    loss: float


class Judge(Protocol):
    """Scores weights. If the solver's workspace `is_loaded` with them, it need not read them."""

    baseline: float

    def __call__(self, read_weights: Callable[[], Weights], is_loaded: bool = True) -> Scores: ...


class Validator:
    """Scores weights on some `rows` of the solver's workspace, or on all rows of one of its own.

    Attributes
    ----------
    baseline : float
        If the score is accuracy, that of guessing the commonest class; otherwise minus infinity.
    decisions : ndarray
        What the last call predicted.
    """

    def __init__(
        self,
        workspace: Workspace,
        network: Network,
        data: Data,
        rows: Rows | None,
        scoring: Scoring,
    ) -> None:
        self._scoring = scoring(rows) if callable(scoring) else scoring
        self._workspace, self._is_separate = workspace, rows is None
        rows = np.arange(len(data.y)) if rows is None else rows
        width = 1 if network.task == "multiclass" else network.n_targets  # that of a decision
        self._rows, self._y = table_rows(data.X, rows), data.y[rows, :width]
        self._output = "brier" if scoring == "brier" else "decision"
        plan = output_plan(network.formulas, (self._output,), is_sparse(data.X), tally="loss")
        self._routine = workspace.load(plan, min(len(rows), workspace.block_rows))
        self._is_regression = network.task == "regression"
        self._weights = None if data.sample_weight is None else data.sample_weight[rows]
        self._total = len(rows) if self._weights is None else float(self._weights.sum(dtype=float))
        is_accuracy = scoring == "score" and not self._is_regression
        self.baseline = self._accuracy(self._commonest()) if is_accuracy else -np.inf

    def _commonest(self) -> NDArray[Any]:
        if self._y.shape[1] == 1:  # sorting, as below, would take several times the memory
            return np.bincount(self._y[:, 0].astype(np.intp), self._weights).argmax(keepdims=True)
        kinds, groups = np.unique(np.nan_to_num(self._y), axis=0, return_inverse=True)
        return kinds[np.bincount(groups.ravel(), self._weights).argmax()]

    def _accuracy(self, decisions: NDArray[Any]) -> float:
        if self._y.shape[1] > 1:
            return accuracy_of_present(self._y, decisions, self._weights)
        return self._mean((decisions == self._y)[:, 0])

    def _mean(self, values: NDArray[Any]) -> float:
        weights = values if self._weights is None else self._weights * values
        return float(weights.sum(dtype=float) / self._total)

    def __call__(self, read_weights: Callable[[], Weights], is_loaded: bool = True) -> Scores:
        weights = None
        if self._is_separate or not is_loaded:
            self._workspace.write(weights := read_weights())
        template = self._y[:, :1] if self._scoring == "brier" else self._y
        self.decisions = decisions = np.empty_like(template)
        self._workspace.bind(self._output, decisions)
        self._routine.run(self._rows)
        loss = self._routine.take_tally() / self._total
        if not (np.isfinite(decisions).all() and math.isfinite(loss)):
            return Scores(math.nan, math.nan)
        if callable(self._scoring):
            return Scores(self._scoring(weights or read_weights()), loss)
        if self._scoring == "loss":
            return Scores(-loss, loss)
        if self._scoring == "brier":
            return Scores(-self._mean(decisions[:, 0]), loss)
        if self._is_regression:
            return Scores(r2_of_present(self._y, decisions, self._weights), loss)
        return Scores(self._accuracy(decisions), loss)


def separate_validator(
    workspace: Workspace, network: Network, data: Data, scoring: Scoring
) -> Validator:
    """Score weights on data of their own. In a second workspace, a GPU keeps both sets loaded."""
    if scoring == "score" and network.task == "regression" and len(data.y) < 2:
        raise ValueError("R² needs at least two rows in X_val. Add some, or set scoring='loss'.")
    validator = Validator(workspace, network, data, None, scoring)
    bind_data(workspace, data)
    workspace.write(network.values)
    return validator
