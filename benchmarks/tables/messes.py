"""Changes that real files suffer. Each takes training and test rows, or gives None if it cannot."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.tables.data import Table

Pair = tuple[Table, Table]
Mess = Callable[[Table, Table, np.random.Generator], Pair | None]

N_COPIES, N_IRRELEVANT, N_FEW_ROWS = 3, 300, 40
_FILLERS = "the record says that this one was noted as about also seen with mostly".split()  # noqa: SIM905


def _numeric(table: Table) -> list[str]:
    return [name for name in table.X if table.X[name].dtype.kind in "iuf"]


def _graded(table: Table) -> list[str]:
    return [name for name in _numeric(table) if table.X[name].nunique() > 32]


def _text(table: Table) -> list[str]:
    return [name for name in table.X if table.X[name].dtype.kind not in "biuf"]


def _rewriting(choose: Callable[[Table], list[str]], write: Callable[..., Any]) -> Mess:
    """Make a mess that writes each cell of some columns anew, in training and in testing."""

    def mess(training: Table, test: Table, rng: np.random.Generator) -> Pair | None:
        def rewritten(table: Table) -> Table:
            new = {n: table.X[n].map(lambda cell: write(cell, rng), "ignore") for n in names}
            return replace(table, X=table.X.assign(**new))

        names = choose(training)
        return (rewritten(training), rewritten(test)) if names else None

    return mess


def _misspelled(text: str, rng: np.random.Generator) -> str:
    place = rng.integers(len(text))
    is_wrong = len(text) > 3 and rng.random() < 0.5
    return text[:place] + chr(rng.integers(97, 123)) + text[place + 1 :] if is_wrong else text


def _in_a_sentence(text: str, rng: np.random.Generator) -> str:
    return " ".join(rng.permutation([f"is_{text}", *rng.choice(_FILLERS, 4)]))


def _stray_cells(training: Table, test: Table, rng: np.random.Generator) -> Pair:
    X = training.X.astype(dict.fromkeys(_numeric(training), object))
    for name in _numeric(training):
        X.loc[rng.integers(len(X)), name] = rng.choice(["?", "#DIV/0!", "unknown"])
        X[name] = X[name].map(str, "ignore")
    return replace(training, X=X), test


def _as_dates(training: Table, test: Table, rng: np.random.Generator) -> Pair | None:
    """Write the first graded column as timestamps within a day."""
    if not (names := _graded(training)):
        return None
    values = training.X[names[0]]
    low, width = values.min(), values.max() - values.min()

    def write(value: float, _: Any) -> str:
        since = pd.Timedelta(milliseconds=round(8e7 * (value - low) / width))
        return (pd.Timestamp("2024-05-01") + since).isoformat()

    return _rewriting(lambda _: names[:1], write)(training, test, rng)


def _second_file(training: Table, test: Table, rng: np.random.Generator) -> Pair | None:
    pair = _rewriting(_text, lambda text, _: f" {text.upper()}")(training, test, rng)
    return pair and (training, pair[1])


def _identifier(training: Table, test: Table, rng: np.random.Generator) -> Pair:
    """Number the rows of a file that is sorted by its target."""
    training = training.take(np.argsort(training.y.to_numpy(), kind="stable"))
    ids = iter(f"ID-{n:05}" for n in range(len(training.X) + len(test.X)))
    first, second = (t.X.assign(id=[next(ids) for _ in t.y]) for t in (training, test))
    return replace(training, X=first), replace(test, X=second)


def _exact_repeats(training: Table, test: Table, rng: np.random.Generator) -> Pair:
    return training.take(rng.permutation(np.repeat(np.arange(len(training.X)), N_COPIES))), test


def _near_repeats(training: Table, test: Table, rng: np.random.Generator) -> Pair:
    """Repeat the rows, and move each graded number by 2% of its interquartile range."""
    X = (copies := _exact_repeats(training, test, rng)[0]).X
    spreads = X[_graded(training)].quantile(0.75) - X[_graded(training)].quantile(0.25)
    moved = {
        name: X[name] + rng.normal(0, 0.02 * spread, len(X)) for name, spread in spreads.items()
    }
    return replace(copies, X=X.assign(**moved)), test


def _irrelevant_columns(training: Table, test: Table, rng: np.random.Generator) -> Pair:
    def widened(table: Table) -> Table:
        noise = pd.DataFrame(rng.normal(size=(len(table.X), N_IRRELEVANT))).add_prefix("noise")
        return replace(table, X=table.X.join(noise))

    return widened(training), widened(test)


def _few_rows(training: Table, test: Table, rng: np.random.Generator) -> Pair | None:
    few = training.take(slice(N_FEW_ROWS))
    return (few, test) if few.is_regression or set(few.y) >= set(test.y) else None


def _wild_target(training: Table, test: Table, rng: np.random.Generator) -> Pair | None:
    if not training.is_regression:
        return None
    return replace(training, y=training.y.astype(float).mask(training.y.index == 0, 1e9)), test


WILD_TARGET = "a wild target"  # for which everyone minimises the absolute error
MESSES: dict[str, Mess] = {
    "stray cells": _stray_cells,
    "dollars": _rewriting(_graded, lambda value, _: f"${value * 1000:,.2f}"),
    "units": _rewriting(_graded, lambda value, _: f"{value:f} kg"),
    "decimal commas": _rewriting(_graded, lambda value, _: f"{value:f}".replace(".", ",")),
    "dates as text": _as_dates,
    "misspellings": _rewriting(_text, _misspelled),
    "free text": _rewriting(_text, _in_a_sentence),
    "a second file": _second_file,
    "an identifier": _identifier,
    "exact repeats": _exact_repeats,
    "near repeats": _near_repeats,
    "irrelevant columns": _irrelevant_columns,
    "few rows": _few_rows,
    WILD_TARGET: _wild_target,
}
