"""What is too large is refused at once, and what is merely large works."""

import itertools
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from nbmlp import FormulaError
from nbmlp.estimators.design import bind_design, read_source
from nbmlp.network.description import describe_network
from nbmlp.training import predictor
from tests.estimators.cases import assert_same_weights, few_epochs, fitted, make, problem
from tests.training.test_memory import peak_bytes

pytestmark = few_epochs


def assert_refused_at_once(error, message, model):
    started = time.thread_time()  # which other processes do not stretch
    with pytest.raises(error, match=message):
        model.fit(*problem())
    assert time.thread_time() - started < 1
    assert not hasattr(model, "coefs_")


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_a_network_that_cannot_fit_is_refused(solver):
    model = make(hidden_layer_sizes=(10**7, 10**7), solver=solver)
    message = r"100,000,110,000,003 parameters.* [\d,.]+ GiB .* limit here is [\d,.]+ GiB"
    assert_refused_at_once(MemoryError, message, model)


def test_the_optimisers_arrays_count_towards_the_limit(monkeypatch):
    monkeypatch.setattr("nbmlp.training.capacity.memory_limit", lambda: 20 * 10**6)
    assert_refused_at_once(MemoryError, "1,011,003", make(hidden_layer_sizes=(1000, 1000)))


@pytest.mark.parametrize(("steps", "size"), [(range(10_001), "10,001"), (None, "over 20,000")])
def test_a_huge_formula_is_refused(steps, size):
    def long(z):
        for _ in steps or itertools.count():
            z = np.sin(z)
        return z

    message = f"long: it has {size} operations, and the limit is 10,000"
    assert_refused_at_once(FormulaError, message, make(activation=long))


def test_the_network_is_no_part_of_a_regularizers_formula(monkeypatch):
    monkeypatch.setattr("nbmlp.graph.tracing.LARGEST_FORMULA", 300)
    source = read_source(make(activation="gelu", regularizers={"adversarial": 0.1}), False)
    network = describe_network("binary", [3] * 21 + [1], bind_design(source, "classification", 20))
    assert len(network.graph[0]) > 600


def test_a_sparse_table_of_over_two_billion_elements():
    X = sparse.eye_array(2**17, format="csr")
    model = make(max_iter=1, batch_size=2**13).fit(X, np.arange(2**17) % 3)
    assert_allclose(model.predict_proba(X)[-5:], model.predict_proba(X[-5:].toarray()))


def test_training_reads_rows_beyond_two_billion_elements(tmp_path):
    """The file is sparse, and so takes no room. Only its last rows have weight."""
    X = np.memmap(tmp_path / "X", np.uint8, "w+", shape=(2**17 + 64, 2**14))
    X[-64:] = np.random.default_rng(0).integers(0, 2, X[-64:].shape)
    y, weights = np.arange(len(X)) % 3, np.arange(len(X)) >= 2**17
    large = make(max_iter=1, shuffle=False).fit(X, y, weights)
    assert_same_weights(large, make(max_iter=1, shuffle=False).fit(np.array(X[-64:]), y[-64:]))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_features_that_overflow_float32_are_refused(form):
    X, y = problem()
    X[-1, -1] = 1e39
    with pytest.raises(ValueError, match=r"too large for .*float32"):
        make(dtype="float32").fit(form(X), y)
    with pytest.raises(ValueError, match=r"too large for .*float32"):
        fitted(dtype="float32").predict(form(X))


def test_targets_and_sums_that_overflow_float32_are_refused():
    X, y = problem("regression")
    with pytest.raises(ValueError, match=r"too large for .*float32"):
        make("regression", dtype="float32").fit(X, y * 1e39)
    with pytest.raises(ValueError, match="Scale X and y"):
        make("regression", dtype="float32").fit(X * 1e37, y)


@pytest.mark.parametrize("grown", ["n_rows", "n_features", "n_classes"])
def test_memory_grows_at_most_in_proportion(grown):
    def peak(n_rows, n_features, n_classes):
        X, y = np.ones((n_rows, n_features)), np.arange(n_rows) % n_classes
        predictor._idle_for_many_rows.cache_clear()  # or a kept workspace would not count
        return peak_bytes(lambda: make(max_iter=1).fit(X, y).predict(X))

    sizes = {"n_rows": 5000, "n_features": 100, "n_classes": 200}
    peak(**sizes)  # compiles
    assert peak(**sizes | {grown: 10 * sizes[grown]}) <= 10 * peak(**sizes)
