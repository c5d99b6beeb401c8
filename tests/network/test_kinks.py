"""Training through the points where a formula's pieces have no slope of their own."""

import numpy as np
import pytest
from scipy import special

from nbmlp import Activation, Loss, MLPClassifier
from nbmlp.testing import check_part
from tests.network.examples import stable_log_loss

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

rng = np.random.default_rng(0)
X = rng.normal(size=(400, 3))
y = X[:, 0] + rng.normal(size=400) > 0.8


def sigmoid(z):
    e = np.exp(-abs(z))
    return np.where(z >= 0, 1 / (1 + e), e / (1 + e))


def branched_log_loss(y, z):
    return np.where(z > 0, z, 0) - y * z + np.log1p(np.exp(-abs(z)))


SMOOTH = {
    "sigmoid": Activation(sigmoid),
    "elu": Activation(lambda z: np.where(z > 0, z, np.expm1(np.minimum(z, 0)))),
    "swapped": Activation(lambda z: np.where(z <= 0, np.expm1(np.minimum(0, z)), z)),
    "scaled": Activation(lambda z: np.where(z <= 0, 2 * np.expm1(-np.maximum(-z / 2, 0)), z)),
    "shifted": Activation(lambda z: np.where(z > 1, z, np.exp(np.clip(z - 1, -50, 0)))),
    "two ties": Activation(lambda z: (z >= 0) * np.maximum(z, 0) + np.log1p(np.exp(-abs(z)))),
    "disagreeing": Activation(lambda z: np.maximum(z, 0) - abs(z) / 2 + (z > 0) * (z < 0)),
    "residual": Loss(lambda y, z: np.where(z > y, z - y, 0) - abs(y - z) / 2, task="regression"),
}


@pytest.mark.parametrize("part", SMOOTH.values(), ids=SMOOTH)
def test_a_tie_beside_a_comparison_has_the_true_slope(part):
    assert check_part(part)


@pytest.mark.parametrize("loss", [stable_log_loss, branched_log_loss])
@pytest.mark.parametrize("solver", ["lbfgs", "hessian_free"])
def test_a_smooth_loss_of_kinks_trains_from_zero(solver, loss):
    start = {"weight_init": lambda _, *shape: np.zeros(shape), "bias_init": 0.0}
    built_in = MLPClassifier((), solver=solver, **start).fit(X, y)
    own = MLPClassifier((), loss=loss, solver=solver, **start).fit(X, y)
    assert own.loss_ == pytest.approx(built_in.loss_, abs=1e-4)


def focal(y, z, *, gamma=0.5):
    miss = 1 - (y * special.expit(z) + (1 - y) * (1 - special.expit(z)))
    return miss**gamma * (np.logaddexp(0, z) - y * z)


def test_a_root_trains_when_its_exponent_is_a_setting():
    far, labels = (20 * X).astype(np.float32), X[:, 0] > 0  # so that `miss` rounds to 0
    model = MLPClassifier((16,), loss=focal, learning_rate_init=0.01, max_iter=50, random_state=0)
    assert model.fit(far, labels).score(far, labels) > 0.97
