"""Races as a bar chart. This needs matplotlib, so it is imported only when a plot is wanted."""

import statistics
from collections.abc import Mapping
from pathlib import Path

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nbmlp.backends.cpu.target import host
from nbmlp.benchmark.record import processor_name
from nbmlp.benchmark.timing import Race

# From Okabe and Ito's palette, which stays distinct under colour blindness.
_COLORS = {
    "nbmlp": "#0072B2",
    "scikit-learn": "#E69F00",
    "jax": "#009E73",
    "pytorch": "#CC79A7",
    "pytorch-compile": "#56B4E9",
    "pytorch-graph": "#D55E00",
}


def cpu_title(threads: int) -> str:
    """Name the processor, nbmlp's instruction set and the thread limit."""
    return f"{processor_name()} with {host().instruction_set.name}, threads: {threads}"


def save_chart(
    panels: Mapping[str, Mapping[str, Race]],
    title: str,
    path: Path,
    n_rows: int = 1,
    log_scale: bool = False,
) -> None:
    """Draw a panel for each key of `panels`, row by row, with a group of bars for each race."""
    n_columns = -(-len(panels) // n_rows)
    n_races = max(map(len, panels.values()))
    size = (max(6.5 * n_columns, 8), 1 + n_rows * (0.8 + 0.95 * n_races))
    figure = Figure(figsize=size, layout="constrained")
    bars: dict[str, Artist] = {}
    for number, (heading, races) in enumerate(panels.items(), start=1):
        first = figure.axes[0] if figure.axes else None
        axes = figure.add_subplot(n_rows, n_columns, number, sharex=first)
        if log_scale:
            axes.set_xscale("log", base=2)
            axes.xaxis.set_major_formatter("{x:g}")
        _draw_panel(axes, races)
        axes.set_title(heading, fontsize="medium")
        bars |= {name: bar for bar, name in zip(*axes.get_legend_handles_labels(), strict=True)}
    figure.legend(bars.values(), bars, loc="outside lower center", ncols=len(bars), frameon=False)
    figure.suptitle(f"{title}\nBars are medians, whiskers the range")
    figure.savefig(path, dpi=130)


def _draw_panel(axes: Axes, races: Mapping[str, Race]) -> None:
    for row, race in enumerate(races.values()):
        _draw_race(axes, race, row)
    labels = [
        f"{name}\n{'-'.join(map(str, race.job.shape.layers))}\nbatch {race.job.shape.batch_size}"
        for name, race in races.items()
    ]
    axes.set_yticks(range(len(races)), labels, fontsize="small")
    axes.set_ylim(len(races) - 0.5, -0.5)
    axes.set_xlabel("Time as a multiple of nbmlp's (shorter is faster)")
    axes.margins(x=0.25)
    axes.spines[["top", "right"]].set_visible(False)


def _draw_race(axes: Axes, race: Race, row: int) -> None:
    height = 0.8 / len(race.fits)
    unit = statistics.median(race.step_times(race.reference))
    for index, name in enumerate(race.fits):
        times, ratio = race.step_times(name), race.ratio(name)
        bar = axes.barh(
            row - 0.4 + (index + 0.5) * height,
            ratio,
            height,
            xerr=[[ratio - min(times) / unit], [max(times) / unit - ratio]],
            error_kw={"linewidth": 0.8},
            color=_COLORS.get(name),
            label=name,
        )
        text = f"{unit:,.1f} µs/step" if name == race.reference else f"{ratio:.1f}x"
        axes.bar_label(bar, [text], padding=3, fontsize="small")
