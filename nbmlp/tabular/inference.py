"""Deciding what a column of text holds: numbers, dates, codes or words."""

from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbmlp.tabular import written_dates, written_numbers
from nbmlp.tabular.fields import BOTH, CATEGORY, DATE, DURATION, FEW, NUMBER, TEXT, Field
from nbmlp.tabular.names import MISSING
from nbmlp.tabular.written_numbers import Notation, has_digit

IDENTIFIER = "it is an identifier"

_NEARLY_ALL = 0.9
_COMMON = 0.05  # of the rows: words that fill so many are categories, and no accident
_MOST_UNITS = 5  # with more, such as streets' names after house numbers, the column is text
_MOST_DIGITS = 15  # that float64 holds exactly
_SAMPLE = 200  # texts, which rule out most kinds quickly


class _Texts:
    """A column's different texts, commonest first. Marks such as ``?`` are set apart."""

    def __init__(self, names: NDArray[Any]) -> None:
        counted = Counter(names)
        counted.pop(MISSING, None)
        self.marks = [text for text in counted if not any(map(str.isalnum, text))]
        for mark in self.marks:
            del counted[mark]
        self.texts = [text for text, _ in counted.most_common()]
        self.counts = np.array([counted[text] for text in self.texts])
        self.are_few = len(counted) <= min(FEW, counted.total() / 3)
        self.sample = self.texts[:: 1 + len(counted) // _SAMPLE]

    def where(self, mask: NDArray[np.bool_]) -> list[str]:
        return [self.texts[place] for place in np.flatnonzero(mask)]

    def share(self, mask: NDArray[np.bool_]) -> float:
        """Give the share of the rows that hold some of the texts."""
        return float(self.counts[mask].sum() / self.counts.sum())

    def are_most(self, mask: NDArray[np.bool_]) -> bool:
        return float(mask.mean()) > 0.5 or self.share(mask) >= _NEARLY_ALL

    def strays(self, is_read: NDArray[np.bool_]) -> tuple[str, ...]:
        return tuple((self.marks + self.where(~is_read))[:FEW])

    def are_accidents(self, mask: NDArray[np.bool_]) -> bool:
        return int(mask.sum()) <= max(3, len(mask) / 100) and self.share(mask) < 4 * _COMMON


def field_of(label: Any, names: NDArray[Any]) -> Field:
    """Choose how to read a column, given the name of each cell. Raise ValueError if in doubt."""
    column = _Texts(names)
    if column.texts:
        for read in _as_numbers, _as_dates, _as_durations:
            if field := read(label, column):
                return field
    return Field(label, TEXT)


def _as_dates(label: Any, column: _Texts) -> Field | None:
    if (
        np.isnan(written_dates.parse(column.sample, written_dates.EITHER).clock).mean()
        < _NEARLY_ALL
    ):
        moments = written_dates.parse(column.texts, written_dates.EITHER)
        is_read = ~np.isnan(moments.clock)
        is_numbered = np.array([has_digit(text) for text in column.texts])
        if column.are_most(is_read) and _are_nearly_all(column, is_read, is_numbered):
            order = written_dates.find_order(column.where(is_read), moments.clock[is_read])
            return Field(label, DATE, moments.zone, (order,), column.strays(is_read))
    if not column.are_few and all(map(written_dates.looks_like_timestamp, column.sample)):
        raise ValueError(
            f"pandas cannot read {column.sample[0]!r} as a date. {written_dates.REMEDY}"
        )
    return None


def _are_nearly_all(column: _Texts, is_read: NDArray[np.bool_], among: NDArray[np.bool_]) -> bool:
    return column.are_accidents(among & ~is_read) or float(is_read[among].mean()) >= _NEARLY_ALL


def _as_durations(label: Any, column: _Texts) -> Field | None:
    if column.are_few or not any(":" in text for text in column.sample):  # as in 16:9
        return None
    is_read = ~np.isnan(written_dates.parse_durations(column.texts))
    if is_read.mean() < _NEARLY_ALL:
        return None
    forms = {text.count(":"): text for text in column.where(is_read)}
    if len(forms) > 1:
        raise ValueError(
            f"it has {forms[2]!r}, so {forms[1]!r} may begin with hours or with minutes. Convert "
            "it with pandas.to_timedelta"
        )
    return Field(label, DURATION, strays=column.strays(is_read))


def _as_numbers(label: Any, column: _Texts) -> Field | None:
    quick = written_numbers.parse(column.sample, written_numbers.find_notation(column.sample))
    if np.isnan(quick).all() and not written_numbers.are_quantities(column.sample).any():
        return None
    notation = written_numbers.find_notation(column.texts)
    values = written_numbers.parse(column.texts, notation)
    is_read = ~np.isnan(values)
    if notation != Notation() or not is_read.all():
        is_read &= _check_one_unit(column, notation, values)
    if not is_read.any() or not column.are_most(is_read):
        return None
    if notation.after and not _are_nearly_all(column, is_read, np.ones_like(is_read)):
        return None  # such as the numbers of houses, most of which are in one street
    numerals = column.where(is_read)
    is_whole = bool((values[is_read] == np.round(values[is_read])).all())
    has_prefix = notation.before and not written_numbers.is_currency(notation.before)
    are_serial = is_whole and np.ptp(values[is_read]) < 4 * len(numerals)
    if has_prefix and (are_serial or column.are_few or " " not in numerals[0]):
        return None  # "shop 12" and "SKU-8071", unlike "USD 1,250"
    if is_whole and _are_codes(numerals):
        return Field(label, CATEGORY)
    written_numbers.check_one_reading(numerals, notation)
    field = Field(label, NUMBER, None, tuple(notation), column.strays(is_read))
    if has_prefix and is_whole and not notation.thousands:
        return field._replace(kind=BOTH)
    if column.share(~is_read) >= _COMMON and (column.are_few or (~is_read).sum() > 1):
        return field._replace(kind=BOTH)
    # With nothing that `read_csv` would stumble on, whole numbers are text by the user's choice.
    if field.strays or notation != Notation() or not is_whole or not all(map(has_digit, numerals)):
        return field
    if column.counts.max() == 1 and len(values) > FEW and are_serial:
        return field._replace(dropped=IDENTIFIER)
    return field._replace(kind=BOTH) if column.counts.mean() >= 2 else field


def _check_one_unit(column: _Texts, notation: Notation, values: NDArray[np.float64]) -> Any:
    """Refuse amounts in several units or notations, and return a mask of those to read."""
    units = [written_numbers.unit_of(text) for text in column.texts]
    is_read = ~np.isnan(values)
    is_own = is_read & ((values == 0) | [unit == notation[2:] for unit in units])
    if notation == Notation():
        is_own = is_read
    is_other = written_numbers.are_quantities(column.texts) & ~is_own
    if column.are_few or not is_other.any() or column.are_accidents(is_other):
        return is_read if not column.are_few else is_own | column.are_accidents(is_other)
    found = Counter(unit for unit, other in zip(units, is_other, strict=True) if other)
    n_usual = is_own.sum() + sum(count for _, count in found.most_common(_MOST_UNITS - 1))
    if n_usual >= _NEARLY_ALL * len(units) and is_own.any():
        raise ValueError(
            f"it mixes units or notations, as in {column.where(is_own)[0]!r} and "
            f"{column.where(is_other)[0]!r}. Convert it to numbers in one unit, or type it as "
            "categorical"
        )
    return is_own


def _are_codes(numerals: list[str]) -> bool:
    """Recognise digits that a number would not keep, by leading zeros or their length."""
    digits = [numeral for numeral in numerals if numeral.isdecimal()]
    n_codes = sum(len(each) > _MOST_DIGITS or each != str(int(each)) for each in digits)
    return n_codes > (0 if len(set(map(len, digits))) == 1 else max(1, len(numerals) / 100))
