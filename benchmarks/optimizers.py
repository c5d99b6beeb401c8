"""Muon beside Adam, on real tables. Run ``python -m benchmarks.optimizers --data DIR``.

Each optimizer gets the rate that suits it best on validation rows, and is scored on others.
"""

import argparse
import statistics
import sys
import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from benchmarks.real import RealJob
from nbmlp import MLPClassifier
from nbmlp.benchmark import options
from nbmlp.benchmark.table import format_table

TABLES = "covertype_50k", "letter", "adult"
SOLVERS = "adam", "muon"
RATES = 0.001, 0.003, 0.01
_WIDTHS, _BATCH_SIZE, _PATIENCE = (128, 128, 128), 256, 10


class Run(NamedTuple):
    """One fit with early stopping: its test error, and each epoch's validation loss and end."""

    error: float
    losses: list[float]
    ends: list[float]

    def seconds_to(self, loss: float) -> float:
        """Give the time at which the validation loss first fell so low."""
        return next(end for end, own in zip(self.ends, self.losses, strict=True) if own <= loss)


def run(X: Any, y: Any, solver: str, rate: float, seed: int, epochs: int) -> Run:
    """Train on 60% of the rows, stop on 20%, and test on the rest."""
    order = np.random.default_rng(seed).permutation(len(y))
    training, validation, test = np.split(order, [len(y) * 3 // 5, len(y) * 4 // 5])
    model = MLPClassifier(
        _WIDTHS,
        solver=solver,
        learning_rate_init=rate,
        batch_size=min(_BATCH_SIZE, len(training)),
        max_iter=epochs,
        early_stopping=True,
        n_iter_no_change=_PATIENCE,
        scoring="loss",
        random_state=seed,
    )
    started = time.perf_counter()
    model.fit(X[training], y[training], X_val=X[validation], y_val=y[validation])
    each = (time.perf_counter() - started) / model.n_iter_
    ends = [each * (1 + epoch) for epoch in range(model.n_iter_)]
    return Run(1 - model.score(X[test], y[test]), model.validation_loss_curve_, ends)


def compare(X: Any, y: Any, seed: int, epochs: int) -> list[float]:
    """Give each solver's error, then its best loss, then its time to the worse of those losses."""
    best = [
        min((run(X, y, solver, rate, seed, epochs) for rate in RATES), key=lambda r: min(r.losses))
        for solver in SOLVERS
    ]
    losses = [min(each.losses) for each in best]
    return [*(r.error for r in best), *losses, *(r.seconds_to(max(losses)) for r in best)]


def main(argv: Sequence[str] | None = None) -> int:
    """Run the benchmark."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.optimizers", description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of NAME.csv.gz")
    parser.add_argument("--tables", nargs="+", default=TABLES, metavar="NAME")
    for name, default in ("rows", 20_000), ("splits", 3), ("epochs", 100):
        parser.add_argument(f"--{name}", type=options.positive_integer, default=default)
    arguments = parser.parse_args(argv)
    measures = "error", "log-loss", "seconds"
    rows = [["", *(f"{measure}: {solver}" for measure in measures for solver in SOLVERS)]]
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        for name in arguments.tables:
            job = RealJob(f"{name}.csv.gz", arguments.rows, _WIDTHS, _BATCH_SIZE, arguments.epochs)
            try:
                X, y = job.read(arguments.data)
            except (OSError, ValueError) as error:
                parser.error(f"{name}: {error}")
            X = X.astype(np.float32)
            compare(X, y, seed=0, epochs=1)  # compiles
            results = [compare(X, y, seed, arguments.epochs) for seed in range(arguments.splits)]
            medians = map(statistics.median, zip(*results, strict=True))
            rows.append([name, *(f"{value:.3g}" for value in medians)])
    print(f"Medians of {arguments.splits} splits.", format_table(rows), sep="\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
