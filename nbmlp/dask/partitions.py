"""Dask collections as lists of partitions that line up, row for row."""

import bisect
import contextlib
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from dask.utils import is_dataframe_like, is_series_like
from scipy import sparse


class Partition(NamedTuple):
    """Some rows of the user's data, on a worker."""

    number: int
    X: Any
    y: Any = None
    sample_weight: Any = None

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        """Say where an error lies."""
        try:
            yield
        except (TypeError, ValueError) as error:
            kind = ValueError if isinstance(error, ValueError) else TypeError
            raise kind(f"In partition {self.number}: {error}") from None


def _lined_up(number: int, X: Any, y: Any, sample_weight: Any) -> Partition:
    if sparse.issparse(X):
        raise TypeError("X has sparse blocks, which cannot be shuffled. Make them dense.")
    for name, other in ("y", y), ("sample_weight", sample_weight):
        problem = None
        if np.ndim(other) and len(other) != len(X):
            problem = f"has {len(X)} rows of X and {len(other)} of {name}"
        elif _has_index(X) and _has_index(other) and not X.index.equals(other.index):
            problem = "has another index in each"
        if problem:
            raise ValueError(
                f"X and {name} do not line up: partition {number} {problem}. Take both from one "
                "frame or, to match by position, use to_dask_array().compute_chunk_sizes()."
            )
    return Partition(number, X, y, sample_weight)


def _has_index(values: Any) -> bool:
    return is_dataframe_like(values) or is_series_like(values)


def _is_frame(values: Any) -> bool:
    """Recognise a Dask frame or series without importing those, which costs a worker 80 MB."""
    return dask.is_dask_collection(values) and _has_index(values)


def as_collection(X: Any) -> Any:
    """Return X as a frame, or as an array whose blocks hold whole rows."""
    if is_dataframe_like(X):
        import dask.dataframe as dd

        return X if _is_frame(X) else dd.from_pandas(X.reset_index(drop=True), npartitions=1)
    X = X.to_dask_array() if _is_frame(X) else _as_array(X)  # a series, which is refused
    if X.ndim != 2 or math.isnan(X.shape[1]):
        raise ValueError(f"X must be 2-D, with a known number of columns, not of shape {X.shape}.")
    return X


def _as_array(values: Any) -> da.Array:
    if not isinstance(values, da.Array):
        values = values if sparse.issparse(values) else np.asarray(values)
        values = da.from_array(values, chunks=-1 if values.dtype == object else "auto")
    return values.rechunk({1: -1}) if values.ndim == 2 and values.numblocks[1] > 1 else values


def header(X: Any) -> Any:
    """Make a table without rows that has the columns of a collection."""
    return np.empty((0, X.shape[1])) if isinstance(X, da.Array) else X._meta


def blocks(collection: Any) -> list[Any]:
    """List the delayed partitions.

    Optimising would give X and y a copy each of the steps that they share, and a shuffle or a merge
    may order its rows differently each time.
    """
    delayed = collection.to_delayed(optimize_graph=False)
    return list(delayed.ravel()) if isinstance(delayed, np.ndarray) else delayed


def lengths(collection: Any) -> tuple[float, ...]:
    """Give the rows in each partition, which are NaN where that is not known."""
    if isinstance(collection, da.Array):
        return tuple(collection.chunks[0])
    return (math.nan,) * collection.npartitions


def line_up(X: Any, y: Any, sample_weight: Any) -> list[Any]:
    """List a delayed `Partition` for each of those of X."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    ys, weights = _cut_like(X, y, "y"), _cut_like(X, sample_weight, "sample_weight")
    each = enumerate(zip(blocks(X), ys, weights, strict=True))
    return [dask.delayed(_lined_up)(number, *parts) for number, parts in each]


def _cut_like(X: Any, other: Any, name: str) -> list[Any]:
    if other is None or np.isscalar(other):
        return [other] * X.npartitions
    other = other if _is_frame(other) else _as_array(other)
    if np.array_equal(lengths(X), lengths(other), equal_nan=True):
        return blocks(other)
    ours, theirs, pieces, cuts = _bounds(X), _bounds(other), blocks(other), []
    if ours[-1] != theirs[-1]:
        raise ValueError(
            f"X and {name} do not line up: they have {ours[-1]} and {theirs[-1]} rows."
        )
    for start, stop in itertools.pairwise(ours):
        first = min(bisect.bisect_right(theirs, start), len(pieces)) - 1
        needed = pieces[first : max(bisect.bisect_left(theirs, stop), first + 1)]
        cuts.append(dask.delayed(_rows)(start - theirs[first], stop - start, *needed))
    return cuts


def _bounds(collection: Any) -> list[int]:
    """Find where each partition starts, and where the last one ends."""
    counts = lengths(collection)
    if np.isnan(counts).any():
        counts = dask.compute(*map(dask.delayed(len), blocks(collection)))
    return [0, *itertools.accumulate(map(int, counts))]


def _rows(start: int, n_rows: int, *pieces: Any) -> Any:
    return np.concatenate([np.asarray(piece) for piece in pieces])[start : start + n_rows]
