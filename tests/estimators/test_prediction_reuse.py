"""Small predictions share workspaces. Nothing of one may reach another."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from nbmlp import MLPRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = np.random.default_rng(0).normal(size=(30, 4))


def fitted(seed):
    return MLPRegressor(max_iter=1, random_state=seed).fit(X, X[:, 0])


def test_models_of_one_shape_predict_from_many_threads():
    models = [fitted(seed) for seed in range(4)]

    def error(turn):
        model, rows = models[turn % 4], X[: 1 + turn % 29]
        (W, V), (b, c) = model.coefs_, model.intercepts_
        return abs(model.predict(rows) - (np.maximum(rows @ W + b, 0) @ V + c)[:, 0]).max()

    with ThreadPoolExecutor(4) as pool:
        assert max(pool.map(error, range(400))) < 1e-12


def test_the_input_is_not_kept_alive():
    rows = X.copy()
    reference = weakref.ref(rows)
    fitted(0).predict(rows)
    del rows
    gc.collect()
    assert reference() is None
