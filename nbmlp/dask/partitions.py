"""Dask collections as lists of partitions."""

import contextlib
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


def has_index(values: Any) -> bool:
    """Recognise a frame or a series, of pandas or of Dask."""
    return is_dataframe_like(values) or is_series_like(values)


def is_frame(values: Any) -> bool:
    """Recognise a Dask frame or series without importing those, which costs a worker 80 MB."""
    return dask.is_dask_collection(values) and has_index(values)


def as_collection(X: Any) -> Any:
    """Return X as a frame, or as an array whose blocks hold whole rows."""
    if is_dataframe_like(X):
        import dask.dataframe as dd

        return X if is_frame(X) else dd.from_pandas(X.reset_index(drop=True), npartitions=1)
    X = X.to_dask_array() if is_frame(X) else as_array(X)  # a series, which is refused
    if X.ndim != 2 or math.isnan(X.shape[1]):
        raise ValueError(f"X must be 2-D, with a known number of columns, not of shape {X.shape}.")
    return X


def as_array(values: Any) -> da.Array:
    """Return a Dask array whose blocks hold whole rows."""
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
