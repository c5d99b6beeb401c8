"""Training through the points where a formula's pieces have no slope of their own."""

import numpy as np
import pytest
from scipy import special

from nbmlp import MLPClassifier
from tests.network.examples import stable_log_loss

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

rng = np.random.default_rng(0)
X = rng.normal(size=(400, 3))
y = X[:, 0] + rng.normal(size=400) > 0.8


@pytest.mark.parametrize("solver", ["lbfgs", "hessian_free"])
def test_a_smooth_loss_of_kinks_trains_from_zero(solver):
    start = {"weight_init": lambda _, *shape: np.zeros(shape), "bias_init": 0.0}
    built_in = MLPClassifier((), solver=solver, **start).fit(X, y)
    own = MLPClassifier((), loss=stable_log_loss, solver=solver, **start).fit(X, y)
    assert own.loss_ == pytest.approx(built_in.loss_, abs=1e-4)


def focal(y, z, *, gamma=0.5):
    miss = 1 - (y * special.expit(z) + (1 - y) * (1 - special.expit(z)))
    return miss**gamma * (np.logaddexp(0, z) - y * z)


def test_a_root_trains_when_its_exponent_is_a_setting():
    far, labels = (20 * X).astype(np.float32), X[:, 0] > 0  # so that `miss` rounds to 0
    model = MLPClassifier((16,), loss=focal, learning_rate_init=0.01, max_iter=50, random_state=0)
    assert model.fit(far, labels).score(far, labels) > 0.97
