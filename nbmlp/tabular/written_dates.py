"""Dates and times that are held as text. pandas parses them, in an order that the column sets."""

import re
import warnings
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from nbmlp.tabular import dates
from nbmlp.tabular.dates import Array, Moments

ISO, DAY_FIRST, MONTH_FIRST = "ISO 8601", "day first", "month first"
REMEDY = "Convert it with pandas.to_datetime and a format, or type it as categorical"

_YEARS = range(1700, 2200)
_digit_groups = re.compile(r"\d+").findall


def parse(texts: Sequence[str], order: str) -> Moments:
    """Read texts as dates, with NaN for those that are none. ISO 8601 is read in any `order`."""
    utc = _instants(texts, format="ISO8601")
    if order != ISO:
        rest = np.flatnonzero(np.isnan(utc))
        others = [texts[row] for row in rest.tolist()]
        utc[rest] = _instants(others, format="mixed", dayfirst=order == DAY_FIRST)
    offsets = np.full(len(texts), np.nan)
    for row in np.flatnonzero(~np.isnan(utc)).tolist():
        offsets[row] = _offset(texts[row])
    zones = set(map(dates.offset_name, np.unique(offsets[~np.isnan(offsets)])))
    return dates.with_offsets(utc + np.nan_to_num(offsets), offsets, zones)


def _instants(texts: Sequence[str], **how: object) -> Array:
    import pandas as pd

    # pandas reads "now", "3 m" and "10-19" too, and takes what they lack from today or from year 1.
    whole = [text if _has_year(text) else None for text in texts]
    with warnings.catch_warnings(
        action="ignore"
    ):  # of each date that is not in the order asked for
        found = pd.to_datetime(whole, errors="coerce", utc=True, **how)
    return dates.seconds(found.tz_convert(None).to_numpy())


def _has_year(text: str) -> bool:
    """Tell whether there are enough fields for a date: three, or a full year and another."""
    before_minutes, has_time, _ = text.partition(":")
    groups = _digit_groups(before_minutes)[: -1 if has_time else None]
    n_fields = len(groups) + any(map(str.isalpha, before_minutes))
    if any(len(group) == 4 and int(group) in _YEARS for group in _digit_groups(text)):
        return n_fields >= 2
    return n_fields >= 3 and len(groups[-1]) == 2 and max(map(len, groups)) <= 4


def _offset(text: str) -> float:
    import pandas as pd

    if not text.partition(":")[2].strip("0123456789:., APMapm"):  # nothing follows the time
        return np.nan
    with warnings.catch_warnings(action="ignore"):
        offset = pd.Timestamp(text).utcoffset()
    return np.nan if offset is None else offset.total_seconds()


def find_order(texts: Sequence[str]) -> str:
    """Find the one order of day and month that fits every date, or raise ValueError."""
    texts = [
        t for t, iso in zip(texts, _instants(texts, format="ISO8601"), strict=True) if np.isnan(iso)
    ]
    clock = parse(texts, MONTH_FIRST).clock
    is_read = ~np.isnan(clock)
    if not is_read.any():
        return ISO
    texts, clock = [texts[row] for row in np.flatnonzero(is_read)], clock[is_read]
    day, first = (
        1 + dates.place_in("month", clock),
        np.array([int(_digit_groups(t)[0]) for t in texts]),
    )
    # Only a day above 12 shows where the day is. A month that is spelled out needs no order.
    is_open = parse(texts[:200], DAY_FIRST).clock != clock[:200]
    leads, follows = (day > 12) & (first == day), (day > 12) & (first <= 12)
    if is_open.any() and leads.any() and follows.any():
        examples = texts[leads.argmax()], texts[follows.argmax()]
        raise ValueError(f"it mixes dates such as {examples[0]!r} and {examples[1]!r}. {REMEDY}")
    if is_open.any() and not (day > 12).any():
        raise ValueError(
            f"its dates, such as {texts[is_open.argmax()]!r}, may have the day or the month first. "
            f"{REMEDY}"
        )
    if _may_begin_with_year(texts, first):
        raise ValueError(f"its dates, such as {texts[0]!r}, may begin with the year. {REMEDY}")
    return DAY_FIRST if leads.any() else MONTH_FIRST


def _may_begin_with_year(texts: Sequence[str], first: NDArray[np.int64]) -> bool:
    """Recognise short years that come first, as in 24/03/15: the last field varies like a day."""
    lasts = {groups[2] for groups in map(_digit_groups, texts) if len(groups) > 2}
    are_days = all(len(last) <= 2 and 1 <= int(last) <= 31 for last in lasts)
    return are_days and first.max() > 12 and len(lasts) > max(12, len(set(first)))


def parse_durations(texts: Sequence[str]) -> Array:
    """Read texts such as ``14:35``, ``14:35:10`` and ``2 days 01:00:00`` as seconds."""
    import pandas as pd

    padded = [{1: f"{text}:00", 2: text}.get(text.count(":")) for text in texts]
    return dates.seconds(pd.to_timedelta(padded, errors="coerce").to_numpy())
