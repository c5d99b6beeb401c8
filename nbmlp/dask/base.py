"""What the Dask estimators share: the parts of a local estimator that touch its data."""

import abc
import contextlib
import copy
import inspect
from typing import Any, ClassVar, Self

import dask
import numpy as np
from numpy.typing import NDArray

from nbmlp.dask import alignment, lazy
from nbmlp.dask.cluster import Cluster, connect
from nbmlp.dask.preparation import Preparation
from nbmlp.dask.upkeep import upkeep
from nbmlp.estimators.base import BaseMLP, Given
from nbmlp.training.trainer import Trainer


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


class BaseDaskMLP(BaseMLP, abc.ABC):
    """Trains on a cluster, and predicts lazily from Dask collections."""

    _local: ClassVar[type[BaseMLP]]
    n_replicas: int | None

    @abc.abstractmethod
    def _digest(self, y: Any, weights: NDArray[np.float64]) -> tuple[Any, NDArray[np.float64]]:
        """Make a few weighted targets that stand for those of a partition."""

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

    def _for_tasks(self) -> Self:
        """Make a shallow copy without callbacks, or what only further training needs."""
        model = self._view()
        model.__dict__ = {k: v for k, v in vars(model).items() if not k.startswith("_skl_")}
        if "_state" in vars(model):
            model._state = {**model._state, "progress": model._state["progress"].copy()}
            model._forget_optimizer()
        return model

    def _prepare(
        self,
        given: Given,
        held_out: Given | None,
        inherited: dict[str, Any],
        incremental: bool,
        target_options: dict[str, Any],
    ) -> Trainer:
        preparation = Preparation(self, inherited)
        with contextlib.ExitStack() as cleanup:
            cluster = Cluster(cleanup.enter_context(connect()), self.n_replicas)
            cleanup.callback(cluster.release)
            cleanup.enter_context(upkeep(cluster.client))
            trainer = preparation.make_trainer(cluster, given, held_out)
            trainer.cleanup.enter_context(cleanup.pop_all())
            return trainer

    def _run(self, X: Any, *outputs: str) -> list[NDArray[Any]]:
        if dask.is_dask_collection(X):
            raise TypeError(
                "This method would bring all of X to the client. Map it over the partitions with "
                "the model from to_local(), or pass X.compute()."
            )
        return super()._run(X, *outputs)
