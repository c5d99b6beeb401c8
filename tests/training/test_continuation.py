"""`partial_fit` and warm starts carry on where training stopped."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.estimators.cases import (
    assert_same_weights,
    few_epochs,
    fitted,
    flat_weights,
    make,
    problem,
)

pytestmark = few_epochs
X, y = problem("regression")
RECIPES = [
    {},
    {"dropout": 0.2},
    {"solver": "sgd"},
    {"solver": "sgd", "learning_rate": "invscaling"},
]


@pytest.mark.parametrize("params", RECIPES, ids=str)
def test_calls_of_partial_fit_equal_epochs_of_fit(params):
    model, expected = make("regression", **params), fitted("regression", **params)
    for _ in range(10):
        model.partial_fit(X, y)
    assert_same_weights(model, expected)
    assert (model.loss_curve_, model.t_, model.n_iter_) == (expected.loss_curve_, expected.t_, 1)
    assert model.best_loss_ == expected.best_loss_


@pytest.mark.parametrize("params", RECIPES, ids=str)
def test_a_warm_start_resumes_the_optimiser(params):
    model = fitted("regression", warm_start=True, max_iter=5, **params).fit(X, y)
    assert_same_weights(model, fitted("regression", **params))


@pytest.mark.parametrize("solver", ["adam", "sgd"])
def test_partial_fit_honours_a_new_learning_rate(solver):
    model = fitted("regression", solver=solver, momentum=0)
    before = flat_weights(model)
    model.set_params(learning_rate_init=1e-12).partial_fit(X, y)
    assert_allclose(flat_weights(model), before, atol=1e-9)


def test_the_solver_and_the_number_of_rows_may_change():
    model = fitted("regression", warm_start=True)
    for solver, n_rows in ("sgd", 50), ("lbfgs", 130), ("adam", 90):
        assert model.set_params(solver=solver).fit(X[:n_rows], y[:n_rows]).score(X, y) > 0.5


def test_a_warm_start_has_fresh_patience():
    model = fitted("regression", warm_start=True, tol=99, n_iter_no_change=3)
    assert model.n_iter_ == 5
    assert model.fit(X, y).n_iter_ == 5


@pytest.mark.parametrize("seed", [int, np.random.RandomState])
def test_a_warm_start_holds_out_the_same_rows(seed):
    model = fitted("regression", warm_start=True, early_stopping=True, random_state=seed(0))
    score = model.best_validation_score_
    model.set_params(learning_rate_init=1e-12).fit(X, y)
    assert model.validation_scores_[-1] == pytest.approx(score)


def test_a_warm_start_keeps_its_starting_weights_if_no_epoch_beats_them():
    model = fitted("regression", warm_start=True, early_stopping=True)
    model.set_params(learning_rate_init=99, max_iter=2).fit(X, y)
    assert_same_weights(model, fitted("regression", early_stopping=True))


def test_a_warm_start_refuses_other_layer_sizes():
    model = fitted("regression", warm_start=True).set_params(hidden_layer_sizes=(8,))
    with pytest.raises(ValueError, match=r"\(6, 7, 1\).*\(6, 8, 1\)"):
        model.fit(X, y)


def overfitted(solver, held_out):
    """Give a finished model, and a saved checkpoint from well after its best epoch."""
    params = {"hidden_layer_sizes": 50, "learning_rate_init": 0.05, "max_iter": 60}
    model = make("regression", solver=solver, early_stopping=True, warm_start=True, **params)
    checkpoints = []
    model.fit(X[:60], y[:60] + X[60:120, 0], **held_out, callback=checkpoints.append)
    assert model.best_epoch_ < model.n_iter_ - 5
    return model, pickle.loads(pickle.dumps(checkpoints[-1])).set_params(max_iter=1)


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
@pytest.mark.parametrize(
    "held_out", [{}, {"X_val": X[60:], "y_val": y[60:]}], ids=["split", "X_val"]
)
def test_a_resumed_checkpoint_remembers_the_best_epoch(solver, held_out):
    model, checkpoint = overfitted(solver, held_out)
    checkpoint.fit(X[:60], y[:60] + X[60:120, 0], **held_out)
    assert_same_weights(checkpoint, model)
    assert checkpoint.best_epoch_ == model.best_epoch_
    assert checkpoint.best_validation_score_ == model.best_validation_score_
    assert "best" not in checkpoint._model.progress


def test_the_remembered_epoch_is_scored_again_on_new_validation_rows():
    _, checkpoint = overfitted("adam", {})
    n_epochs, own = checkpoint.n_iter_, checkpoint.predict(X)
    checkpoint.fit(X, y, X_val=X, y_val=own)
    assert checkpoint.best_epoch_ == n_epochs
    assert_allclose(checkpoint.predict(X), own)


def test_the_remembered_epoch_does_not_undo_an_edit():
    _, checkpoint = overfitted("adam", {})
    checkpoint.coefs_[0][:] = 0
    checkpoint.set_params(learning_rate_init=1e-12).fit(X[:60], y[:60] + X[60:120, 0])
    assert_allclose(checkpoint.coefs_[0], 0, atol=1e-9)
