"""Asking a fitted estimator's predictor for some outputs."""

import functools
from typing import Any

import numpy as np

from nbmlp.backends.placement import Placement
from nbmlp.estimators import inputs, parameters
from nbmlp.estimators.model import KEPT, Model, kept_model
from nbmlp.network.weights import listed_weights
from nbmlp.training.predictor import Results

_DOUBLE = np.dtype(np.float64)


@functools.lru_cache(maxsize=64, typed=True)
def _settings(device: Any, precision: Any, n_jobs: Any, dtype: Any) -> tuple[Placement, Any]:
    return Placement.parse(device, precision, n_jobs), parameters.explicit_dtype(dtype)


def read_features(estimator: Any, model: Model, X: Any) -> tuple[Any, np.dtype[Any], Placement]:
    """Check X but for NaN, and choose the type and the place to compute in.

    On the CPU, a float32 model follows a wider X, unless the estimator names its type.
    """
    placement, named = _settings(
        estimator.device, estimator.precision, estimator.n_jobs, estimator.dtype
    )
    dtype = model.dtype if named is None else named
    n_features = model.network.widths[0]
    shape: tuple[int, ...] = X.shape if type(X) is np.ndarray and X.dtype is dtype else ()
    is_usual = len(shape) == 2 and shape[1] == n_features and shape[0] > 0
    if not is_usual or "feature_names_in_" in estimator.__dict__:
        X = inputs.for_prediction(estimator, X, dtype, placement)
        if X.shape[1] != n_features:  # `n_features_in_` was edited
            raise ValueError(f"X has {X.shape[1]} features, but needs {n_features}.")
    if placement.gpu is not None:
        return X, dtype, placement._replace(keeper=estimator)
    if X.dtype is not dtype and named is None and np.promote_types(dtype, X.dtype) != np.float32:
        return X, _DOUBLE, placement
    return X, dtype, placement


def predict(estimator: Any, X: Any, *outputs: str) -> Results:
    """Compute some of the outputs that `output_plan` knows, in one pass."""
    model = estimator.__dict__.get(KEPT) or kept_model(estimator)
    X, dtype, placement = read_features(estimator, model, X)
    arrays = listed_weights(model.network, estimator.__dict__)
    return model.predictor.run(outputs, (X,), arrays, dtype, placement, type(estimator).__name__)
