"""Predicting and scoring, a partition at a time."""

import functools
import uuid
from typing import Any

import dask
import dask.array as da
import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_regressor
from sklearn.metrics import accuracy_score
from sklearn.utils.validation import check_is_fitted, validate_data

from nbmlp.dask import alignment, partitions
from nbmlp.dask.cluster import Parcel
from nbmlp.dask.columns import Predictions, Recipe
from nbmlp.dask.partitions import Partition
from nbmlp.dask.reading import for_tasks
from nbmlp.estimators.model import copy_with, without_optimizer
from nbmlp.estimators.targets import as_columns
from nbmlp.training.residuals import Residuals, pooled


def _shipped(estimator: Any, X: Any) -> Any:
    """Check the columns of a collection at once, and make the model a task's argument."""
    check_is_fitted(estimator)
    validate_data(estimator, partitions.header(X), reset=False, skip_check_array=True)
    return dask.delayed(
        Parcel(for_tasks(without_optimizer(estimator))), name=f"model-{uuid.uuid4()}"
    )


def predict(estimator: Any, method: str, X: Any, **options: Any) -> Any:
    """Apply a method to each partition. A method that returns two arrays gives two."""
    X = partitions.as_collection(X)
    model, unnamed = _shipped(estimator, X), copy_with(estimator, device="cpu", precision="full")
    vars(unnamed).pop("feature_names_in_", None)
    examples = getattr(unnamed, method)(np.zeros((1, X.shape[1]), _float_type(X)), **options)
    is_pair = isinstance(examples, tuple)
    empties = [example[:0] for example in (examples if is_pair else [examples])]
    run = functools.partial(_predict, method, options, empties)
    results = [dask.delayed(run)(model, *numbered) for numbered in enumerate(partitions.blocks(X))]
    arrays = []
    for i, empty in enumerate(empties):
        array = da.concatenate(
            [
                da.from_delayed(result[i], (n_rows, *empty.shape[1:]), meta=empty)
                for result, n_rows in zip(results, partitions.lengths(X), strict=True)
            ]
        )
        is_frame = partitions.is_frame(X)
        arrays.append(Predictions.of(array, Recipe(X, model, run, i)) if is_frame else array)
    return tuple(arrays) if is_pair else arrays[0]


def _float_type(X: Any) -> type:
    dtypes = [X.dtype] if isinstance(X, da.Array) else X.dtypes
    return np.float32 if all(dtype == np.float32 for dtype in dtypes) else np.float64


def _predict(
    method: str, options: dict[str, Any], empties: Any, model: Parcel[Any], number: int, X: Any
) -> list[NDArray[Any]]:
    if not X.shape[0]:
        return empties
    with Partition(number, X).blamed():
        results = getattr(model.open(), method)(X, **options)
    results = results if isinstance(results, tuple) else [results]
    return [x.astype(empty.dtype, copy=False) for x, empty in zip(results, empties, strict=True)]


def score(estimator: Any, X: Any, y: Any, sample_weight: Any) -> float:
    """Compute the accuracy or R² of all the partitions."""
    X = partitions.as_collection(X)
    model = _shipped(estimator, X)
    tasks = [dask.delayed(_score)(model, each) for each in alignment.line_up(X, y, sample_weight)]
    if not (pieces := [piece for piece in dask.compute(*tasks) if piece]):
        raise ValueError("No row has a weight above zero.")
    return pooled(*zip(*pieces, strict=True))


def _score(parcel: Parcel[Any], partition: Partition) -> tuple[Any, float] | None:
    _, X, y, weights = partition
    weights = np.broadcast_to(np.asarray(1 if weights is None else weights, float), X.shape[0])
    if not weights.any():
        return None
    with partition.blamed():
        prediction = (model := parcel.open()).predict(X)
        if is_regressor(model):
            return Residuals.of(as_columns(y), prediction, weights), weights.sum()
        return accuracy_score(y, prediction, sample_weight=weights), weights.sum()
