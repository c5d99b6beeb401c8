"""``python -m benchmarks.tables``: choose the tables and contestants, run them, and save JSON."""

import argparse
import itertools
import json
import sys
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path

from tqdm import tqdm

from benchmarks.command import RESULTS
from benchmarks.machine import describe_run
from benchmarks.tables.contestants import CONTESTANTS
from benchmarks.tables.data import MAX_TRAINING_ROWS, Table, read_tables
from benchmarks.tables.report import REFERENCE, TIMES, Result, to_text
from nbmlp.benchmark import options
from nbmlp.benchmark.timing import start_workers
from nbmlp.benchmark.worker import ContestantError

# Public tables whose targets are a few whole numbers, and yet a quantity.
REGRESSION = "abalone", "insurance_claims", "wine_quality"
# These had no part in choosing the defaults.
SET_ASIDE = (
    *("ames", "bike_sharing", "cells", "computers", "covertype_50k", "diabetes", "hitters", "oj"),
    *("phoneme", "titanic", "wage", "wine_quality"),
)
_WARM_UP_ROWS = 500


def main(argv: Sequence[str] | None = None) -> int:
    """Run the benchmark. Return 0, 1 if a contestant failed, or 130 after Ctrl-C."""
    parser = _make_parser()
    arguments = parser.parse_args(argv)
    try:
        threads = options.chosen_threads(arguments)
        tables = list(read_tables(arguments.data, arguments.tables, arguments.regression))
        if not tables:
            raise ValueError(f"{arguments.data} has no such CSV file with a column named target")
        results = {result[:3]: result for result in _earlier(arguments.reuse)}
        arguments.output.mkdir(parents=True, exist_ok=True)
    except (ValueError, OSError, KeyError, TypeError) as error:
        parser.error(str(error))
    record, failures = arguments.output / "tables.json", list[str]()
    try:
        for result in _measure(tables, arguments, threads, failures):
            results[result[:3]] = result
            saved = describe_run(threads) | {"results": [r._asdict() for r in results.values()]}
            record.write_text(json.dumps(saved, indent=2) + "\n")
    except KeyboardInterrupt:
        return 130
    print(f"{to_text(list(results.values()), SET_ASIDE)}\n\nSaved {record}")
    for failure in failures:
        print(f"error: {failure}", file=sys.stderr)
    return 1 if failures else 0


def _make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.tables",
        description="Compare the tabular estimators with CatBoost, LightGBM and TabM.",
    )
    add = parser.add_argument
    add("--data", type=Path, required=True, metavar="DIR", help="CSV files with a column `target`")
    add("--tables", nargs="+", default=(), metavar="NAME", help="default: all")
    add("--regression", nargs="+", default=REGRESSION, metavar="NAME", help="these are no classes")
    add("--contestants", nargs="+", choices=CONTESTANTS, default=CONTESTANTS, help="default: all")
    add("--splits", nargs="+", type=int, default=(0, 1, 2), metavar="SEED", help="default: 0 1 2")
    add("--rows", type=options.positive_integer, default=MAX_TRAINING_ROWS, help="most to train on")
    add("--reuse", type=Path, metavar="FILE", help="an earlier tables.json, for errors, not times")
    add("--threads", type=options.positive_integer, metavar="N", help="default: the usable cores")
    add("--output", type=Path, default=RESULTS, metavar="FOLDER", help="where to write tables.json")
    return parser


def _earlier(path: Path | None) -> list[Result]:
    records = json.loads(path.read_text())["results"] if path else []
    return [Result(**record | dict.fromkeys(TIMES)) for record in records]


def _measure(
    tables: list[Table], arguments: argparse.Namespace, threads: int, failures: list[str]
) -> Iterator[Result]:
    """Let the contestants take turns on each split."""
    names = [name for name in arguments.contestants if find_spec(CONTESTANTS[name].package)]
    for name in (name for name in arguments.contestants if name not in names):
        print(f"Skipping {name} (not installed: {CONTESTANTS[name].package})")
    turns = list(itertools.product(arguments.splits, tables, names))
    functions = dict.fromkeys(names, "benchmarks.tables.contestants:score")
    with start_workers(functions, threads) as workers:
        for seed, table, name in tqdm(turns, unit="fit", leave=False):
            (training, test), call = table.split(seed, arguments.rows), workers[name].call
            try:
                if name == REFERENCE:  # which compiles, the first time that it meets a task
                    few = training.take(slice(_WARM_UP_ROWS))
                    call(name, few, few, seed)
                yield Result(table.name, seed, name, *call(name, training, test, seed, None, True))
            except ContestantError as error:
                failures.append(f"{name} failed on {table.name}, split {seed}: {error}")
