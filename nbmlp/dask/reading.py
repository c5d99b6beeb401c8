"""Checking and encoding partitions on the workers, with the local estimators' own rules."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import dask
import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_classifier
from sklearn.utils.validation import validate_data

from nbmlp.backends.placement import Placement
from nbmlp.builtins.losses.statistics import weighted_quantiles
from nbmlp.dask import alignment, partitions
from nbmlp.dask.cluster import Cluster, Parcel
from nbmlp.dask.partitions import Partition
from nbmlp.dask.shards import Layout
from nbmlp.estimators import inputs, labels
from nbmlp.estimators.inputs import Given
from nbmlp.estimators.model import KEPT, copy_with
from nbmlp.estimators.scaling import is_robust, may_centre
from nbmlp.estimators.targets import Targets, as_columns, check_range
from nbmlp.network.parts import Loss
from nbmlp.registry import bind, is_available
from nbmlp.training.options import Data
from nbmlp.training.tables import as_weights

_MOST_POINTS = 1000  # that stand for the targets of a partition, under a robust loss
Array = NDArray[np.float64]


class Survey(NamedTuple):
    """What the client learns of the data.

    Attributes
    ----------
    partitions : list
        Each delayed `Partition` that has rows, with their number.
    y, weights : ndarray
        A few targets, and their weights, that have the classes or the moments of all.
    """

    partitions: list[tuple[Any, int]]
    dtype: np.dtype[Any]
    has_weights: bool
    y: NDArray[Any]
    weights: NDArray[np.float64]


class _Digest(NamedTuple):
    n_rows: int
    dtype: np.dtype[Any]
    y: NDArray[Any]
    weights: NDArray[np.float64]


def for_tasks(estimator: Any, *unwanted: str) -> Any:
    """Make a shallow copy without its callbacks, and without some other attributes."""
    other, attributes = copy_with(estimator), vars(estimator).items()
    other.__dict__ = {k: x for k, x in attributes if not (k.startswith("_skl_") or k in unwanted)}
    return other


def survey(cluster: Cluster, estimator: Any, given: Given, dtype: Any, reset: bool) -> Survey:
    """Check every partition, and sum them up. `dtype` may be None, to follow X."""
    X, y, sample_weight = alignment.settle(*given)
    X = partitions.as_collection(X)
    validate_data(estimator, partitions.header(X), reset=reset, skip_check_array=True)
    lined_up = alignment.line_up(X, y, sample_weight)
    model = cluster.share(for_tasks(estimator, KEPT))
    tasks = [dask.delayed(_digest)(partition, model, dtype) for partition in lined_up]
    digests = cluster.client.gather(cluster.keep(cluster.client.compute(tasks)))
    if not (present := [digest for digest in digests if digest]):
        raise ValueError("X has no rows.")
    _, dtypes, targets, weights = zip(*present, strict=True)
    if len({t.dtype.kind in "OSU" for t in targets}) > 1:
        raise ValueError("y holds text in some partitions, and numbers in others.")
    if not any(w.any() for w in weights):
        raise ValueError("Sample weights must contain at least one non-zero number.")
    with_rows = [(p, digest.n_rows) for p, digest in zip(lined_up, digests, strict=True) if digest]
    dtype, has_weights = np.result_type(*set(dtypes)), sample_weight is not None
    return Survey(with_rows, dtype, has_weights, np.concatenate(targets), np.concatenate(weights))


def _checked(estimator: Any, partition: Partition, dtype: Any) -> tuple[Any, Any, Any]:
    X, y, _ = inputs.for_training(estimator, (partition.X, partition.y, None), dtype, Placement())
    weights = 1 if partition.sample_weight is None else partition.sample_weight
    if not np.any(np.asarray(weights, float)):  # which only the whole data set must not be
        return X, y, np.zeros(len(X))
    return X, y, as_weights(weights, np.empty(len(X), X.dtype))


def _digest(partition: Partition, parcel: Parcel[Any], dtype: Any) -> _Digest | None:
    if not len(partition.X):
        return None
    estimator = parcel.open()
    with partition.blamed():
        X, y, weights = _checked(estimator, partition, dtype)
        if is_classifier(estimator):
            return _Digest(len(X), X.dtype, *_digest_classes(y, weights.astype(float)))
        return _Digest(len(X), X.dtype, *_digest_quantities(estimator, y, weights.astype(float)))


def _digest_classes(y: Any, weights: Array) -> tuple[Any, Array]:
    classes = labels.find_classes(y)
    if y.ndim == 2:
        return np.zeros_like(y[:1]), weights.sum(keepdims=True)
    return classes, np.bincount(np.searchsorted(classes, y), weights).astype(float)


def _digest_quantities(estimator: Any, y: Any, weights: Array) -> tuple[Array, Array]:
    """Give a few weighted points that call for the same units as the targets do."""
    y, loss = as_columns(y).astype(float), _loss_of(estimator)
    check_range(y, loss)
    shares, scales = weights if weights.any() else None, estimator.scale_target and loss
    if scales and is_robust(loss):
        # Some of the targets, at even steps of the weight, show the client which are wild.
        levels = (np.arange(n_points := min(len(y), _MOST_POINTS)) + 0.5) / n_points
        points = weighted_quantiles(y, np.ones(len(y)) if shares is None else shares, levels)
        return points, np.full(n_points, weights.sum() / n_points)
    if scales and not may_centre(loss):
        return np.average(abs(y), 0, shares)[None], weights.sum(keepdims=True)
    mean = np.average(y, 0, shares)
    std = np.sqrt(np.average((y - mean) ** 2, 0, shares))
    return np.array([mean - std, mean + std]), np.full(2, weights.sum())


def _loss_of(estimator: Any) -> Any:
    return bind(Loss, estimator.loss) if is_available(Loss, estimator.loss) else None


@dataclass(frozen=True)
class Encoder:
    """Makes `Data` of a partition, once the classes or the units are known."""

    estimator: Any
    targets: Targets
    layout: Layout
    class_factors: NDArray[Any] | None

    def __call__(self, partition: Partition) -> Data:
        with partition.blamed():
            X, y, weights = _checked(self.estimator, partition, self.layout.dtype)
            y = self.targets.encode(y, self.layout.dtype)
        if self.class_factors is not None:
            weights = weights * self.class_factors[y[:, 0].astype(np.intp)]
        return Data(X[:], y, weights)
