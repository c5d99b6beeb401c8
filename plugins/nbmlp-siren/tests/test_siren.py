import numpy as np
import pytest

from nbmlp import MLPRegressor
from nbmlp.testing import check_activation


def test_keeps_the_contract():
    assert check_activation("siren")


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_fills_in_a_fast_signal_only_with_its_own_initialiser():
    X = np.linspace(-1, 1, 401)[:, None]
    y = np.sin(40 * X[:, 0]) * np.cos(7 * X[:, 0])
    model = MLPRegressor(hidden_layer_sizes=(32, 32, 32), activation="siren", random_state=0)
    model.set_params(learning_rate_init=3e-4, batch_size=32, n_iter_no_change=200)
    assert model.fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.98
    assert model.set_params(weight_init="he").fit(X[::2], y[::2]).score(X[1::2], y[1::2]) < 0.5
