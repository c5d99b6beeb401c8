import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from nbmlp import MLPClassifier
from nbmlp.testing import check_loss

RNG = np.random.default_rng(0)
X = RNG.normal(size=(2000, 1))
THRESHOLDS = np.array([-2.0, -1.5, 0.0, 2.0])
RATINGS = np.digitize(2 * X[:, 0] + RNG.logistic(size=len(X)), THRESHOLDS)


def linear():
    return MLPClassifier((), loss="ordinal", solver="lbfgs", random_state=0)


def test_keeps_the_contract():
    assert check_loss("ordinal")


def test_recovers_a_proportional_odds_model():
    model = linear().fit(X, RATINGS)
    assert model.coefs_[0].shape == (1, 4)
    at_most = np.cumsum(model.predict_proba(X), axis=1)[:, :-1]
    assert abs(at_most - expit(THRESHOLDS - 2 * X)).mean() < 0.02


def test_thresholds_stay_in_order_far_from_the_data():
    p = linear().fit(X, RATINGS).predict_proba(100 * X)
    assert p.min() >= 0
    assert_allclose(p.sum(axis=1), 1)


@pytest.mark.parametrize("y", [RATINGS, RATINGS > 3], ids=["five", "two"])
def test_starts_at_the_weighted_shares_of_the_classes(y):
    weights = 1.0 + RATINGS
    model = linear().set_params(tol=1e9).fit(0 * X, y, weights)
    assert_allclose(model.predict_proba([[0]])[0], np.bincount(y, weights) / weights.sum())


def test_multilabel_targets_are_refused():
    with pytest.raises(ValueError, match=r"ordinal.*multilabel"):
        linear().fit(X, np.eye(5)[RATINGS])
