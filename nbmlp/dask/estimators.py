"""The classifier and the regressor for a cluster."""

import functools
from typing import Any, ClassVar

import dask
import numpy as np
from numpy.typing import NDArray

from nbmlp.builtins.losses.statistics import weighted_quantiles
from nbmlp.dask import lazy
from nbmlp.dask.base import BaseDaskMLP, init_with_replicas
from nbmlp.estimators import labels
from nbmlp.estimators.classifier import MLPClassifier
from nbmlp.estimators.parameters import COUNT
from nbmlp.estimators.regressor import MLPRegressor
from nbmlp.estimators.scaling import is_robust, may_centre, measure
from nbmlp.network.parts import Loss
from nbmlp.registry import bind, is_available

_MOST_POINTS = 1000  # that stand for the targets of a partition, under a robust loss
Weights = NDArray[np.float64]


def _lazily(method: Any) -> Any:
    """Make a local estimator's method return a Dask array for a Dask collection."""

    @functools.wraps(method)
    def predict(self: Any, X: Any, **options: Any) -> Any:
        if dask.is_dask_collection(X):
            return lazy.predict(self, method.__name__, X, **options)
        return method(self, X, **options)

    return predict


class DaskMLPClassifier(BaseDaskMLP, MLPClassifier):
    """An `MLPClassifier` that trains on a Dask cluster, and predicts lazily.

    `fit` takes Dask arrays and data frames. It uses the current client, or else a cluster on this
    process's threads. `to_local` returns the ordinary estimator.

    Parameters
    ----------
    n_replicas : int, default=None
        The copies that train at once and are averaged. None is the workers that `fit` finds, but
        no more than leave each 32 batches of rows.
    **params
        Those of `MLPClassifier`. One that cannot be distributed is refused by name.
    """

    _local = MLPClassifier
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **MLPClassifier._parameter_constraints,
        "n_replicas": [COUNT, None],
    }
    __init__ = init_with_replicas(MLPClassifier)
    predict = _lazily(MLPClassifier.predict)
    predict_proba = _lazily(MLPClassifier.predict_proba)
    predict_log_proba = _lazily(MLPClassifier.predict_log_proba)

    def _digest(self, y: Any, weights: Weights) -> tuple[Any, Weights]:
        classes = labels.find_classes(y)
        if y.ndim == 2:
            return np.zeros_like(y[:1]), weights.sum(keepdims=True)
        return classes, np.bincount(np.searchsorted(classes, y), weights).astype(float)


class DaskMLPRegressor(BaseDaskMLP, MLPRegressor):
    """An `MLPRegressor` that trains on a Dask cluster, and predicts lazily.

    `fit` takes Dask arrays and data frames. It uses the current client, or else a cluster on this
    process's threads. `to_local` returns the ordinary estimator.

    Parameters
    ----------
    n_replicas : int, default=None
        The copies that train at once and are averaged. None is the workers that `fit` finds, but
        no more than leave each 32 batches of rows.
    **params
        Those of `MLPRegressor`. One that cannot be distributed is refused by name.
    """

    _local = MLPRegressor
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **MLPRegressor._parameter_constraints,
        "n_replicas": [COUNT, None],
    }
    __init__ = init_with_replicas(MLPRegressor)
    predict = _lazily(MLPRegressor.predict)

    def _digest(self, y: Any, weights: Weights) -> tuple[Any, Weights]:
        """Give two points that have the targets' mean and variance, and their mean magnitude."""
        y = self._as_columns(y).astype(float)
        self._check_targets_if_able(y, self.loss)
        shares = weights if weights.any() else None
        if self.scale_target and is_available(Loss, self.loss) and is_robust(bind(Loss, self.loss)):
            # Some of the targets, at even steps of the weight, show the client which are wild.
            levels = (np.arange(n_points := min(len(y), _MOST_POINTS)) + 0.5) / n_points
            points = weighted_quantiles(y, np.ones(len(y)) if shares is None else shares, levels)
            return points, np.full(n_points, weights.sum() / n_points)
        mean, size = (np.average(values, 0, shares) for values in (y, abs(y)))
        std = np.sqrt(np.average((y - mean) ** 2, 0, shares))
        return np.array([mean - std, mean + std, size]), np.full(3, weights.sum())

    def _choose_units(self, y: Any, sample_weight: Any, resuming: bool) -> None:
        if resuming or not self.scale_target or is_robust(bind(Loss, self.loss)):
            super()._choose_units(y, sample_weight, resuming)
            return
        centre = may_centre(bind(Loss, self.loss))
        is_kept = (np.arange(len(y)) % 3 < 2) == centre
        scaling = measure(y[is_kept], sample_weight[is_kept], centre)
        self.target_offset_, self.target_scale_ = scaling
