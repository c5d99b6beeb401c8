"""``python -m benchmarks.tables.messy``: the error on spoiled tables, beside the clean table's."""

import argparse
import json
import statistics
import sys
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from benchmarks.command import RESULTS
from benchmarks.tables.command import REGRESSION
from benchmarks.tables.contestants import score
from benchmarks.tables.data import Table, read_tables
from benchmarks.tables.messes import MESSES, WILD_TARGET
from nbmlp.benchmark.table import format_table

_MOST_TRAINING_ROWS, _MOST_TEST_ROWS = 1500, 4000
_ROBUST = {"nbmlp": {"loss": "absolute_error"}, "catboost": {"loss_function": "MAE"}}


class Result(NamedTuple):
    """Log-losses, or RMSEs over the target's standard deviation: the last two after the mess."""

    mess: str
    table: str
    clean: float
    messy: float
    catboost: float | None


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tables.messy", description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, required=True, metavar="DIR", help="CSV files with a column `target`")
    add("--tables", nargs="+", default=(), metavar="NAME", help="default: all")
    add("--regression", nargs="+", default=REGRESSION, metavar="NAME", help="these are no classes")
    add("--messes", nargs="+", choices=MESSES, default=MESSES, metavar="NAME", help="default: all")
    add("--split", type=int, default=0, metavar="SEED", help="default: 0")
    add("--output", type=Path, default=RESULTS, metavar="FOLDER", help="where to write messy.json")
    arguments = parser.parse_args(argv)
    tables = list(read_tables(arguments.data, arguments.tables, arguments.regression))
    if not tables:
        parser.error(f"{arguments.data} has no such CSV file with a column named target")
    arguments.output.mkdir(parents=True, exist_ok=True)
    results, record = list[Result](), arguments.output / "messy.json"
    for table in tqdm(tables, unit="table", leave=False):
        results += _measure(table, arguments.messes, arguments.split)
        record.write_text(json.dumps([result._asdict() for result in results], indent=2) + "\n")
    print(f"{to_text(results)}\n\nSaved {record}")
    return 0


def _measure(table: Table, messes: Sequence[str], seed: int) -> Iterator[Result]:
    training, test = table.split(seed)
    training, test = training.take(slice(_MOST_TRAINING_ROWS)), test.take(slice(_MOST_TEST_ROWS))

    def error(name: str, pair: Sequence[Table], is_robust: bool) -> float:
        found = score(name, pair[0], pair[1], seed, _ROBUST[name] if is_robust else {})
        return found.error if found.log_loss is None else found.log_loss

    plain = error("nbmlp", (training, test), False)
    for mess in messes:
        if pair := MESSES[mess](training, test, np.random.default_rng(seed)):
            is_robust = mess == WILD_TARGET
            clean = error("nbmlp", (training, test), True) if is_robust else plain
            peer = error("catboost", pair, is_robust) if find_spec("catboost") else None
            yield Result(mess, table.name, clean, error("nbmlp", pair, is_robust), peer)


def to_text(results: Sequence[Result]) -> str:
    """Tabulate every error, and then each mess's ratios as a geometric mean and at their worst."""
    rows = [["", "table", "clean", "messy", "CatBoost"]]
    summary = [["messy error", "tables", "over clean", "worst", "over CatBoost's", "worst"]]
    for mess in MESSES:
        if own := [result for result in results if result.mess == mess]:
            rows += [[*r[:2], *("-" if e is None else f"{e:.4f}" for e in r[2:])] for r in own]
            to_clean = [r.messy / r.clean for r in own]
            to_peer = [r.messy / r.catboost for r in own if r.catboost]
            summary.append([mess, str(len(own)), *_summed_up(to_clean), *_summed_up(to_peer)])
    return f"{format_table(rows)}\n\n{format_table(summary)}"


def _summed_up(ratios: list[float]) -> list[str]:
    return [f"{f(ratios):.2f}" if ratios else "-" for f in (statistics.geometric_mean, max)]


if __name__ == "__main__":
    sys.exit(main())
