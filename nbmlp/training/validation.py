"""Holding rows out, and scoring the model on them."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.metrics import r2_score

from nbmlp.backends.interface import Workspace
from nbmlp.network.description import Network, Task
from nbmlp.sklearn_private import approximate_mode
from nbmlp.training.options import Data
from nbmlp.training.plans import output_plan
from nbmlp.training.prediction import Forward

Rows = NDArray[np.int64]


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
        training, held_out = _stratified(data.y[:, 0].astype(np.int32), n_held_out, random_state)
    else:
        held_out, training = np.split(random_state.permutation(n_samples), [n_held_out])
    if len(held_out) < 2:
        raise ValueError(
            "The validation set is too small. Increase 'validation_fraction' or the size of your "
            "dataset. Or set early_stopping=False."
        )
    for name, rows in ("training", training), ("validation", held_out):
        if len(rows) == 0 or (
            data.sample_weight is not None and not data.sample_weight[rows].any()
        ):
            raise ValueError(
                f"With validation_fraction={fraction}, no {name} row has a weight above zero. "
                "Change it, or set early_stopping=False."
            )
    return training, held_out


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
    """Accuracy or R², and the mean loss. Both are NaN if the network's output is not finite."""

    score: float
    loss: float


class Validator:
    """Scores the weights that a workspace holds, on some rows of its tables.

    Attributes
    ----------
    baseline : float
        The accuracy of always guessing the commonest class; minus infinity for a regressor.
    """

    def __init__(self, workspace: Workspace, network: Network, data: Data, rows: Rows) -> None:
        self._rows, self._y = rows, data.y[rows]
        is_sparse = sparse.issparse(data.X)
        plan = output_plan(network["graph"], network["task"], "decision", is_sparse, with_loss=True)
        self._forward = Forward(workspace, plan, len(rows))
        self._is_regression = network["task"] == "regression"
        self._weights = None if data.sample_weight is None else data.sample_weight[rows]
        self._total = len(rows) if self._weights is None else float(self._weights.sum(dtype=float))
        self.baseline = -np.inf if self._is_regression else self._accuracy(self._is_commonest())

    def _is_commonest(self) -> NDArray[np.bool_]:
        if self._y.shape[1] == 1:  # sorting, as below, would take several times the memory
            groups = self._y[:, 0].astype(np.intp)
        else:
            groups = np.unique(self._y, axis=0, return_inverse=True)[1].ravel()
        return groups == np.bincount(groups, self._weights).argmax()

    def _accuracy(self, right: NDArray[np.bool_]) -> float:
        weights = right if self._weights is None else self._weights * right
        return float(weights.sum(dtype=float) / self._total)

    def __call__(self) -> Scores:
        decisions = np.empty_like(self._y)
        self._forward(self._rows, decisions)
        loss = self._forward.routine.take_tally() / self._total
        if not (np.isfinite(decisions).all() and math.isfinite(loss)):
            return Scores(math.nan, math.nan)
        if self._is_regression:
            return Scores(float(r2_score(self._y, decisions, sample_weight=self._weights)), loss)
        return Scores(self._accuracy((decisions == self._y).all(axis=1)), loss)
