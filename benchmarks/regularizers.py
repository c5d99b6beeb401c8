"""``python -m benchmarks.regularizers``: what each regularizer does to the test error.

Each seed draws its own training, validation and test rows. On those, every regularizer takes the
strength with the least validation error, and is compared with no regularizer on the test rows.
"""

import argparse
import sys
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import StandardScaler
from tqdm import tqdm

from nbmlp import MLPClassifier, MLPRegressor

# Each grid is in order of strength, so that a tie goes to the weaker setting.
GRIDS: dict[str, tuple[float, ...]] = {
    "l1": (1e-6, 1e-5, 1e-4, 3e-4, 1e-3, 3e-3),
    "l2": (1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 3e-2),
    "weight_decay": (0.03, 0.1, 0.3, 1, 3, 10),
    "max_norm": (4, 3, 2, 1.5, 1, 0.5),
    "dropout": (0.05, 0.1, 0.2, 0.3, 0.5, 0.7),
    "input_dropout": (0.02, 0.05, 0.1, 0.2, 0.3, 0.5),
    "gaussian_noise": (0.01, 0.03, 0.1, 0.3, 0.6, 1),
    "mixup": (0.05, 0.1, 0.2, 0.5, 1, 4),
    "adversarial": (0.003, 0.01, 0.03, 0.1, 0.2, 0.4),
    "sam": (0.02, 0.05, 0.1, 0.3, 1, 2),
}
# Training for less time is free, so it is the rival to beat.
FEWER_STEPS, STEP_SHARES = "fewer steps", (1 / 2, 1 / 4, 1 / 10, 1 / 20, 1 / 50, 1 / 100)
DEFAULT_TABLES = ("spambase:1000", "letter:2000", "california_housing:15000")
BATCH_SIZE = 100
MAX_HELD_OUT = 5000

Rows = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Table:
    """A data set without duplicate rows, and how many of them to train on."""

    name: str
    X: np.ndarray
    y: np.ndarray
    n_train: int

    @property
    def is_regression(self) -> bool:
        return self.y.dtype.kind == "f"


@dataclass(frozen=True)
class Trial:
    """One fit's strength and errors: the percentage misclassified, or 100 times the RMSE."""

    strength: float
    train: float
    validation: float
    test: float


def read_table(folder: Path, choice: str) -> Table:
    """Read the table that ``NAME:ROWS`` names. Text or whole-number targets are classes."""
    name, _, n_train = choice.partition(":")
    if not n_train.isdecimal() or int(n_train) < BATCH_SIZE:
        raise ValueError(f"{choice!r} must be NAME:ROWS, with at least {BATCH_SIZE} rows.")
    cells = np.loadtxt(folder / f"{name}.csv.gz", dtype=str, delimiter=",", ndmin=2)
    if cells.size == 0 or cells[0, -1] != "target":
        raise ValueError(f"The last column of {name} must be named 'target'.")
    cells = np.unique(cells[1:], axis=0)  # a duplicate could be both trained and tested on
    if len(cells) < int(n_train) + 2:
        raise ValueError(f"{name} has {len(cells)} distinct rows, which leaves none to hold out.")
    try:
        X = cells[:, :-1].astype(float)
    except ValueError as error:
        raise ValueError(f"Every feature of {name} must be a number: {error}") from None
    return Table(name, X, _parse_target(cells[:, -1]), int(n_train))


def _parse_target(cells: np.ndarray) -> np.ndarray:
    try:
        numbers = cells.astype(float)
    except ValueError:
        return cells
    return cells if np.all(numbers == numbers.round()) else numbers


def split(table: Table, seed: int) -> list[Rows]:
    """Draw the training, validation and test rows, and scale them as the first."""
    order = np.random.default_rng(seed).permutation(len(table.y))
    train, rest = order[: table.n_train], order[table.n_train :][: 2 * MAX_HELD_OUT]
    X = StandardScaler().fit(table.X[train]).transform(table.X)
    X = X.clip(-5, 5).astype("float32")  # or a few far-out rows would decide a squared error
    y = table.y
    if table.is_regression:
        y = (y - y[train].mean()) / y[train].std()
    return [(X[rows], y[rows]) for rows in (train, *np.array_split(rest, 2))]


def measure_errors(
    table: Table, parts: list[Rows], seed: int, steps: float, regularizers: dict[str, float]
) -> list[float]:
    """Train for about that many steps, and return the error on each part."""
    model = (MLPRegressor if table.is_regression else MLPClassifier)(
        hidden_layer_sizes=(64, 64),
        alpha=0,
        regularizers=regularizers,
        batch_size=BATCH_SIZE,
        learning_rate="cosine",
        learning_rate_init=0.01,
        max_iter=max(1, round(steps * BATCH_SIZE / table.n_train)),
        n_iter_no_change=np.inf,
        random_state=seed,
        dtype="float32",
        n_jobs=1,
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.fit(*parts[0])
    if table.is_regression:
        return [100 * float(np.sqrt(np.mean((model.predict(X) - y) ** 2))) for X, y in parts]
    return [100 * float(np.mean(model.predict(X) != y)) for X, y in parts]


def compare(table: Table, seed: int, steps: int, names: Sequence[str]) -> dict[str, Trial]:
    """Return the trial with the least validation error for each name, and for ``"none"``."""
    parts = split(table, seed)

    def attempt(strength: float, n_steps: float, regularizers: dict[str, float]) -> Trial:
        return Trial(strength, *measure_errors(table, parts, seed, n_steps, regularizers))

    trials = {"none": [attempt(0, steps, {})]}
    trials[FEWER_STEPS] = [attempt(round(s * steps), s * steps, {}) for s in STEP_SHARES]
    for name in names:
        trials[name] = [attempt(strength, steps, {name: strength}) for strength in GRIDS[name]]
    return {name: min(tried, key=lambda trial: trial.validation) for name, tried in trials.items()}


def summarize(seeds: Sequence[dict[str, Trial]]) -> dict[str, str]:
    """Give one table's column: the plain errors, then the paired changes in test error."""
    plain = np.array([trials["none"].test for trials in seeds])
    column = {
        "none: training error": _spread(np.array([trials["none"].train for trials in seeds])),
        "none: test error": _spread(plain),
    }
    for name in list(seeds[0])[1:]:
        changes = np.array([trials[name].test for trials in seeds]) - plain
        cell = _spread(changes, sign="+")
        if np.all(changes < 0) or np.all(changes > 0):
            cell = f"**{cell}**"
        strength = sorted(trials[name].strength for trials in seeds)[len(seeds) // 2]
        column[f"`{name}`" if name in GRIDS else name] = f"{cell} ({strength:g})"
    return column


def _spread(values: np.ndarray, sign: str = "-") -> str:
    return f"{values.mean():{sign}.2f} ± {values.std(ddof=1):.2f}"


def to_markdown(columns: dict[str, dict[str, str]]) -> str:
    """Lay the columns side by side."""
    rows = [["", *columns], ["---"] * (len(columns) + 1)]
    for label in next(iter(columns.values())):
        rows.append([label, *(column[label] for column in columns.values())])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the study and print its table. Return 0, or 130 after Ctrl-C."""
    parser = _make_parser()
    arguments = parser.parse_args(argv)
    if arguments.seeds < 2 or arguments.steps < 1:
        parser.error("--seeds must be at least 2, and --steps at least 1.")
    try:
        tables = [read_table(arguments.data, choice) for choice in arguments.tables]
    except (ValueError, OSError) as error:
        parser.error(str(error))
    columns = {}
    try:
        for table in tables:
            seeds = tqdm(range(arguments.seeds), table.name, leave=False, disable=None)
            columns[f"{table.name}, {table.n_train:,} rows"] = summarize(
                [compare(table, seed, arguments.steps, arguments.regularizers) for seed in seeds]
            )
    except KeyboardInterrupt:
        return 130
    print(to_markdown(columns))
    return 0


def _make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.regularizers",
        description="Measure each regularizer's effect on the test error, against none.",
    )
    parser.add_argument(
        "--data",
        type=Path,
        required=True,
        metavar="DIR",
        help="holds NAME.csv.gz tables of numeric features and a last column, 'target', "
        "which is a class if it is text or whole numbers",
    )
    parser.add_argument(
        "--tables",
        nargs="+",
        default=DEFAULT_TABLES,
        metavar="NAME:ROWS",
        help=f"each table and its number of training rows (default: {' '.join(DEFAULT_TABLES)})",
    )
    parser.add_argument(
        "--regularizers", nargs="+", choices=GRIDS, default=list(GRIDS), help="default: all"
    )
    parser.add_argument("--seeds", type=int, default=5, help="default: 5")
    parser.add_argument("--steps", type=int, default=3000, help="of each fit (default: 3000)")
    return parser


if __name__ == "__main__":
    sys.exit(main())
