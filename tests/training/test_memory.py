"""Training copies no table, and prediction works in blocks."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse

from tests.estimators.cases import few_epochs, make, some_weights

pytestmark = few_epochs
N_ROWS, N_CLASSES = 200_000, 20


def peak_bytes(function, *args):
    tracemalloc.start()
    try:
        function(*args)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture(scope="module")
def table():
    """Either a copy of X or a one-hot y would take 160 bytes a row."""
    rng = np.random.default_rng(0)
    return rng.normal(size=(N_ROWS, 20)), rng.integers(0, N_CLASSES, N_ROWS)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"batch_size": 1},
        {"early_stopping": True},
        {"early_stopping": True, "validation_fraction": 0.9},
        {"early_stopping": True, "batch_size": 1, "warm_start": True},
        {"early_stopping": True, "solver": "lbfgs"},
    ],
    ids=str,
)
def test_fit_takes_under_64_bytes_a_row(table, params, weighted):
    model = make(max_iter=2, **{"batch_size": 200} | params)
    weights = some_weights(N_ROWS) if weighted else None
    model.fit(*table, weights)  # compiles
    assert peak_bytes(model.fit, *table, weights) < 64 * N_ROWS


@pytest.mark.parametrize("label_type", ["U30", object, float])
def test_labels_of_other_types_take_no_more(table, label_type):
    X, y = table[0].astype(np.float32), table[1].astype(str).astype(label_type)
    model = make(max_iter=1, batch_size=200).fit(X[:999], y[:999])
    assert peak_bytes(model.fit, X, y) < 64 * N_ROWS


@pytest.mark.parametrize("form", ["csr", "csc"])
def test_sparse_input_is_never_densified(form):
    n, rng = 10_000, np.random.default_rng(0)
    X, y = sparse.eye_array(n, format=form), rng.integers(0, 3, n)
    model = make(max_iter=1, batch_size=2000, early_stopping=True)

    def use():
        model.fit(X, y).predict(X)

    use()
    assert peak_bytes(use) < 8 * n * n / 50


@pytest.mark.parametrize("order", ["C", "F"])
def test_predict_works_in_blocks(order):
    X = np.zeros((N_ROWS, 100), np.float32, order)
    model = make(hidden_layer_sizes=100, max_iter=1).fit(X[:99], np.arange(99) % N_CLASSES)
    model.predict(X[:9])
    assert peak_bytes(model.predict, X) < X.nbytes / 3  # X is as large as the hidden layer
