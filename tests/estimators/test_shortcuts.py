"""Repeated small calls take a shortcut, which gives what the ordinary path gives or declines."""

import copy
import ctypes
import gc
import mmap
import pickle
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal

from nbmlp import MLPClassifier
from nbmlp.estimators import base, shortcuts
from tests.estimators.cases import (
    KINDS,
    assert_same_weights,
    few_epochs,
    fitted,
    make,
    problem,
    public_attributes,
)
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
def test_predictions_are_those_of_the_ordinary_path(kind, dtype, params, monkeypatch):
    X, y = problem(kind)
    model = pickle.loads(pickle.dumps(make(kind, **params).fit(X := X.astype(dtype), y)))
    expected = {m: getattr(copy.copy(model), m)(X) for m in METHODS if hasattr(model, m)}
    for method in expected:
        warmed(model, method, X)
    monkeypatch.setattr(base, "predict", None)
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
    expected = model._view().predict_proba(X[:3])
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
    assert_array_equal(shortcuts.predict(model, X[:1], "prediction"), expected)


def streams(kind, **params):
    """Give a model and a function that trains it, beside a copy that never takes a shortcut."""
    X, y = problem(kind)
    model, extra = make(kind, **params), {} if y.dtype.kind == "f" else {"classes": np.unique(y)}
    copies = [copy.deepcopy(model)]

    def train(rows, **weights):
        model.partial_fit(X[rows], y[rows], **extra, **weights)
        copies[0] = copies[0]._view().partial_fit(X[rows], y[rows], **extra, **weights)
        assert_equal(public_attributes(model), public_attributes(copies[0]))
        assert_equal(*(m.__getstate__()["_state"]["progress"] for m in (model, copies[0])))

    return model, copies, train


@pytest.mark.parametrize(
    ("kind", "params"),
    [
        ("binary", {"dropout": 0.2, "warmup_steps": 9}),
        ("multiclass", PARTS | {"batch_size": "auto"}),
        ("regression", {"solver": "sgd", "scale_target": True, "shuffle": False}),
        ("multioutput", {"replacement": True, "regularizers": {"weight_decay": 0.1}}),
    ],
)
def test_a_stream_of_batches_trains_as_the_ordinary_path_does(kind, params, monkeypatch):
    model, _, train = streams(kind, **params)
    taken, take = [], shortcuts.partial_fit
    monkeypatch.setattr(shortcuts, "partial_fit", lambda *a: taken.append(take(*a)) or taken[-1])
    monkeypatch.setattr("nbmlp.training.stream._CALLS_AHEAD", 3)
    kept = []
    for start in range(9):
        train(slice(start, start + 40))
        kept.append(model.coefs_[0])
    assert sum(taken) == 7
    assert len({W.tobytes() for W in kept}) == 9


def test_a_stream_follows_edits_and_other_sizes():
    model, copies, train = streams("multiclass", regularizers={"l1": 0.01})
    for edit in [
        lambda model: model.set_params(learning_rate_init=0.05),
        lambda model: model.regularizers.update(l1=0.1),
        lambda model: model.coefs_[0].fill(0.1),
        lambda model: model.fit(X, Y),
        lambda model: model.set_params(class_weight={5: 3}),
    ]:
        for n_rows in 40, 40, 40, 50, 40:
            train(slice(n_rows))
        edit(model), edit(copies[0])
    train(slice(40))


@pytest.mark.parametrize(
    ("rows", "labels", "extra", "message"),
    [
        (X[:40] * np.nan, Y[:40], {}, "NaN"),
        (X[:40] * 1e300, Y[:40], {}, "non-finite"),
        (X[:40], Y[:40] + 1, {}, "classes not in"),
        (X[:39], Y[:40], {}, "inconsistent"),
        (X[:40], Y[:40], {"classes": [5, 15]}, "not the same"),
    ],
)
def test_a_bad_batch_in_a_stream_is_refused_and_changes_nothing(rows, labels, extra, message):
    model, _, train = streams("multiclass", solver="sgd")
    for _ in range(3):
        train(slice(40))
    with pytest.raises(ValueError, match=message):
        model.partial_fit(rows, labels, **extra)
    train(slice(40))


@pytest.mark.parametrize("kind", ["binary", "regression"])
def test_a_stream_takes_targets_that_are_python_objects(kind):
    X, y = problem(kind)
    model, extra = make(kind), {"classes": ["no", "yes"]} if kind == "binary" else {}
    expected = copy.deepcopy(model)
    for _ in range(4):
        model.partial_fit(X, y.astype(object), **extra)
        expected = expected._view().partial_fit(X, y, **extra)
    assert_same_weights(model, expected)


def test_a_shortcut_that_declines_is_not_built_again():
    model, by_columns, built = fitted(), np.asfortranarray(X), []
    for _ in range(4):
        model.partial_fit(by_columns, Y)
        built.append(shortcuts._shortcuts[id(model)].get("partial_fit"))
    assert built[1] is built[3] is not None


def test_a_stream_follows_a_parameter_that_a_subclass_hides():
    class Small(MLPClassifier):
        def __init__(self):
            super().__init__((3,), random_state=0)

    model = Small()
    for _ in range(3):
        model.partial_fit(X, Y, classes=np.unique(Y))
    model.learning_rate_init = 0.1
    expected = model._view(_state=copy.deepcopy(model._state)).partial_fit(X, Y)
    assert_same_weights(model.partial_fit(X, Y), expected)


def test_a_stream_ignores_edits_of_absent_weights():
    mask = np.eye(6, 7, dtype=bool).tolist()
    model, copies, train = streams("multiclass", connectivity=[mask, None])
    for _ in range(4):
        train(slice(40))
        model.coefs_[0].fill(0.1), copies[0].coefs_[0].fill(0.1)


def test_a_verbose_stream_says_when_its_patience_has_run_out(capsys):
    model = make(verbose=True, tol=10, n_iter_no_change=2)
    for _ in range(4):
        model.partial_fit(X, Y, classes=np.unique(Y))
    assert "did not improve" in capsys.readouterr().out


def test_a_formula_that_counts_its_rows_predicts_alike_each_time():
    model = fitted(activation=lambda z: np.tanh(z) * z.shape[0])
    expected = model.predict_proba(X[:3])
    for _ in range(3):
        assert_array_equal(model.predict_proba(X[:3]), expected)


def test_threads_without_a_gil_share_no_shortcut(monkeypatch):
    monkeypatch.setattr(shortcuts, "_has_gil", lambda: False)
    assert shortcuts.predict(warmed(fitted()), X[:1], "prediction") is None


def test_shortcuts_go_with_their_model():
    model = warmed(fitted())
    for _ in range(3):
        model.partial_fit(X, Y)
    key = id(model)
    assert len(shortcuts._shortcuts[key]) == 2
    del model
    gc.collect()
    assert key not in shortcuts._shortcuts


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_frames_with_the_fitted_names_take_shortcuts_too(library, monkeypatch):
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
    monkeypatch.setattr(base.BaseMLP, "_fit", None)
    monkeypatch.setattr(base, "predict", None)
    assert_array_equal(named.partial_fit(frame, labels).predict_proba(frame), expected)
    assert_array_equal(plain.predict_proba(X.tolist()), expected)


def test_only_built_in_networks_are_traced_once():
    def network(**params):
        return fitted(max_iter=1, **params)._model.network

    assert network(regularizers={"l1": 0.1}) is network(regularizers={"l1": 0.1})
    assert (
        network(regularizers={"l1": 0.1})["values"] != network(regularizers={"l1": 0.2})["values"]
    )
    assert network(activation="snake") is not network(activation="snake")


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_kernel_finds_one_bad_value_among_many_rows(value, dtype):
    model, rows = fitted(activation="tanh", dtype=dtype), np.zeros((20_001, 6), dtype)
    assert np.isfinite(model.predict_proba(rows)).all()
    rows[-1, -1] = value
    with pytest.raises(ValueError, match="Input X contains"):
        model.predict_proba(rows)


@pytest.mark.parametrize("class_weight", [None, {5: 3.0}])
def test_a_stream_takes_weights_but_leaves_a_batch_without_any(class_weight, monkeypatch):
    _, _, train = streams("multiclass", class_weight=class_weight)
    taken, take = [], shortcuts.partial_fit
    monkeypatch.setattr(shortcuts, "partial_fit", lambda *a: taken.append(take(*a)) or taken[-1])
    for start in range(5):
        train(slice(start, start + 40), sample_weight=np.exp(X[start : start + 40, 0]))
    train(slice(40), sample_weight=np.arange(40) == 0)
    with pytest.raises(ValueError, match="Negative"):
        train(slice(40), sample_weight=X[:40, 0])
    train(slice(40))
    assert sum(taken) == 3


def test_a_refit_and_set_params_begin_again():
    model = make(random_state=np.random.RandomState())
    for labels in Y, Y + 1:
        model.random_state.seed(0)
        model.fit(X, labels).partial_fit(X, labels).partial_fit(X, labels)
        assert shortcuts.partial_fit(model, X, labels, None)
    with pytest.raises(ValueError, match="batch_size"):
        model.set_params(batch_size=32.0).partial_fit(X, labels)
