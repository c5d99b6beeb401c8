"""Every derivative, against finite differences and against PyTorch."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.sparse.linalg import cg, eigsh

import nbmlp
from nbmlp import inspection
from nbmlp.inspection import Hessian
from nbmlp.training.objective_plans import curvature_plan, objective_plan
from tests.estimators.cases import few_epochs, make, problem, some_weights
from tests.inspection.differences import noise, outputs, slope, with_weights

pytestmark = few_epochs

N_SAMPLES = 500  # more than one block
MASK = noise((6, 7)) > 0
_SCALE = nbmlp.Learnable(1.5, per="layer")


def ragged(z):
    """Use the operations that are not elementwise."""
    return np.tanh(np.cumsum(z, axis=1)) + np.max(z, axis=1, keepdims=True) ** 2


def scaled_error(y, z, *, scale=_SCALE):
    return (scale * z - y) ** 2 + scale**2


CASES = {
    "plain": ("multiclass", {"activation": "tanh"}),
    "pieces-layer-norm": ("binary", {"activation": "swiglu", "normalization": "layer"}),
    "skips-masks-learned-batch-norm": (
        "poisson",
        {
            "activation": "prelu",
            "normalization": "batch",
            "skip_connections": True,
            "connectivity": [MASK, None],
        },
    ),
    "folds-learned-loss": ("multioutput", {"activation": ragged, "loss": scaled_error}),
}


@functools.cache
def case(name):
    kind, params = CASES[name]
    X, y = problem(kind, N_SAMPLES)
    return make(kind, alpha=3.0, max_iter=1, **params).fit(X, y), X, y


@pytest.mark.parametrize("name", CASES)
def test_derivatives_in_the_weights_match_differences(name):
    model, X, y = case(name)
    w = inspection.get_weights(model)
    w, v = w + 0.1 * noise(w.shape, 3), noise(w.shape)
    given = {"sample_weight": some_weights(N_SAMPLES)}

    def at(weights):
        return inspection.objective_and_gradient(model, X, y, weights=weights, **given)

    assert_allclose(at(w)[1] @ v, slope(lambda w: at(w)[0], w, v), rtol=1e-6)
    with Hessian(model, X, y, weights=w, **given) as hessian:
        assert_allclose(hessian @ v, slope(lambda w: at(w)[1], w, v, 1e-7), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", list(CASES)[:2])
def test_derivatives_of_the_outputs_match_differences(name):
    model, X, _ = case(name)
    w, V = inspection.get_weights(model), noise(X.shape)
    along_inputs = slope(lambda X: outputs(model, X), X, V)
    assert_allclose(inspection.input_jvp(model, X, V), along_inputs, atol=1e-7)
    jacobian = inspection.input_jacobian(model, X)
    assert_allclose(np.einsum("nof,nf->no", jacobian, V), along_inputs, atol=1e-7)
    along_weights = slope(lambda w: outputs(with_weights(model, w), X), w, noise(w.shape))
    assert_allclose(inspection.weight_jvp(model, X, noise(w.shape)), along_weights, atol=1e-7)


def test_absent_connections_have_no_derivatives_and_statistics_are_not_weights():
    model, X, y = case("skips-masks-learned-batch-norm")
    w = inspection.get_weights(model)
    assert "normalization__mean/0" not in inspection.split_weights(model, w)
    assert_array_equal(with_weights(model, w).predict(X), model.predict(X))
    for vector in inspection.objective_and_gradient(model, X, y)[1], Hessian(model, X, y) @ (w + 1):
        assert_array_equal(inspection.split_weights(model, vector)["coef/0"] != 0, MASK)


def test_everything_matches_pytorch(request):
    torch = pytest.importorskip("torch")
    request.addfinalizer(functools.partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)  # on a busy machine, its threads make tiny operations very slow
    model, (X, y) = case("plain")[0], problem(n_samples=12)
    weights, w = some_weights(12), inspection.get_weights(model)
    x, shares = torch.tensor(X), torch.tensor(weights / weights.sum())
    labels, point = torch.tensor(np.searchsorted(model.classes_, y)), torch.tensor(w)

    def logits(w, x=x):
        W0, b0, W1, b1 = w.split([42, 7, 21, 3])
        return torch.tanh(x @ W0.view(6, 7) + b0) @ W1.view(7, 3) + b1

    def losses(z):
        return torch.nn.functional.cross_entropy(z, labels, reduction="none")

    def objective(w, logits=logits):
        squares = w[:42].square().sum() + w[49:70].square().sum()
        return shares @ losses(logits(w)) + model.alpha * squares / (2 * weights.sum())

    def close(ours, theirs):
        assert_allclose(ours, theirs.detach().numpy(), rtol=1e-9, atol=1e-12)

    jacobian, hessian = torch.autograd.functional.jacobian, torch.autograd.functional.hessian
    close(inspection.objective(model, X, y, sample_weight=weights), objective(point))
    gradient = inspection.objective_and_gradient(model, X, y, sample_weight=weights)[1]
    close(gradient, jacobian(objective, point))
    close(Hessian(model, X, y, sample_weight=weights) @ np.eye(73), hessian(objective, point))
    J = jacobian(logits, point)
    linearised = functools.partial(objective, logits=lambda w: logits(point) + J @ (w - point))
    gauss_newton = Hessian(model, X, y, sample_weight=weights, gauss_newton=True)
    close(gauss_newton @ np.eye(73), hessian(linearised, point))
    close(inspection.weight_jvp(model, X, w, output="raw"), J @ point)
    by_input = jacobian(lambda x: losses(logits(point, x)).sum(), x)
    close(inspection.input_gradient(model, X, y), by_input)
    by_input = jacobian(lambda x: logits(point, x).sum(0), x).transpose(0, 1)
    close(inspection.input_jacobian(model, X, output="raw"), by_input)


def test_gauss_newton_is_the_hessian_of_a_linear_model_with_a_learned_loss():
    X, y = problem("multioutput")
    model = make("multioutput", hidden_layer_sizes=(), loss=scaled_error, max_iter=1).fit(X, y)
    v = noise(inspection.get_weights(model).shape)
    assert_allclose(Hessian(model, X, y, gauss_newton=True) @ v, Hessian(model, X, y) @ v)


def test_scaled_targets_are_undone_in_predictions_but_not_in_the_loss():
    X, y = problem("multioutput")
    y, V = y * [1, 10, 1000] + 5, noise(X.shape)
    params = {"activation": "tanh", "solver": "hessian_free", "max_iter": 1}
    model = make("multioutput", scale_target=True, **params).fit(X, y)
    expected = slope(model.predict, X, V)
    assert_allclose(inspection.input_jvp(model, X, V), expected, rtol=1e-5)
    raw = inspection.input_jacobian(model, X, output="raw")
    assert_allclose(inspection.input_jacobian(model, X), raw * model.target_scale_[:, None])
    assert_allclose(inspection.objective(model, X, y), model.loss_)


def test_a_scalar_function_has_everything_but_a_hessian():
    X, y = problem()
    activation = nbmlp.elementwise(lambda x: x * x, lambda x: 2 * x)
    model = make(activation=activation, solver="hessian_free", max_iter=1).fit(X, y)
    expected = slope(model.predict_proba, X, X)
    assert_allclose(inspection.input_jvp(model, X, X), expected, atol=1e-7)
    with pytest.raises(ValueError, match="no second derivative"):
        Hessian(model, X, y)


def test_scipys_solvers_take_the_operator():
    model, X, y = case("plain")
    with Hessian(model, X, y) as hessian:
        top = eigsh(hessian, k=1, which="LA", v0=noise(73), return_eigenvectors=False)
        assert_allclose(top, np.linalg.eigvalsh(hessian.T @ np.eye(73))[-1])
    with Hessian(model, X, y, gauss_newton=True) as curvature:
        target = curvature @ noise(73)
        solution, failed = cg(curvature, target, rtol=1e-8)
        assert not failed
        assert_allclose(curvature @ solution, target, atol=1e-6)


def test_sparse_input_gives_the_same():
    model, X, y = case("plain")
    X, v = np.where(X > 0, X, 0), noise(73)
    for function in (
        lambda X: inspection.objective_and_gradient(model, X, y)[1],
        lambda X: Hessian(model, X, y) @ v,
        lambda X: inspection.input_gradient(model, X, y),
        lambda X: inspection.input_jacobian(model, X),
        lambda X: inspection.input_jvp(model, X, X),
        lambda X: inspection.weight_jvp(model, X, v),
    ):
        assert_allclose(function(sparse.csc_array(X)), function(X), atol=1e-12)


def test_a_hessian_product_costs_less_than_three_gradients():
    X, y = noise((14, 54)), np.arange(14) % 7
    model = make(hidden_layer_sizes=(256,) * 3, batch_size=14, max_iter=1).fit(X, y)
    network = model._model.network
    key = network.formulas, False
    plans = objective_plan(*key, True), curvature_plan(*key, False), curvature_plan(*key, True)
    products = [sum(bool(c.head and c.head.op == "product") for c in p.calls) for p in plans]
    assert products == [11, 26, 18]
    gradient, hessian, _ = (p.multiply_adds(network.sizes | {"batch": 480}) for p in plans)
    assert hessian < 2.5 * gradient


@pytest.mark.usefixtures("simulator")
def test_cuda_gives_the_cpus_derivatives():
    X, y = noise((5, 2)), np.arange(5) % 3
    model = make(hidden_layer_sizes=3, activation="tanh", batch_size=5, max_iter=1).fit(X, y)
    v = noise(inspection.get_weights(model).shape)

    def everything():
        with Hessian(model, X, y) as hessian:
            products = hessian @ v, hessian @ -v
        value, gradient = inspection.objective_and_gradient(model, X, y)
        rows = inspection.input_jacobian(model, X), inspection.input_jvp(model, X, X)
        return np.concatenate([*products, value, gradient, *rows], axis=None)

    on_cpu = everything()
    model.set_params(device="cuda")
    assert_allclose(everything(), on_cpu, atol=1e-12)
    Hessian(model, X, y)  # the fixture checks that dropping it frees the device's memory
