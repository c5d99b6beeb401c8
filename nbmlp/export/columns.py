"""A table's columns as ONNX inputs, and their encoding. `tabular.preprocessing` is the original."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from nbmlp.backends.cpu.records import ABSENT, HAT_HEIGHT, RAMP_HEIGHT
from nbmlp.export.tensors import Tensor, side_by_side
from nbmlp.export.writer import Writer
from nbmlp.graph.curves import soft_clip
from nbmlp.tabular.categories import UNSEEN, CategoryEncoder
from nbmlp.tabular.dates import DAY
from nbmlp.tabular.fields import BOTH, NAMED_KINDS, Field
from nbmlp.tabular.names import MISSING, TRUTHS
from nbmlp.tabular.numbers import NumberEncoder
from nbmlp.tabular.preprocessing import Preprocessor
from nbmlp.tabular.written_numbers import Notation

Block = tuple[Tensor, Any]  # some features, and the place of each or `ABSENT`

_ABSENCES = "nan", "None", "<NA>", "NaT"  # what ONNX Runtime makes of Python's missing values
_NUMERAL = r" *[+-]?(\d{1,30}\.?\d{0,30}|\.\d{1,30})([eE][+-]?\d{1,2})? *"
_MOST_WORDS = 8  # of a category, whose spaces do not count


def input_type(field: Field) -> type:
    return object if field.kind in NAMED_KINDS else float


def refuse_unexportable(fields: Sequence[Field], preprocessor: Preprocessor) -> None:
    """Name a column whose reading ONNX has no operators for. The first `fields` have features."""
    for place, field in enumerate(fields):
        problem = ""
        if place in preprocessor.ngrams:
            problem = "free text, read as n-grams. Drop it, or type it as categorical"
        elif field.zone:
            problem = "dates with a time zone. Remove the zone, as with dt.tz_localize(None)"
        elif field.kind == BOTH and Notation(*field.notation) != Notation():
            problem = "both categories and numbers with a unit or marks. Convert it to one kind"
        if problem:
            raise ValueError(
                f"The model cannot be exported to ONNX: the column {field.label!r} holds "
                f"{problem}, and fit again."
            )


def read_numbers(write: Writer, field: Field, name: str) -> Tensor:
    """Give a numeric column's values. If it holds categories too, they are parsed from text."""
    if field.kind != BOTH:
        return Tensor(write, name)
    is_numeral = write("RegexFullMatch", name, pattern=_NUMERAL)
    return Tensor.cast(write, write("Where", is_numeral, name, _texts(write, "nan")))


def write_features(
    write: Writer, fields: Sequence[Field], names: Sequence[str], preprocessor: Preprocessor
) -> Tensor:
    """Encode the inputs of some `names`, which are the columns that have features."""
    layout, numbers = preprocessor.layout, []
    for place, (field, name) in enumerate(zip(fields, names, strict=True)):
        if input_type(field) is float or field.kind == BOTH:
            numbers.append(values := read_numbers(write, field, name))
            numbers += [_place_in(cycle, values) for cycle in preprocessor.cycles.get(place, ())]
    blocks, start, means = list[Block](), 0, iter(layout.means)
    for place, encoder in preprocessor.categories.items():
        codes, flags = _codes(write, encoder, names[place]), np.arange(encoder.n_flags)
        if encoder.n_flags:
            blocks.append((codes.pick(encoder.flags).as_column() == flags, start + flags))
        if encoder.means.size:
            blocks.append((codes.pick(encoder.means), np.r_[next(means)]))
        start += encoder.n_flags
    if numbers:
        X = side_by_side([values.as_column() for values in numbers])
        for features, places in _numbers(preprocessor.numbers, X):
            blocks.append((features, np.where(places == ABSENT, ABSENT, places + layout.numbers)))
    for (place, own), places in zip(preprocessor.recurring.items(), layout.values, strict=True):
        keys = write.cast((numbers[place] / own.unit).name, np.float32)
        codes = _look_up(write, keys, "floats", {k: n for n, k in enumerate(own.keys.tolist())})
        blocks.append((codes.pick(own.means), np.r_[places]))
    places = np.concatenate([np.empty(0, int), *(places for _, places in blocks)])
    if not (places != ABSENT).any():
        shape = write("Concat", write.n_rows(), write.integers(1), axis=0)
        return Tensor.cast(write, write("ConstantOfShape", shape))
    order = np.argsort(places)[-layout.n_features :]
    return side_by_side([features for features, _ in blocks]).columns(order)


def _numbers(encoder: NumberEncoder, X: Tensor) -> Iterator[Block]:
    columns, is_missing = encoder.columns, np.isnan(X)
    values = is_missing.choose(encoder.medians, X / encoder.units)
    yield soft_clip((values - encoder.medians) / encoder.spreads), columns["distance"]
    yield is_missing, columns["flag"]
    graded = np.flatnonzero(columns["score"] != ABSENT)
    if not len(graded):
        return
    scores, places = _interpolate(encoder, columns[graded], values.columns(graded))
    yield scores, columns["score"][graded]
    if len(owners := encoder.owners()[encoder.n_smooth :]):
        local = encoder.n_smooth + np.arange(len(owners))
        beyond = places.columns(graded.searchsorted(owners)) - (local - columns["local"][owners])
        if len(encoder.levels):
            yield RAMP_HEIGHT * (_within_0_and_1(beyond) - encoder.levels), local
        else:
            yield HAT_HEIGHT * _within_0_and_1(1 - abs(beyond)), local


def _interpolate(encoder: NumberEncoder, columns: Any, values: Any) -> list[Any]:
    """Give the scores and the places, by a binary search in every column at once."""
    below, n_left = np.isnan(values) + columns["first_knot"], columns["n_knots"] - 1
    knots = encoder.knots
    while (half := n_left >> 1).any():
        below = below + half * ((below + half).pick(knots) < values)
        n_left = n_left - half
    shares = _within_0_and_1((values - below.pick(knots)) / below.pick(np.diff(knots)))
    tables = encoder.scores.astype(float), encoder.places.astype(float)
    return [below.pick(table) + shares * below.pick(np.diff(table)) for table in tables]


def _within_0_and_1(values: Any) -> Any:
    return np.minimum(np.maximum(values, 0), 1)


def _place_in(cycle: str, clock: Any) -> Any:
    """Do `dates.place_in`, in a calendar whose 400 years and whose years begin on 1 March."""
    if cycle in ("day", "week"):
        return clock % DAY if cycle == "day" else (clock // DAY + 3) % 7
    day = (clock // DAY + 719_468) % 146_097
    year = (day - day // 1460 + day // 36_524 - day // 146_096) // 365
    day = day - (365 * year + year // 4 - year // 100)
    if cycle == "month":
        return day - (153 * ((5 * day + 2) // 153) + 2) // 5
    is_leap = (year % 4 == 0) - (year % 100 == 0) + (year == 0)
    return (day >= 306).choose(day - 306, day + 59 + is_leap)


def _codes(write: Writer, encoder: CategoryEncoder, name: str) -> Tensor:
    """Look a text up as it is, then without its extra spaces, and then in lower case too."""
    known = {text: encoder.code(MISSING) for text in _ABSENCES}
    known |= {text: encoder.code(name) for text, name in _spellings(encoder.names)}
    known |= {text: encoder.code(text) for text in encoder.names}
    codes = _look_up(write, name, "strings", known)
    if not encoder.is_loose:
        return codes
    n_words = min(_MOST_WORDS, max(len(text.split()) for text in known)) + 1
    respaced = _respaced(write, name, n_words)
    lowered = write("StringNormalizer", respaced, case_change_action="LOWER", locale="C")
    short = [text for text in known if len(text.split()) < n_words]
    padded = {text: " ".join([*text.split(), *[""] * n_words][:n_words]) for text in short}
    for texts, change in (respaced, str), (lowered, _ascii_lower):
        table = {
            change(padded[text]): known[text] if text in _ABSENCES else encoder.code(change(text))
            for text in reversed(short)
        }
        codes = (codes == UNSEEN).choose(_look_up(write, texts, "strings", table), codes)
    return codes


def _spellings(names: list[str]) -> Iterator[tuple[str, str]]:
    """List other ways in which categories are usually written, each with the name that it has."""
    yield from ((text, text) for text in (*TRUTHS, *TRUTHS.values()))
    for name in names:
        floats = re.sub(r"(?<![\w.])\d+(?![\w.])", r"\g<0>.0", name)  # as a gap makes them
        yield floats, name if name.endswith(("]", ")")) else floats
        if re.fullmatch(r"\d{4}-\d\d-\d\d", name):
            yield name + " 00:00:00", name
        if not name.isascii():
            yield from ((text, text) for text in (name.lower(), name.upper(), name.title()))


def _ascii_lower(text: str) -> str:
    return "".join(letter.lower() if letter.isascii() else letter for letter in text)


def _respaced(write: Writer, name: str, n_words: int) -> str:
    """Join each text's first words by single spaces. Empty ones stand for those that it lacks."""
    longest = _texts(write, " ".join("x" * n_words))  # so that there are so many columns
    words = write("StringSplit", write("Concat", name, longest, axis=0), maxsplit=n_words - 1)
    result, space = "", _texts(write, " ")
    for number in range(n_words):
        word = write("Gather", words, write.constant(np.array(number, np.int64)), axis=1)
        result = (
            write("StringConcat", write("StringConcat", result, space), word) if result else word
        )
    return write("Slice", result, write.integers(0), write.integers(-1))


def _texts(write: Writer, text: str) -> str:
    return write.constant(np.array([text], object))


def _look_up(write: Writer, name: str, kind: str, codes: Mapping[Any, int]) -> Tensor:
    table: dict[str, Any] = {f"keys_{kind}": list(codes), "values_int64s": list(codes.values())}
    found = write("LabelEncoder", name, domain="ai.onnx.ml", default_int64=UNSEEN, **table)
    return Tensor.cast(write, found)
