"""Each library with its defaults, fitted and scored in its own process."""

import logging
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from benchmarks.tables.data import Table

_LEAST_PROBABILITY = 1e-15


class Score(NamedTuple):
    """The error rate, or RMSE over the target's standard deviation; log-loss; and fit time."""

    error: float
    log_loss: float | None
    seconds: float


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


def _realmlp(table: Table, seed: int) -> Any:
    from pytabkit import RealMLP_TD_Classifier, RealMLP_TD_Regressor

    logging.disable(logging.INFO)
    warnings.simplefilter("ignore")
    kind = RealMLP_TD_Regressor if table.is_regression else RealMLP_TD_Classifier
    return kind(random_state=seed, device="cpu")


CONTESTANTS = {
    "nbmlp": Contestant(_nbmlp, "nbmlp", takes_missing=True),
    "catboost": Contestant(_catboost, "catboost"),
    "realmlp": Contestant(_realmlp, "pytabkit"),
}


def _text(X: pd.DataFrame) -> list[str]:
    return [name for name in X if X[name].dtype.kind not in "biuf"]


def _filled(X: pd.DataFrame, training: pd.DataFrame, name: str) -> pd.DataFrame:
    """Give a peer what it needs: a name for missing text and, for RealMLP, no missing number."""
    X = X.assign(**{c: X[c].fillna("").map(str).astype(object) for c in _text(training)})
    return X.fillna(training.median(numeric_only=True)) if name == "realmlp" else X


def score(name: str, training: Table, test: Table, seed: int, params: Any = None) -> Score:
    """Fit a contestant, with any `params` in place of its defaults, and test it."""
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
    if training.is_regression:
        rmse = np.sqrt(np.mean((model.predict(X_test) - y_test) ** 2))
        return Score(float(rmse / y_test.std(ddof=1)), None, seconds)
    p, is_true = model.predict_proba(X_test), np.asarray(model.classes_) == y_test[:, None]
    error = 1 - is_true[np.arange(len(p)), p.argmax(axis=1)].mean()
    log_loss = -np.log(np.maximum((p * is_true).sum(axis=1), _LEAST_PROBABILITY)).mean()
    return Score(float(error), float(log_loss), seconds)
