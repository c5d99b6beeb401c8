"""The tables of a folder, and how each is split."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

TRAINING_SHARE, MAX_TRAINING_ROWS, MAX_TEST_ROWS = 0.75, 10_000, 20_000
_MAX_CLASSES = 30  # a target of whole numbers with no more values than this is taken for classes


@dataclass(frozen=True)
class Table:
    name: str
    X: pd.DataFrame
    y: pd.Series
    is_regression: bool

    def split(self, seed: int, most_rows: int = MAX_TRAINING_ROWS) -> tuple["Table", "Table"]:
        """Return shuffled training rows, and other rows to test on."""
        order = np.random.default_rng(seed).permutation(len(self.X))
        n_training = min(int(TRAINING_SHARE * len(order)), most_rows)
        return self.take(order[:n_training]), self.take(order[n_training:][:MAX_TEST_ROWS])

    def take(self, rows: np.ndarray | slice) -> "Table":
        X, y = (part.iloc[rows].reset_index(drop=True) for part in (self.X, self.y))
        return Table(self.name, X, y, self.is_regression)


def read_tables(
    folder: Path, names: Collection[str], regression: Collection[str]
) -> Iterator[Table]:
    """Yield each `NAME.csv` or `NAME.csv.gz` that has a `target` and at least two other columns."""
    for path in sorted([*folder.glob("*.csv"), *folder.glob("*.csv.gz")]):
        name = path.name.partition(".csv")[0]
        columns = pd.read_csv(path, nrows=0).columns
        if (names and name not in names) or "target" not in columns or len(columns) < 3:
            continue
        X = pd.read_csv(path)
        y = X.pop("target")
        is_continuous = y.dtype.kind == "f" or (y.dtype.kind == "i" and y.nunique() > _MAX_CLASSES)
        yield Table(name, X, y, is_continuous or name in regression)
