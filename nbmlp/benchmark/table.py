"""Timings as plain-text tables."""

import statistics
from collections.abc import Sequence

from nbmlp.backends.cpu.target import host
from nbmlp.benchmark.timing import Race


def format_table(rows: Sequence[Sequence[str]]) -> str:
    """Align rows of cells: the first column to the left, the others to the right."""
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        "  ".join(["", label.ljust(first), *map(str.rjust, cells, others)]).rstrip()
        for label, *cells in rows
    )


def format_spread(times: Sequence[float]) -> str:
    """Give the range of `times` as a share of their median. One time has no spread."""
    if len(times) == 1:
        return "-"
    return f"{(max(times) - min(times)) / statistics.median(times):.0%}"


def format_race(race: Race) -> str:
    """Tabulate each finisher's median time per step, spread, final loss and ratio."""
    rows = [["", "us/step", "spread", "final loss", f"time / {race.reference}"]]
    for name, fits in race.fits.items():
        times = race.step_times(name)
        median, loss = f"{statistics.median(times):,.1f}", f"{fits[-1].loss:#.5g}"
        rows.append([name, median, format_spread(times), loss, f"{race.ratio(name):.2f}x"])
    return f"{race.job}\n{format_table(rows)}"


def format_method(threads: int, repeats: int) -> str:
    """Say what the columns of `format_race` measure."""
    return (
        f"Whole warm fits, divided by their steps. Threads: {threads}. Repeats: {repeats}.\n"
        "Times are medians; spread is (slowest - fastest) / median.\n"
        f"nbmlp's instruction set on the CPU: {host().instruction_set.name}."
    )
