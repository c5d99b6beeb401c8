"""The classifier's `class_weight`, as a factor of each row's weight."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.class_weight import compute_class_weight

from nbmlp.training.options import Data
from nbmlp.training.tables import as_weights


def weight_of_each_class(class_weight: Any, classes: NDArray[Any], data: Data) -> NDArray[Any]:
    """Read `class_weight`. "balanced" gives each class the same total weight in `data`."""
    totals = np.bincount(data.y[:, 0].astype(np.intp), data.sample_weight, len(classes))
    with np.errstate(divide="ignore"):
        weights = compute_class_weight(
            class_weight if isinstance(class_weight, str) else dict(class_weight),
            classes=classes,
            y=classes,
            sample_weight=totals,
        )
    if isinstance(class_weight, str):
        weights[totals == 0] = 1  # any number will do, as these rows have no weight
    if not (np.isfinite(weights).all() and (weights >= 0).all() and weights.any()):
        raise ValueError(
            f"class_weight must hold finite weights of at least 0, not all 0, got {class_weight!r}."
        )
    return np.asarray(weights)


def weigh(data: Data, class_weights: NDArray[Any]) -> Data:
    """Multiply each row's weight by that of its class."""
    weights = class_weights[data.y[:, 0].astype(np.intp)]
    if data.sample_weight is not None:
        weights *= data.sample_weight
    return data._replace(sample_weight=as_weights(weights, data.y))
