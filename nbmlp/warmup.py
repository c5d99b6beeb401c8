"""``nbmlp warmup``: filling the compile cache, by using small models as the real ones will be."""

import argparse
import ast
import io
import itertools
import os
import pickle
import sys
import types
import warnings
from collections.abc import Iterator
from typing import Any

import joblib
import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from nbmlp import DeviceError, Loss, MLPClassifier, MLPRegressor, registry
from nbmlp.backends.cache import cache_directory, cache_files
from nbmlp.backends.cpu.library import kernel_address
from nbmlp.estimators.base import BaseMLP
from nbmlp.estimators.model import kept_model
from nbmlp.estimators.predicting import predict
from nbmlp.network.bound import n_extra_columns
from nbmlp.tabular.base import BaseTabularMLP

_DTYPES = "float32", "float64"
_N_ROWS = 120  # enough for early stopping to hold out some of each class
_DEPTHS = (8,), (8, 8)  # deeper networks repeat the formulas of the second


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's options."""
    add = parser.add_argument
    add("--activation", metavar="NAME", help="in place of the default")
    add("--loss", metavar="NAME", help="in place of the default")
    add("--regularizer", metavar="NAME", action="append", default=[], help="may be repeated")
    add(
        "--set",
        metavar="PARAMETER=VALUE",
        type=_assignment,
        action="append",
        default=[],
        help="any other parameter, such as solver=sgd or dropout=0.1; may be repeated",
    )
    add("--dtype", choices=_DTYPES, help="only for X of this type (default: both)")
    add("--sparse", action="store_true", help="for sparse X as well as dense")
    add(
        "--model",
        metavar="FILE",
        help="compile only what this pickle or joblib file needs to predict; loading it runs its "
        "code, so it must be one that you trust",
    )


def run(arguments: argparse.Namespace) -> int:
    """Run the command, and return its exit status."""
    try:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            warnings.filterwarnings("ignore", "X does not have valid feature names")
            (_warm_saved if arguments.model else _warm_training)(arguments)
        if not (files := cache_files()) or not os.access(cache_directory(), os.W_OK):
            raise OSError(f"nothing was kept in {cache_directory()}. Set NBMLP_CACHE_DIR.")
    except (ValueError, OSError, DeviceError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    print(f"{len(files)} kernels are in {cache_directory()}")
    return 0


def _assignment(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected PARAMETER=VALUE, not {text!r}")
    try:
        return name, ast.literal_eval(value)
    except (ValueError, SyntaxError):
        return name, value


def _parameters(arguments: argparse.Namespace) -> dict[str, Any]:
    regularizers: dict[str, Any] = {name: {} for name in arguments.regularizer}
    parts = {"activation": arguments.activation, "loss": arguments.loss}
    parts["regularizers"] = regularizers
    return {name: part for name, part in parts.items() if part} | dict(arguments.set)


def _tables(arguments: argparse.Namespace, X: NDArray[Any], is_sparse: bool) -> Iterator[Any]:
    for dtype in [arguments.dtype] if arguments.dtype else _DTYPES:
        yield X.astype(dtype)
        if is_sparse:
            yield sparse.csr_array(X.astype(dtype))


def _targets(loss_name: Any) -> Iterator[tuple[str, type[BaseMLP], NDArray[Any]]]:
    """Make each kind of target that a loss may take."""
    loss = None if loss_name is None else registry.bind(Loss, loss_name)
    task, rows = loss and loss.part.task, np.arange(_N_ROWS)
    if task != "regression":
        yield "binary", MLPClassifier, rows % 2
        yield "multiclass", MLPClassifier, rows % 3
        yield "multilabel", MLPClassifier, np.c_[rows % 2, rows // 2 % 2]
    if task != "classification":
        values = np.array([[0.25], [0.5], [0.0], [1.0], [2.0]])
        if loss and loss.part.valid_targets:
            values = values[np.ravel(loss.call(loss.part.valid_targets, values)).astype(bool)]
        extra = np.ones((_N_ROWS, n_extra_columns(loss) if loss else 0))
        one = np.resize(values, _N_ROWS)
        yield "regression", MLPRegressor, np.c_[one, extra] if extra.size else one
        two = np.resize(values, (2, _N_ROWS)).T
        yield "multi-output regression", MLPRegressor, np.c_[two, extra]


def _warm_training(arguments: argparse.Namespace) -> None:
    """Fit to each kind of target. The parameters need only suit one kind."""
    parameters, outcomes = _parameters(arguments), []
    X = np.random.default_rng(0).normal(size=(_N_ROWS, 4))
    for name, estimator, y in _targets(parameters.get("loss")):
        tables = _tables(arguments, X, arguments.sparse)
        try:
            for table, hidden in itertools.product(tables, _DEPTHS):
                model = estimator().set_params(hidden_layer_sizes=hidden, random_state=0)
                _predict(model.set_params(**parameters | {"max_iter": 2}).fit(table, y), table)
            outcomes.append("ready")
        except ValueError as error:
            outcomes.append(f"skipped: {error}")
        print(f"{name}: {outcomes[-1]}", flush=True)
    if "ready" not in outcomes:
        raise ValueError("no model could be fitted with these options.")


def _predict(model: Any, X: Any) -> None:
    for method in ("predict", "predict_proba", "predict_log_proba", "decision_function"):
        if hasattr(model, method):
            getattr(model, method)(X)
    predict(model, X, "raw")  # for a regressor's distribution, and `inspection.logits`
    if sparse.issparse(X):  # a few sparse rows are made dense, and these are too many
        model.predict(X[np.zeros(2048, int)])


class _Finder(pickle.Pickler):
    """Finds the fitted networks in any pipeline, search or ensemble, by pickle's walk of it."""

    def __init__(self) -> None:
        super().__init__(io.BytesIO())
        self.models: list[BaseMLP] = []
        self.has_table = False

    def persistent_id(self, value: Any) -> int | None:
        self.has_table |= isinstance(value, BaseTabularMLP)
        if isinstance(value, BaseMLP) and value.__sklearn_is_fitted__():
            self.models.append(value)
        return 0 if isinstance(value, BaseMLP | type | types.FunctionType) else None


def _warm_saved(arguments: argparse.Namespace) -> None:
    if _parameters(arguments):
        raise ValueError("--model takes its parts and parameters from the file.")
    finder = _Finder()
    try:
        finder.dump(joblib.load(arguments.model))
    except Exception as error:  # unpickling can raise anything
        raise ValueError(
            f"cannot load {arguments.model} with joblib or pickle: {error!r}"
        ) from error
    if not finder.models:
        raise ValueError(f"{arguments.model} holds no fitted nbmlp estimator.")
    if finder.has_table:
        kernel_address("encoding")
    for model in finder.models:
        is_sparse = arguments.sparse or kept_model(model).source["is_sparse"]
        for X in _tables(arguments, np.zeros((2, model.n_features_in_)), is_sparse):
            _predict(model, X)
