"""``python -m benchmarks``: choose the jobs and peers, run them, and save the results."""

import argparse
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from tqdm import tqdm

from benchmarks import startup
from benchmarks.peers import PEERS
from benchmarks.report import Report
from benchmarks.shapes import SHAPES, named_shape
from nbmlp.benchmark import options
from nbmlp.benchmark.contestants import CONTESTANTS
from nbmlp.benchmark.job import DTYPES, Job
from nbmlp.benchmark.timing import run_race, start_workers
from nbmlp.benchmark.worker import ContestantError


def main(argv: Sequence[str] | None = None) -> int:
    """Run the benchmarks. Return 0, 1 if a contestant failed, or 130 after Ctrl-C."""
    parser = _make_parser()
    arguments = parser.parse_args(argv)
    try:
        jobs = _chosen_jobs(arguments)
        report = Report(options.chosen_threads(arguments), arguments.repeats)
        arguments.output.mkdir(parents=True, exist_ok=True)
    except (ValueError, OSError) as error:
        parser.error(str(error))
    try:
        _measure_fits(report, jobs, _installed_contestants(report, arguments.peers))
        if arguments.startup:
            _measure_startup(report)
    except KeyboardInterrupt:
        return 130
    print(report.to_text(), end="\n\n")
    _save(report, arguments.output)
    for failure in report.failures:
        print(f"error: {failure}", file=sys.stderr)
    return 1 if report.failures else 0


def _make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks", description="Time nbmlp beside scikit-learn, JAX and PyTorch."
    )
    parser.add_argument(
        "--shapes",
        nargs="*",
        type=named_shape,
        default=list(SHAPES.items()),
        metavar="SHAPE",
        help=f"any of {', '.join(SHAPES)} (default: all), or LAYERS[:BATCH] such as 54,256,7:128",
    )
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS, help="default: all")
    parser.add_argument("--dtypes", nargs="+", choices=DTYPES, default=DTYPES, help="default: both")
    options.add_timing_arguments(parser, repeats=3)
    parser.add_argument(
        "--no-startup", dest="startup", action="store_false", help="leave out the start-up times"
    )
    parser.add_argument(
        "--output",
        type=Path,
        default=Path(__file__).parent / "results",
        metavar="FOLDER",
        help="where to write results.json and results.png (default: benchmarks/results)",
    )
    return parser


def _chosen_jobs(arguments: argparse.Namespace) -> list[tuple[str, Job]]:
    return [
        (name, Job(options.with_chosen_length(shape, arguments), dtype))
        for dtype in dict.fromkeys(arguments.dtypes)
        for name, shape in dict(arguments.shapes).items()
    ]


def _installed_contestants(report: Report, peers: Sequence[str]) -> dict[str, str]:
    contestants = {"nbmlp": CONTESTANTS["nbmlp"]}
    for name in peers:
        if missing := PEERS[name].missing_packages():
            report.skipped.append(f"{name} (not installed: {', '.join(missing)})")
            print(f"Skipping {report.skipped[-1]}")
        else:
            contestants[name] = PEERS[name].contestant
    return contestants


def _measure_fits(report: Report, jobs: list[tuple[str, Job]], contestants: dict[str, str]) -> None:
    turns = len(jobs) * len(contestants) * (report.repeats + 1)
    with (
        start_workers(contestants, report.threads) as workers,
        tqdm(total=turns, unit="fit", leave=False) as progress,
    ):
        for name, job in jobs:
            progress.set_description(f"{name}, {job.dtype}")
            report.add(name, run_race(job, workers, report.repeats, progress.update))


def _measure_startup(report: Report) -> None:
    turns = len(startup.MODULES) * report.repeats
    with tqdm(desc="start-up", total=turns, unit="process", leave=False) as progress:
        try:
            report.startup = startup.time_startup(report.threads, report.repeats, progress.update)
        except ContestantError as error:
            report.failures.append(f"start-up failed for {error}")


def _save(report: Report, folder: Path) -> None:
    record, plot = folder / "results.json", folder / "results.png"
    record.write_text(report.to_json())
    print(f"Saved {record}")
    plot.unlink(missing_ok=True)  # An earlier run's plot would not match the new record.
    if find_spec("matplotlib") is None:
        print("Skipping the plot (not installed: matplotlib)")
    elif report.races:
        from benchmarks.plot import save_plot

        save_plot(report, plot)
        print(f"Saved {plot}")
