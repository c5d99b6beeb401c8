"""Dates and times that are held as text. pandas parses them, in an order that the column sets."""

import re
import warnings
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from nbmlp.tabular import dates
from nbmlp.tabular.dates import Array, Moments

ISO, DAY_FIRST, MONTH_FIRST, EITHER = "ISO 8601", "day first", "month first", "either"
REMEDY = "Convert it with pandas.to_datetime and a format, or type it as categorical"

_YEARS = range(1700, 2200)
_LONGEST = 40  # characters in a date
_CENTURY = 75 * dates.CYCLES["year"]  # short years that span more have been split at the wrong one


def parse(texts: Sequence[str], order: str) -> Moments:
    """Read texts as dates, with NaN for those that are none. ISO 8601 is read in any `order`."""
    utc = _instants(texts, format="ISO8601")
    rest = np.flatnonzero(np.isnan(utc)) if order != ISO else np.empty(0, int)
    others = [texts[row] for row in rest.tolist()]
    # After a full year the month comes first, but pandas would swap those too.
    swaps = np.array([order == DAY_FIRST and not text[:4].isdigit() for text in others], bool)
    for day_first in False, True:
        rows = rest[swaps == day_first].tolist()
        utc[rows] = _instants([texts[row] for row in rows], format="mixed", dayfirst=day_first)
    offsets = np.full(len(texts), np.nan)
    for row in np.flatnonzero(~np.isnan(utc)).tolist():
        offsets[row] = _offset(texts[row])
    clock = utc + np.nan_to_num(offsets)
    if order != EITHER:  # pandas takes the order as a hint
        day_leads, month_leads = _orders_shown(others, clock[rest])
        clock[rest[month_leads if order == DAY_FIRST else day_leads]] = np.nan
    zones = set(map(dates.offset_name, np.unique(offsets[~np.isnan(offsets)])))
    return dates.with_offsets(clock, offsets, zones)


def _instants(texts: Sequence[str], **how: object) -> Array:
    import pandas as pd

    # pandas reads "now", "3 m" and "10-19" too, and takes what they lack from today or from year 1.
    whole = [text if _has_year(text) else None for text in texts]
    with warnings.catch_warnings(action="ignore"):  # of dates that are not in the order asked for
        found = pd.to_datetime(whole, errors="coerce", utc=True, **how)
    return dates.seconds(found.tz_convert(None).to_numpy())


def _numerals(text: str) -> list[str]:
    """List the runs of digits, but for those of a time of day and its offset."""
    return re.findall(r"\d+", re.sub(r"\d+:[\d:.]*( ?[+-][\d:]+)?", " ", text))


def _has_year(text: str) -> bool:
    """Tell whether there are enough fields for a date: three, or a full year and another."""
    numerals = _numerals(text) if len(text) <= _LONGEST else []
    n_fields = len(numerals) + any(map(str.isalpha, text))
    if any(len(numeral) in (4, 8) and int(numeral[:4]) in _YEARS for numeral in numerals):
        return n_fields >= 2
    return n_fields >= 3 and len(numerals[-1]) == 2 and max(map(len, numerals)) <= 4


def looks_like_timestamp(text: str) -> bool:
    return ":" in text and len(_numerals(text)) == 3 and _has_year(text)


def _orders_shown(
    texts: Sequence[str], clock: Array
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Find the dates that begin with a day above 12 and a month, and those with the reverse."""
    pairs = np.array([[*map(float, _numerals(text)), 0, 0][:2] for text in texts]).reshape(-1, 2)
    months = (
        1 + np.nan_to_num(clock).astype("datetime64[s]").astype("datetime64[M]").astype(int) % 12
    )
    days = 1 + dates.place_in("month", clock)
    shown = (days > 12) & (pairs.max(axis=1) == days) & (pairs.min(axis=1) == months)
    return shown & (pairs[:, 0] > 12), shown & (pairs[:, 0] <= 12)


def _offset(text: str) -> float:
    import pandas as pd

    if not text.partition(":")[2].strip("0123456789:., APMapm"):  # nothing follows the time
        return np.nan
    with warnings.catch_warnings(action="ignore"):
        offset = pd.Timestamp(text).utcoffset()
    return np.nan if offset is None else offset.total_seconds()


def find_order(texts: Sequence[str], clock: Array) -> str:
    """Find the one order that fits some dates, as read in `EITHER`, or raise ValueError."""
    rest = np.flatnonzero(np.isnan(_instants(texts, format="ISO8601")))
    if not len(rest):
        return ISO
    texts, clock = [texts[row] for row in rest.tolist()], clock[rest]
    day_leads, month_leads = _orders_shown(texts, clock)
    swapped = parse(texts[:200], DAY_FIRST).clock  # a month that is spelled out needs no order
    is_open = ~np.isnan(swapped) & (swapped != clock[:200])
    if is_open.any() and day_leads.any() and month_leads.any():
        examples = texts[day_leads.argmax()], texts[month_leads.argmax()]
        raise ValueError(f"it mixes dates such as {examples[0]!r} and {examples[1]!r}. {REMEDY}")
    if is_open.any() and not (day_leads | month_leads).any():
        doubt = "may have the day or the month first"
        raise ValueError(f"its dates, such as {texts[is_open.argmax()]!r}, {doubt}. {REMEDY}")
    if doubt := _doubt_about_years(list(map(_numerals, texts)), clock):
        raise ValueError(f"its dates, such as {texts[0]!r}, {doubt}. {REMEDY}")
    return DAY_FIRST if day_leads.sum() > month_leads.sum() else MONTH_FIRST


def _doubt_about_years(numerals: list[list[str]], clock: Array) -> str:
    """Say what is unclear about years of two digits, if anything is."""
    if any(len(numeral) > 2 for each in numerals for numeral in each):
        return ""
    firsts, lasts = ({int(each[end]) for each in numerals} for end in (0, -1))
    if max(firsts) > 12 and len(firsts) < 25 and min(lasts) >= 1 and max(lasts) <= 31:
        return "may begin with the year"
    return "do not show their century" if np.ptp(clock) > _CENTURY else ""


def parse_durations(texts: Sequence[str]) -> Array:
    """Read texts such as ``14:35``, ``2:35:10 PM`` and ``2 days 01:00:00`` as seconds."""
    import pandas as pd

    bare = [text if text[-1:].isdigit() else "" for text in texts]  # pandas would pass over "PM"
    padded = [{1: f"{text}:00", 2: text}.get(text.count(":")) for text in bare]
    result = dates.seconds(pd.to_timedelta(padded, errors="coerce").to_numpy())
    halves = [row for row, text in enumerate(texts) if text.lower().endswith(("am", "pm"))]
    result[halves] = _instants([f"1970-01-01 {texts[row]}" for row in halves], format="mixed")
    return result
