"""A classifier's targets: from labels to class numbers, without a one-hot copy."""

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils.multiclass import type_of_target, unique_labels

from nbmlp.network.description import Task

_CHUNK = 2**16  # rows at a time, so that long string labels are never copied whole
_FEW = 512


def _chunks(y: NDArray[Any]) -> list[NDArray[Any]]:
    return [y[start : start + _CHUNK] for start in range(0, len(y), _CHUNK)]


def _are_small_numbers(labels: NDArray[Any]) -> bool:
    """Recognise labels that can index a table, which is ten times as quick as sorting them."""
    return labels.dtype.kind in "iu" and labels.min() >= 0 and int(labels.max()) < _CHUNK


def _distinct(labels: NDArray[Any]) -> NDArray[Any]:
    if _are_small_numbers(labels):
        return np.flatnonzero(np.bincount(labels.astype(np.intp, copy=False))).astype(labels.dtype)
    return np.unique(labels)


def find_classes(y: Any) -> NDArray[Any]:
    """List the classes in 1-D labels, or number the columns of a 2-D indicator matrix."""
    if y.ndim == 2:
        values = y.data if sparse.issparse(y) else y
        if not ((values == 0) | (values == 1)).all():
            raise ValueError(
                "Unknown label type: a 2-D y must hold only 0 and 1, with a column for each "
                "label. For several multiclass outputs, use MultiOutputClassifier, and for "
                "probabilities of classes, soft_labels=True."
            )
        return np.arange(y.shape[1])
    if len(y) == 0:
        raise ValueError("There must be at least one class.")
    try:
        distinct = np.unique(np.concatenate([_distinct(chunk) for chunk in _chunks(y)]))
    except TypeError as error:
        raise ValueError(
            f"y mixes labels of different types, or has missing ones: {error}"
        ) from None
    if distinct.dtype.kind in "biuU":
        return distinct
    if (kind := type_of_target(distinct, input_name="y")) not in ("binary", "multiclass"):
        raise ValueError(
            f"Unknown label type: {kind}. Labels must be strings, or whole numbers in a numeric "
            f"array, but y has type {y.dtype} and holds {distinct[:5]}. To predict a quantity, "
            "use MLPRegressor or another regressor."
        )
    return unique_labels(distinct)


def task_of(y: Any, classes: NDArray[Any]) -> Task:
    return "multilabel" if y.ndim == 2 else "multiclass" if len(classes) > 2 else "binary"


def encode_few(y: Any, classes: NDArray[Any], dtype: Any) -> NDArray[Any] | None:
    """Check and `encode` a few labels at once. Give None if there are many, or any is in doubt."""
    is_alike = y.dtype.kind == classes.dtype.kind or {y.dtype.kind, classes.dtype.kind} == {*"OU"}
    if y.ndim == 2 or not is_alike or len(y) + len(classes) > _FEW:
        return None
    numbers = dict(zip(classes.tolist(), itertools.count()))
    try:
        return np.fromiter(map(numbers.__getitem__, y.tolist()), dtype, len(y))[:, None]
    except (KeyError, TypeError):
        return None


def encode(y: Any, classes: NDArray[Any], dtype: Any) -> NDArray[Any]:
    """Make a column of positions in `classes`, or a dense indicator matrix."""
    if y.ndim == 2 and sparse.issparse(y):
        return y.astype(dtype).toarray(order="C")
    if y.ndim == 2:
        return y.astype(dtype, order="C")
    order = np.argsort(classes)  # a user may have renamed them
    ordered = classes[order]
    if y.dtype.kind in "iu" and _are_small_numbers(ordered):
        positions = order[np.searchsorted(ordered, np.arange(int(ordered[-1]) + 1))].astype(dtype)
        numbers = [positions.take(chunk.astype(np.intp, copy=False)) for chunk in _chunks(y)]
    else:
        numbers = [order[np.searchsorted(ordered, chunk)] for chunk in _chunks(y)]
    return np.concatenate(numbers, dtype=dtype)[:, None]
