"""The scores of a run, as a table and as geometric means of ratios."""

import statistics
from collections.abc import Collection, Sequence
from typing import NamedTuple

from nbmlp.benchmark.table import format_table

REFERENCE = "nbmlp"
MEASURES = {"error": "error", "log_loss": "log-loss", "seconds": "fit time"}
_DIGITS = {"error": ".4f", "log_loss": ".4f", "seconds": ".1f"}
_LEAST = 1e-5  # less than one mistake in a test set, so that a perfect score has a ratio


class Result(NamedTuple):
    """One fit. One that was taken from an earlier run has no time."""

    table: str
    split: int
    contestant: str
    error: float
    log_loss: float | None
    seconds: float | None


def _by_split(results: Sequence[Result], table: str, name: str, measure: str) -> dict[int, float]:
    own = (r for r in results if (r.table, r.contestant) == (table, name))
    return {r.split: value for r in own if (value := getattr(r, measure)) is not None}


def ratio(
    results: Sequence[Result], tables: Collection[str], peer: str, measure: str
) -> float | None:
    """Divide nbmlp's mean by a peer's, on the splits that both have, and average over tables."""
    ratios = []
    for table in tables:
        pair = [_by_split(results, table, name, measure) for name in (REFERENCE, peer)]
        if splits := pair[0].keys() & pair[1].keys():
            ours, theirs = (max(sum(values[s] for s in splits), _LEAST) for values in pair)
            ratios.append(ours / theirs)
    return statistics.geometric_mean(ratios) if ratios else None


def to_text(results: Sequence[Result], set_aside: Collection[str]) -> str:
    """Tabulate the means over the splits, and then nbmlp's ratios to each peer."""
    tables = sorted({result.table for result in results})
    names = list(dict.fromkeys(result.contestant for result in results))
    rows = [["", *(name for _ in MEASURES for name in names)]]
    rows.insert(0, ["", *(title for title in MEASURES.values() for _ in names)])
    for table in tables:
        rows.append([table + " *" * (table in set_aside)])
        for measure, name in ((measure, name) for measure in MEASURES for name in names):
            values = _by_split(results, table, name, measure).values()
            rows[-1].append(format(statistics.mean(values), _DIGITS[measure]) if values else "-")
    summary = [["nbmlp's, over that of", *MEASURES.values()]]
    groups = {"all tables": tables, "tables set aside (*)": set(tables) & set(set_aside)}
    for peer in (name for name in names if name != REFERENCE):
        for title, group in groups.items():
            ratios = [ratio(results, group, peer, measure) for measure in MEASURES]
            summary.append(
                [f"{peer}, {title}", *("-" if r is None else f"{r:.3f}" for r in ratios)]
            )
    return f"{format_table(rows)}\n\nGeometric means\n{format_table(summary)}"
