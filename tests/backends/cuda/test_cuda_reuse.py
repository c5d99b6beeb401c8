"""What repeated calls cost on a GPU, and what they leave there."""

import collections
import functools
import gc
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from nbmlp import MLPClassifier, MLPRegressor
from nbmlp.backends.cuda import pool, routines
from nbmlp.backends.cuda.throttle import Throttle

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = np.random.default_rng(0).normal(size=(4, 3))
Y = np.arange(4) % 3


def started(width=4, device="cuda", **params):
    model = MLPClassifier((width,), random_state=0, dtype="float64", device=device, **params)
    return model.partial_fit(X, Y, classes=[0, 1, 2])


@pytest.fixture
def waits():
    """The synchronisations, which `counts` lists here."""
    return []


@pytest.fixture
def counts(gpu, waits, monkeypatch):
    """Count the calls of each method of the streams that are opened from now on."""
    counts, open_plain, seen = collections.Counter(), gpu.open_stream, 0

    def counted(name, method):
        return lambda *arguments: (counts.update([name]), method(*arguments))[1]

    def open_stream():
        stream = open_plain()
        for name in "allocate", "free", "capture", "download", "close":
            setattr(stream, name, counted(name, getattr(stream, name)))
        stream.wait = functools.partial(wait, stream, stream.wait)
        return stream

    def wait(stream, plain):
        nonlocal seen
        if not stream.is_idle or counts["download"] != seen:  # the simulator is always idle
            waits.append("stream")
        seen = counts["download"]
        plain()

    def adopt(*arguments, plain=gpu.adopt):
        waits.append("array")
        plain(*arguments)

    monkeypatch.setattr(gpu, "adopt", adopt)
    gc.collect()  # so that no earlier test's model lends its stream
    monkeypatch.setattr(gpu, "open_stream", counted("open", open_stream))
    return counts


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_repeated_call_allocates_nothing_and_downloads_twice(counts, form):
    model, on_cpu = started(), started(device="cpu")
    calls = [lambda m: m.predict_proba(form(X[:1])), lambda m: m.partial_fit(form(X), Y).coefs_[0]]
    for round_ in range(3):
        for call in calls:
            counts.clear()
            assert_allclose(call(model), call(on_cpu), atol=1e-12)
            assert round_ == 0 or counts == {"download": 2}


@pytest.mark.parametrize("form", ["dense", "sparse", "device"])
def test_a_repeated_call_synchronises_at_most_three_times(counts, waits, to_gpu, form):
    rows = {"dense": np.asarray, "sparse": sparse.csr_array, "device": to_gpu}[form](X.repeat(3, 0))
    model = started(batch_size=1)
    for call in model.predict, functools.partial(model.partial_fit, y=Y.repeat(3)):
        for _ in range(2):
            waits.clear()
            call(rows)
        assert 1 <= len(waits) <= 3


def test_kept_memory_carries_nothing_from_one_model_to_another(gpu):
    first, second = started(4), started(5, solver="sgd")
    expected = started(5, "cpu", solver="sgd").partial_fit(X, Y).predict_proba(X)
    first.coefs_[0][...] = 1e300
    with pytest.raises(ValueError, match="NaN"):
        first.predict_proba(X * 1e300)
    assert_allclose(second.partial_fit(X, Y).predict_proba(X), expected, atol=1e-12)


def test_an_edit_to_the_weights_reaches_the_next_prediction(gpu):
    model = started()
    model.predict_proba(X)
    model.coefs_[-1][...] = model.intercepts_[-1][...] = 0
    assert_allclose(model.predict_proba(X), 1 / 3)


def test_models_share_the_kept_memory_and_the_last_frees_it(counts):
    models = [started(width) for width in (2, 3, 4)]
    assert (counts["open"], counts["close"]) == (1, 0)
    assert_array_equal(pickle.loads(pickle.dumps(models[0])).coefs_[0], models[0].coefs_[0])
    models.clear()
    gc.collect()
    assert counts["close"] == 1


def test_a_fit_keeps_no_memory(counts):
    model = MLPRegressor(hidden_layer_sizes=(2,), max_iter=1, device="cuda").fit(X, Y)
    assert model.n_iter_ == counts["open"] == counts["close"] == 1


def test_a_large_call_keeps_no_memory(counts, monkeypatch):
    monkeypatch.setattr(pool, "_MEMORY_SHARE", 1e-9)
    model = started()
    assert model.t_ == len(X)
    assert counts["open"] == counts["close"] == 1


def test_launches_start_with_a_few_steps_and_grow():
    throttle, lengths = Throttle(multiply_adds=1), []
    for _ in range(4):
        lengths.append(throttle.choose())
        throttle.record(lengths[-1], seconds=lengths[-1] * 2**-16)
    assert lengths == [4, 64, 1024, int(0.05 * 2**16)]


def test_a_slow_sparse_step_is_never_launched_many_times_at_once(simulator, monkeypatch):
    launches = []
    monkeypatch.setenv("NBMLP_CUDA_RUNNER", "cooperative")
    monkeypatch.setattr(routines.CooperativeRoutine, "_queue", lambda _, n: launches.append(len(n)))
    model = MLPRegressor(hidden_layer_sizes=(2,), batch_size=1, device="cuda")
    for _ in range(2):  # the second call's rows may be far fuller
        launches.clear()
        model.partial_fit(sparse.eye_array(100, format="csr"), np.ones(100))
        assert launches[0] == 4
        assert sum(launches) == 100
