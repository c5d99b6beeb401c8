"""Each library with its defaults, fitted and scored in its own process."""

import functools
import logging
import pickle
import statistics
import time
import timeit
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from benchmarks.tables.data import Table
from nbmlp.backends.cpu.threads import usable_cores

BATCH_ROWS = 20_000
_LEAST_PROBABILITY = 1e-15


class Score(NamedTuple):
    """What is measured of one fit.

    Attributes
    ----------
    error : float
        The error rate, or RMSE over the target's standard deviation.
    seconds, row_seconds, batch_seconds : float
        The time to fit, to predict one raw row, and to predict `BATCH_ROWS` of them.
    size : int
        The bytes of the pickled model.
    coverage : float
        The share of the test rows within the 90% interval of nbmlp's regressor.
    """

    error: float
    log_loss: float | None
    seconds: float
    row_seconds: float | None = None
    batch_seconds: float | None = None
    size: int | None = None
    coverage: float | None = None


class Contestant(NamedTuple):
    """How to make a library's model, what that imports, and whether it takes missing values."""

    make: Callable[[Table, int], Any]
    package: str
    takes_missing: bool = False


def _nbmlp(table: Table, seed: int) -> Any:
    from nbmlp import TabularMLPClassifier, TabularMLPRegressor

    return (TabularMLPRegressor if table.is_regression else TabularMLPClassifier)(random_state=seed)


def _catboost(table: Table, seed: int) -> Any:
    from catboost import CatBoostClassifier, CatBoostRegressor

    kind = CatBoostRegressor if table.is_regression else CatBoostClassifier
    return kind(cat_features=_text(table.X), random_seed=seed, verbose=0, allow_writing_files=False)


def _lightgbm(table: Table, seed: int) -> Any:
    from lightgbm import LGBMClassifier, LGBMRegressor

    kind = LGBMRegressor if table.is_regression else LGBMClassifier
    return kind(random_state=seed, verbose=-1, n_jobs=usable_cores())


def _tabm(table: Table, seed: int) -> Any:
    import torch

    # pytabkit 1.8 imports this for activations that TabM does not use, and PyTorch 2.16 lacks it.
    vars(torch.jit).setdefault("script", lambda function: function)
    from pytabkit import TabM_D_Classifier, TabM_D_Regressor

    logging.disable(logging.INFO)
    warnings.simplefilter("ignore")
    kind = TabM_D_Regressor if table.is_regression else TabM_D_Classifier
    n_members = _nbmlp(table, seed).n_estimators
    return kind(tabm_k=n_members, random_state=seed, device="cpu", n_threads=usable_cores())


CONTESTANTS = {
    "nbmlp": Contestant(_nbmlp, "nbmlp", takes_missing=True),
    "catboost": Contestant(_catboost, "catboost"),
    "lightgbm": Contestant(_lightgbm, "lightgbm"),
    "tabm": Contestant(_tabm, "pytabkit"),
}


def _text(X: pd.DataFrame) -> list[str]:
    return [name for name in X if X[name].dtype.kind not in "biuf"]


def _filled(X: pd.DataFrame, training: pd.DataFrame, name: str) -> pd.DataFrame:
    """Give a peer the forms that it needs. Only TabM cannot take a missing number."""
    X = X.assign(**{c: X[c].fillna("").map(str).astype(object) for c in _text(training)})
    if name == "lightgbm":  # which also refuses some characters in a name
        return X.astype(dict.fromkeys(_text(training), "category")).set_axis(
            range(X.shape[1]), axis=1
        )
    return X.fillna(training.median(numeric_only=True)) if name == "tabm" else X


def score(
    name: str, training: Table, test: Table, seed: int, params: Any = None, serves: bool = False
) -> Score:
    """Fit a contestant, with any `params` in place of its defaults, and test it.

    If it `serves`, also measure its predictions' times and its size.
    """
    contestant = CONTESTANTS[name]
    model, X, X_test = contestant.make(training, seed), training.X, test.X
    if params:
        model.set_params(**params)
    if not contestant.takes_missing:
        X, X_test = (_filled(rows, training.X, name) for rows in (X, X_test))
    y, y_test = (t.y.to_numpy(float if training.is_regression else None) for t in (training, test))
    start = time.perf_counter()
    model.fit(X, y)
    seconds = time.perf_counter() - start
    predict = model.predict if training.is_regression else model.predict_proba
    costs = _costs(model, predict, X_test) if serves else ()
    if training.is_regression:
        rmse = np.sqrt(np.mean((predict(X_test) - y_test) ** 2))
        found = Score(float(rmse / y_test.std(ddof=1)), None, seconds, *costs)
        if name != "nbmlp":
            return found
        low, high = model.predict(X_test, quantiles=[0.05, 0.95]).T
        return found._replace(coverage=float(np.mean((low <= y_test) & (y_test <= high))))
    p, is_true = predict(X_test), np.asarray(model.classes_) == y_test[:, None]
    error = 1 - is_true[np.arange(len(p)), p.argmax(axis=1)].mean()
    log_loss = -np.log(np.maximum((p * is_true).sum(axis=1), _LEAST_PROBABILITY)).mean()
    return Score(float(error), float(log_loss), seconds, *costs)


def _costs(model: Any, predict: Callable[[Any], Any], X: pd.DataFrame) -> tuple[Any, ...]:
    """Give the median times for a row and for a batch, and the size."""
    row, batch = X[:1], X.iloc[np.resize(np.arange(len(X)), BATCH_ROWS)]
    times = (
        statistics.median(timeit.repeat(functools.partial(predict, rows), number=1, repeat=n))
        for rows, n in ((row, 41), (batch, 3))
    )
    return *times, len(pickle.dumps(model))
