"""The scores of a run, as a table and as summaries of ratios."""

import itertools
import statistics
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from nbmlp.benchmark.table import format_table

REFERENCE = "nbmlp"
MEASURES = {"error": "error", "log_loss": "log-loss", "seconds": "fit time"}
TIMES = "seconds", "row_seconds", "batch_seconds"
_DIGITS = {"error": ".4f", "log_loss": ".4f", "seconds": ".1f", "coverage": ".3f"}
_LEAST = 1e-5  # less than one mistake in a test set, so that a perfect score has a ratio
_SUMMARIES: list[tuple[str, str, Callable[[list[float]], float]]] = [
    ("error", "error", statistics.geometric_mean),
    ("median", "error", statistics.median),
    ("worst", "error", max),
    ("median log-loss", "log_loss", statistics.median),
    ("fit time", "seconds", statistics.geometric_mean),
    ("one row", "row_seconds", statistics.geometric_mean),
    ("a batch", "batch_seconds", statistics.geometric_mean),
    ("size", "size", statistics.geometric_mean),
]


class Result(NamedTuple):
    """One fit and its `Score`. One that was taken from an earlier run has no time."""

    table: str
    split: int
    contestant: str
    error: float
    log_loss: float | None
    seconds: float | None
    row_seconds: float | None = None
    batch_seconds: float | None = None
    size: int | None = None
    coverage: float | None = None


def _by_split(results: Sequence[Result], table: str, name: str, measure: str) -> dict[int, float]:
    own = (r for r in results if (r.table, r.contestant) == (table, name))
    return {r.split: value for r in own if (value := getattr(r, measure)) is not None}


def ratios_of(
    results: Sequence[Result], tables: Collection[str], peer: str, measure: str
) -> list[float]:
    """For each table, divide nbmlp's mean by a peer's, on the splits that both have."""
    ratios = []
    for table in tables:
        pair = [_by_split(results, table, name, measure) for name in (REFERENCE, peer)]
        if splits := pair[0].keys() & pair[1].keys():
            ours, theirs = (max(sum(values[s] for s in splits), _LEAST) for values in pair)
            ratios.append(ours / theirs)
    return ratios


def to_text(results: Sequence[Result], set_aside: Collection[str]) -> str:
    """Tabulate the means over the splits, and then nbmlp's ratios to each peer."""
    tables = sorted({result.table for result in results})
    names = list(dict.fromkeys(result.contestant for result in results))
    columns = [*itertools.product(MEASURES, names), ("coverage", REFERENCE)]
    rows = [["", *(MEASURES.get(measure, measure) for measure, _ in columns)]]
    rows.append(["", *(name for _, name in columns)])
    for table in tables:
        rows.append([table + " *" * (table in set_aside)])
        for measure, name in columns:
            values = _by_split(results, table, name, measure).values()
            rows[-1].append(format(statistics.mean(values), _DIGITS[measure]) if values else "-")
    summary = [["nbmlp's, over that of", "wins", "losses", *(title for title, _, _ in _SUMMARIES)]]
    groups = {"all tables": tables, "tables set aside (*)": set(tables) & set(set_aside)}
    for peer in (name for name in names if name != REFERENCE):
        for title, group in groups.items():
            summary.append([f"{peer}, {title}", *_summed_up(results, group, peer)])
    return (
        f"{format_table(rows)}\n\nGeometric means, unless another is named\n{format_table(summary)}"
    )


def _summed_up(results: Sequence[Result], tables: Collection[str], peer: str) -> list[str]:
    errors = ratios_of(results, tables, peer, "error")
    cells = [str(sum(ratio < 1 for ratio in errors)), str(sum(ratio > 1 for ratio in errors))]
    for _, measure, summarize in _SUMMARIES:
        ratios = ratios_of(results, tables, peer, measure)
        cells.append(f"{summarize(ratios):.3f}" if ratios else "-")
    return cells
