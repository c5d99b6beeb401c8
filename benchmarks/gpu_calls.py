"""Sparse input and small calls, on a GPU and one core. Run ``python -m benchmarks.gpu_calls``."""

import argparse
import functools
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Sequence

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from benchmarks.shapes import SHAPES
from nbmlp import DeviceError, MLPClassifier
from nbmlp.benchmark import options
from nbmlp.benchmark.contestants import training_params
from nbmlp.benchmark.job import Job, Shape
from nbmlp.benchmark.table import format_table

Work = Callable[[], int]  # it returns how many units, such as steps or calls, it has done


def _model(shape: Shape, device: str) -> MLPClassifier:
    return MLPClassifier(**training_params(Job(shape)), device=device, n_jobs=1)


def sparse_fit(shape: Shape, density: float, device: str) -> Work:
    """Prepare a whole fit on a CSR array with that share of its entries."""
    rng, size = np.random.default_rng(0), (shape.n_samples, shape.layers[0])
    X = sparse.random_array(size, density=density, format="csr", dtype=np.float32, rng=rng)
    y = np.arange(shape.n_samples) % shape.layers[-1]
    return lambda: _model(shape, device).fit(X, y).n_iter_ * shape.steps_per_epoch


def repeated_call(method: str, n_rows: int, n_calls: int, device: str) -> Work:
    """Prepare calls of a method of the shape `default`."""
    job = Job(SHAPES["default"])
    X, y = job.make_data()
    model = _model(job.shape, device).set_params(batch_size="auto")
    model.partial_fit(X[:200], y[:200], classes=np.unique(y))
    data = np.resize(X, (n_rows, X.shape[1])), np.resize(y, n_rows)
    call = functools.partial(getattr(model, method), *data[: 1 + (method == "partial_fit")])
    return lambda: len([call() for _ in range(n_calls)])


CASES: dict[str, Callable[[str], Work]] = {
    "a step, 784 features, 20% full": functools.partial(
        sparse_fit, Shape((784, 100, 10), 200, steps_per_epoch=100, epochs=30), 0.2
    ),
    "a step, 130,000 features, 0.1% full": functools.partial(
        sparse_fit, Shape((130_000, 100, 20), 200, steps_per_epoch=25, epochs=4), 0.001
    ),
    "predict_proba, one row": functools.partial(repeated_call, "predict_proba", 1, 100),
    "predict_proba, 100,000 rows": functools.partial(repeated_call, "predict_proba", 100_000, 3),
    "partial_fit, 200 rows": functools.partial(repeated_call, "partial_fit", 200, 100),
}


def time_in_turns(works: Sequence[Work], repeats: int) -> list[float]:
    """Give the median seconds of a unit of each, after an untimed turn."""
    times: list[list[float]] = [[] for _ in works]
    for _ in range(1 + repeats):
        for own, work in zip(times, works, strict=True):
            started = time.perf_counter()
            n_units = work()
            own.append((time.perf_counter() - started) / n_units)
    return [statistics.median(own[1:]) for own in times]


def main(argv: Sequence[str] | None = None) -> int:
    """Run the benchmark. Return 0, or 1 if the GPU failed."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_calls", description=__doc__)
    parser.add_argument("--device", type=options.device_name, default="cuda", help="cuda or cuda:N")
    parser.add_argument("--repeats", type=options.positive_integer, default=3, metavar="N")
    arguments = parser.parse_args(argv)
    rows = [["", f"{arguments.device}, us", "one core, us", "ratio"]]
    try:
        print(f"{options.chosen_gpu_name(arguments)}, float32. Medians of {arguments.repeats}.")
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            for title, prepare in CASES.items():
                works = [prepare(arguments.device), prepare("cpu")]
                gpu, cpu = time_in_turns(works, arguments.repeats)
                rows.append([title, f"{1e6 * gpu:,.1f}", f"{1e6 * cpu:,.1f}", f"{cpu / gpu:.3g}x"])
    except DeviceError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    print(format_table(rows))
    return 0


if __name__ == "__main__":
    sys.exit(main())
