"""Users read, edit and assign the fitted attributes."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose

from nbmlp import Learnable
from tests.estimators.cases import (
    COPIES,
    SOLVERS,
    assert_same_weights,
    few_epochs,
    fitted,
    flat_weights,
    make,
    problem,
    public_attributes,
)

pytestmark = few_epochs
X, y = problem("regression")
STILL = {"solver": "sgd", "momentum": 0, "learning_rate_init": 1e-12, "max_iter": 1}


def edit_in_place(model):
    model.coefs_[0][:2] = 0
    model.intercepts_[1] += 5


def assign(model):
    model.coefs_ = [np.asfortranarray(model.coefs_[0][::-1]), model.coefs_[1].tolist()]
    model.intercepts_ = (np.broadcast_to(1, 7), np.float32([2]))


@pytest.mark.parametrize("edit", [edit_in_place, assign])
@pytest.mark.parametrize("duplicate", [lambda model: model, *COPIES.values()])
def test_edits_reach_predict_and_further_training(duplicate, edit):
    model = duplicate(fitted("regression"))
    model.predict(X)
    edit(model)
    (W, V), (b, c) = model.coefs_, model.intercepts_
    expected = (np.maximum(X @ W + b, 0) @ V + c)[:, 0]
    model = duplicate(model).set_params(warm_start=True, **STILL)
    assert_allclose(model.predict(X), expected, atol=1e-12)
    assert_allclose(copy.deepcopy(model).partial_fit(X, y).predict(X), expected, atol=1e-6)
    assert_allclose(model.fit(X, y).predict(X), expected, atol=1e-6)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_weights_assigned_before_any_fit_are_the_starting_point(method):
    donor = fitted("regression", random_state=1)
    kept = flat_weights(donor)
    model = make("regression", warm_start=method == "fit", **STILL)
    model.coefs_, model.intercepts_ = donor.coefs_, donor.intercepts_
    assert_allclose(flat_weights(getattr(model, method)(X, y)), kept, atol=1e-9)
    assert (flat_weights(donor) == kept).all()


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_head_start_helps_every_solver(solver):
    donor, model = fitted("regression"), make("regression", solver=solver, warm_start=True)
    model.coefs_, model.intercepts_ = donor.coefs_, donor.intercepts_
    assert model.fit(X, y).loss_curve_[0] < fitted("regression", solver=solver).loss_curve_[0] / 2


def test_what_was_not_assigned_is_drawn_as_usual():
    model = make("regression", **STILL)
    model.intercepts_ = [np.ones(7), np.ones(1)]
    model.partial_fit(X, y)
    assert_allclose(model.intercepts_[0], 1)
    assert_allclose(model.coefs_[0], fitted("regression", **STILL).coefs_[0], atol=1e-9)


def test_weights_assigned_before_any_fit_are_checked_and_a_cold_fit_ignores_them():
    model = make("regression")
    model.coefs_ = wrong = [np.ones((2, 2)), np.ones((7, 1))]
    with pytest.raises(ValueError, match=r"coefs_\[0\] has shape \(2, 2\).*\(6, 7\)"):
        model.partial_fit(X, y)
    assert public_attributes(model) == {"coefs_": wrong}
    assert_same_weights(model.fit(X, y), fitted("regression"))


@pytest.mark.parametrize(
    ("name", "value", "text"),
    [
        ("coefs_", [np.ones((7, 6)), np.ones((7, 1))], "has shape"),
        ("coefs_", [np.ones((6, 7))], "list of 2 arrays"),
        ("coefs_", None, "list of 2 arrays"),
        ("coefs_", np.array(1.0), "list of 2 arrays"),
        ("coefs_", [np.full((6, 7), np.nan), np.ones((7, 1))], "contains NaN"),
        ("intercepts_", [np.ones(7), 1.0], "has shape"),
        ("intercepts_", [np.ones(7), None], "real numbers"),
        ("intercepts_", [np.ones(7, complex), np.ones(1)], "real numbers"),
    ],
)
def test_unusable_weights_are_refused(name, value, text):
    model = fitted("regression", warm_start=True)
    setattr(model, name, value)
    for call in lambda X, y: model.predict(X), model.fit, model.partial_fit:
        with pytest.raises(ValueError, match=f"{name}.*{text}"):
            call(X, y)


def test_learned_settings_are_trained_read_back_and_checked():
    def leaky(z, *, slope=Learnable(0.25)):  # noqa: B008
        return np.where(z > 0, z, slope * z)

    model = fitted("regression", activation=leaky)
    (slopes,) = model.learned_params_["activation__slope"]
    assert (slopes != 0.25).all()
    slopes[:] = 1
    (W, V), (b, c) = model.coefs_, model.intercepts_
    assert_allclose(model.predict(X), ((X @ W + b) @ V + c)[:, 0])
    model.learned_params_ = None
    with pytest.raises(ValueError, match="learned_params_"):
        model.predict(X)


@pytest.mark.parametrize("name", ["loss_curve_", "validation_scores_"])
def test_the_history_may_be_replaced_or_deleted(name):
    model = fitted("regression", warm_start=True, early_stopping=True, max_iter=3)
    for replacement, length in (None, 3), ((), 3), (np.zeros(2), 5):
        setattr(model, name, replacement)
        assert len(getattr(model.fit(X, y), name)) == length
    delattr(model, name)
    assert len(getattr(model.fit(X, y), name)) == 3


def test_sizes_come_from_the_model_and_not_from_editable_attributes():
    model = fitted("regression")
    expected = model.predict(X)
    model.n_layers_, model.n_outputs_, model.hidden_layer_sizes = 9, 9, (999,)
    assert_allclose(model.predict(X), expected)
    del model.n_features_in_
    for narrow_or_wide in X[:, :2], np.hstack([X, X]):
        with pytest.raises(ValueError, match="features"):
            model.predict(narrow_or_wide)
