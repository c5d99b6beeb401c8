"""Many replicas learn about as much as a local model does."""

import dask.array as da
import numpy as np
import pytest
from sklearn.metrics import log_loss

from nbmlp import MLPClassifier
from nbmlp.dask import DaskMLPClassifier
from nbmlp.dask.acceleration import Momentum
from tests.estimators.cases import assert_same_weights, few_epochs

pytestmark = [few_epochs, pytest.mark.usefixtures("client")]
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(4000, 8))
Y = (np.tanh(X @ RANDOM.normal(size=(8, 12))) @ RANDOM.normal(size=(12, 8))).argmax(axis=1)
SETTINGS = {"hidden_layer_sizes": (30,), "batch_size": 50, "random_state": 0}


def on_cluster(n_rows, **params):
    given = da.from_array(X[:n_rows], (500, -1)), da.from_array(Y[:n_rows], 500)
    return DaskMLPClassifier(**SETTINGS | params).fit(*given)


@pytest.mark.parametrize("solver", ["adam", "sgd"])
@pytest.mark.parametrize("n_rows", [1600, 1632], ids=["whole batches", "a row over"])
def test_replicas_with_one_batch_each_learn_as_a_local_fit_does(solver, n_rows):
    params = {"solver": solver, "max_iter": 25, "learning_rate_init": 0.005}
    local = MLPClassifier(**SETTINGS | params).fit(X[:n_rows], Y[:n_rows])
    models = on_cluster(n_rows, n_replicas=32, **params), local
    ours, theirs = (log_loss(Y[2000:], model.predict_proba(X[2000:])) for model in models)
    assert ours < 1.15 * theirs


@pytest.mark.parametrize(("n_rows", "n_replicas"), [(3199, 1), (3200, 2)])
def test_by_default_each_replica_has_32_batches(n_rows, n_replicas):
    expected = on_cluster(n_rows, max_iter=1, n_replicas=n_replicas)
    assert_same_weights(on_cluster(n_rows, max_iter=1), expected)


def test_the_momentum_restarts_when_the_loss_rises_beyond_its_noise():
    momentum = Momentum(most=8)

    def memory_after(loss):
        return 1 / (1 - momentum.after(loss, [loss - 0.1, loss + 0.1]))

    losses = 9, 8, 7, 6, 5, 5.15, 5.3, 5.3, 5
    assert list(map(memory_after, losses)) == pytest.approx([5, 6, 7, 8, 8, 8, 1, 5, 6])
