import numpy as np

from nbmlp import MLPClassifier
from nbmlp.testing import check_regularizer


def test_keeps_the_contract():
    assert check_regularizer("group_lasso")


def test_drops_the_features_that_do_not_matter():
    X = np.random.default_rng(0).normal(size=(400, 6))
    y = X[:, 0] * X[:, 1] > 0
    model = MLPClassifier(16, learning_rate_init=0.01, max_iter=1000, random_state=0)
    model.set_params(regularizers__group_lasso=0.01).fit(X, y)
    norms = np.linalg.norm(model.coefs_[0], axis=1)
    assert norms[2:].max() < 0.05 * norms[:2].min()
