import numpy as np
import pytest

from nbmlp import Activation, MLPRegressor
from nbmlp.testing import check_activation


def test_keeps_the_contract():
    assert check_activation("snake")


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_fits_a_wave_that_relu_cannot_with_as_many_units():
    X = np.linspace(-5, 5, 200)[:, None]
    y = np.sin(4 * X[:, 0])
    model = MLPRegressor(hidden_layer_sizes=8, solver="lbfgs", max_iter=500, random_state=0)
    assert model.fit(X, y).score(X, y) < 0.6
    model.set_params(activation=Activation("snake", frequency=3.0))
    assert model.fit(X, y).score(X, y) > 0.95
