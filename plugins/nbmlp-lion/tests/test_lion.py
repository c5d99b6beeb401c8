import numpy as np
from sklearn.datasets import load_digits

from nbmlp import MLPClassifier
from nbmlp.testing import check_optimizer


def test_keeps_the_contract():
    assert check_optimizer("lion")


def test_learns_digits_in_steps_of_the_rate():
    X, y = load_digits(return_X_y=True)
    model = MLPClassifier(solver="lion", random_state=0)
    for _ in range(20):
        model.partial_fit(X / 16, y, classes=range(10))
    assert model.score(X / 16, y) > 0.95
    before = model.coefs_[1].copy()
    model.partial_fit(X[:200] / 16, y[:200])
    np.testing.assert_allclose(abs(model.coefs_[1] - before), 0.001)
