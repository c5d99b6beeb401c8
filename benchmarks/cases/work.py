"""Each case's work. A function prepares it for one library, and returns what to time.

That returns how many units, such as calls or iterations, it has done.
"""

import functools
import importlib
import pkgutil
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from benchmarks.peers import PEERS
from benchmarks.real import read_images
from benchmarks.shapes import SHAPES
from nbmlp.benchmark.contestants import CONTESTANTS, training_params
from nbmlp.benchmark.job import Job, Shape

Work = Callable[[], int]
_ACCURACY, _MOST_EPOCHS = 0.88, 40  # on Fashion-MNIST


def seconds(function: str, library: str, argument: Any) -> float:
    """Time one unit of a case's work."""
    warnings.simplefilter("ignore", ConvergenceWarning)
    work, start = _prepared(function, library, argument), time.perf_counter()
    n_units = work()
    return (time.perf_counter() - start) / n_units


@functools.lru_cache(maxsize=1)
def _prepared(function: str, library: str, argument: Any) -> Work:
    return globals()[function](library, argument)


def _classifier(library: str, **params: Any) -> Any:
    module = importlib.import_module("nbmlp" if library == "nbmlp" else "sklearn.neural_network")
    return module.MLPClassifier(**{"random_state": 0} | params)


def fit(library: str, shape: Shape) -> Work:
    job = Job(shape)
    X, y = job.make_data()
    train = pkgutil.resolve_name(CONTESTANTS.get(library) or PEERS[library].contestant)
    return lambda: len(train(job, X, y)) * shape.steps_per_epoch


def predict_proba(library: str, n_rows: int) -> Work:
    X, y = (job := Job(SHAPES["default"])).make_data()
    model = _classifier(library, **training_params(job.warm_up())).fit(X, y)
    rows, n_calls = np.resize(X, (n_rows, X.shape[1])), 10_000 if n_rows == 1 else 10
    predict = functools.partial(model.predict_proba, rows)
    if library == "onnxruntime":
        predict = _in_onnxruntime(model, rows)

    def work() -> int:
        for _ in range(n_calls):
            predict()
        return n_calls

    return work


def _in_onnxruntime(model: Any, rows: Any) -> Any:
    """Serve scikit-learn's model, in the operations that ONNX Runtime fuses best."""
    import onnxruntime
    from onnx import helper, numpy_helper

    from nbmlp.backends.cpu.threads import usable_cores

    nodes, last = [], "X"
    weights: list[Any] = []
    for i, layer in enumerate(zip(model.coefs_, model.intercepts_, strict=True)):
        weights += map(numpy_helper.from_array, layer, [f"W{i}", f"b{i}"])
        op = "Relu" if i < len(model.coefs_) - 1 else "Softmax"
        nodes.append(helper.make_node("Gemm", [last, f"W{i}", f"b{i}"], [f"z{i}"]))
        last = f"h{i}" if op == "Relu" else "probabilities"
        nodes.append(helper.make_node(op, [f"z{i}"], [last]))
    kind = helper.np_dtype_to_tensor_dtype(rows.dtype)
    X = helper.make_tensor_value_info("X", kind, [None, rows.shape[1]])
    result = helper.make_tensor_value_info(last, kind, [None, len(model.classes_)])
    graph = helper.make_model_gen_version(
        helper.make_graph(nodes, "mlp", [X], [result], weights),
        opset_imports=[helper.make_opsetid("", 17)],
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = usable_cores()
    session = onnxruntime.InferenceSession(graph.SerializeToString(), options)
    return functools.partial(session.run, ["probabilities"], {"X": rows})


def partial_fit(library: str, n_rows: int) -> Work:
    X, y = Job(SHAPES["default"]).make_data()
    model = _classifier(library).partial_fit(X[:n_rows], y[:n_rows], classes=np.unique(y))
    batches = [(X[i : i + n_rows], y[i : i + n_rows]) for i in range(0, 900 * n_rows, n_rows)]
    return lambda: len([model.partial_fit(*batch) for batch in batches])


def one_row(library: str, kind: str) -> Work:
    """Predict a row that is not as the model's were, or with parts that scikit-learn lacks."""
    X, y = Job(SHAPES["default"]).make_data()
    X, y, is_ours = X[:1000], y[:1000], library == "nbmlp"
    row = {"float64": X[:1].astype(float), "strided": np.asfortranarray(X)[:1]}.get(kind, X[:1])
    activation = (lambda z: np.maximum(z, 0)) if is_ours and kind == "function" else "relu"
    predict = _classifier(library, activation=activation, max_iter=1).fit(X, y).predict
    if kind == "quantiles":
        module = importlib.import_module("nbmlp" if is_ours else "sklearn.neural_network")
        model = module.MLPRegressor("gaussian" if is_ours else "squared_error", max_iter=1)
        levels = {"quantiles": [0.1, 0.9]} if is_ours else {}
        predict = functools.partial(model.fit(X, X[:, 0]).predict, **levels)
    return lambda: len([predict(row) for _ in range(3000)])


def sparse_call(library: str, method: str) -> Work:
    """Predict one row, or train on 32, of 100 entries each among 130,000 features."""
    X = sparse.random(32, 130_000, 100 / 130_000, "csr", np.float32, np.random.default_rng(0))
    y, row = np.arange(32) % 7, X[:1]
    model = _classifier(library).partial_fit(X, y, classes=np.unique(y))
    if method == "predict_proba":
        return lambda: len([model.predict_proba(row) for _ in range(3000)])
    return lambda: len([model.partial_fit(X, y) for _ in range(8)])


def sparse_text(library: str, path: Path) -> Work:
    import pandas as pd
    from sklearn.feature_extraction.text import TfidfVectorizer

    table = pd.read_csv(path, nrows=4000, keep_default_na=False)
    X = TfidfVectorizer(dtype=np.float32).fit_transform(table.iloc[:, 0])
    return lambda: _classifier(library, max_iter=2).fit(X, table["target"]).n_iter_


def lbfgs(library: str, dtype: str) -> Work:
    X, y = Job(SHAPES["default"], dtype).make_data()
    model = _classifier(library, solver="lbfgs", max_iter=30, tol=0)
    return lambda: model.fit(X[:10_000], y[:10_000]).n_iter_


def grid_search(library: str, _: None) -> Work:
    from sklearn.datasets import load_digits
    from sklearn.model_selection import GridSearchCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    X, y = load_digits(return_X_y=True)
    grid = {
        "mlpclassifier__hidden_layer_sizes": [(50,), (100,), (100, 50)],
        "mlpclassifier__alpha": [1e-4, 1e-2],
    }
    search = GridSearchCV(make_pipeline(StandardScaler(), _classifier(library)), grid, n_jobs=-1)

    def work() -> int:
        # What joblib would choose, were the benchmark's own thread limits not in the environment.
        with joblib.parallel_config("loky", inner_max_num_threads=1):
            search.fit(X, y)
        return 1

    return work


def fashion_mnist(library: str, folder: Path) -> Work:
    """Train 784-256-128-10 with Adam, and test after each epoch."""
    X, y = read_images(folder, "train")
    X_test, y_test = read_images(folder, "t10k")
    X, X_test = X / np.float32(255), X_test / np.float32(255)
    job = Job(Shape((784, 256, 128, 10), 200, len(X) // 200, _MOST_EPOCHS))

    def with_estimator() -> int:
        model = _classifier(library, **training_params(job))
        for _ in range(_MOST_EPOCHS):
            if model.partial_fit(X, y, classes=np.arange(10)).score(X_test, y_test) >= _ACCURACY:
                return 1
        raise RuntimeError(f"it did not reach an accuracy of {_ACCURACY}")

    # Each library and its compiler are imported now, so that a cold run is not timed importing.
    if library != "jax":
        _classifier(library)
        importlib.import_module("numba")
        return with_estimator

    from benchmarks.peers import jax_scan

    def with_jax() -> int:
        jax_scan.fit_until(job, X, y, X_test, y_test, _ACCURACY)
        return 1

    return with_jax
