"""The classifier's `class_weight`, as a factor of each row's weight."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbmlp.training.options import Data
from nbmlp.training.tables import as_weights

NEEDS_ONE_CLASS = (
    "class_weight needs one class for each row, but y is multilabel. Use sample_weight."
)


def class_totals(data: Data, n_classes: int) -> NDArray[np.float64]:
    """Sum the weights of each class's rows."""
    return np.bincount(data.y[:, 0].astype(np.intp), data.sample_weight, n_classes).astype(float)


def weight_of_each_class(class_weight: Any, classes: NDArray[Any], data: Data) -> NDArray[Any]:
    """Read `class_weight`. "balanced" gives each class the same total weight in `data`."""
    if isinstance(class_weight, str):
        totals = class_totals(data, len(classes))
        return np.asarray(totals.sum() / len(classes) / np.where(totals > 0, totals, 1))
    # Not `compute_class_weight`, which takes a label such as "1" for a number.
    labels = classes.tolist()
    unknown = [label for label in class_weight if label not in labels]
    if unknown and not all(label in class_weight for label in labels):  # else a fold lacks a class
        raise ValueError(f"class_weight names {unknown}, but the classes of y are {labels}.")
    weights = np.array([class_weight.get(label, 1) for label in labels], float)
    if not (np.isfinite(weights).all() and (weights >= 0).all() and weights.any()):
        raise ValueError(
            f"class_weight must hold finite weights of at least 0, not all 0, got {class_weight!r}."
        )
    return weights


def weigh(data: Data, class_weights: NDArray[Any] | None) -> Data:
    """Multiply each row's weight by that of its class."""
    if class_weights is None:
        return data
    weights = class_weights[data.y[:, 0].astype(np.intp)]
    if data.sample_weight is not None:
        weights *= data.sample_weight
    if not weights.any():
        raise ValueError("class_weight leaves no row with a weight above zero.")
    return data._replace(sample_weight=as_weights(weights, data.y))
