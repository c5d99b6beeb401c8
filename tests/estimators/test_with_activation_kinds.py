"""Activations that draw, widen or learn a vector, with all else that an estimator does."""

import pickle

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone

import nbmlp
from nbmlp import MLPRegressor, inspection, registry
from nbmlp.estimators.model import kept_model
from nbmlp.estimators.packing import PACKED
from tests.inspection.differences import noise, slope, with_weights
from tests.network.kinds import crelu, everything, rational

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = np.random.default_rng(0).normal(size=(24, 4))
Y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2]
PLUGIN = """
    import nbmlp
    from tests.network.kinds import everything

    @nbmlp.hookimpl
    def nbmlp_activations():
        return {"everything": everything}
"""


def regressor(**params):
    defaults = {"hidden_layer_sizes": (5, 3), "activation": [everything, rational], "max_iter": 3}
    return MLPRegressor(**defaults | params, random_state=0)


def assert_same_weights(model, other, tolerance=0):
    np.testing.assert_allclose(*map(inspection.get_weights, (model, other)), rtol=tolerance)


def test_a_gpu_follows_the_cpu(gpu):
    model = regressor(hidden_layer_sizes=(2, 2), max_iter=2, dtype="float64")
    on_gpu = clone(model).set_params(device="cuda").fit(X[:5], Y[:5])
    assert_same_weights(on_gpu, model.fit(X[:5], Y[:5]), 1e-7)
    np.testing.assert_allclose(on_gpu.predict(X[:5]), model.predict(X[:5]))


def test_fit_many_gives_each_models_own_fit():
    models = [regressor(hidden_layer_sizes=sizes) for sizes in [(5, 3), (2, 6)]]
    for together, alone in zip(nbmlp.fit_many(models, X, Y), models, strict=True):
        assert_same_weights(together, clone(alone).fit(X, Y))


def test_partial_fit_follows_fit():
    whole, stream = regressor(shuffle=False).fit(X, Y), regressor(shuffle=False)
    for _ in range(3):
        stream.partial_fit(X, Y)
    assert_same_weights(stream, whole, 1e-12)


def test_sparse_rows_give_the_dense_model():
    table = sparse.csr_array(X * (X > 0))
    model, dense = regressor().fit(table, Y), regressor().fit(table.toarray(), Y)
    np.testing.assert_allclose(model.predict(table[:2]), dense.predict(table[:2].toarray()))


def test_a_saved_model_trains_on_without_its_plugin(install, monkeypatch):
    install("kinds", PLUGIN)
    model = regressor(activation="everything", average=True).partial_fit(X, Y)
    saved = pickle.dumps(model)
    model.partial_fit(X, Y)
    monkeypatch.undo()
    registry.catalogue.cache_clear()
    assert not registry.is_available(nbmlp.Activation, "everything")
    loaded = pickle.loads(saved).partial_fit(X, Y)
    assert_same_weights(loaded, model)
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))


@pytest.mark.parametrize("change", [{"entry": None}, {"entry": 2}, {"shape": ("1", "1")}])
def test_a_damaged_vector_is_refused(change):
    model = regressor().fit(X, Y)
    state, parameters = model.__getstate__(), list(kept_model(model).network.parameters)
    parameters[1] = parameters[1]._replace(**change)
    state[PACKED]["network"]["parameters"] = tuple(map(tuple, parameters))
    with pytest.raises(ValueError, match=r"damaged.*activation__denominator/0"):
        MLPRegressor().__setstate__(state)


@pytest.mark.parametrize("solver", ["lbfgs", "hessian_free"])
def test_a_full_batch_solver_learns(solver):
    model = regressor(activation=[crelu, rational], solver=solver, max_iter=40).fit(X, Y)
    assert model.score(X, Y) > 0.95
    assert (model.learned_params_["activation__numerator"][0] != [0, 1, 0.5]).all()


def test_inspection_differentiates_the_prediction():
    model = regressor(alpha=0, activation=everything).fit(X, Y)
    weights = inspection.get_weights(model)
    direction = noise(weights.shape)

    def loss(vector):
        return np.mean((with_weights(model, vector).predict(X) - Y) ** 2) / 2

    value, gradient = inspection.objective_and_gradient(model, X, Y)
    assert value == pytest.approx(loss(weights))
    assert gradient @ direction == pytest.approx(slope(loss, weights, direction))


def test_onnx_gives_the_prediction():
    running = pytest.importorskip("tests.export.running")
    model = regressor(skip_connections=True).fit(X, Y)
    (result,) = running.run(nbmlp.to_onnx(model), X)
    np.testing.assert_allclose(result.ravel(), model.predict(X))
