"""The classifier and the regressor for a cluster."""

import functools
from typing import Any, ClassVar

import dask

from nbmlp.dask import lazy
from nbmlp.dask.base import BaseDaskMLP, init_with_replicas
from nbmlp.estimators.classifier import MLPClassifier
from nbmlp.estimators.parameters import COUNT
from nbmlp.estimators.regressor import MLPRegressor


def _lazily(method: Any) -> Any:
    """Make a local estimator's method return a Dask array for a Dask collection."""

    @functools.wraps(method)
    def predict(self: Any, X: Any, **options: Any) -> Any:
        if dask.is_dask_collection(X):
            return lazy.predict(self, method.__name__, X, **options)
        return method(self, X, **options)

    return predict


def _on_the_client(method: Any) -> Any:
    """Make a local estimator's method refuse a Dask collection."""

    @functools.wraps(method)
    def refuse(self: Any, X: Any, *arguments: Any, **options: Any) -> Any:
        if dask.is_dask_collection(X):
            raise TypeError(
                "This method would bring all of X to the client. Map it over the partitions with "
                "the model from to_local(), or pass X.compute()."
            )
        return method(self, X, *arguments, **options)

    return refuse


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
    sample = _on_the_client(MLPRegressor.sample)
    log_density = _on_the_client(MLPRegressor.log_density)
