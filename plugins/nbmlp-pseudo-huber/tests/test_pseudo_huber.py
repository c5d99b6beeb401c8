import numpy as np
import pytest

from nbmlp import MLPRegressor
from nbmlp.testing import check_loss


def test_keeps_the_contract():
    assert check_loss("pseudo_huber")


def test_outliers_barely_move_the_fit():
    X = np.linspace(-1, 1, 100)[:, None]
    y = 2 * X[:, 0]
    y[::10] += 100
    model = MLPRegressor(hidden_layer_sizes=(), solver="lbfgs", random_state=0)
    assert model.fit(X, y).intercepts_[0][0] > 9
    assert abs(model.set_params(loss="pseudo_huber").fit(X, y).intercepts_[0][0]) < 0.2


def test_delta_must_be_positive():
    with pytest.raises(ValueError, match="delta above 0"):
        MLPRegressor("pseudo_huber").set_params(loss__delta=0).fit([[0], [1]], [0, 1])
