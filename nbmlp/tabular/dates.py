"""Dates as seconds on a column's own clock, and their places in the calendar."""

import datetime
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbmlp.tabular.names import is_absent

Array = NDArray[np.float64]

OWN_CLOCKS = "own"  # the zone of a column whose values have different ones
DAY = 86_400  # seconds
CYCLES = {"year": 365 * DAY, "month": 30 * DAY, "week": 7 * DAY, "day": DAY}
_LEAST_TURNS = 1.5  # of a cycle, for it to be told from a trend


class Moments(NamedTuple):
    """Dates, with NaN for a missing one.

    Attributes
    ----------
    clock : ndarray
        What each one's own clock shows, as seconds since 1970.
    offsets : ndarray or None
        The seconds by which that is ahead of UTC, if the dates have a time zone.
    zone : str or None
        A name such as "Asia/Tokyo" or "-03:30", or `OWN_CLOCKS`.
    """

    clock: Array
    offsets: Array | None = None
    zone: str | None = None

    def on_clock_of(self, zone: str | None) -> Array:
        """Convert dates that have a time zone to another."""
        if self.offsets is None or zone in (self.zone, OWN_CLOCKS, None):
            return self.clock
        microseconds = np.round((self.clock - self.offsets) * 1e6)
        return from_utc(microseconds.astype("datetime64[us]"), str(zone)).clock


def seconds(times: NDArray[Any]) -> Array:
    """Count NumPy's dates from 1970, or measure its durations."""
    since = times - np.datetime64(0, "s") if times.dtype.kind == "M" else times
    return since / np.timedelta64(1, "s")


def from_utc(times: NDArray[Any], zone: str) -> Moments:
    """Read NumPy's dates, which are in UTC, in a named zone."""
    import pandas as pd

    return from_zoned(pd.DatetimeIndex(times, tz="UTC").tz_convert(zone))


def from_zoned(index: Any) -> Moments:
    """Read a pandas index that has a time zone."""
    clock, utc = (
        seconds(times.to_numpy()) for times in (index.tz_localize(None), index.tz_convert(None))
    )
    return Moments(clock, np.round(clock - utc), _zone_name(index.tz))


def from_objects(values: NDArray[Any]) -> Moments:
    """Read the dates and periods of Python, NumPy and pandas."""
    clock, offsets = np.full((2, len(values)), np.nan)
    zones = {}  # by id, since dateutil's cannot be hashed
    for row, value in enumerate(values):
        if is_absent(value):
            continue
        value = value.start_time if hasattr(value, "start_time") else value
        if (zone := getattr(value, "tzinfo", None)) is not None:
            offsets[row], zones[id(zone)] = value.utcoffset().total_seconds(), zone
            value = value.replace(tzinfo=None)
        clock[row] = seconds(np.array(value, "datetime64[us]"))
    return with_offsets(clock, offsets, {_zone_name(zone) for zone in zones.values()})


def with_offsets(clock: Array, offsets: Array, zones: set[str]) -> Moments:
    """Gather dates that each have their own offset, which is NaN for one without a time zone."""
    if not zones:
        return Moments(clock)
    if (np.isnan(offsets) & ~np.isnan(clock)).any():
        raise ValueError("it mixes dates with and without a time zone. Convert it to one kind")
    return Moments(clock, offsets, zones.pop() if len(zones) == 1 else OWN_CLOCKS)


def _zone_name(zone: Any) -> str:
    """Name a zone of zoneinfo, pytz, dateutil or a fixed offset, as pandas can find it again."""
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):
        return str(name)
    if (offset := zone.utcoffset(None)) is not None:
        return offset_name(offset.total_seconds())
    _, is_file, name = repr(zone).partition("zoneinfo/")  # dateutil 2 tells only its file
    return name.removesuffix("')") if is_file else OWN_CLOCKS


def offset_name(offset: float) -> str:
    """Name the zone that is so many seconds ahead of UTC."""
    return str(datetime.timezone(datetime.timedelta(minutes=offset // 60)))


def elapsed(value: Any) -> float:
    """Measure a duration in seconds, or count a time of day from midnight."""
    if is_absent(value):
        return np.nan
    if isinstance(value, datetime.time):
        first = datetime.datetime.min
        value = datetime.datetime.combine(first, value, None) - first
    return float(seconds(np.array(value, "timedelta64[us]")))


def repeating_cycles(clock: Array) -> tuple[str, ...]:
    """Name the cycles that the dates pass through often enough to be learned from.

    A cycle that is seen once rises with the trend, and would take the trend down when it restarts.
    """
    known = clock[~np.isnan(clock)]
    first, last = np.quantile(known, [0.02, 0.98]) if len(known) else (0, 0)  # less any placeholder
    return tuple(name for name, length in CYCLES.items() if last - first >= _LEAST_TURNS * length)


def place_in(cycle: str, clock: Array) -> Array:
    """Give each date's day of the year, month or week, or its second of the day."""
    is_known = ~np.isnan(clock)
    day, place = np.divmod(np.where(is_known, clock, 0), DAY)
    if cycle == "week":
        place = (day + 3) % 7  # day 0 was a Thursday
    elif cycle != "day":
        days = day.astype("datetime64[D]")
        place = (days - days.astype(f"datetime64[{cycle[0].upper()}]")).astype(float)
    return np.where(is_known, place, np.nan)
