"""Looking into a pipeline: at its last step, and back through its scalers."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler

_SCALERS = MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler


class Scaled(NamedTuple):
    """A pipeline's last step, the X that it sees, and the slope of that by the user's own X."""

    model: Any
    X: Any
    slopes: Any  # for each feature, or with clipping for each element


def through_scalers(pipeline: Pipeline, X: Any) -> Scaled:
    *scalers, model = _steps(pipeline)
    slopes = np.ones(1)
    for scaler in scalers:
        if type(scaler) not in _SCALERS:
            raise TypeError(
                f"Derivatives cannot pass through {type(scaler).__name__}, but only through "
                f"{', '.join(kind.__name__ for kind in _SCALERS)}. Pass the steps after it, and "
                "the X that it gives."
            )
        X = scaler.transform(X.copy() if not scaler.copy and hasattr(X, "copy") else X)
        slopes = slopes * _slopes(scaler, X)
    return Scaled(model, X, slopes)


def _steps(pipeline: Pipeline) -> Iterator[Any]:
    for _, step in pipeline.steps:
        if isinstance(step, Pipeline):
            yield from _steps(step)
        elif step not in (None, "passthrough"):
            yield step


def _slopes(scaler: Any, result: Any) -> Any:
    if scaler.scale_ is None:  # it only centres
        return 1.0
    is_min_max = isinstance(scaler, MinMaxScaler)
    slopes = scaler.scale_ if is_min_max else 1 / scaler.scale_
    if not getattr(scaler, "clip", False):
        return slopes
    low, high = scaler.feature_range if is_min_max else (-1, 1)
    values = result.toarray() if hasattr(result, "toarray") else np.asarray(result)
    return slopes * ((low < values) & (values < high))


def last_step(estimator: Any) -> Any:
    """Give the estimator that a pipeline ends in, or any other as it is."""
    return last_step(estimator[-1]) if isinstance(estimator, Pipeline) else estimator
