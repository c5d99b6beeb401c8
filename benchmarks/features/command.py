"""``python -m benchmarks.features``: choose the entries and shapes, run them, and save JSON."""

import argparse
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from tqdm import tqdm

from benchmarks.command import RESULTS
from benchmarks.features.entries import ENTRIES
from benchmarks.features.pairs import run_pairs
from benchmarks.features.report import COST_SHAPE, LEAD_SHAPE, PEER, Report
from benchmarks.peers import PEERS
from benchmarks.shapes import SHAPES, parse_shape
from nbmlp.benchmark import options
from nbmlp.benchmark.job import DTYPES, Job
from nbmlp.benchmark.timing import run_race, start_workers
from nbmlp.benchmark.worker import ContestantError, Worker

CONTESTANTS = {
    "nbmlp": "benchmarks.features.contestant:fit",
    PEER: "benchmarks.features.pytorch_twin:fit",
}
# Short enough for a run of three minutes, and long enough, at 50 ms or more, to dwarf the set-up.
_SHORT_SHAPES = {
    COST_SHAPE: replace(SHAPES[COST_SHAPE], steps_per_epoch=20, epochs=8),
    LEAD_SHAPE: replace(SHAPES[LEAD_SHAPE], steps_per_epoch=100, epochs=20),
}
# The usual pause, which waits for OpenBLAS's threads, would be most of a run. Neither trains on it.
_PAUSE_SECONDS = 0.03


def main(argv: Sequence[str] | None = None) -> int:
    """Run the benchmarks. Return 0, 1 if a contestant failed, or 130 after Ctrl-C."""
    parser = _make_parser()
    arguments = parser.parse_args(argv)
    try:
        jobs = _chosen_jobs(arguments)
        report = Report(options.chosen_threads(arguments), arguments.dtype)
        arguments.output.mkdir(parents=True, exist_ok=True)
    except (ValueError, OSError, argparse.ArgumentTypeError) as error:
        parser.error(str(error))
    contestants = dict(CONTESTANTS)
    if missing := PEERS[PEER].missing_packages():
        del contestants[PEER]
        report.skipped.append(f"{PEER} (not installed: {', '.join(missing)})")
        print(f"Skipping {report.skipped[-1]}")
    try:
        with (
            start_workers(contestants, report.threads) as workers,
            tqdm(jobs.items(), unit="job", leave=False) as progress,
        ):
            for (shape, name), job in progress:
                progress.set_description(f"{name} on {shape}")
                _measure(report, shape, name, job, workers, arguments)
    except KeyboardInterrupt:
        return 130
    record = arguments.output / "features.json"
    record.write_text(report.to_json())
    print(report.to_text(), f"Saved {record}", sep="\n\n")
    for failure in report.failures:
        print(f"error: {failure}", file=sys.stderr)
    return 1 if report.failures else 0


def _make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.features",
        description="Time each entry of the toolbox against the plain model and against PyTorch.",
    )
    parser.add_argument(
        "--only",
        nargs="+",
        choices=ENTRIES,
        default=list(ENTRIES),
        metavar="NAME",
        help="any of %(choices)s (default: all)",
    )
    parser.add_argument(
        "--shapes",
        nargs="+",
        default=list(_SHORT_SHAPES),
        metavar="SHAPE",
        help=f"{COST_SHAPE} is timed against the plain model and {LEAD_SHAPE} against PyTorch "
        "(default: these two); another standard shape, or LAYERS[:BATCH], against both",
    )
    parser.add_argument("--dtype", choices=DTYPES, default=DTYPES[0], help="default: %(default)s")
    parser.add_argument(
        "--pairs",
        type=options.positive_integer,
        default=5,
        metavar="N",
        help="timed pairs of an entry and the plain model (default: %(default)s)",
    )
    options.add_timing_arguments(parser, repeats=2)
    parser.add_argument(
        "--output",
        type=Path,
        default=RESULTS,
        metavar="FOLDER",
        help="where to write features.json (default: benchmarks/results)",
    )
    return parser


def _chosen_jobs(arguments: argparse.Namespace) -> dict[tuple[str, str], Job]:
    jobs: dict[tuple[str, str], Job] = {}
    for label in arguments.shapes:
        shape = _SHORT_SHAPES.get(label) or parse_shape(label, on_gpu=False)
        shape = options.with_chosen_length(shape, arguments)
        jobs |= {
            (label, name): ENTRIES[name].job(shape, arguments.dtype) for name in arguments.only
        }
    return jobs


def _measure(
    report: Report,
    shape: str,
    name: str,
    job: Job,
    workers: Mapping[str, Worker],
    arguments: argparse.Namespace,
) -> None:
    failures = {}
    if shape != LEAD_SHAPE:
        try:
            pairs = run_pairs(job, workers["nbmlp"], arguments.pairs)
        except ContestantError as error:
            failures["nbmlp"] = str(error)
        else:
            report.costs.setdefault(shape, {})[name] = pairs
    if shape != COST_SHAPE and PEER in workers and not failures:
        race = run_race(job, workers, arguments.repeats, pause=_PAUSE_SECONDS)
        if not (failures := race.failures):
            report.races.setdefault(shape, {})[name] = race
    report.failures += [f"{who} failed on {name}, {shape}: {why}" for who, why in failures.items()]
