"""Optimizers as plugins: their steps, their settings, and all that goes with training."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone

import nbmlp
from nbmlp import FormulaError, Optimizer, inspection, registry
from nbmlp.estimators.packing import checksum
from nbmlp.testing import ContractError, check_optimizer
from tests.estimators.cases import assert_same_weights, few_epochs, fitted, make, problem

pytestmark = few_epochs
X, Y = problem()


def plain(weight, gradient, rate):
    return weight - rate * gradient


def amsgrad(weight, gradient, rate, mean, square, top, *, step, beta=0.999):
    mean, square = 0.9 * mean + 0.1 * gradient, beta * square + (1 - beta) * gradient**2
    top = np.maximum(top, square)
    size = np.sqrt(top / (1 - beta**step)) + 1e-8
    return weight - rate / (1 - 0.9**step) * mean / size, mean, square, top


def lars(weight, gradient, rate, *, layer, is_output):
    trust = np.linalg.norm(weight) / (np.linalg.norm(gradient) + 1e-9)
    return weight - rate * (1 + layer) * (1 if is_output else trust) * gradient


def whitened(weight, gradient, rate):
    identity = np.eye(int(weight.shape[1]))
    return weight - rate * gradient @ (identity - rate * gradient.T @ gradient)


def muon_by_svd(gradients, beta=0.95):
    """Give the last step's direction, by applying the quintic to each singular value."""
    mean = sum((1 - beta) * beta**age * g for age, g in enumerate(gradients[::-1]))
    U, values, Vt = np.linalg.svd(beta * mean + (1 - beta) * gradients[-1], full_matrices=False)
    values /= np.linalg.norm(values)
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    return 0.2 * np.sqrt(max(mean.shape)) * (U * values) @ Vt


def steps_of(model, n_steps=3):
    """Yield, for each step on all the rows, every weight, its gradient and its new value."""
    for _ in range(n_steps):
        before = inspection.split_weights(model, inspection.get_weights(model))
        gradient = inspection.split_weights(
            model, inspection.objective_and_gradient(model, X, Y)[1]
        )
        model.partial_fit(X, Y)
        yield before, gradient, inspection.split_weights(model, inspection.get_weights(model))


def fresh(solver, **params):
    """Make a model whose optimizer has taken no step."""
    model = fitted(solver="lbfgs", max_iter=1, hidden_layer_sizes=(9, 9, 4))
    return model.set_params(solver=solver, batch_size="auto", learning_rate_init=0.01, **params)


@pytest.mark.parametrize("function", [plain, amsgrad, lars, whitened])
def test_a_function_steps_as_it_does_in_numpy(function):
    states, wanted = {}, nbmlp.network.settings.signature(function)
    for step, (weights, gradients, after) in enumerate(steps_of(fresh(function)), 1):
        for name, weight in weights.items():
            layer = int(name[-1])
            context = {"step": step, "layer": layer, "is_output": layer == 3}
            settings = {k: v for k, v in context.items() if k in wanted.defaults}
            weight, gradient = np.atleast_2d(weight, gradients[name])
            state = states.get(name, [0 * weight] * (len(wanted.inputs) - 3))
            results = function(weight, gradient, 0.01, *state, **settings)
            new, *states[name] = results if state else [results]
            assert_allclose(np.atleast_2d(after[name]), new, rtol=1e-7, atol=1e-10)


def test_muon_orthogonalises_the_hidden_matrices_and_leaves_the_rest_to_adam():
    seen = []
    for weights, gradients, after in steps_of(fresh("muon")):
        seen.append(gradients)
        for name in "coef/0", "coef/1", "coef/2":
            direction = muon_by_svd([each[name] for each in seen])
            assert_allclose(after[name], weights[name] - 0.01 * direction, atol=1e-9)
    (_, _, by_muon), (_, _, by_adam) = (next(steps_of(fresh(name))) for name in ("muon", "adam"))
    for name in "coef/3", "intercept/0", "intercept/3":
        assert_allclose(by_muon[name], by_adam[name], rtol=1e-12)


def test_muon_steps_as_in_pytorch():
    torch = pytest.importorskip("torch")
    theirs = {}
    for weights, gradients, after in steps_of(fresh("muon")):
        for name in "coef/0", "coef/1", "coef/2":
            if name not in theirs:
                W = torch.zeros(weights[name].shape)
                settings = {"lr": 0.01, "weight_decay": 0, "adjust_lr_fn": "match_rms_adamw"}
                theirs[name] = W, torch.optim.Muon([W], **settings)
            W, optimizer = theirs[name]
            W.zero_().grad = torch.tensor(gradients[name], dtype=torch.float32)
            optimizer.step()
            error = np.linalg.norm(after[name] - weights[name] - W.numpy())
            assert error < 0.15 * np.linalg.norm(W.numpy())  # it orthogonalises in bfloat16


def test_vectors_and_the_output_may_have_rules_of_their_own():
    def still(weight, gradient, rate):
        return weight

    for place, held in {"vectors": "intercept", "output": "coef/3"}.items():
        weights, _, after = next(steps_of(fresh(Optimizer("sgd", **{place: still}))))
        same = [name for name in weights if np.array_equal(weights[name], after[name])]
        assert same == [name for name in weights if name.startswith(held)]


@pytest.mark.parametrize(
    ("nested", "direct"),
    [
        ({"solver__beta_1": 0.5}, {"beta_1": 0.5}),
        (
            {"solver": "sgd", "solver__nesterov": False},
            {"solver": "sgd", "nesterovs_momentum": False},
        ),
        ({"solver": "muon", "solver__beta": 0.5}, {"solver": Optimizer("muon", beta=0.5)}),
        (
            {"solver": "muon", "solver__vectors__beta_1": 0.5, "solver__output__beta_1": 0.5},
            {"solver": "muon", "beta_1": 0.5},
        ),
    ],
)
def test_a_setting_is_reached_by_a_nested_name(nested, direct):
    model = clone(make().set_params(**nested)).fit(X, Y)
    assert_same_weights(model, fitted(**direct))
    assert model.loss_ != fitted(solver=nested.get("solver", "adam")).loss_


def test_a_plugin_follows_the_schedules_of_sgd():
    settings = {"learning_rate": "invscaling", "momentum": 0, "nesterovs_momentum": False}
    ours, sgd = fitted(solver=plain, **settings), fitted(solver="sgd", **settings)
    assert_allclose(ours.coefs_[0], sgd.coefs_[0], rtol=1e-10)


def test_a_function_does_not_pass_for_the_solver_of_its_name():
    def lbfgs(weight, gradient, rate):
        return plain(weight, gradient, rate)

    assert_same_weights(fitted(solver=lbfgs), fitted(solver=plain))


def test_corrections_keep_their_digits_in_float32():
    narrow, wide = (
        fresh(Optimizer(amsgrad, beta=1 - 1e-7), dtype=t) for t in ("float32", "float64")
    )
    assert_allclose(narrow.partial_fit(X, Y).coefs_[0], wide.partial_fit(X, Y).coefs_[0], atol=1e-5)


def test_another_optimizer_starts_afresh():
    model = fitted().set_params(solver="lion")
    expected = copy.deepcopy(model)
    expected._model.progress.update(moments={}, n_steps=0)
    assert_same_weights(model.partial_fit(X, Y), expected.partial_fit(X, Y))


def test_a_function_that_is_defined_again_starts_afresh():
    def defined(power):
        return lambda w, g, rate, total: (w - rate * (total + g), total + abs(g) ** power)

    model = fitted(solver=defined(2), max_iter=1)
    unchanged, expected = copy.copy(model), copy.copy(model)
    expected._model.progress.update(moments={}, n_steps=0)
    expected.set_params(solver=defined(1)).partial_fit(X, Y)
    assert_same_weights(copy.copy(model).set_params(solver=defined(1)).partial_fit(X, Y), expected)
    unchanged.set_params(solver=defined(2)).partial_fit(X, Y)
    assert_same_weights(unchanged, model.partial_fit(X, Y))


@pytest.mark.parametrize("solver", ["lion", "muon"])
def test_a_saved_model_trains_on_without_the_plugin(solver, monkeypatch):
    settings = {"solver": solver, "warm_start": True}
    saved, expected = pickle.dumps(fitted(max_iter=2, **settings)), fitted(max_iter=4, **settings)
    entries = [entry for entry in registry.catalogue().entries if entry.name != solver]
    monkeypatch.setattr(registry, "catalogue", lambda: registry.Catalogue(entries, []))
    assert_same_weights(pickle.loads(saved).fit(X, Y), expected)
    assert pickle.loads(saved).set_params(dropout=0.1).fit(X, Y).n_iter_ == 2
    with pytest.raises(ValueError, match=f"Unknown optimizer '{solver}'"):
        pickle.loads(saved).set_params(solver__beta_1=0.5).fit(X, Y)


@pytest.mark.parametrize(
    "change",
    [
        lambda rule: {"sizes": rule["sizes"] | {"layer0": 1000}},
        lambda rule: {"moments": {"coef/1": "coef/0"}},
        lambda rule: {"values": {}},
        lambda rule: {"graph": (rule["graph"][0], rule["graph"][1][:-1])},
        lambda rule: {"graph": ((("batch", (), ("batch", "layer0"), "X"),), ())},
    ],
)
def test_a_damaged_rule_is_refused(change):
    saved = fitted(solver="lion", max_iter=1).__getstate__()
    saved["_state"]["rule"] |= change(saved["_state"]["rule"])
    saved["_state"]["checksum"] = checksum(saved["_state"], saved)
    with pytest.raises(ValueError, match="damaged"):
        make().__setstate__(saved)


@pytest.mark.parametrize("solver", ["muon", amsgrad])
def test_streams_threads_and_sparse_rows_give_the_fits_model(solver):
    settings = {"solver": solver, "max_iter": 3, "shuffle": False}
    expected, stream = fitted(**settings), make(**settings)
    for _ in range(3):
        stream.partial_fit(X, Y, classes=np.unique(Y))
    assert_same_weights(stream, expected)
    assert_same_weights(nbmlp.fit_many([make(**settings), make(**settings)], X, Y)[1], expected)
    narrow = make(**settings).fit(sparse.csr_array(X), Y)
    assert_allclose(narrow.coefs_[0], expected.coefs_[0], atol=1e-8)


@pytest.mark.parametrize("solver", ["lion", "muon"])
def test_a_gpu_takes_the_same_steps(solver, gpu):
    rows = X[:8], Y[:8]
    settings = {"solver": solver, "max_iter": 2, "batch_size": 8, "dtype": "float64"}
    there, here = (make(device=device, **settings).fit(*rows) for device in ("cuda", "cpu"))
    assert_allclose(there.coefs_[0], here.coefs_[0], atol=1e-9)


@pytest.mark.parametrize(
    ("solver", "error", "message"),
    [
        (lambda w, g, rate, m: w - rate * g, FormulaError, "new weight, m: 2 in all, not 1"),
        (lambda w, g, rate: (w, g), FormulaError, "1 in all, not 2"),
        (lambda w, g, rate, m: (w, g.sum(axis=0, keepdims=True)), FormulaError, "shape.*the new m"),
        (lambda w, g, rate, m: [w, m], FormulaError, "returned a list"),
        (Optimizer(lambda w, g, rate, beta: w, beta=0.9), ValueError, r"write `\*, beta`"),
        (lambda w, g: w - g, FormulaError, "takes weight, gradient and rate"),
        (lambda w, g, rate, step: (w, step), FormulaError, r"write `\*, step`"),
        ("adamm", ValueError, "Did you mean 'adam'.*'lbfgs'"),
        (Optimizer("lbfgs", beta=0.5), ValueError, "no optimizer"),
        (Optimizer("muon", betta=0.5), ValueError, "Did you mean 'beta'"),
        (Optimizer("muon", beta=1.0), ValueError, "below 1"),
        (Optimizer("lion", beta_1=nbmlp.Learnable(0.9)), ValueError, "Learnable"),
    ],
)
def test_a_bad_optimizer_is_refused_before_training(solver, error, message):
    model = make(solver=solver)
    with pytest.raises(error, match=message):
        model.fit(X, Y)
    assert not hasattr(model, "coefs_")


@pytest.mark.parametrize("optimizer", ["adam", "sgd", "muon", amsgrad, lars])
def test_sound_optimizers_pass_the_check(optimizer):
    assert len(check_optimizer(optimizer)) == 2


@pytest.mark.parametrize(
    ("optimizer", "message"),
    [
        (lambda w, g, rate: w + rate * g, "uphill"),
        (lambda w, g, rate: w, "no weight moves"),
        (lambda w, g, rate: w - rate * g / abs(g), "not finite after gradients of about 0"),
        (lambda w, g, rate: w - rate * g * (1 + isinstance(g, np.ndarray)), "differs from NumPy"),
    ],
)
def test_the_check_finds_a_fault(optimizer, message):
    with pytest.raises(ContractError, match=message):
        check_optimizer(optimizer)
