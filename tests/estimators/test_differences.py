"""Where nbmlp departs from scikit-learn on purpose. Training's own rules are in ../training."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nbmlp import Loss, MLPRegressor
from tests.estimators.cases import (
    assert_same_weights,
    few_epochs,
    fitted,
    make,
    problem,
    public_attributes,
)

pytestmark = few_epochs


def test_the_multioutput_loss_sums_over_outputs_as_its_gradient_does():
    X, y = problem("multioutput")
    model = fitted("multioutput", solver="lbfgs", alpha=0)
    assert model.loss_ == pytest.approx(((model.predict(X) - y) ** 2).sum(axis=1).mean() / 2)


@pytest.mark.parametrize("warm_start", [False, True])
def test_partial_fit_takes_any_subset_of_the_classes(warm_start):
    X, y = problem()
    model = make(warm_start=warm_start, batch_size="auto")
    for label in -5, 15:
        model.partial_fit(X[y == label], y[y == label], classes=[15, 5, -5])
    assert model.classes_.tolist() == [-5, 5, 15]


def test_any_loss_can_limit_its_targets():
    def below_one(y):
        return y < 1

    with pytest.raises(ValueError, match=r"outside the range.*below one"):
        fitted("regression", loss=Loss("squared_error", valid_targets=below_one))


def test_a_refit_starts_clean():
    model = fitted("binary", early_stopping=True)
    model.set_params(solver="lbfgs", early_stopping=False).fit(*problem())
    expected = fitted(solver="lbfgs")
    np.testing.assert_equal(public_attributes(model), public_attributes(expected))


@pytest.mark.parametrize("kind", ["binary", "multiclass", "multilabel"])
def test_log_probabilities_and_the_loss_come_from_logits(kind):
    X, y = problem(kind)
    model, far = fitted(kind), -1e6 * X
    log_proba = model.predict_log_proba(far)
    assert -np.inf < log_proba.min() < -1000
    assert_allclose(np.exp(log_proba), model.predict_proba(far), atol=1e-12)
    assert 1000 < model.partial_fit(far, y).loss_ < np.inf


def test_one_class_has_one_column():
    X, y = problem()
    model = make().fit(X, np.full(len(y), "only"))
    assert_array_equal(model.predict_proba(X), np.ones((len(y), 1)))
    assert_array_equal(model.predict_log_proba(X), np.zeros((len(y), 1)))
    assert set(model.predict(1e3 * X)) == {"only"}


@pytest.mark.parametrize("kind", ["multiclass", "regression"])
def test_lbfgs_hides_partial_fit(kind):
    assert not hasattr(make(kind, solver="lbfgs"), "partial_fit")


@pytest.mark.parametrize("sizes", [(50,), [50], 50])
def test_the_regressor_explains_its_first_argument(sizes):
    with pytest.raises(ValueError, match=r"first argument.*`loss`.*hidden_layer_sizes="):
        MLPRegressor(sizes).fit(*problem("regression"))


def test_float64_targets_are_cast_to_the_type_of_the_inputs():
    X, y = problem("regression")
    X = X.astype(np.float32)
    assert_same_weights(*(make("regression").fit(X, t) for t in (y, y.astype(np.float32))))
