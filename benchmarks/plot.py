"""A run's fit times as a bar chart."""

import textwrap
from pathlib import Path

from benchmarks.report import Races, Report
from nbmlp.benchmark.chart import cpu_title, save_chart


def save_plot(report: Report, path: Path) -> None:
    """Draw the real jobs above the synthetic shapes, with a panel for each dtype."""
    panels = {_heading(report, name, races): races for name, races in report.tables().items()}
    n_rows = bool(report.real_races) + bool(report.races)
    # On a GPU, eager PyTorch's bars would dwarf the rest on a linear scale.
    save_chart(panels, _title(report), path, n_rows, log_scale=report.gpu is not None)


def _title(report: Report) -> str:
    hardware, options = cpu_title(report.threads), ""
    if report.gpu is not None:
        hardware, options = f"{report.gpu}, transfers included, peers in TF32", " --device cuda"
    if report.activation != "relu":
        options += f" --activation {report.activation}"
    return f"Whole fits on {hardware}\npython -m benchmarks{options} --repeats {report.repeats}"


def _heading(report: Report, name: str, races: Races) -> str:
    means = [f"{peer} {mean:.1f}x" for peer, mean in report.geometric_means(races).items()]
    if not means:
        return name
    over = "" if report.gpu is None else f" over {', '.join(report.averaged_shapes(races))}"
    lines = textwrap.wrap(", ".join(means), width=64, break_on_hyphens=False)
    return "\n".join([f"{name}: geometric means{over}", *lines])
