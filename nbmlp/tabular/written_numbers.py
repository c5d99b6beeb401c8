"""Numbers that are held as text. pandas parses them, once their unit and grouping are removed."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbmlp.tabular.names import TRUTHS

Array = NDArray[np.float64]

REMEDY = "Convert it to numbers, as with read_csv's thousands= and decimal="

_MINUS = str.maketrans("\N{MINUS SIGN}\N{EN DASH}", "--")
_DIGITS = "0123456789"
_ENOUGH_GROUPED = 10  # values with three digits after each comma, to rule out a decimal comma


class Notation(NamedTuple):
    """How a column writes its numbers: ``$1,234.5`` has ``(",", ".", "$", "")``."""

    thousands: str = ""
    decimal: str = "."
    before: str = ""
    after: str = ""


_MARKS = ("", "."), (",", "."), (".", ","), (" ", ","), (" ", "."), ("'", ".")  # the usual first


def split(text: str) -> tuple[str, str, str]:
    """Part what comes before the digits, the digits with their sign, and what comes after."""
    text = " ".join(text.split()).translate(_MINUS)
    others = "".join(set(text).difference(_DIGITS))
    start, stop = len(text) - len(text.lstrip(others)), len(text.rstrip(others))
    if text[start - 1 : start] in (".", ",") and not text[start - 2 : start - 1].isalpha():  # .5
        start -= 1
    before = text[:start]
    sign = "-" if "-" in before else ""
    return before.replace("-", "").strip("+ "), sign + text[start:stop], text[stop:].strip(". ")


def unit_of(text: str) -> tuple[str, str]:
    before, _, after = split(text)
    return before.casefold(), after.casefold()


def parse(texts: Sequence[str], notation: Notation) -> Array:
    """Read texts as numbers, with NaN for those that are none. The unit may be left out."""
    import pandas as pd

    if notation == Notation():
        plain = [TRUTHS.get(text.lower(), text).translate(_MINUS) for text in texts]
    else:
        plain = [_plain(text, notation) for text in texts]
    return np.asarray(pd.to_numeric(np.array(plain, object), errors="coerce"), float)


def _plain(text: str, notation: Notation) -> str:
    """Rewrite a number as Python would write it, or give no text if it is in another notation."""
    before, digits, after = split(text)
    if (before.casefold(), after.casefold()) not in (("", ""), (notation.before, notation.after)):
        return ""
    whole, mark, fraction = digits.partition(notation.decimal)
    if notation.thousands and notation.thousands in whole:
        first, *groups = whole.lstrip("-").split(notation.thousands)
        lengths = [len(group) for group in groups]  # India's are 2, but for the last
        if first[:1] in "0" or len(first) > 3 or lengths[-1] != 3 or set(lengths) - {2, 3}:
            return ""
        whole = whole.replace(notation.thousands, "")
    return "" if "." in whole else whole + "." * bool(mark) + fraction


def find_notation(texts: Sequence[str]) -> Notation:
    """Find the notation that reads the most of some different texts."""
    is_read = ~np.isnan(parse(texts, Notation()))
    if not any(has_digit(text) for text, read in zip(texts, is_read, strict=True) if not read):
        return Notation()
    ((unit, _),) = Counter(unit_of(text) for text in texts if has_digit(text)).most_common(1)
    return max(_notations(texts, unit), key=lambda n: np.isfinite(parse(texts, n)).sum())


def _notations(texts: Sequence[str], unit: tuple[str, str]) -> list[Notation]:
    used = {" " if character.isspace() else character for character in set("".join(texts))}
    return [
        Notation(*marks, *unit)
        for marks in _MARKS
        if marks[0] in {"", *used} or marks == (".", ",")
    ]


def check_one_reading(texts: Sequence[str], notation: Notation) -> None:
    """Raise ValueError if the texts could as well be other numbers, as ``1,234`` beside ``950``.

    Readings that differ only by a factor give the same model.
    """
    values = parse(texts, notation)
    is_read = np.isfinite(values) & (values != 0)
    for other in _notations(texts, notation[2:]) if notation != Notation() else ():
        ratios = parse(texts, other)[is_read] / values[is_read]
        differs = ~np.isclose(ratios, 1)
        if np.isnan(ratios).any() or differs.all() or not differs.any():
            continue
        if notation.thousands != "," or differs.sum() < _ENOUGH_GROUPED:
            example = np.array(texts, object)[is_read][differs][0]
            raise ValueError(f"{example!r} may have a decimal mark, or one for thousands. {REMEDY}")


def has_digit(text: str) -> bool:
    return any(map(str.isdigit, text))


def is_currency(text: str) -> bool:
    return any(unicodedata.category(character) == "Sc" for character in text)


def are_quantities(texts: Sequence[str]) -> NDArray[np.bool_]:
    """Find the texts that are an amount in some notation and unit, unlike ``A12`` or ``12A``."""
    parts = [split(text) for text in texts]
    digits, is_number = [part[1] for part in parts], np.zeros(len(texts), bool)
    for notation in _notations(digits, ("", "")):
        is_number |= np.isfinite(parse(digits, notation))
    for row, (before, middle, after) in enumerate(parts):
        is_seat = after.isupper() and texts[row] == middle + after and after not in ("K", "M")
        is_money = is_currency(before) or (before.isupper() and texts[row][3:4] == " ")  # as USD
        is_number[row] &= (is_money or before in ("", "(")) and not is_seat and " " not in after
    return is_number
