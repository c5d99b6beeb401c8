"""`partial_fit` in an open session gives what it would give if it began afresh each time."""

import copy
import weakref

import numpy as np
import pytest
from numpy.testing import assert_equal
from scipy import sparse

from nbmlp import MLPClassifier
from nbmlp.backends.cpu.workspace import CPUWorkspace
from nbmlp.estimators.session import Session
from tests.estimators.cases import (
    CLASSIFICATION,
    assert_same_weights,
    few_epochs,
    fitted,
    make,
    problem,
    public_attributes,
    reopened,
)

pytestmark = few_epochs
X, Y = problem()
PARTS = {"activation": "prelu", "hidden_layer_sizes": (70, 5), "normalization": "batch"}


@pytest.fixture
def taken(monkeypatch):
    """List whether an open session took each call that it was offered, in one kernel."""
    taken, take = [], Session.take_directly
    monkeypatch.setattr(Session, "take_directly", lambda *a: taken.append(take(*a)) or taken[-1])
    return taken


def streams(kind, **params):
    """Give a model and a function that trains it, beside a copy that never has an open session."""
    X, y = problem(kind)
    model, extra = (
        make(kind, **params),
        {} if kind not in CLASSIFICATION else {"classes": np.unique(y)},
    )
    copies = [copy.deepcopy(model)]

    def train(rows, **weights):
        model.partial_fit(X[rows], y[rows], **extra, **weights)
        copies[0] = reopened(copies[0]).partial_fit(X[rows], y[rows], **extra, **weights)
        assert_equal(public_attributes(model), public_attributes(copies[0]))
        assert_equal(*(m.__getstate__()["_state"]["progress"] for m in (model, copies[0])))

    return model, copies, train


@pytest.mark.parametrize(
    ("kind", "params"),
    [
        ("binary", {"dropout": 0.2, "warmup_steps": 9}),
        ("multiclass", PARTS | {"batch_size": "auto"}),
        ("regression", {"solver": "sgd", "scale_target": True, "shuffle": False}),
        ("poisson", {"learning_rate": lambda epochs: 1 / (1 + epochs)}),
        ("multilabel", {"random_state": np.random.RandomState(np.random.PCG64(0))}),
        ("multioutput", {"replacement": True, "regularizers": {"weight_decay": 0.1}}),
    ],
)
def test_a_stream_of_batches_trains_as_separate_calls_do(kind, params, taken, monkeypatch):
    model, _, train = streams(kind, **params)
    monkeypatch.setattr("nbmlp.training.solvers.direct._FORESEEN", 3)
    kept = []
    for start in range(9):
        train(slice(start, start + 40))
        kept.append(model.coefs_[0])
    assert sum(taken) == 8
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


def test_a_stream_goes_on_after_a_batch_of_another_size_has_diverged():
    model, _, train = streams("multiclass", solver="sgd")
    for _ in range(3):
        train(slice(40))
    with pytest.raises(ValueError, match="non-finite"):
        model.partial_fit(X[:50] * 1e300, Y[:50])
    train(slice(50))


def test_an_error_in_a_schedule_takes_back_the_shuffle():
    rates = [0.01]
    model, _, train = streams("multiclass", learning_rate=lambda epochs: rates[0])
    for _ in range(3):
        train(slice(40))
    rates[0] = -1
    with pytest.raises(ValueError, match="learning_rate"):
        model.partial_fit(X[:40], Y[:40])
    rates[0] = 0.01
    train(slice(40))


def test_weights_in_another_order_cost_a_shared_generator_no_further_draws():
    models = [make(random_state=np.random.RandomState(0)) for _ in range(2)]
    for model, form in zip(models, [np.asarray, np.asfortranarray], strict=True):
        for _ in range(4):
            model.random_state.rand()
            model.partial_fit(X[:40], Y[:40], classes=np.unique(Y))
            model.coefs_[0] = form(model.coefs_[0])
    assert_same_weights(*models)


@pytest.mark.parametrize("n_copies", [1, 20])
def test_classes_may_be_renamed_out_of_order(n_copies):
    rows, labels = np.tile(X, (n_copies, 1)), np.tile(Y, n_copies)
    model, expected = fitted(), fitted()
    model.classes_ = -model.classes_
    assert_same_weights(model.partial_fit(rows, -labels), expected.partial_fit(rows, labels))


@pytest.mark.parametrize("kind", ["binary", "regression"])
def test_a_stream_takes_targets_that_are_python_objects(kind):
    X, y = problem(kind)
    model, extra = make(kind), {"classes": ["no", "yes"]} if kind == "binary" else {}
    expected = copy.deepcopy(model)
    for _ in range(4):
        model.partial_fit(X, y.astype(object), **extra)
        expected = reopened(expected).partial_fit(X, y, **extra)
    assert_same_weights(model, expected)


def test_a_stream_follows_a_parameter_that_a_subclass_hides():
    class Small(MLPClassifier):
        def __init__(self):
            super().__init__((3,), random_state=0)

    model = Small()
    for _ in range(3):
        model.partial_fit(X, Y, classes=np.unique(Y))
    model.learning_rate_init = 0.1
    expected = copy.deepcopy(model).partial_fit(X, Y)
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


@pytest.mark.parametrize("class_weight", [None, {5: 3.0}])
def test_a_stream_takes_weights_but_leaves_a_batch_without_any(class_weight, taken):
    _, _, train = streams("multiclass", class_weight=class_weight)
    for start in range(5):
        train(slice(start, start + 40), sample_weight=np.exp(X[start : start + 40, 0]))
    train(slice(40), sample_weight=np.arange(40) == 0)
    with pytest.raises(ValueError, match="Negative"):
        train(slice(40), sample_weight=X[:40, 0])
    train(slice(40))
    assert sum(taken) == 5


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("params", [{}, {"average": True}, {"activation": np.tanh}], ids=str)
def test_a_stream_loads_its_plan_once(form, params, monkeypatch):
    model = make(**params).partial_fit(form(X[:40]), Y[:40], classes=np.unique(Y))
    expected = copy.deepcopy(model)
    for n_rows in 40, 50, 50:
        expected = reopened(expected).partial_fit(form(X[:n_rows]), Y[:n_rows])
    monkeypatch.setattr(CPUWorkspace, "load", None)
    for n_rows in 40, 50, 50:
        model.partial_fit(form(X[:n_rows]), Y[:n_rows])
    assert_same_weights(model, expected)


def test_a_parameter_of_another_type_is_checked_again():
    model = fitted().partial_fit(X, Y).partial_fit(X, Y)
    model.batch_size = 32.0
    with pytest.raises(ValueError, match="batch_size"):
        model.partial_fit(X, Y)


def test_a_session_keeps_no_data_alive():
    model, rows = fitted(), X.copy()
    reference = weakref.ref(rows)
    model.partial_fit(rows, Y).partial_fit(rows, Y)
    del rows
    assert reference() is None
