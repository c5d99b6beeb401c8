"""Reading a table's columns: afresh in `fit`, and afterwards as `fit` read them."""

import contextlib
import datetime
import decimal
import numbers
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbmlp.tabular import dates, inference, names, written_dates, written_numbers
from nbmlp.tabular.fields import (
    BOTH,
    CATEGORY,
    DATE,
    DURATION,
    EMPTY,
    EXPOSURE,
    NAMED_KINDS,
    NUMBER,
    NUMERIC_KINDS,
    PRINTED,
    TEXT,
    Column,
    Field,
)
from nbmlp.tabular.table import Cells, Table
from nbmlp.training.warning import warn

Array = NDArray[np.float64]

LARGE_BATCH = 50  # rows, of which a majority that cannot be read is no accident
_PLAIN_NUMBERS = {float, int, bool, *(np.dtype(code).type for code in "?bhilqBHILQefd")}
_KINDS_OF_TYPES = (
    ((datetime.timedelta, np.timedelta64, datetime.time), DURATION),  # NumPy's is an integer too
    ((numbers.Real, decimal.Decimal, np.bool_), NUMBER),
    ((datetime.date, np.datetime64), DATE),
)


def read_afresh(table: Table, rows: Any) -> list[Column]:
    """Decide how to read each column from some of its rows, and read those."""
    floats, columns = table.floats(range(len(table.labels))), []
    for position, label in enumerate(table.labels):
        with _blaming(label):
            cells = Cells(floats[position]) if position in floats else table.cells(position)
            cells = _take(cells, rows)
            columns.append(_read(_field_of(label, cells), cells, is_fit=True))
    return columns


def read_as(fields: Sequence[Field], table: Table, by_label: bool, reader: str) -> list[Column]:
    """Read the columns that a fitted model uses. No cell's reading depends on another."""
    positions = table.positions([field.label for field in fields], by_label, reader)
    pairs = zip(fields, positions, strict=True)
    used = [(field, position) for field, position in pairs if field.dropped in ("", EXPOSURE)]
    if (few := table.few_rows()) is not None:
        columns = _read_plain(used, few)
    else:
        floats = table.floats([position for field, position in used if field.kind == NUMBER])
        columns = {p: Column(field, floats[p]) for field, p in used if p in floats}
        if np.isinf(list(floats.values())).any():
            columns = {}  # so that the error names the column
    for field, position in used:
        if position not in columns:
            with _blaming(field.label):
                columns[position] = _read(field, table.cells(position), is_fit=False)
    return [columns[position] for _, position in used]


def _read_plain(used: list[tuple[Field, int]], cells: list[tuple[Any, ...]]) -> dict[int, Column]:
    """Read the columns of a few rows that hold only plain finite numbers, or only text."""
    columns, numeric = {}, []
    for field, position in used:
        values = cells[position]
        if field.kind == NUMBER and _PLAIN_NUMBERS.issuperset(map(type, values)):
            numeric.append((field, position))
        elif field.kind in (CATEGORY, TEXT) and {str}.issuperset(map(type, values)):
            columns[position] = Column(field, None, np.array([*map(names.name_of, values)], object))
    try:
        floats = np.array([cells[position] for _, position in numeric], float)
    except OverflowError:
        return columns
    if not np.count_nonzero(np.isinf(floats)):
        for (field, position), values in zip(numeric, floats, strict=True):
            columns[position] = Column(field, values)
    return columns


@contextlib.contextmanager
def _blaming(label: Any) -> Iterator[None]:
    try:
        yield
    except (OverflowError, TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"In the column {label!r} of X: {error}.") from None


def _take(cells: Cells, rows: Any) -> Cells:
    values = cells.values
    if isinstance(values, dates.Moments):
        offsets = None if values.offsets is None else values.offsets[rows]
        return Cells(dates.Moments(values.clock[rows], offsets, values.zone))
    return cells._replace(values=values[rows])


def _field_of(label: Any, cells: Cells) -> Field:
    values = cells.values
    if isinstance(values, dates.Moments):
        return Field(label, DATE, values.zone)
    if cells.is_categorical:
        return Field(label, CATEGORY)
    if values.dtype != object:
        return Field(label, DURATION if values.dtype.kind == "m" else NUMBER)
    kinds = _kinds_of_cells(values)
    typed = {kind: values[kinds == kind][0] for kind in sorted(set(kinds) - {EMPTY, TEXT})}
    if len(typed) > 1:
        found = " and ".join(f"{kind} such as {value!r}" for kind, value in typed.items())
        raise ValueError(f"it mixes {found}. Convert it to one kind, with None for what is missing")
    if not typed:
        return inference.field_of(label, names.names_of(values))
    (kind,) = typed
    zone = dates.from_objects(values[kinds == kind]).zone if kind == DATE else None
    if TEXT not in kinds:
        return Field(label, kind, zone)
    field = inference.field_of(label, names.names_of(values))  # as a spreadsheet mixes them
    return field._replace(zone=zone) if zone and field.kind == DATE else field


def _kinds_of_cells(values: NDArray[Any]) -> NDArray[Any]:
    """Give each object's kind: `EMPTY` if it is missing, and `TEXT` if it is no number or time."""
    by_type = {cls: _kind_of_type(cls) for cls in set(map(type, values))}
    kinds = np.array([by_type[type(value)] for value in values], object)
    kinds[names.is_missing(values)] = EMPTY
    return kinds


def _kind_of_type(cls: type) -> str:
    if cls.__name__ == "Period":  # pandas'
        return DATE
    return next((kind for types, kind in _KINDS_OF_TYPES if issubclass(cls, types)), TEXT)


def _read(field: Field, cells: Cells, is_fit: bool) -> Column:
    values, column = cells.values, Column(field)
    if field.kind in NAMED_KINDS:
        name = names.printed_name if field.kind == PRINTED else names.name_of
        column = column._replace(names=names.names_of(_as_objects(values), name))
    if field.kind in NUMERIC_KINDS:
        column = column._replace(numbers=_as_numbers(field, values, is_fit))
    return column


def _as_objects(values: NDArray[Any] | dates.Moments) -> NDArray[Any]:
    if not isinstance(values, dates.Moments):
        return np.fromiter(values, object) if values.dtype.kind == "m" else values.astype(object)
    import pandas as pd

    utc = np.round(values.on_clock_of("UTC") * 1e6).astype("datetime64[us]")
    return pd.DatetimeIndex(utc, tz=values.zone and "UTC").astype(object).to_numpy()


def _as_numbers(field: Field, values: NDArray[Any] | dates.Moments, is_fit: bool) -> Array:
    """Read numbers, or dates and durations as seconds."""
    if isinstance(values, dates.Moments):
        result = _on_fitted_clock(field, values)
    elif values.dtype.kind == "m":
        result = _checked(field, DURATION, dates.seconds(values))
    elif values.dtype != object:
        result = _checked(field, NUMBER, values.astype(float, copy=False))
    else:
        result, kinds = np.full(len(values), np.nan), _kinds_of_cells(values)
        for kind in sorted(set(kinds) - {EMPTY}):
            rows = kinds == kind
            result[rows] = _from_objects(field, kind, values[rows])
        if not is_fit and field.kind != BOTH:
            unread = names.names_of(values[np.isnan(result) & (kinds == TEXT)])
            _check_unread(field, unread.tolist(), len(values))
    if np.isinf(result).any():
        raise ValueError("it holds infinity. Make that a number, or a missing value")
    return result


def _from_objects(field: Field, kind: str, values: NDArray[Any]) -> Array:
    if kind == DATE:
        return _on_fitted_clock(field, dates.from_objects(values))
    if kind == DURATION:
        return _checked(field, kind, np.fromiter(map(dates.elapsed, values), float))
    if kind == NUMBER:
        return _checked(field, kind, values.astype(float))
    texts, codes = names.distinct(names.names_of(values))
    if field.kind == DATE:
        moments = written_dates.parse(texts, *field.notation or [written_dates.ISO])
        return _on_fitted_clock(field, moments)[codes]
    if field.kind == DURATION:
        return written_dates.parse_durations(texts)[codes]
    return written_numbers.parse(texts, written_numbers.Notation(*field.notation))[codes]


def _on_fitted_clock(field: Field, moments: dates.Moments) -> Array:
    clock = _checked(field, DATE, moments.clock)
    if bool(moments.zone) != bool(field.zone) and not np.isnan(clock).all():
        was, now = ("with", "without") if field.zone else ("without", "with")
        raise ValueError(f"it held dates {was} a time zone in fit, but now holds dates {now} one")
    return moments.on_clock_of(field.zone)


def _checked(field: Field, kind: str, values: Array) -> Array:
    """Refuse values of another kind than the field's. Missing ones have no kind."""
    if kind != (NUMBER if field.kind == BOTH else field.kind) and not np.isnan(values).all():
        raise ValueError(f"it held {field.kind} in fit, but now holds {kind}")
    return values


def _check_unread(field: Field, texts: list[str], n_rows: int) -> None:
    """Let stray cells count as missing, but not a column in another form than it had in `fit`."""
    texts = [text for text in texts if text != names.MISSING and text not in field.strays]
    different = list(dict.fromkeys(texts))
    if field.kind == NUMBER:
        is_value = written_numbers.are_quantities(different)
    else:
        is_value = np.array(
            [text[0] != "#" and written_numbers.has_digit(text) for text in different]
        )
    values = {text for text, is_one in zip(different, is_value, strict=True) if is_one}
    others = [text for text in texts if text in values]
    are_most = len(texts) > n_rows / 2
    if len(others) > n_rows / 20 or (are_most and len(different) > 2):
        raise ValueError(
            f"it held {field.kind} in fit, but {(others or texts)[0]!r} cannot be read as those "
            f"were. Convert it to {field.kind}, with None for what is missing"
        )
    if are_most and n_rows >= LARGE_BATCH:
        warn(
            f"Most of the column {field.label!r} holds text such as {texts[0]!r} in place of "
            f"{field.kind}, and counts as missing.",
        )
