"""Checking and encoding partitions on the workers, with the local estimators' own rules."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import dask
import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import validate_data

from nbmlp.backends.placement import Placement
from nbmlp.dask import alignment, partitions
from nbmlp.dask.cluster import Cluster, Parcel
from nbmlp.dask.partitions import Partition
from nbmlp.dask.shards import Layout
from nbmlp.estimators import inputs
from nbmlp.estimators.base import Given
from nbmlp.network.description import Network
from nbmlp.training.options import Data
from nbmlp.training.tables import as_weights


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


def survey(cluster: Cluster, estimator: Any, given: Given, dtype: Any, reset: bool) -> Survey:
    """Check every partition, and sum them up. `dtype` may be None, to follow X."""
    X, y, sample_weight = alignment.settle(*given)
    X = partitions.as_collection(X)
    validate_data(estimator, partitions.header(X), reset=reset, skip_check_array=True)
    lined_up = alignment.line_up(X, y, sample_weight)
    model = cluster.share(estimator._for_tasks())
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
    X, y = inputs.for_training(estimator, partition.X, partition.y, dtype, Placement(), reset=False)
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
        return _Digest(len(X), X.dtype, *estimator._digest(y, weights.astype(float)))


@dataclass(frozen=True)
class Encoder:
    """Makes `Data` of a partition, once the estimator knows its classes and units."""

    estimator: Any
    network: Network
    layout: Layout
    class_factors: NDArray[Any] | None

    def __call__(self, partition: Partition) -> Data:
        with partition.blamed():
            X, y, weights = _checked(self.estimator, partition, self.layout.dtype)
            y = self.estimator._encode_validation(y, self.layout.dtype, self.network)
            if y.shape[1] != self.layout.n_targets:
                raise ValueError(f"it has {y.shape[1]} targets, but y has {self.layout.n_targets}.")
        if self.class_factors is not None:
            weights = weights * self.class_factors[y[:, 0].astype(np.intp)]
        return Data(X[:], y, weights)
