"""`nbmlp.elementwise`: functions beyond the traced vocabulary."""

import math
import pickle

import numba
import numpy as np
import pytest

import nbmlp
from nbmlp.backends.placement import Placement
from nbmlp.graph.derivatives import gradients
from nbmlp.graph.nodes import Graph
from nbmlp.graph.symbols import scalar
from nbmlp.testing import check_activation
from tests.backends.driving import compute

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = np.random.default_rng(0).normal(size=(9, 3))
GAIN = 2.0


def halvings(x):
    """Never returns from infinity or NaN."""
    n = 0
    while not abs(x) <= 1:
        x, n = x / 2, n + 1
    return n


def own_elu(x):
    return x if x > 0 else math.expm1(x)


def own_elu_slope(x):
    return 1.0 if x > 0 else math.exp(x)


@numba.njit
def reciprocal(x):
    if x == 0:
        raise ValueError("zero has no reciprocal")
    return 1 / x


elu = nbmlp.elementwise(own_elu, own_elu_slope)


def fit(activation, **params):
    params = {"hidden_layer_sizes": 5, "max_iter": 2, "random_state": 0} | params
    return nbmlp.MLPRegressor(activation=activation, **params).fit(X, X[:, 0])


@pytest.mark.usefixtures("guarded_memory")
def test_branches_and_loops_never_see_padding(open_workspace, dtype):
    counted = nbmlp.elementwise(halvings, halvings)
    (result,) = compute(
        open_workspace, dtype, [lambda x: counted(1 / x)], [[np.array([2, 0.3, 0.01])]]
    )
    assert result.tolist() == [0, 2, 7]


def test_it_trains_like_the_same_formula():
    assert check_activation(lambda z, *, gain=2.0: gain * elu(z))
    np.testing.assert_allclose(fit(elu).loss_curve_, fit("elu").loss_curve_, rtol=1e-12)
    sharp = {"regularizers": {"sam": 0.1}}
    np.testing.assert_allclose(fit(elu, **sharp).coefs_[0], fit("elu", **sharp).coefs_[0])


def test_it_trains_on_cuda(gpu):
    on_gpu = fit(elu, device="cuda", dtype="float64", max_iter=1)
    np.testing.assert_allclose(on_gpu.coefs_[0], fit("elu", max_iter=1).coefs_[0])


def test_a_jitted_callee_that_raises_gives_nan():
    inverse = nbmlp.elementwise(lambda x: reciprocal(x), halvings)
    (result,) = compute(Placement().open, "f8", [inverse], [[np.array([4.0, 0.0])]])
    np.testing.assert_array_equal(result, [0.25, np.nan])


def test_editing_either_function_or_a_global_changes_the_code(monkeypatch):
    scaled = nbmlp.elementwise(lambda x: GAIN * x, lambda x: GAIN)
    before = fit(scaled)
    assert fit(nbmlp.elementwise(scaled.function, lambda x: -GAIN)).loss_ != before.loss_
    monkeypatch.setitem(globals(), "GAIN", 3.0)
    assert fit(scaled).loss_ == pytest.approx(fit(lambda z: 3 * z).loss_)
    with pytest.raises(ValueError, match="has changed"):
        before.predict(X)


def test_a_saved_model_finds_its_plugins_function_in_a_new_process(install, python, tmp_path):
    source = """
        import nbmlp
        cube = nbmlp.elementwise(lambda x: x**3, lambda x: 3 * x**2)
        nbmlp_activations = nbmlp.hookimpl(lambda: {"cube": cube})
    """
    install("mine", source)
    model = fit("cube")
    (tmp_path / "model").write_bytes(pickle.dumps(model))
    code = "import pickle; print(pickle.load(open('model', 'rb')).predict([[1, 2, 3]]).item())"
    assert float(python("-c", code, cwd=tmp_path)) == model.predict([[1, 2, 3]]).item()


def test_what_it_cannot_do_is_a_clear_error():
    with pytest.raises(TypeError, match="Python functions of one number"):
        nbmlp.elementwise(math.exp, math.exp)
    for function in (lambda x: open(x), lambda x: np.ones(int(x) + 9).cumsum()[3]):  # noqa: SIM115
        with pytest.raises(nbmlp.FormulaError, match=r"test_scalars.py, line \d+.*cannot compile"):
            fit(nbmlp.elementwise(function, own_elu_slope))
    x = scalar(graph := Graph(), "x")
    slopes = gradients(graph, [elu(x).node], [x.node])
    with pytest.raises(ValueError, match="no second derivative"):
        gradients(graph, slopes, [x.node])
