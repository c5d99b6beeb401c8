import numpy as np
import pytest

from nbmlp import MLPRegressor
from nbmlp.testing import check_loss


def test_keeps_the_contract():
    assert check_loss("censored")


@pytest.mark.parametrize("side", [1, -1])
def test_finds_the_line_and_the_noise_behind_a_bound(side):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 1))
    truth = 2 * X[:, 0] + 0.5 * rng.normal(size=4000)
    is_cut = side * truth > 0
    y = np.column_stack([np.where(is_cut, 0, truth), side * is_cut])
    model = MLPRegressor("censored", (), solver="lbfgs", random_state=0).fit(X, y)
    assert model.predict([[-1], [1]]) == pytest.approx([-2, 2], abs=0.06)
    assert np.exp(model.learned_params_["loss__log_std"][0]) == pytest.approx(0.5, abs=0.02)
