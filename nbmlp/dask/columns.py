"""Lazy predictions that can become a column of the frame that they were made from."""

from collections.abc import Callable
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from numpy.typing import NDArray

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
    outputs = recipe.predict(model, partition_info["number"], X)
    return _series(outputs[recipe.output][recipe.key], frame)


def _series(values: NDArray[Any], frame: Any) -> Any:
    import pandas as pd

    return pd.Series(values, frame.index)
