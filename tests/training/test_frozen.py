"""Frozen layers stay exactly as they are, and the others learn as if those were preprocessing."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nbmlp
from nbmlp import inspection
from nbmlp.backends.cpu.workspace import CPUWorkspace
from tests.estimators.cases import assert_same_weights, few_epochs, fitted, make, problem

pytestmark = few_epochs
X, Y = problem()
DEEP = {"hidden_layer_sizes": (7, 5), "warm_start": True, "max_iter": 2}


def layer_of(model, layer):
    """Copy all that belongs to a layer."""
    lists = model.coefs_, model.intercepts_, *model.learned_params_.values()
    return [arrays[layer].copy() for arrays in lists if layer < len(arrays)]


def assert_only_others_move(model, train, frozen=(0,)):
    before = [layer_of(model, layer) for layer in range(3)]
    train(model.set_params(frozen_layers=list(frozen)))
    for layer, arrays in enumerate(before):
        is_same = list(map(np.array_equal, arrays, layer_of(model, layer)))
        assert all(is_same) if layer in frozen else not any(is_same)


@pytest.mark.parametrize(
    "params",
    [
        {"activation": "prelu", "input_scale_rate": 2.0, "skip_connections": True},
        {"solver": "sgd", "regularizers": {"weight_decay": 0.1, "max_norm": 0.5, "l1": 0.01}},
        {"solver": "muon", "average": 0.9},
        {"solver": "lbfgs", "normalization": "layer"},
        {"solver": "hessian_free"},
        {"normalization": "batch", "dropout": 0.2},
        {"regularizers": {"sam": 0.05}, "max_grad_norm": 0.1},
    ],
    ids=str,
)
def test_a_frozen_layer_does_not_change(params):
    model = fitted(**DEEP | params)
    assert_only_others_move(model, lambda model: model.fit(X, Y))
    if hasattr(model, "partial_fit"):
        assert_only_others_move(model, lambda m: [m.partial_fit(X, Y) for _ in range(3)])


def test_any_layers_may_be_frozen_and_thawed():
    model = fitted(**DEEP)
    for frozen in (1,), (0, 2), ():
        assert_only_others_move(model, lambda model: nbmlp.fit_many([model], X, Y), frozen)
    assert_same_weights(*(fitted(frozen_layers=[last], **DEEP) for last in (-1, 2)))


@pytest.mark.parametrize("below", [{}, {"normalization": "batch"}], ids=str)
@pytest.mark.parametrize(
    "above", [{}, {"regularizers": {"sam": 0.1}, "max_grad_norm": 0.1}], ids=str
)
def test_the_last_layer_learns_as_a_linear_model_of_the_frozen_ones(below, above):
    model, settings = fitted(**DEEP | below), {"solver": "sgd", "shuffle": False} | above
    shifted = 2 * X + 1  # which batch normalisation must not undo
    features = inspection.hidden_outputs(model, shifted)[-1]
    linear = make(**DEEP | settings | {"hidden_layer_sizes": ()})
    linear.coefs_, linear.intercepts_ = model.coefs_[-1:], model.intercepts_[-1:]
    model.set_params(frozen_layers=[0, 1], **settings).fit(shifted, Y)
    assert_allclose(model.coefs_[-1], linear.fit(features, Y).coefs_[0], rtol=1e-8)


def test_no_gradient_of_a_frozen_layer_is_computed(monkeypatch):
    plans, load = [], CPUWorkspace.load
    monkeypatch.setattr(CPUWorkspace, "load", lambda *a: plans.append(a[1]) or load(*a))
    fitted(frozen_layers=[0, 1], **DEEP)
    heads = [call.head for call in plans[0].calls if call.head]
    assert [head.detail for head in heads if head.op == "product"] == ["nn", "nn", "nn", "tn"]


def test_a_model_with_frozen_statistics_is_saved_and_resumes():
    model = fitted(normalization="batch", **DEEP).set_params(frozen_layers=[0]).fit(X, Y)
    assert_same_weights(pickle.loads(pickle.dumps(model)).fit(X, Y), model.fit(X, Y))


def test_a_gpu_keeps_a_frozen_layer(gpu):
    model = fitted(**DEEP).set_params(frozen_layers=[0], max_iter=1, batch_size=8, dtype="float64")
    there = copy.deepcopy(model).set_params(device="cuda").partial_fit(X[:8], Y[:8])
    assert_array_equal(there.coefs_[0], model.coefs_[0])
    assert_allclose(there.coefs_[1], model.partial_fit(X[:8], Y[:8]).coefs_[1], atol=1e-9)


def test_trained_layers_go_under_a_new_output_layer():
    old, new = fitted(**DEEP), make("regression", frozen_layers=[0, 1], **DEEP)
    new.coefs_, new.intercepts_ = [*old.coefs_[:-1], None], [*old.intercepts_[:-1], None]
    new.fit(X, X[:, 0])
    assert_array_equal(*(inspection.hidden_outputs(model, X)[-1] for model in (old, new)))


@pytest.mark.parametrize(
    ("frozen", "message"),
    [
        ([3], "holds 3, but the layers are numbered from 0 to 2"),
        ([-4], "holds -4"),
        ([True, False], "holds True"),
        ([0.0], "holds 0.0"),
        ([0, 1, -1], "no layer to train"),
        (1, "'frozen_layers' parameter"),
    ],
)
def test_bad_layers_are_refused(frozen, message):
    with pytest.raises(ValueError, match=message):
        fitted(frozen_layers=frozen, **DEEP)


def test_weights_that_would_be_frozen_before_any_training_are_refused():
    model = fitted(**DEEP | {"skip_connections": True})
    with pytest.raises(ValueError, match="Set warm_start=True"):
        model.set_params(frozen_layers=[0], warm_start=False).fit(X, Y)
    new = make(frozen_layers=[0], skip_connections=True, **DEEP)
    new.coefs_, new.intercepts_ = model.coefs_, model.intercepts_
    with pytest.raises(ValueError, match=r"skip_connections__weights\. Assign learned_params_"):
        new.fit(X, Y)
    new.learned_params_ = model.learned_params_
    assert_array_equal(*(inspection.hidden_outputs(m, X)[0] for m in (new.fit(X, Y), model)))
    random_features = fitted(frozen_layers=[0])
    assert_same_weights(random_features.fit(X, Y), fitted(frozen_layers=[0]))
