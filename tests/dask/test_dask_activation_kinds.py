import dask.array as da
import numpy as np
import pytest

from nbmlp.dask import DaskMLPRegressor
from tests.network.kinds import everything


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_an_activation_that_draws_widens_and_learns_a_vector(client):
    X = np.random.default_rng(0).normal(size=(400, 3))
    rows = da.from_array(X, chunks=(100, 3))
    model = DaskMLPRegressor(hidden_layer_sizes=4, activation=everything, random_state=0)
    model.set_params(max_iter=10, learning_rate_init=0.02).fit(rows, rows[:, 0])
    (learned,) = model.learned_params_["activation__denominator"]
    assert learned.shape == (2, 4)
    assert (learned != [[0.1], [0.2]]).all()
    assert model.score(X, X[:, 0]) > 0.9
    np.testing.assert_allclose(model.predict(rows).compute(), model.predict(X))
