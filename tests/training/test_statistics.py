"""Batch normalisation predicts with statistics of the weights that are kept."""

import _thread
import copy
import signal

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal
from scipy import sparse

from nbmlp import fit_many
from tests.estimators.cases import few_epochs, make, problem, reopened, some_weights

pytestmark = few_epochs


def with_a_year(n_samples):
    X, y = problem("regression", n_samples)
    return np.c_[X, np.random.default_rng(0).integers(2020, 2025, n_samples)], y


X, y = with_a_year(130)


def normalized(**params):
    return make("regression", normalization="batch", **params)


def assert_exact(model, X, weights=None, tolerance=1e-9):
    """Compare each layer's statistics with those of a forward pass in NumPy."""
    learned = model.learned_params_
    for i, (W, b) in enumerate(zip(model.coefs_[:-1], model.intercepts_, strict=False)):
        z = X @ W + b
        mean = np.average(z, axis=0, weights=weights)
        variance = np.average((z - mean) ** 2, axis=0, weights=weights)
        assert_allclose((learned["normalization__mean"][i] - mean) / variance**0.5, 0, 0, tolerance)
        assert_allclose(learned["normalization__variance"][i], variance, tolerance)
        standard = (z - mean) / np.sqrt(variance + 1e-5)
        X = standard * learned["normalization__scale"][i] + learned["normalization__shift"][i]
        X = np.maximum(X, 0)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("params", [{}, {"average": True}, {"hidden_layer_sizes": (7, 5)}], ids=str)
def test_a_fit_ends_with_the_statistics_of_its_weights(form, params):
    assert_exact(normalized(**params).fit(form(X), y, some_weights()), X, some_weights())


def test_many_sorted_rows_are_measured_by_a_fair_sample():
    X, y = with_a_year(20_000)
    X = np.sort(X, axis=0)
    assert_exact(normalized(max_iter=1).fit(X, y), X, tolerance=0.05)


def test_validation_and_checkpoints_see_the_statistics_of_their_epoch():
    models = []
    model = normalized(early_stopping=True).fit(X, y, X_val=X, y_val=y, callback=models.append)
    for each in (*models, model):
        assert_exact(each, X)
    assert_allclose(model.validation_scores_, [each.score(X, y) for each in models])


@pytest.mark.parametrize("batch_size", [32, 43])  # which leaves a batch of one row
def test_measuring_does_not_change_the_training(batch_size):
    model = normalized(batch_size=batch_size, dropout=0.1)
    unwatched = model.fit(X, y).predict(X)
    assert_equal(model.fit(X, y, X_val=X, y_val=y).predict(X), unwatched)
    model.set_params(max_iter=5).fit(X, y).set_params(warm_start=True).fit(X, y)
    assert_equal(model.predict(X), unwatched)


def test_ctrl_c_leaves_measured_statistics_in_fit_many(request):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous))

    def interrupt(epochs):
        if epochs == 3:
            _thread.interrupt_main()
        return 1.0

    model = normalized(learning_rate=interrupt, max_iter=10**9, n_iter_no_change=np.inf)
    with pytest.raises(KeyboardInterrupt):
        fit_many([model], X, y, [np.arange(100)])
    assert_exact(model, X[:100])


@pytest.mark.parametrize("n_samples", [1000, 1001])  # which leaves a batch of one row
def test_a_feature_far_from_zero_does_no_harm(n_samples):
    X, y = with_a_year(n_samples)
    model = normalized(hidden_layer_sizes=30, batch_size=200, max_iter=40)
    assert model.fit(X, y).score(X, y) > 0.88


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_statistics_of_partial_fit_move_with_the_weights(dtype):
    X, y = with_a_year(3200)
    model, X, scores = normalized(hidden_layer_sizes=30), X.astype(dtype), []
    for start in range(0, len(X), 32):
        model.partial_fit(X[start : start + 32], y[start : start + 32])
        scores.append(model.score(X, y))
    assert min(scores[:30]) > -2  # as the starting weights score
    assert min(scores[30:]) > 0.75


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_gpu_finds_the_same_statistics(gpu, method):
    params = {"hidden_layer_sizes": 2, "batch_size": 4, "max_iter": 1, "dtype": "float64"}
    models = (normalized(device=device, **params) for device in ("cpu", "cuda"))
    fitted = (
        getattr(model, method)(X[:7, :2], y[:7]).set_params(batch_size="auto") for model in models
    )
    cpu, cuda = (model.partial_fit(X[:1, :2], y[:1]).learned_params_ for model in fitted)
    for name, values in cpu.items():
        assert_allclose(cuda[name], values, rtol=1e-6, atol=1e-9)


def test_a_stream_passes_over_a_batch_of_one_row_as_the_ordinary_path_does():
    model, ordinary = normalized(), normalized()
    for _ in range(4):
        model.partial_fit(X[:33], y[:33])
        ordinary = reopened(ordinary).partial_fit(X[:33], y[:33])
    assert_equal(model.predict(X), ordinary.predict(X))


@pytest.mark.parametrize(
    "params", [{}, {"solver": "sgd"}, {"average": 0.9}, {"hidden_layer_sizes": (9, 9)}], ids=str
)
def test_single_rows_do_no_harm_to_a_fitted_model(params):
    X, y = with_a_year(1000)
    settings = {"hidden_layer_sizes": 30, "batch_size": 200, "max_iter": 40} | params
    model = normalized(**settings).fit(X, y).set_params(learning_rate_init=1e-3, batch_size="auto")
    before, ordinary = model.score(X, y), copy.deepcopy(model)
    for i in range(5):  # the later calls are in an open session
        model.partial_fit(X[i : i + 1], y[i : i + 1])
        ordinary = reopened(ordinary).partial_fit(X[i : i + 1], y[i : i + 1])
        assert model.score(X, y) > before - 0.05
    assert_equal(model.predict(X), ordinary.predict(X))
    assert (
        model.set_params(warm_start=True, max_iter=1).fit(X[:1], y[:1]).score(X, y) > before - 0.1
    )


@pytest.mark.parametrize("n_first", [1, 32])
def test_a_stream_of_single_rows_learns(n_first):
    X, y = problem("regression", 1000) if n_first == 1 else with_a_year(1000)
    model = normalized(hidden_layer_sizes=30, batch_size="auto", learning_rate_init=0.003)
    model.partial_fit(X[:n_first], y[:n_first])
    for i in range(n_first, len(X)):
        model.partial_fit(X[i : i + 1], y[i : i + 1])
    assert model.score(X, y) > 0.7
