"""Validation rows that missed the preprocessing of X are refused, and rows that drifted are not."""

import numpy as np
import pytest
from scipy import sparse
from sklearn import datasets
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler, scale

from nbmlp import MLPRegressor
from tests.estimators.cases import few_epochs

pytestmark = few_epochs
NORMAL = np.random.default_rng(0).normal(size=(600, 6))
TIME = np.linspace(0, 1, 600)


def fit(X, X_val, weights=None, **params):
    model = MLPRegressor(hidden_layer_sizes=(), max_iter=1, **params)
    y, y_val = np.arange(X.shape[0]) % 2, np.arange(X_val.shape[0]) % 2
    return model.fit(X, y, X_val=X_val, y_val=y_val, sample_weight_val=weights)


@pytest.mark.parametrize("scaler", [StandardScaler, MinMaxScaler])
@pytest.mark.parametrize("name", ["wine", "breast_cancer", "digits", "diabetes"])
def test_a_pipeline_that_passes_x_val_on_unscaled_is_refused(name, scaler):
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    pipeline = make_pipeline(scaler(), MLPRegressor(max_iter=1), transform_input=None)
    with pytest.raises(ValueError, match=r"X_val.*transform_input"):
        pipeline.fit(X[::2], y[::2], mlpregressor__X_val=X[1::2], mlpregressor__y_val=y[1::2])


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("factors", [1e3, 1e-3, [1, 1, 1, 1, 1, 1e5]], ids=str)
def test_rows_on_another_scale_are_refused(form, factors):
    with pytest.raises(ValueError, match="another scale"):
        fit(form(NORMAL[:400]), form(NORMAL[400:] * factors))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_recorded_values_are_refused_beside_scaled_ones_though_they_lie_near(dtype):
    raw = (0.5 + 0.2 * NORMAL).round(3)
    with pytest.raises(ValueError, match="another scale"):
        fit(scale(raw[:400]).astype(dtype), raw[400:].astype(dtype))


DRIFTS = {
    "rounded in a file": np.where((TIME > 0.8)[:, None], NORMAL.round(3), NORMAL),
    "round and shifted": (NORMAL + 4 * (TIME > 0.8)[:, None]).round(1),
    "shifted": NORMAL + 4 * (TIME > 0.8)[:, None],
    "wider": NORMAL * np.where(TIME > 0.8, 4, 1)[:, None],
    "narrower": NORMAL / np.where(TIME > 0.8, 4, 1)[:, None],
    "another region": np.where(
        (TIME > 0.8)[:, None] & (np.arange(6) < 2), 5.5 + 2.1 * NORMAL, NORMAL
    ),
    "time alone": TIME[:, None],
    "a countdown": np.c_[1 - TIME, NORMAL[:, 0]],
    "growth": np.c_[np.exp(12 * TIME), NORMAL],
    "new flags": np.c_[NORMAL[:, :1], TIME > 0.8, TIME > 0.85, 2023 + (TIME > 0.8)],
    "old flags": np.c_[TIME < 0.7, TIME < 0.75, TIME < 0.8, NORMAL[:, 0]],
    "heavy tails": scale(np.exp(4 * NORMAL)),
    "outliers": np.where(TIME[:, None] > 0.98, 1e6, NORMAL),
}


@pytest.mark.parametrize("name", DRIFTS)
def test_ordinary_drift_is_accepted(name):
    fit(DRIFTS[name][:480], DRIFTS[name][480:])


def test_rows_without_weight_are_not_compared():
    weights = np.arange(200) < 50
    fit(NORMAL[:400], np.where(weights[:, None], NORMAL[400:], 1e3), weights)
