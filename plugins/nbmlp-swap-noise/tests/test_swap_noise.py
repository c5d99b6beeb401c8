import numpy as np

from nbmlp import MLPRegressor
from nbmlp.testing import check_regularizer


def test_keeps_the_contract():
    assert check_regularizer("swap_noise")


def test_a_swapped_feature_is_trusted_that_much_less():
    X = np.random.default_rng(0).normal(size=(4000, 1))
    model = MLPRegressor(hidden_layer_sizes=(), regularizers={"swap_noise": 0.3}, random_state=0)
    model.set_params(learning_rate_init=0.01).fit(X, X[:, 0])
    assert abs(model.coefs_[0].item() - 0.7) < 0.05
