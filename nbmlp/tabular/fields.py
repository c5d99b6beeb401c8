"""What a model remembers of how it read each column."""

from typing import Any, NamedTuple

from numpy.typing import NDArray

NUMBER, DATE, DURATION, EMPTY = "numbers", "dates", "durations", "nothing"
CATEGORY = "categories"
TEXT = "text"  # categories whose spelling may tell something too
BOTH = "numbers and categories"
PRINTED = "printed categories"  # those of a model of format 1, which match only exactly

NUMERIC_KINDS = frozenset({NUMBER, DATE, DURATION, BOTH})
NAMED_KINDS = frozenset({CATEGORY, TEXT, BOTH, PRINTED})
EXPOSURE = "it multiplies the prediction"  # why the exposure is no feature
FEW = 32  # categories, each of which can have a flag


class Field(NamedTuple):
    """How a column is read.

    Attributes
    ----------
    label : str or int
        Its label in a frame, or its position in an array.
    kind : str
        One of the kinds above. Booleans are numbers.
    zone : str or None
        The time zone on whose clocks its dates are read.
    notation : tuple of str
        If it was text: the `Notation` of its numbers, or the order of its dates.
    strays : tuple of str
        The commonest texts that were no number or date.
    dropped : str
        Why it gives no features, if it does not.
    """

    label: Any
    kind: str
    zone: str | None = None
    notation: tuple[str, ...] = ()
    strays: tuple[str, ...] = ()
    dropped: str = ""


class Column(NamedTuple):
    """A column that has been read: as float64 with times in seconds, as `str` objects, or both."""

    field: Field
    numbers: NDArray[Any] | None = None
    names: NDArray[Any] | None = None

    def take(self, rows: Any) -> "Column":
        return Column(self.field, *(None if v is None else v[rows] for v in self[1:]))

    def views(self) -> list[NDArray[Any]]:
        return [values for values in self[1:] if values is not None]


def take(columns: list[Column], rows: Any) -> list[Column]:
    return [column.take(rows) for column in columns]


def split_exposure(columns: list[Column]) -> tuple[list[Column], NDArray[Any] | None]:
    """Give the columns other than the exposure, and its values if there is one."""
    others = [column for column in columns if column.field.dropped != EXPOSURE]
    if len(others) == len(columns):
        return others, None
    field, exposure, _ = next(column for column in columns if column.field.dropped == EXPOSURE)
    assert exposure is not None
    if not (exposure >= 0).all():
        raise ValueError(f"The exposure, in the column {field.label!r}, is negative or missing.")
    return others, exposure
