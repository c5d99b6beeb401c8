"""One predictor gives the same bits for any number of rows, and reads the weights each time."""

import copy
import ctypes
import gc
import mmap
import pickle
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from nbmlp import inspection
from nbmlp.backends.cpu import direct
from nbmlp.backends.cpu.workspace import CPUWorkspace
from nbmlp.estimators.fitting import Fit
from tests.estimators.cases import (
    KINDS,
    few_epochs,
    fitted,
    make,
    problem,
)
from tests.training.test_memory import peak_bytes
from tests.versions import is_installed

pytestmark = few_epochs
X, Y = problem()
PARTS = {"activation": "prelu", "hidden_layer_sizes": (70, 5), "normalization": "batch"}
METHODS = "predict", "predict_proba", "predict_log_proba"


def warmed(model, method="predict_proba", X=X):
    for _ in range(2):
        getattr(model, method)(X[:1])
    return model


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("params", [{}, PARTS | {"skip_connections": True}], ids=["plain", "parts"])
def test_a_small_call_in_one_kernel_gives_a_large_ones_bits(kind, dtype, params, monkeypatch):
    X, y = problem(kind)
    model = pickle.loads(pickle.dumps(make(kind, **params).fit(X := X.astype(dtype), y)))
    many = np.tile(X, (9, 1))
    expected = {m: getattr(model, m)(many)[: len(X)] for m in METHODS if hasattr(model, m)}
    monkeypatch.setattr(CPUWorkspace, "bind", None)
    for method, whole in expected.items():
        for rows in slice(1), slice(3, 60), slice(None, None, -2):
            assert_array_equal(getattr(model, method)(X[rows]), whole[rows], strict=True)


EDITS = {
    "in place": lambda model: model.coefs_[0].fill(0.5),
    "a bias": lambda model: model.intercepts_[1].__setitem__(0, 3),
    "Fortran order": lambda model: model.coefs_.__setitem__(0, np.asfortranarray(-model.coefs_[0])),
    "reversed": lambda model: model.coefs_.__setitem__(0, model.coefs_[0][::-1]),
    "float32": lambda model: model.coefs_.__setitem__(1, model.coefs_[1].astype("f")),
    "other byte order": lambda model: model.coefs_.__setitem__(1, model.coefs_[1].astype(">f8")),
    "lists": lambda model: setattr(model, "coefs_", [W.tolist() for W in model.coefs_]),
    "a refit": lambda model: model.set_params(activation="tanh").fit(X, Y),
    "dtype": lambda model: model.set_params(dtype="float32"),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_takes_effect(edit):
    EDITS[edit](model := warmed(fitted()))
    expected = copy.copy(model).predict_proba(np.tile(X, (9, 1)))[:3]
    for _ in range(3):
        assert_array_equal(model.predict_proba(X[:3]), expected, strict=True)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (np.where(np.arange(6) == 5, np.nan, X[:2]), "MLPClassifier does not accept missing"),
        (np.where(np.arange(6) == 0, -np.inf, X[:1]), "contains infinity"),
        (X[:1, :5], "has 5 features"),
        (X[0], "Expected 2D array"),
        (X[:0], "0 sample"),
        (X[:1, :, None], "dim 3"),
        (X[:1].astype(complex), "Complex"),
    ],
)
def test_bad_rows_are_still_refused(rows, message):
    with pytest.raises(ValueError, match=message):
        warmed(fitted()).predict_proba(rows)


@pytest.mark.parametrize(
    "coefs", [lambda W: [W[0][1:], W[1]], lambda W: W[:1], lambda W: [W[0] * np.nan, W[1]]]
)
def test_bad_weights_are_still_refused(coefs):
    model = warmed(fitted())
    model.coefs_ = coefs(model.coefs_)
    with pytest.raises(ValueError, match="coefs_"):
        model.predict_proba(X[:1])


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
def test_nothing_is_read_past_weights_that_end_a_page():
    model, memory = warmed(fitted()), np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), np.uint8)
    expected, W = model.predict_proba(X[:1]), model.coefs_[0]
    guard = ctypes.c_void_p(memory.ctypes.data + mmap.PAGESIZE)
    assert ctypes.CDLL(None).mprotect(guard, mmap.PAGESIZE, 0) == 0
    model.coefs_[0] = memory[mmap.PAGESIZE - W.nbytes : mmap.PAGESIZE].view(float).reshape(W.shape)
    model.coefs_[0][...] = W
    assert_array_equal(model.predict_proba(X[:1]), expected)


def test_a_formula_that_counts_its_rows_predicts_alike_each_time():
    model = fitted(activation=lambda z: np.tanh(z) * z.shape[0])
    expected = model.predict_proba(X[:3])
    for _ in range(3):
        assert_array_equal(model.predict_proba(X[:3]), expected)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_frames_with_the_fitted_names_are_read_as_arrays(library, monkeypatch):
    module = pytest.importorskip(library)
    if library == "polars" and is_installed("polars>=2") and is_installed("scikit-learn<1.9"):
        pytest.skip("this scikit-learn cannot read the column names of Polars 2")
    frame, labels = module.DataFrame(dict(zip("abcdef", X.T, strict=True))), module.Series(Y)
    named, plain = make(), make()
    for _ in range(2):
        named.partial_fit(frame, labels, classes=np.unique(Y)).predict_proba(frame)
    for _ in range(3):
        plain.partial_fit(X, Y, classes=np.unique(Y))
    with pytest.raises(ValueError, match="feature names should match"):
        named.predict_proba(frame[list("bacdef")])
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        named.predict_proba(X)
    expected = warmed(plain).predict_proba(X)
    monkeypatch.setattr(Fit, "run", None)
    monkeypatch.setattr(CPUWorkspace, "bind", None)
    assert_array_equal(named.partial_fit(frame, labels).predict_proba(frame), expected)
    assert_array_equal(plain.predict_proba(X.tolist()), expected)


def test_only_built_in_networks_are_traced_once():
    def network(**params):
        return fitted(max_iter=1, **params)._model.network

    assert network(regularizers={"l1": 0.1}) is network(regularizers={"l1": 0.1})
    assert network(regularizers={"l1": 0.1}).values != network(regularizers={"l1": 0.2}).values
    assert network(activation="snake") is not network(activation="snake")


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_kernel_finds_one_bad_value_among_many_rows(value, dtype):
    model, rows = fitted(activation="tanh", dtype=dtype), np.zeros((20_001, 6), dtype)
    assert np.isfinite(model.predict_proba(rows)).all()
    rows[-1, -1] = value
    with pytest.raises(ValueError, match="Input X contains"):
        model.predict_proba(rows)


@pytest.mark.parametrize("rows", [X[:1], X[:2, ::-1][:, ::-1], np.asfortranarray(X)[:2], X[:2] > 0])
def test_other_types_and_strides_stay_in_one_kernel(rows, monkeypatch):
    model = make().fit(X.astype(np.float32), Y)
    expected = model.predict_proba(np.tile(rows, (2000, 1)))[: len(rows)]
    monkeypatch.setattr(CPUWorkspace, "bind", None)
    assert_array_equal(model.predict_proba(rows), expected, strict=True)


def test_another_layout_of_objects_only_takes_longer(monkeypatch):
    expected = fitted().predict_proba(X[:2])
    monkeypatch.setattr(direct, "has_known_layout", lambda: False)
    monkeypatch.setattr(direct, "Direct", None)
    assert_array_equal(fitted().predict_proba(X[:2]), expected)


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"skip_connections": True},
        {"activation": "rbf"},
        {"input_scale_rate": 9.0, "skip_connections": True},
    ],
    ids=str,
)
@pytest.mark.parametrize("n_rows", [1, 3, 40])
def test_a_few_sparse_rows_give_the_bits_of_many(params, n_rows):
    X = sparse.random(400, 3000, 0.005, "csr", random_state=0)
    model = make(max_iter=1, **params).fit(X, np.arange(400) % 3)
    rows = X[:n_rows]
    rows.indices[: rows.indptr[1]] = rows.indices[: rows.indptr[1]][::-1].copy()
    rows.data[: rows.indptr[1]] = rows.data[: rows.indptr[1]][::-1].copy()
    rows.has_sorted_indices = False
    assert_array_equal(model.predict_proba(rows), model.predict_proba(X)[:n_rows])
    assert_allclose(model.predict_proba(rows), model.predict_proba(rows.toarray()), rtol=1e-9)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("rate", [0.0, 9.0])
def test_a_sparse_row_copies_no_weights(dtype, rate):
    X = sparse.eye_array(40, 200_000, dtype=np.float32, format="csr")
    model, row = (
        make(max_iter=1, input_scale_rate=rate).fit(X, np.arange(40) % 3),
        X[:1].astype(dtype),
    )
    model.predict(row)  # compiles
    loaded = pickle.loads(pickle.dumps(model))
    assert peak_bytes(lambda: loaded.predict(row)) < model.coefs_[0].nbytes / 10


def test_a_wide_row_keeps_its_workspace(monkeypatch):
    X = np.eye(3, 30_000)
    model = warmed(make(max_iter=1, batch_size=3).fit(X, [0, 1, 2]), X=X)
    monkeypatch.setattr(CPUWorkspace, "load", None)
    assert model.predict_proba(X[:1]).shape == (1, 3)


def test_no_mask_outlives_its_model():
    model = fitted(connectivity=[np.eye(6, 7, dtype=bool), None])
    model.predict(sparse.csr_array(X[:1])), model.predict(np.resize(X, (2000, 6)))
    network = weakref.ref(model._model.network)
    del model
    gc.collect()
    assert network() is None


def test_hidden_outputs_take_one_pass(monkeypatch):
    model, loaded, load = fitted(hidden_layer_sizes=(4, 5, 6)), [], CPUWorkspace.load
    monkeypatch.setattr(CPUWorkspace, "load", lambda *a: loaded.append(a) or load(*a))
    assert [h.shape[1] for h in inspection.hidden_outputs(model, X)] == [4, 5, 6]
    assert len(loaded) == 1


@pytest.mark.parametrize("n_rows", [3, 1500])
def test_threads_share_the_kept_workspaces_but_no_results(n_rows, monkeypatch):
    models = [fitted("regression", random_state=seed, max_iter=1) for seed in range(4)]
    rows, loaded, load = np.resize(X, (n_rows + 30, 6)), [], CPUWorkspace.load
    monkeypatch.setattr(CPUWorkspace, "load", lambda *a: loaded.append(a) or load(*a))

    def error(turn):
        model, own = models[turn % 4], rows[turn % 29 :][:n_rows]
        (W, V), (b, c) = model.coefs_, model.intercepts_
        return abs(model.predict(own) - (np.maximum(own @ W + b, 0) @ V + c)[:, 0]).max()

    with ThreadPoolExecutor(4) as pool:
        assert max(pool.map(error, range(400))) < 1e-12
    assert len(loaded) <= 4 * 4


@pytest.mark.parametrize("n_rows", [3, 1500])
def test_neither_the_input_nor_the_predictor_outlives_its_use(n_rows):
    model, rows = fitted(), np.resize(X, (n_rows, 6)).copy()
    model.predict(rows)
    references = weakref.ref(rows), weakref.ref(model._model.predictor)
    del rows
    assert references[0]() is None
    del model
    assert references[1]() is None
