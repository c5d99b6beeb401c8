"""Saying how a fitted model reads each column."""

from collections.abc import Sequence
from typing import Any

from nbmlp.tabular import dates
from nbmlp.tabular.fields import BOTH, CATEGORY, DATE, EXPOSURE, NUMBER, PRINTED, TEXT, Field
from nbmlp.tabular.preprocessing import Preprocessor
from nbmlp.tabular.written_numbers import Notation

_MOST_EXAMPLES = 3


def describe(fields: Sequence[Field], preprocessor: Preprocessor) -> Any:
    """Make a pandas frame with a row for each column."""
    import pandas as pd

    rows, place = [], 0
    for field in fields:
        kind = CATEGORY if field.kind in (PRINTED, TEXT) else field.kind
        if field.dropped:
            rows.append((kind, field.dropped == EXPOSURE, field.dropped))
            continue
        kind = TEXT if place in preprocessor.ngrams else kind
        if kind == CATEGORY and not preprocessor.categories[place].n_features:
            rows.append((kind, False, "its values hardly repeat, and their spelling tells nothing"))
        else:
            rows.append((kind, True, "; ".join(_notes(field, preprocessor, place))))
        place += 1
    labels = pd.Index([field.label for field in fields], dtype=object, name="column")
    return pd.DataFrame(rows, labels, ["read_as", "used", "note"])


def _notes(field: Field, preprocessor: Preprocessor, place: int) -> list[str]:
    notes = []
    if field.notation and field.kind in (NUMBER, BOTH):
        thousands, decimal, before, after = Notation(*field.notation)
        notes.append(f"from text like {f'{before}1{thousands}234{decimal}5 {after}'.strip()}")
    if field.notation and field.kind == DATE:
        notes.append(f"from text, {field.notation[0]}")
    if field.zone:
        is_own = field.zone == dates.OWN_CLOCKS
        notes.append("each on its own clock" if is_own else f"on the clock of {field.zone}")
    if field.strays and field.kind != BOTH:
        notes.append(f"missing: {', '.join(map(repr, field.strays[:_MOST_EXAMPLES]))}")
    if place in preprocessor.cycles:
        notes.append(f"cycles: {', '.join(preprocessor.cycles[place]) or 'none'}")
    if place in preprocessor.categories:
        notes.append(f"{len(preprocessor.categories[place].names)} categories")
    return notes
