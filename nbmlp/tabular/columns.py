"""Reading a frame or an array as columns of a few kinds, and matching those to the fitted ones."""

import datetime
import decimal
import numbers
import re
import warnings
import zoneinfo
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_array

NUMBER, CATEGORY, DATE, DURATION, EMPTY = "numbers", "categories", "dates", "durations", "nothing"
NO_CATEGORY = ""  # as in a CSV file, empty text is a missing value

_SECOND = np.timedelta64(1, "s")
_CAN_BE_NAN = float, np.generic, decimal.Decimal, datetime.datetime
_KINDS_OF_TYPES = (
    ((datetime.timedelta, np.timedelta64, datetime.time), DURATION),  # NumPy's is an integer too
    ((numbers.Real, decimal.Decimal, np.bool_), NUMBER),
    ((datetime.date, np.datetime64), DATE),
    ((str, bytes), CATEGORY),
)


class Field(NamedTuple):
    """What is remembered of a column.

    Attributes
    ----------
    name : hashable
        Its label in a frame, or its position in an array.
    kind : str
        Booleans are numbers, text is categories, and a column of missing values holds nothing.
    zone : str or None
        The time zone on whose clocks its dates are read.
    """

    name: Any
    kind: str
    zone: str | None = None


class Column(NamedTuple):
    """Categories as an array of `str` objects; anything else as float64, with times in seconds."""

    field: Field
    values: NDArray[Any]


class Table:
    """The user's X. Columns are converted only when they are asked for."""

    def __init__(self, X: Any) -> None:
        self.has_names = nw.dependencies.is_into_dataframe(X)
        if self.has_names:
            if repeated := [name for name, n in Counter(_labels(X)).items() if n > 1]:
                raise ValueError(f"X has several columns named {repeated[0]!r}.")
            self._data: Any = nw.from_native(X, eager_only=True)
            self.names = list(self._data.columns)
            if 0 in self._data.shape:
                raise ValueError(f"X needs a row and a column, but has shape {self._data.shape}.")
        elif hasattr(X, "collect") or hasattr(X, "compute"):
            raise TypeError(f"X is a lazy {type(X).__name__}. Collect or compute it first.")
        else:
            self._data = _as_array(X)
            self.names = list(range(self._data.shape[1]))
        self.n_rows = len(self._data)

    def columns(self) -> list[Column]:
        return [self._read(name) for name in self.names]

    def matching(self, fields: Sequence[Field], by_name: bool, reader: str) -> list[Column]:
        """Read the columns that stand for the fitted `fields`. By name, others are passed over."""
        names = [field.name for field in fields]
        if by_name and self.has_names:
            present = set(self.names)
            if absent := [name for name in names if name not in present]:
                raise ValueError(f"X lacks columns that {reader} was fitted with: {absent}.")
        elif len(self.names) != len(fields):
            raise ValueError(
                f"X has {len(self.names)} features, but {reader} is expecting {len(fields)} "
                "features as input."
            )
        else:
            if by_name and isinstance(names[0], str):
                warnings.warn(
                    f"X does not have valid feature names, but {reader} was fitted with feature "
                    "names. They are matched by position.",
                    stacklevel=4,
                )
            names = self.names
        return [self._as(field, name) for field, name in zip(fields, names, strict=True)]

    def _as(self, fitted: Field, name: Any) -> Column:
        found, values = self._read(name, fitted.zone) if fitted.kind != EMPTY else (fitted, None)
        if found.kind == EMPTY or values is None:
            missing = np.array(NO_CATEGORY, object) if fitted.kind == CATEGORY else np.nan
            return Column(fitted, np.full(self.n_rows, missing))
        if found.kind != fitted.kind or found.zone != fitted.zone:
            raise ValueError(
                f"The column {fitted.name!r} held {_describe(fitted)} in fit, but now holds "
                f"{_describe(found)}."
            )
        return Column(fitted, values)

    def _read(self, name: Any, zone: str | None = None) -> Column:
        try:
            if self.has_names:
                kind, zone, values = _read_series(self._data.get_column(name), zone)
            else:
                kind, zone, values = _read_array(self._data[:, name], zone)
            if kind != CATEGORY and np.isinf(values).any():
                raise ValueError("it holds infinity. Make that a number, or a missing value")
        except (OverflowError, TypeError, ValueError) as error:
            kind_of_error = TypeError if isinstance(error, TypeError) else ValueError
            raise kind_of_error(f"In the column {name!r} of X: {error}.") from None
        if ((values == NO_CATEGORY) if kind == CATEGORY else np.isnan(values)).all():
            return Column(Field(name, EMPTY), np.full(self.n_rows, np.nan))
        return Column(Field(name, kind, zone), values)


def _labels(frame: Any) -> Collection[Any]:
    return getattr(frame, "column_names", None) or frame.columns


def _describe(field: Field) -> str:
    if field.kind != DATE:
        return field.kind
    return f"dates {'with' if field.zone else 'without'} a time zone"


def _as_array(X: Any) -> NDArray[Any]:
    return check_array(unmasked(X), dtype=None, ensure_all_finite=False, input_name="X")


def unmasked(values: Any) -> Any:
    """Keep what NumPy would lose in making an array: a mask, and numbers or NaN beside text."""
    if np.ma.isMaskedArray(values):
        values = values.tolist()
    return np.array(values, object) if isinstance(values, list | tuple) else values


Reading = tuple[str, str | None, NDArray[Any]]  # a kind, a time zone and values


def _read_series(series: Any, zone: str | None) -> Reading:
    dtype = series.dtype
    if dtype.is_numeric() or dtype == nw.Boolean:
        return NUMBER, None, series.cast(nw.Float64).to_numpy().astype(float, copy=False)
    if dtype == nw.Datetime and dtype.time_zone:
        offset = _fixed_offset(zone := zone or dtype.time_zone)
        local = series.dt.convert_time_zone(zone if offset is None else "UTC")
        seconds = _seconds(local.dt.replace_time_zone(None).to_numpy())
        return DATE, zone, seconds + (offset.utcoffset(None).total_seconds() if offset else 0)
    if dtype in (nw.Datetime, nw.Duration):
        return _read_array(series.to_numpy(), None)
    if hasattr(getattr(series.to_native(), "array", None), "to_timestamp"):  # pandas' periods
        return _read_array(series.to_native().array.to_timestamp().to_numpy(), None)
    values = np.fromiter(series.to_list(), object, len(series))
    values[series.is_null().to_numpy()] = None
    if dtype in (nw.Categorical, nw.Enum):  # pandas' objects pass for text on their first rows
        return CATEGORY, None, _as_text(values)
    return _read_array(values, zone)


def _read_array(values: NDArray[Any], zone: str | None) -> Reading:
    if values.dtype.kind in "biuf":
        return NUMBER, None, values.astype(float)
    if values.dtype.kind in "Mm":
        return DATE if values.dtype.kind == "M" else DURATION, None, _seconds(values)
    values = values.astype(object)
    values[is_missing(values)] = None
    examples = {_kind_of(cls): value for cls, value in _by_type(values).items()}
    if len(examples) > 1:
        found = " and ".join(f"{kind} such as {value!r}" for kind, value in examples.items())
        raise ValueError(f"it mixes {found}. Convert it to one kind, with None for what is missing")
    kind = next(iter(examples), CATEGORY)
    if kind == CATEGORY:
        return kind, None, _as_text(values)
    if kind == DATE:
        return _read_dates(values, zone)
    if kind == DURATION:
        return kind, None, _seconds(np.fromiter(map(_elapsed, values), "timedelta64[us]"))
    return kind, None, values.astype(float)


def is_missing(values: NDArray[Any]) -> NDArray[np.bool_]:
    """Find None, NaN, NaT and pandas' NA."""

    def is_absent(value: Any) -> bool:
        if isinstance(value, _CAN_BE_NAN):
            return bool(value != value)
        return value is None or type(value).__name__ == "NAType"

    if values.dtype != object:
        return values != values
    return np.fromiter(map(is_absent, values.flat), bool).reshape(values.shape)


def _by_type(values: NDArray[Any]) -> dict[type, Any]:
    """Give an example of each type of object that is not missing."""
    examples = dict(zip(map(type, values), values, strict=True))
    return {cls: value for cls, value in examples.items() if value is not None}


def _kind_of(cls: type) -> str:
    for types, kind in _KINDS_OF_TYPES:
        if issubclass(cls, types):
            return kind
    if issubclass(cls, Collection | complex):
        raise TypeError(
            f"it holds a {cls.__name__}, but each argument must be a string, a number or a date"
        )
    return CATEGORY


def _as_text(values: NDArray[Any]) -> NDArray[Any]:
    """Name each category. A missing value turns whole numbers into floats, so 1.0 is named as 1."""

    def name(value: Any) -> str:
        if isinstance(value, float) and value.is_integer():
            return str(int(value))
        return NO_CATEGORY if value is None or value != value else str(value)

    names = {value: name(value) for value in set(values)}
    return np.fromiter(map(names.get, values), object, len(values))


def _elapsed(value: Any) -> Any:
    """Count a time of day from midnight."""
    if not isinstance(value, datetime.time):
        return value
    first = datetime.datetime.min
    return datetime.datetime.combine(first, value, None) - first


def _seconds(times: NDArray[Any]) -> NDArray[np.float64]:
    return (times - np.datetime64(0, "s") if times.dtype.kind == "M" else times) / _SECOND


def _fixed_offset(zone: str) -> Any:
    """Read a zone such as pandas' ``UTC+02:00``, which other libraries do not know."""
    match = re.fullmatch(r"(?:UTC)?([+-]\d\d:\d\d)", zone)
    return datetime.datetime.strptime(match[1], "%z").tzinfo if match else None


def _clock(zone: str) -> Any:
    if zone == "UTC":  # Windows has no database of zones, unless tzdata is installed
        return datetime.UTC
    return _fixed_offset(zone) or zoneinfo.ZoneInfo(zone)


def _read_dates(values: NDArray[Any], zone: str | None) -> Reading:
    """Read Python's dates. Each may have a zone of its own, so by default those are read in UTC."""
    are_aware = {getattr(x, "tzinfo", None) is not None for x in values if x is not None}
    if len(are_aware) > 1:
        raise ValueError("it mixes dates with and without a time zone")
    if are_aware == {True}:
        clock = _clock(zone := zone or "UTC")
        local = (x and x.astimezone(clock).replace(tzinfo=None) for x in values)
        return DATE, zone, _seconds(np.fromiter(local, "datetime64[us]"))
    return DATE, None, _seconds(values.astype("datetime64[us]"))
