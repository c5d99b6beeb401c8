"""The Dask estimators on a local cluster. Run ``python -m benchmarks.cluster --help``."""

import argparse
import itertools
import logging
import os
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import psutil
from distributed import Client, wait
from scipy.optimize import nnls
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import scale

from benchmarks.shapes import SHAPES
from nbmlp import MLPClassifier
from nbmlp.benchmark.table import format_table
from nbmlp.benchmark.worker import BLAS_OVERRIDES
from nbmlp.dask import DaskMLPClassifier

_N_ROWS, _N_PARTITIONS, _EPOCHS, _REPEATS = 400_000, 16, 10, 3
_PROJECTED = 2, 8, 32, 100
_REPLICAS = 8, 32, 128


def _cluster(n_workers: int, **options: Any) -> Client:
    return Client(
        n_workers=n_workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        silence_logs=logging.ERROR,
        **options,
    )


def _data(n_rows: int, n_features: int, n_classes: int, rows_each: int) -> tuple[Any, Any]:
    X = da.random.default_rng(0).standard_normal((n_rows, n_features), (rows_each, -1), dtype="f")
    return X, X[:, :n_classes].argmax(axis=1)


def _loaded(shape: str) -> tuple[Any, Any, dict[str, Any]]:
    """Put a shape's data on the cluster, and give its parameters."""
    n_features, *hidden, n_classes = SHAPES[shape].layers
    X, y = (a.persist() for a in _data(_N_ROWS, n_features, n_classes, _N_ROWS // _N_PARTITIONS))
    wait([X, y])
    return X, y, {"hidden_layer_sizes": hidden, "batch_size": SHAPES[shape].batch_size}


def _seconds(fit: Callable[[int], object], repeats: int) -> float:
    """Time a fit of `_EPOCHS`, after one of a single epoch."""
    times = []
    for epochs in [1] + [_EPOCHS] * repeats:
        start = time.perf_counter()
        fit(epochs)
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def _time_ours(X: Any, y: Any, params: dict[str, Any], repeats: int = _REPEATS) -> float:
    model = DaskMLPClassifier(n_iter_no_change=_EPOCHS, **params)
    return _seconds(lambda epochs: model.set_params(max_iter=epochs).fit(X, y), repeats)


def scaling(arguments: argparse.Namespace) -> list[list[str]]:
    """Seconds for a whole fit of `deep`, shuffle included."""
    times = []
    for n_workers in 1, 2:
        with _cluster(n_workers):
            times.append(_time_ours(*_loaded("deep")))
    ratio = f"{times[0] / times[1]:.2f}x"
    return [["one worker", "two", "ratio"], [*(f"{t:.2f}" for t in times), ratio]]


def incremental(arguments: argparse.Namespace) -> list[list[str]]:
    """Seconds on two workers, beside dask-ml's Incremental around scikit-learn's MLP."""
    from dask_ml.wrappers import Incremental
    from sklearn.neural_network import MLPClassifier as Peer

    def fit_peer(epochs: int) -> None:
        model = Incremental(Peer(**params))
        for _ in range(epochs):
            model.partial_fit(X, y, classes=np.arange(SHAPES[shape].layers[-1]))

    rows = [["", "nbmlp", "Incremental", "ratio"]]
    with _cluster(2):
        for shape in "default", "deep":
            X, y, params = _loaded(shape)
            ours, theirs = _time_ours(X, y, params, repeats=1), _seconds(fit_peer, repeats=1)
            rows.append([shape, f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.2f}x"])
    return rows


def _split(path: Path) -> Any:
    """Read and scale a table, and return X, X_test, y and y_test."""
    import pandas as pd

    labels = (table := pd.read_csv(path)).pop("target").to_numpy()
    features = scale(pd.get_dummies(table).astype(float)).astype(np.float32)
    return train_test_split(features, labels, random_state=0)


def accuracy(arguments: argparse.Namespace) -> list[list[str]]:
    """Test log-loss over that of the local estimator, after 40 epochs each."""
    rows = [["", "local log-loss", "2 replicas", "8 replicas"]]
    params: dict[str, Any] = {"max_iter": 40, "n_iter_no_change": 40, "random_state": 0}
    with _cluster(2):
        for path in arguments.tables:
            X, X_test, y, y_test = _split(path)
            local = log_loss(y_test, MLPClassifier(**params).fit(X, y).predict_proba(X_test))
            for name, order in ("shuffled", np.arange(len(y))), ("sorted", np.argsort(y)):
                size = -(-len(y) // _N_PARTITIONS)
                given = da.from_array(X[order], (size, -1)), da.from_array(y[order], size)
                models = [DaskMLPClassifier(n_replicas=n, **params).fit(*given) for n in (2, 8)]
                ratios = [log_loss(y_test, m.predict_proba(X_test)) / local for m in models]
                rows.append([f"{path.name}, {name}", *(f"{x:.3f}" for x in (local, *ratios))])
    return rows


def replicas(arguments: argparse.Namespace) -> list[list[str]]:
    """Test accuracy with default settings, for many replicas."""
    rows = [["", "local", *(f"{n} replicas" for n in _REPLICAS)]]
    with _cluster(2):
        for path, solver in itertools.product(arguments.tables, ("adam", "sgd")):
            X, X_test, y, y_test = _split(path)
            params: dict[str, Any] = {"solver": solver, "random_state": 0}
            models = [MLPClassifier(**params)]
            models += [DaskMLPClassifier(n_replicas=n, **params) for n in _REPLICAS]
            scores = [model.fit(X, y).score(X_test, y_test) for model in models]
            rows.append([f"{path.name}, {solver}", *(f"{x:.3f}" for x in scores)])
    return rows


def memory(arguments: argparse.Namespace) -> list[list[str]]:
    """Two epochs on data of four times the two workers' memory."""
    limit, process, peak = arguments.worker_megabytes * 10**6, psutil.Process(), [0]
    X, y = _data(8 * limit // 400, 100, 3, rows_each=50_000)
    with _cluster(2, memory_limit=limit) as client:
        workers, before, start = set(client.nthreads()), process.memory_info().rss, time.monotonic()
        model = DaskMLPClassifier(max_iter=2)
        model.fit(X, y, callback=lambda _: peak.append(process.memory_info().rss))
        figures = X.nbytes / 1e6, time.monotonic() - start, (max(peak) - before) / 1e6
        n_lost = len(workers - set(client.nthreads()))
    heads = ["MB of data", "seconds", "MB that client and scheduler gain", "workers lost", "loss"]
    return [heads, [*(f"{x:.0f}" for x in figures), str(n_lost), f"{model.loss_:.3f}"]]


def cost(arguments: argparse.Namespace) -> list[list[str]]:
    """Seconds in a round that are not training: fitted, and then projected."""
    terms, times = [], []
    with _cluster(2):
        for width, n_replicas in ((w, n) for w in (16, 300, 600) for n in (5, 10, 20)):
            ends: list[float] = []
            model = DaskMLPClassifier((width, width), max_iter=6, n_replicas=n_replicas)
            model.fit(*_data(64, 50, 3, 64), callback=lambda _: ends.append(time.perf_counter()))  # noqa: B023
            megabytes = 3 * sum(W.nbytes for W in model.coefs_) / 1e6  # with Adam's moments
            terms.append([1, n_replicas, megabytes, n_replicas * megabytes])
            times.append(float(np.median(np.diff(ends))))
    relative = np.array(terms) / np.array(times)[:, None]
    a, b, c, d = fitted = nnls(relative, np.ones(len(times)))[0]
    print(f"{a:.4f} + {b:.4f} R + {c:.4f} B + {d:.4f} R B, for R replicas and B megabytes")
    print(f"The largest error of that fit is {abs(relative @ fitted - 1).max():.0%}.")
    rows = [["projection", *(f"{n} workers" for n in _PROJECTED)]]
    for size in 0.1, 2, 20:  # the last term is work on the workers, of which two did it all
        seconds = (a + b * n + c * size + d * 2 * size * (1 + np.log2(n)) for n in _PROJECTED)
        rows.append([f"{size} MB", *(f"{x:.2f}" for x in seconds)])
    return rows


MEASURES = {f.__name__: f for f in (scaling, incremental, accuracy, replicas, memory, cost)}
_NEED_TABLES = "accuracy", "replicas"


def main(argv: Sequence[str] | None = None) -> int:
    """Print a table for each measure."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cluster", description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=MEASURES, default=MEASURES, help="default: all")
    add(
        "--tables", nargs="+", type=Path, default=[], metavar="CSV", help="with classes as `target`"
    )
    add("--worker-megabytes", type=int, default=600, metavar="N", help="default: %(default)s")
    arguments = parser.parse_args(argv)
    warnings.simplefilter("ignore", ConvergenceWarning)
    warnings.filterwarnings("ignore", "Sending large graph")
    for name in BLAS_OVERRIDES:  # the workers start afresh
        os.environ.pop(name, None)
    for name in (name for name in arguments.only if name not in _NEED_TABLES or arguments.tables):
        print(f"\n{MEASURES[name].__doc__}", flush=True)
        print(format_table(MEASURES[name](arguments)), flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
