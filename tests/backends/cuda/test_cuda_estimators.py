"""The estimators with ``device="cuda"``, on the simulator and on a real GPU."""

import functools
import pickle
import types

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone

import nbmlp
from nbmlp import MLPClassifier, MLPRegressor, inspection
from nbmlp.backends.cuda import convoy
from nbmlp.backends.cuda.simulator import SimulatedDevice

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture
def problem(gpu):
    """Data, three classes, and parameters, all tiny for the simulator."""
    n_rows, n_features, hidden, batch = (
        (7, 3, (5,), 4) if isinstance(gpu, SimulatedDevice) else (2000, 54, (300, 65), 129)
    )
    X = np.random.default_rng(0).normal(size=(n_rows, n_features))
    params = {"hidden_layer_sizes": hidden, "batch_size": batch, "max_iter": 3, "random_state": 0}
    return X, np.arange(n_rows) % 3, params | {"device": "cuda"}


def assert_follows_the_cpu(model, X, y, tolerance=1e-8, **fit_params):
    on_gpu = clone(model).fit(X, y, **fit_params)
    on_cpu = clone(model).set_params(device="cpu", precision="full").fit(X, y, **fit_params)
    np.testing.assert_allclose(on_gpu.loss_curve_, on_cpu.loss_curve_, rtol=tolerance)
    return on_gpu, on_cpu


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-8), ("float32", 1e-3)])
def test_the_same_seed_gives_the_cpus_model_with_dropout(problem, dtype, tolerance):
    X, y, params = problem
    model = MLPClassifier(**params, dropout=0.2, dtype=dtype)
    on_gpu, on_cpu = assert_follows_the_cpu(model, X, y, tolerance)
    np.testing.assert_allclose(
        on_gpu.predict_proba(X), on_cpu.predict_proba(X), atol=10 * tolerance
    )
    assert clone(model).fit(X, y).loss_curve_ == on_gpu.loss_curve_


def test_plugins_weights_and_sparse_input(problem):
    X, _, params = problem
    model = MLPRegressor(
        "pseudo_huber", activation="snake", solver="sgd", dtype="float64", **params
    )
    model.set_params(regularizers={"group_lasso": 0.01})
    table, weights = sparse.csr_array(X * (X > 0)), 1 + np.arange(len(X)) % 2
    on_gpu, on_cpu = assert_follows_the_cpu(model, table, X[:, :2], sample_weight=weights)
    np.testing.assert_allclose(on_gpu.predict(table), on_cpu.predict(table), atol=1e-7)


def test_lbfgs_with_early_stopping(problem):
    X, y, params = problem
    params |= {"max_iter": 2, "early_stopping": True, "validation_fraction": 0.3}
    model = MLPClassifier(solver="lbfgs", dtype="float64", **params)
    on_gpu, on_cpu = assert_follows_the_cpu(model, X, y > 0)
    assert on_gpu.validation_scores_ == on_cpu.validation_scores_


def test_a_model_moves_to_the_cpu_and_back(problem, monkeypatch):
    X, y, params = problem
    model = MLPClassifier(**params | {"max_iter": 1}).fit(X, y)
    assert all(type(W) is np.ndarray and W.dtype == np.float32 for W in model.coefs_)
    expected, saved = model.predict_proba(X), pickle.dumps(model)
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr("nbmlp.backends.cuda.device.get_device", None)
        loaded = pickle.loads(saved).set_params(device="cpu")
        np.testing.assert_allclose(loaded.predict_proba(X), expected, atol=1e-5)
        loaded.partial_fit(X, y)
    loaded.set_params(device="cuda:0").partial_fit(X, y)
    model.partial_fit(X, y).partial_fit(X, y)
    np.testing.assert_allclose(loaded.loss_curve_, model.loss_curve_, rtol=1e-3)


@pytest.mark.parametrize("precision", ["tf32", "bfloat16"])
def test_lower_precisions_stay_close(gpu, problem, precision):
    if gpu.compute_capability < (8, 0):
        pytest.skip("this GPU has no TF32 or bfloat16")
    X, y, params = problem
    model = MLPClassifier(precision=precision, dtype="float32", **params | {"max_iter": 1})
    on_gpu, on_cpu = assert_follows_the_cpu(model, X, y, 1e-2)
    on_gpu.set_params(device="cpu")
    np.testing.assert_allclose(on_gpu.predict_proba(X), on_cpu.predict_proba(X), atol=0.05)


@pytest.mark.parametrize(
    "layout",
    [lambda X: X.astype(np.float32), np.asfortranarray, lambda X: X.repeat(2, 1)[::-1, ::2]],
)
def test_arrays_on_the_device_are_used_where_they_lie(problem, to_gpu, layout):
    X, y, params = problem
    X, weights = layout(X), np.linspace(1, 2, 2 * len(y)).copy()[::-2]
    model = MLPClassifier(**params | {"max_iter": 1})
    expected = clone(model).fit(X, y, weights)
    assert model.fit(to_gpu(X), to_gpu(y), to_gpu(weights)).loss_curve_ == expected.loss_curve_
    np.testing.assert_array_equal(model.predict(to_gpu(X)), expected.predict(X))


def test_checking_a_device_array_waits_for_no_other_fit(problem, to_gpu, monkeypatch):
    X, y, params = problem
    models = [MLPClassifier(**params | {"max_iter": 1}) for _ in range(2)]
    expected = clone(models[0]).fit(X, y)
    monkeypatch.setattr(convoy, "_GATHERING", 3600)
    for model in nbmlp.fit_many(models, to_gpu(X), y):
        np.testing.assert_array_equal(model.coefs_[0], expected.coefs_[0])


def test_bad_arrays_on_the_device_are_refused(problem, to_gpu):
    X, y, params = problem
    model, on_host = MLPClassifier(**params), X.__array_interface__
    for bad, message in [
        (to_gpu(np.where(X.max() == X, np.nan, X)), "contains NaN"),
        (to_gpu(X * 1e300), "too large for float32"),
        (to_gpu(X.astype(int)), "must be float32 or float64"),
        (to_gpu(X[:, 0].copy()), "Expected 2D array"),
        (to_gpu(X[1:]), "inconsistent numbers of samples"),
        (types.SimpleNamespace(__cuda_array_interface__=on_host), "does not point at a GPU's"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(bad, y)
    with pytest.raises(ValueError, match="X is on a GPU, but device='cpu'"):
        model.set_params(device="cpu").fit(to_gpu(X), y)


def test_validation_rows_on_the_device_must_have_the_scale_of_x(to_gpu):
    X, y = np.random.default_rng(0).normal(size=(12, 2)), np.arange(12) % 2
    with pytest.raises(ValueError, match="another scale"):
        MLPClassifier((), device="cuda").fit(to_gpu(X), y, X_val=to_gpu(1e3 * X), y_val=y)


@pytest.mark.parametrize("bad", [np.nan, -np.inf, 1e300])
def test_a_prediction_refuses_bad_values_on_the_device(problem, to_gpu, bad):
    X, y, params = problem
    model = MLPClassifier(**params | {"max_iter": 1, "device": "cpu", "dtype": "float32"}).fit(X, y)
    model.set_params(device="cuda")
    on_gpu = to_gpu(np.where(X.max() == X, bad, X))
    for call in model.predict, functools.partial(inspection.hidden_outputs, model):
        with pytest.raises(ValueError, match="contains NaN, infinity or a value too large"):
            call(on_gpu)


def test_an_unknown_device_number_leaves_the_model_whole(problem):
    X, y, params = problem
    model = MLPClassifier(**params | {"device": "cpu"}).fit(X, y)
    coefs = model.coefs_
    with pytest.raises(nbmlp.DeviceError, match=r"no device 'cuda:99'\. The choices are 'cuda:0'"):
        model.set_params(device="cuda:99").fit(X, y)
    assert model.coefs_ is coefs


def test_too_little_memory_gives_the_remedy_and_frees_the_rest(gpu, problem):
    X, y, params = problem
    width = 2**21 if isinstance(gpu, SimulatedDevice) else 2**24
    n_rows = gpu.n_bytes // (4 * width) + 1  # so that one layer's output fills the device
    rows = np.arange(n_rows) % len(X)
    model = MLPClassifier(**params | {"hidden_layer_sizes": width, "batch_size": n_rows})
    with pytest.raises(nbmlp.DeviceError, match="partial_fit on chunks"):
        model.fit(X[rows, :1], y[rows])
    assert model.set_params(**params | {"max_iter": 1}).fit(X, y).n_iter_ == 1


def test_an_interruption_keeps_the_last_finished_step(gpu, problem, monkeypatch):
    X, y, params = problem
    expected = MLPClassifier(**params | {"max_iter": 1}).fit(X, y)

    def interrupt(*arguments):
        raise KeyboardInterrupt

    model = MLPClassifier(**params)
    monkeypatch.setattr("nbmlp.backends.cuda.routines._Routine.take_tally", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    np.testing.assert_array_equal(model.coefs_[0], expected.coefs_[0])
