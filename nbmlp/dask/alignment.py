"""Lining up y and the weights with the partitions of X, row for row."""

import bisect
import itertools
import math
import operator
from typing import Any

import dask
import dask.array as da
import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from nbmlp.dask import indexes
from nbmlp.dask.indexes import Outline
from nbmlp.dask.partitions import Partition, as_array, blocks, has_index, is_frame, lengths
from nbmlp.estimators.inputs import Given


def settle(X: Any, y: Any, sample_weight: Any) -> Given:
    """Match the indexes that `line_up` does not: all of them, unless X is a Dask frame."""
    if is_frame(X):
        return X, y, sample_weight
    if has_index(X):
        y = _fetched(y, X, "X and y")
        return X, y, _fetched(sample_weight, X, "X and sample_weight")
    names = "y and sample_weight"
    if is_frame(y) and has_index(sample_weight):
        pieces = _cut_like(y, sample_weight, names)
        arrays = [dask.delayed(np.asarray)(piece, float) for piece in pieces]
        return X, y, da.concatenate([da.from_delayed(a, (math.nan,), float) for a in arrays])
    return X, y, _fetched(sample_weight, y, names) if has_index(y) else sample_weight


def _fetched(other: Any, first: Any, names: str) -> Any:
    """Make an array of a frame or series, in the order of pandas data that have as many rows."""
    if is_frame(other):
        other = indexes.in_order(other.compute(), first.index, names)
    return np.asarray(other) if has_index(other) else other


def line_up(X: Any, y: Any, sample_weight: Any) -> list[Any]:
    """List a delayed `Partition` for each of those of the collection X."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    ys = _cut_like(X, y, "X and y")
    weights = _cut_like(X, sample_weight, "X and sample_weight")
    each = enumerate(zip(blocks(X), ys, weights, strict=True))
    return [dask.delayed(_partition)(number, *parts) for number, parts in each]


def _partition(number: int, X: Any, y: Any, sample_weight: Any) -> Partition:
    if sparse.issparse(X):
        raise TypeError("X has sparse blocks, which cannot be shuffled. Make them dense.")
    return Partition(number, X, y, sample_weight)


def _cut_like(first: Any, other: Any, names: str) -> list[Any]:
    """List the delayed rows of `other` that belong to each partition of the collection `first`."""
    if other is None or np.isscalar(other):
        return [other] * first.npartitions
    if is_frame(first) and has_index(other) and not is_frame(other):
        return _cut_by_label(first, other, names)
    if is_frame(first) and not dask.is_dask_collection(other):
        indexes.check_order_is_kept(first, names)
    other = other if is_frame(other) else as_array(other)
    is_paired = np.array_equal(lengths(first), lengths(other), equal_nan=True)
    pieces = blocks(other) if is_paired else _cut_by_position(first, other, names)
    pairs = enumerate(zip(blocks(first), pieces, strict=True))
    return [dask.delayed(_checked)(number, *pair, names) for number, pair in pairs]


def _checked(number: int, first: Any, other: Any, names: str) -> Any:
    n_rows = first.shape[0]
    if np.ndim(other) and len(other) != n_rows:
        one, two = names.split(" and ")
        problem = f"partition {number} has {n_rows} rows of {one} and {len(other)} of {two}"
        raise indexes.mismatch(names, problem)
    if n_rows and has_index(first) and has_index(other) and not first.index.equals(other.index):
        raise indexes.mismatch(names, f"partition {number} has another index in each")
    return other


def _cut_by_label(frame: Any, values: Any, names: str) -> list[Any]:
    """Cut pandas data. The client holds an index of their length already, so it can hold two."""
    labels = dask.compute(*map(dask.delayed(operator.attrgetter("index")), blocks(frame)))
    head, *rest = [index for index in labels if len(index)] or labels
    values = indexes.in_order(values, head.append(rest), names)
    spans = itertools.pairwise([0, *itertools.accumulate(map(len, labels))])
    return [
        dask.delayed(_reordered)(values.iloc[start:stop], block, names)
        for block, (start, stop) in zip(blocks(frame), spans, strict=True)
    ]


def _reordered(values: Any, partition: Any, names: str) -> NDArray[Any]:
    """Follow the partition's order, which a shuffle or a merge may change on each reading."""
    return np.asarray(indexes.in_order(values, partition.index, names))


def _cut_by_position(first: Any, other: Any, names: str) -> list[Any]:
    """Cut a collection anew. The pieces keep any index that must equal that of `first`."""
    outlines = _outlines(first), _outlines(other)
    ours, theirs = ([0, *itertools.accumulate(o.n_rows for o in each)] for each in outlines)
    indexes.check_lengths(ours[-1], theirs[-1], names)
    are_frames = is_frame(first) and is_frame(other)
    keeps_index = are_frames and not all(map(indexes.only_counts_rows, outlines))
    cut = dask.delayed(_labelled_rows if keeps_index else _rows)
    pieces, cuts = blocks(other), []
    for start, stop in itertools.pairwise(ours):
        begin = min(bisect.bisect_right(theirs, start), len(pieces)) - 1
        needed = pieces[begin : max(bisect.bisect_left(theirs, stop), begin + 1)]
        cuts.append(cut(start - theirs[begin], stop - start, *needed))
    return cuts


def _outlines(collection: Any) -> list[Outline]:
    if np.isnan(counts := lengths(collection)).any():
        return list(dask.compute(*map(dask.delayed(indexes.outline), blocks(collection))))
    return [Outline(int(count)) for count in counts]


def _rows(start: int, n_rows: int, *pieces: Any) -> NDArray[Any]:
    return np.concatenate([np.asarray(piece) for piece in pieces])[start : start + n_rows]


def _labelled_rows(start: int, n_rows: int, *pieces: Any) -> Any:
    import pandas as pd

    return pd.concat(pieces).iloc[start : start + n_rows]
