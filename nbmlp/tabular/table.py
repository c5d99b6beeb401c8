"""The user's X, whichever library holds it, as columns of numbers, times or Python objects."""

import numbers
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_array

from nbmlp.tabular import dates
from nbmlp.tabular.names import name_of
from nbmlp.training.warning import warn

Label = str | int

_FEW_ROWS = 8


class Cells(NamedTuple):
    """A column as it is typed: NumPy's numbers, durations or objects, or else moments."""

    values: NDArray[Any] | dates.Moments
    is_categorical: bool = False


class Table:
    """A frame or an array. Its columns are converted only when they are asked for.

    Attributes
    ----------
    labels : list
        A frame's labels, as `plain_label` gives them, or an array's positions.
    """

    def __init__(self, X: Any) -> None:
        self._is_pandas = nw.dependencies.is_pandas_dataframe(X)
        self.has_labels = self._is_pandas or nw.dependencies.is_into_dataframe(X)
        if self.has_labels:
            given = X.columns.tolist() if self._is_pandas else getattr(X, "column_names", None)
            given = list(given or X.columns)
            self.labels = list(map(plain_label, given))
            if len(set(self.labels)) < len(given):
                ((repeated, _),) = Counter(self.labels).most_common(1)
                raise ValueError(f"X has several columns named {repeated!r}.")
            self.has_text_labels = all(isinstance(label, str) for label in given)
            self._data = X if self._is_pandas else nw.from_native(X, eager_only=True)
            if 0 in self._data.shape:
                raise ValueError(f"X needs a row and a column, but has shape {self._data.shape}.")
        elif hasattr(X, "collect") or hasattr(X, "compute"):
            raise TypeError(f"X is a lazy {type(X).__name__}. Collect or compute it first.")
        else:
            self._data = check_array(
                unmasked(X), dtype=None, ensure_all_finite=False, input_name="X"
            )
            self.labels, self.has_text_labels = list(range(self._data.shape[1])), False
        self.n_rows = len(self._data)

    def positions(self, labels: Sequence[Label], by_label: bool, reader: str) -> list[int]:
        """Find the columns that stand for the fitted ones. By label, others are passed over."""
        if by_label and self.has_labels:
            places = {label: place for place, label in enumerate(self.labels)}
            if absent := [label for label in labels if label not in places]:
                raise ValueError(f"X lacks columns that {reader} was fitted with: {absent}.")
            return [places[label] for label in labels]
        if len(self.labels) != len(labels):
            raise ValueError(
                f"X has {len(self.labels)} features, but {reader} is expecting {len(labels)} "
                "features as input."
            )
        if by_label and isinstance(labels[0], str):
            warn(
                f"X does not have valid feature names, but {reader} was fitted with feature "
                "names. They are matched by position.",
            )
        return list(range(len(labels)))

    def few_rows(self) -> list[tuple[Any, ...]] | None:
        """List the columns of a frame of a few rows, in less time than it takes to select one."""
        if not self.has_labels or self.n_rows > _FEW_ROWS:
            return None
        try:
            if not self._is_pandas:
                return list(zip(*self._data.rows(), strict=True))
            return list(
                zip(*(self._data.iloc[i].tolist() for i in range(self.n_rows)), strict=True)
            )
        except (OverflowError, TypeError, ValueError):  # a value does not fit the row's common type
            return None

    def floats(self, positions: Sequence[int]) -> dict[int, NDArray[np.float64]]:
        """Convert those of some columns that are typed as numbers, at once.

        Column by column, a frame's overhead would be most of a wide table's prediction.
        """
        if self._is_pandas:
            dtypes = self._data.dtypes.tolist()
            chosen = [p for p in positions if _is_plain_number(dtypes[p])]
            block = self._data.iloc[:, chosen].to_numpy(float) if chosen else np.empty((0, 0))
        elif self.has_labels:
            schema = self._data.schema.dtypes()
            chosen = [p for p in positions if schema[p].is_float()]
            block = self._data[:, chosen].to_numpy() if chosen else np.empty((0, 0))
        else:
            chosen = list(positions) if _is_plain_number(self._data.dtype) else []
            block = self._data[:, chosen]
        return dict(zip(chosen, block.astype(float, copy=False).T, strict=True))

    def cells(self, position: int) -> Cells:
        if self._is_pandas:
            return _from_pandas(self._data.iloc[:, position])
        if self.has_labels:
            return _from_narwhals(self._data.get_column(self._data.columns[position]))
        return _from_numpy(self._data[:, position])


def plain_label(label: Any) -> Label:
    """Give a column's label as text or a whole number, which any format can save."""
    if isinstance(label, str):
        return str(label)
    if isinstance(label, numbers.Real) and float(label).is_integer():
        return int(label)  # type: ignore[call-overload]
    try:
        return name_of(label)
    except TypeError:
        return repr(label)


def unmasked(values: Any) -> Any:
    """Keep what NumPy would lose in making an array: a mask, and numbers or NaN beside text."""
    if np.ma.isMaskedArray(values):
        values = values.tolist()
    return np.array(values, object) if isinstance(values, list | tuple) else values


def _is_plain_number(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def _from_numpy(values: NDArray[Any]) -> Cells:
    if values.dtype.kind == "M":
        return Cells(dates.Moments(dates.seconds(values)))
    return Cells(values if values.dtype.kind in "biufm" else values.astype(object))


def _from_pandas(series: Any) -> Cells:
    import pandas as pd

    dtype = series.dtype
    if isinstance(dtype, pd.ArrowDtype):
        import pyarrow as pa

        return _from_narwhals(nw.from_native(pa.chunked_array(pa.array(series)), series_only=True))
    if isinstance(dtype, pd.DatetimeTZDtype):
        return Cells(dates.from_zoned(pd.DatetimeIndex(series)))
    if isinstance(dtype, np.dtype):
        return _from_numpy(series.to_numpy())
    return Cells(series.astype(object).to_numpy(), isinstance(dtype, pd.CategoricalDtype))


def _from_narwhals(series: Any) -> Cells:
    dtype = series.dtype
    is_narrow = dtype.is_integer() and dtype not in (nw.Int128, nw.UInt128)
    if dtype.is_float() or (is_narrow and not series.null_count()):
        return Cells(series.to_numpy())
    if dtype == nw.Datetime and dtype.time_zone:
        utc = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        return Cells(dates.from_utc(utc.to_numpy(), dtype.time_zone))
    if dtype in (nw.Datetime, nw.Duration):
        return _from_numpy(series.to_numpy())
    values = np.fromiter(series.to_list(), object, len(series))
    return Cells(values, dtype in (nw.Categorical, nw.Enum))
