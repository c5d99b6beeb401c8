"""A table with every kind of column, and quick estimators for it."""

import numpy as np
import pandas as pd

from nbmlp import TabularMLPClassifier, TabularMLPRegressor

QUICK = {"hidden_layer_sizes": (16, 16), "max_iter": 12, "learning_rate_init": 0.02}


def classifier(**params):
    return TabularMLPClassifier(
        **{"n_estimators": 2, "random_state": 0, "member_params": QUICK} | params
    )


def regressor(**params):
    return TabularMLPRegressor(
        **{"n_estimators": 2, "random_state": 0, "member_params": QUICK} | params
    )


def mixed(n_rows=300, seed=0):
    """Give a frame, and a quantity that depends on most of its columns."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "size": rng.normal(size=n_rows),
            "count": rng.integers(5, size=n_rows),
            "colour": rng.choice(["red", "green", "blue"], n_rows),
            "flag": rng.random(n_rows) < 0.5,
            "day": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(rng.integers(900, size=n_rows), "D"),
            "wait": pd.to_timedelta(rng.integers(100, size=n_rows), "min"),
            "constant": 7.0,
            "void": np.nan,
        }
    )
    y = X["size"] + 2 * (X["colour"] == "red") + X["flag"] + 2 * (X["day"].dt.day_of_week > 4)
    for name in "count", "colour", "day", "wait":
        X[name] = X[name].mask(rng.random(n_rows) < 0.03)
    return X, y.to_numpy()
