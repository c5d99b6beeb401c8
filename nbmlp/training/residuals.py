"""R², from summaries of rows that can be pooled with others', and scores of a y with gaps."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Residuals(NamedTuple):
    """What R² needs of some rows: for each target, its mean, its variance and the squared error."""

    mean: NDArray[np.float64]
    variance: NDArray[np.float64]
    error: NDArray[np.float64]

    @classmethod
    def of(cls, y: Any, prediction: Any, weights: Any) -> "Residuals":
        y, prediction = (np.asarray(a, float).reshape(len(y), -1) for a in (y, prediction))
        if y.shape != prediction.shape:
            raise ValueError(f"y has {y.shape[1]} targets, but the model {prediction.shape[1]}.")
        origin = y[0 if weights is None else np.argmax(weights)]  # a constant's mean is then exact
        mean = origin + np.average(y - origin, 0, weights)
        return cls(mean, *(np.average((y - x) ** 2, 0, weights) for x in (mean, prediction)))


def pooled(pieces: Sequence[Any], weights: Sequence[float]) -> float:
    """Average the pieces' scores or, if they are `Residuals`, find the R² of all their rows."""
    if not isinstance(pieces[0], Residuals):
        return float(np.average(pieces, weights=weights))
    means = np.array([piece.mean for piece in pieces])
    _, within, error = np.average(pieces, 0, weights)
    mean = means[0] + np.average(means - means[0], 0, weights)
    variance = within + np.average((means - mean) ** 2, 0, weights)
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(np.where(variance > 0, 1 - error / variance, error == 0).mean())


def r2_of_present(y: NDArray[Any], prediction: NDArray[Any], weights: Any) -> float:
    """Average each target's R² on the rows that have it, if there are two."""
    if not (is_missing := np.isnan(y)).any():
        return pooled([Residuals.of(y, prediction, weights)], [1])
    weights, scores = np.ones(len(y)) if weights is None else np.asarray(weights), []
    for column, rows in enumerate(~is_missing.T & (weights > 0)):
        if rows.sum() > 1:
            scores.append(r2_of_present(y[rows, column], prediction[rows, column], weights[rows]))
    if not scores:
        raise ValueError("R² needs two values of some target, but y has no more than one.")
    return float(np.mean(scores))


def accuracy_of_present(y: NDArray[Any], prediction: NDArray[Any], weights: Any) -> float:
    """Find the share of the rows with a label in which every label that is present is right."""
    is_missing = np.isnan(y)
    weights = ~is_missing.all(axis=1) * (1 if weights is None else np.asarray(weights))
    if not weights.any():
        raise ValueError("No row of y has a label to score.")
    is_right = ((prediction == y) | is_missing).all(axis=1)
    return float((weights * is_right).sum(dtype=float) / weights.sum(dtype=float))
