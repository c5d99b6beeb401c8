"""Naming a cell by its value, so that every way of holding one category gives one name."""

import datetime
import decimal
import itertools
import numbers
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

MISSING = ""  # as in a CSV file, empty text is a missing value
TRUTHS = {"true": "1", "false": "0"}  # which `read_csv` takes for booleans, in any case

_CAN_BE_NAN = float, np.generic, decimal.Decimal, datetime.datetime
_NAMED_BY_VALUE = {str, int, float, type(None)}  # unlike True, which equals 1
_LONGEST_NUMERAL = 40  # characters, and the largest exponent


def is_absent(value: Any) -> bool:
    """Recognise None, NaN, NaT and pandas' NA."""
    if isinstance(value, _CAN_BE_NAN):
        return bool(value != value)
    return value is None or type(value).__name__ == "NAType"


def is_missing(values: NDArray[Any]) -> NDArray[np.bool_]:
    """Find such values in an array of any type."""
    if values.dtype != object:
        return values != values
    return np.fromiter(map(is_absent, values.flat), bool).reshape(values.shape)


def name_of(value: Any) -> str:
    """Name a value. Equal values get equal names: 2 and 2.0, or a date and its midnight."""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace").strip()
    if is_absent(value):
        return MISSING
    if isinstance(value, bool | np.bool_):
        return str(value)
    if isinstance(value, datetime.date | np.datetime64 | datetime.timedelta | np.timedelta64):
        return _name_of_time(value)
    if isinstance(value, numbers.Real | decimal.Decimal):
        is_whole = abs(value) < np.inf and value == int(value)  # type: ignore[operator, arg-type]
        return str(int(value)) if is_whole else repr(float(value))  # type: ignore[arg-type]
    if isinstance(value, tuple):
        return f"({', '.join(map(name_of, value))})"
    if hasattr(value, "closed_left"):  # pandas' Interval, whose ends a missing value makes floats
        opening, closing = "(["[value.closed_left], ")]"[value.closed_right]
        return f"{opening}{name_of(value.left)}, {name_of(value.right)}{closing}"
    prints_address = (
        type(value).__str__ is object.__str__ and type(value).__repr__ is object.__repr__
    )
    if prints_address or isinstance(value, Collection | complex):
        raise TypeError(
            f"it holds a {type(value).__name__}, but each argument must be a string, a number or "
            "a date"
        )
    return str(value)


def _name_of_time(value: Any) -> str:
    import pandas as pd

    if isinstance(value, datetime.timedelta | np.timedelta64):
        return str(pd.Timedelta(value))
    moment = pd.Timestamp(value)
    return str(moment.tz_convert("UTC") if moment.tz else moment).removesuffix(" 00:00:00")


def printed_name(value: Any) -> str:
    """Name a value as models of format 1 do: by its printed form, and 1.0 as 1."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return MISSING if is_absent(value) else str(value)


def loosened(name: str) -> str:
    """Remove what two files may differ in: case, repeated spaces, and how a number is written.

    `read_csv` makes 2134 of ``02134`` unless the column also holds a word.
    """
    name = " ".join(name.casefold().split())
    name = TRUTHS.get(name, name)
    if not name[-1:].isdigit() or len(name) > _LONGEST_NUMERAL:
        return name
    try:
        number = decimal.Decimal(name)
    except decimal.InvalidOperation:
        return name
    if not number.is_finite() or abs(number.adjusted()) > _LONGEST_NUMERAL:
        return name
    # Seven digits are what a float32 and a float64 of one number share.
    return str(int(number)) if number == int(number) else f"{float(number):.7g}"


def names_of(values: NDArray[Any], name: Any = name_of) -> NDArray[Any]:
    """Name each of an array's objects."""
    if len(values) > 1 and set(map(type, values)) <= _NAMED_BY_VALUE:
        return mapped(name, values, object)
    return np.fromiter(map(name, values), object, len(values))


def mapped(function: Callable[[Any], Any], values: NDArray[Any], dtype: Any) -> NDArray[Any]:
    """Apply a function to an array of objects, calling it once for each different one."""
    listed = values.tolist()
    if len(listed) == 1:
        return np.array([function(listed[0])], dtype)
    results = {value: function(value) for value in set(listed)}
    return np.fromiter(map(results.__getitem__, listed), dtype, len(listed))


def distinct(names: NDArray[Any]) -> tuple[list[str], NDArray[np.intp]]:
    """List the different names in the order of their first rows, with each row's place there."""
    places = dict(zip(dict.fromkeys(names.tolist()), itertools.count()))
    return list(places), mapped(places.__getitem__, names, np.intp)
