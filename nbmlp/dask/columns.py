"""Lazy predictions that can become a column of the frame that they were made from."""

from collections.abc import Callable
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from numpy.typing import NDArray

from nbmlp.dask.indexes import in_order
from nbmlp.dask.partitions import is_frame


class Recipe(NamedTuple):
    """Each block of an array, as ``predict(model, number, partition of X)[output][key]``."""

    X: Any
    model: Any
    predict: Callable[[Any, int, Any], list[NDArray[Any]]]
    output: int
    key: Any = slice(None)


class Predictions(da.Array):
    """A Dask array that is also a function from a frame to a series.

    `DataFrame.assign` calls such a function, and so gets an expression that Dask plans along with
    the frame. An array's tasks are fixed: Dask cannot join them to a repartitioned frame, and they
    would repeat a shuffle or a merge, whose rows may then come in another order.
    """

    _recipes: dict[str, Recipe]  # by the array's name, which an edit in place changes

    @classmethod
    def of(cls, array: da.Array, recipe: Recipe) -> "Predictions":
        """Wrap the array that the recipe describes."""
        predictions = cls(array.dask, array.name, array.chunks, meta=array._meta)
        predictions._recipes = {array.name: recipe}
        return predictions

    def __getitem__(self, key: Any) -> Any:
        array, recipe = super().__getitem__(key), self._recipes.get(self.name)
        match key:
            case (slice(start=None, stop=None, step=None), int() | np.integer()) if recipe:
                return self.of(array, recipe._replace(key=key)) if self.ndim == 2 else array
        return array

    def __call__(self, frame: Any) -> Any:
        """Make a series that has the frame's index, partition for partition."""
        plain = da.Array(self.dask, self.name, self.chunks, meta=self._meta)
        if not is_frame(frame):
            return plain
        recipe = self._recipes.get(self.name)
        if not recipe or self.ndim != 1 or recipe.X.npartitions != frame.npartitions:
            return frame.assign(column=plain)["column"]  # Dask words any error
        return frame.map_partitions(
            _column,
            recipe.X,
            recipe.model,
            recipe._replace(X=None, model=None),
            meta=_series(self._meta, frame._meta),
            align_dataframes=False,
        )


def _column(frame: Any, X: Any, model: Any, recipe: Recipe, partition_info: Any = None) -> Any:
    number = partition_info["number"]
    if X.columns.isin(frame.columns).all() and _has_same_rows(own := frame[X.columns], X):
        X = own  # which needs no labels, so they may be repeated or new
    values = _series(recipe.predict(model, number, X)[recipe.output][recipe.key], X)
    try:
        return in_order(values, frame.index, "The frame and the predictions")
    except ValueError:
        raise ValueError(
            f"In partition {number}: the predictions were made from other rows than the frame's, "
            "or from rows whose index cannot be matched to its own. Sort, filter, merge or "
            "relabel the frame first, and predict from the result."
        ) from None


def _has_same_rows(first: Any, second: Any) -> bool:
    """Tell whether two frames hold the same rows, in any order and under any labels."""
    from pandas.util import hash_pandas_object

    if first.equals(second):
        return True
    ours, theirs = (np.sort(hash_pandas_object(frame, index=False)) for frame in (first, second))
    return np.array_equal(ours, theirs)


def _series(values: NDArray[Any], frame: Any) -> Any:
    import pandas as pd

    return pd.Series(values, frame.index)
