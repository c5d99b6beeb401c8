"""A run's fit times as a bar chart."""

import statistics
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.machine import processor_name
from benchmarks.report import Report
from nbmlp.benchmark.timing import Race

# From Okabe and Ito's palette, which stays distinct under colour blindness.
_COLORS = {
    "nbmlp": "#0072B2",
    "scikit-learn": "#E69F00",
    "jax": "#009E73",
    "pytorch": "#CC79A7",
    "pytorch-graph": "#D55E00",
}


def save_plot(report: Report, path: Path) -> None:
    """Draw one panel for each dtype, with a group of bars for each shape."""
    n_shapes = max(map(len, report.races.values()))
    size = (max(6.5 * len(report.races), 8), 1.8 + 0.95 * n_shapes)
    figure = Figure(figsize=size, layout="constrained")
    panels = figure.subplots(ncols=len(report.races), sharex=True, squeeze=False)[0]
    for axes, (dtype, races) in zip(panels, report.races.items(), strict=True):
        if report.gpu is not None:  # Eager PyTorch's bars would otherwise dwarf the rest.
            axes.set_xscale("log", base=2)
            axes.xaxis.set_major_formatter("{x:g}")
        _draw_panel(axes, races)
        axes.set_title(_panel_title(report, dtype), fontsize="medium")
    bars = {
        name: bar
        for axes in panels
        for bar, name in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(bars.values(), bars, loc="outside lower center", ncols=len(bars), frameon=False)
    figure.suptitle(_title(report))
    figure.savefig(path, dpi=130)


def _title(report: Report) -> str:
    hardware, options = f"{processor_name()}, threads: {report.threads}", ""
    if report.gpu is not None:
        hardware, options = f"{report.gpu}, transfers included, peers in TF32", " --device cuda"
    return (
        f"Whole fits on {hardware}\npython -m benchmarks{options} --repeats {report.repeats}: "
        "bars are medians, whiskers the range"
    )


def _panel_title(report: Report, dtype: str) -> str:
    means = [f"{name} {mean:.1f}x" for name, mean in report.geometric_means(dtype).items()]
    if report.gpu is None:
        return f"{dtype}\ngeometric means: {', '.join(means)}"
    if not means:
        return dtype
    shapes = ", ".join(report.averaged_shapes(dtype))
    return f"{dtype}, geometric means over {shapes}:\n{', '.join(means)}"


def _draw_panel(axes: Axes, races: dict[str, Race]) -> None:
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
