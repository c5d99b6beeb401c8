"""Fitted models move between the two libraries, and carry on training there."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neural_network
from sklearn.exceptions import NotFittedError

import nbmlp
from tests.export.running import TARGETS, X

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def fit(library, target, **params):
    kind = library.MLPRegressor if target in ("single", "several") else library.MLPClassifier
    shared = {"hidden_layer_sizes": (4,), "max_iter": 3, "random_state": 0, "shuffle": False}
    return kind(**shared | params).fit(X, TARGETS[target])


def check_same(a, b):
    if hasattr(a, "classes_"):
        assert_array_equal(a.predict(X), b.predict(X))
        assert_allclose(a.predict_proba(X), b.predict_proba(X), rtol=1e-9)
    else:
        assert_allclose(a.predict(X), b.predict(X), rtol=1e-9)


@pytest.mark.parametrize(
    ("target", "params"),
    [*((target, {}) for target in TARGETS), ("single", {"solver": "sgd", "loss": "poisson"})],
)
def test_from_sklearn_predicts_and_trains_as_the_original(target, params):
    theirs = fit(neural_network, target, **params)
    ours = pickle.loads(pickle.dumps(nbmlp.from_sklearn(theirs)))
    check_same(ours, theirs)
    check_same(ours.partial_fit(X, TARGETS[target]), theirs.partial_fit(X, TARGETS[target]))
    assert ours.loss_curve_[:-1] == theirs.loss_curve_[:-1]


@pytest.mark.parametrize("params", [{"solver": "lbfgs"}, {"early_stopping": True}])
def test_warm_starts_both_ways(params):
    theirs = fit(neural_network, "single", warm_start=True, **params)
    ours = nbmlp.from_sklearn(theirs)
    back, score = nbmlp.to_sklearn(ours), theirs.score(X, TARGETS["single"])
    check_same(back, theirs)
    for model in ours, back:
        assert model.fit(X, TARGETS["single"]).score(X, TARGETS["single"]) > score
    assert theirs.score(X, TARGETS["single"]) == score


@pytest.mark.parametrize("target", TARGETS)
def test_to_sklearn_predicts_and_trains(target):
    ours = fit(nbmlp, target)
    theirs, before = nbmlp.to_sklearn(ours), ours.coefs_[0].copy()
    assert type(theirs).__module__.startswith("sklearn")
    check_same(ours, theirs)
    assert theirs.partial_fit(X, TARGETS[target]).loss_ < ours.loss_
    assert_array_equal(ours.coefs_[0], before)


@pytest.mark.parametrize("loss", ["squared_error", "poisson"])
def test_scale_target_is_folded_into_the_weights(loss):
    ours = fit(nbmlp, "single", loss=loss, scale_target=True)
    with pytest.warns(UserWarning, match="express scale_target=True"):
        check_same(ours, nbmlp.to_sklearn(ours))


def test_what_only_training_uses_is_named_in_a_warning():
    ours = fit(nbmlp, "single", loss="huber", learning_rate="cosine", activation=[np.tanh])
    with pytest.warns(UserWarning, match="learning_rate='cosine', loss='huber'"):
        check_same(ours, nbmlp.to_sklearn(ours))


def test_what_prediction_needs_is_named_in_an_error():
    ours = fit(nbmlp, "single", activation="abs", skip_connections=True, loss="gaussian")
    with pytest.raises(ValueError, match="skip_connections=True, activation='abs', loss='gauss"):
        nbmlp.to_sklearn(ours)


def test_only_fitted_models_of_the_other_library_are_taken():
    for convert, right, wrong in [
        (nbmlp.from_sklearn, neural_network, nbmlp),
        (nbmlp.to_sklearn, nbmlp, neural_network),
    ]:
        with pytest.raises(NotFittedError):
            convert(right.MLPRegressor())
        with pytest.raises(TypeError, match="MLPRegressor"):
            convert(wrong.MLPRegressor())
