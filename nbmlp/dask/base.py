"""What the Dask estimators share: the methods of a local estimator that touch its data."""

import copy
import functools
import inspect
from typing import Any, ClassVar, Self

import dask

from nbmlp.dask import alignment, lazy
from nbmlp.dask.fitting import ClusterFit
from nbmlp.estimators import fitting
from nbmlp.estimators.base import BaseMLP


def init_with_replicas(local: Any) -> Any:
    """Make a constructor that has a local estimator's parameters, and `n_replicas`."""

    def __init__(self: Any, *args: Any, n_replicas: int | None = None, **params: Any) -> None:
        local.__init__(self, *args, **params)
        self.n_replicas = n_replicas

    signature = inspect.signature(local.__init__)
    added = inspect.signature(__init__).parameters["n_replicas"]
    parameters = [*signature.parameters.values(), added]
    vars(__init__)["__signature__"] = signature.replace(parameters=parameters)
    return __init__


class BaseDaskMLP(BaseMLP):
    """Trains on a cluster, and predicts lazily from Dask collections."""

    _local: ClassVar[type[BaseMLP]]
    n_replicas: int | None

    @functools.wraps(BaseMLP.fit)
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        callback: Any = None,
    ) -> Self:
        held_out = X_val, y_val, sample_weight_val
        fitting.fit(self, (X, y, sample_weight), held_out, callback, ClusterFit)
        return self

    @property
    def partial_fit(self) -> Any:
        raise AttributeError("A Dask estimator has no partial_fit. Use warm_start, or to_local().")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = False
        return tags

    def to_local(self) -> Any:
        """Return the ordinary estimator, with copies of the parameters and of any fitted model."""
        model = object.__new__(self._local)
        model.__dict__ |= {k: v for k, v in vars(self).items() if k != "n_replicas"}
        return copy.deepcopy(model)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute a classifier's accuracy or a regressor's R², each partition's where it lies.

        Parameters
        ----------
        X, y, sample_weight : Dask collections, or arrays
            As in `fit`.

        Returns
        -------
        float
        """
        X, y, sample_weight = alignment.settle(X, y, sample_weight)
        if not dask.is_dask_collection(X):
            y, sample_weight = (dask.compute(v, traverse=False)[0] for v in (y, sample_weight))
            return float(super().score(X, y, sample_weight))
        return lazy.score(self, X, y, sample_weight)
