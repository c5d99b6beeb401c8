"""Lists of activations, starting weights, architectures, schedules and averaging."""

import pickle
import re
import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone

from nbmlp import Activation, MLPClassifier, MLPRegressor, to_sklearn
from nbmlp.training.solvers import stepping

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

rng = np.random.default_rng(0)
X = rng.normal(size=(40, 4))
y = np.sin(X[:, 0]) + X[:, 1]
SGD = {"solver": "sgd", "momentum": 0, "shuffle": False, "learning_rate_init": 0.05}


def regressor(hidden=(5, 3), **params):
    return MLPRegressor(hidden_layer_sizes=hidden, **{"max_iter": 3, "random_state": 0} | params)


def start(hidden=(5, 3), X=X, **params):
    return regressor(hidden, **SGD | {"learning_rate_init": 1e-300, "max_iter": 1} | params).fit(
        X, y
    )


def test_each_layer_can_have_its_own_activation():
    model = regressor((5, 2, 4), activation=["swiglu", "identity", "prelu"])
    model.set_params(activation__slope=0.5).fit(X, y)
    (U, V, W, out), b = model.coefs_, model.intercepts_
    gate, value = np.split(X @ U + b[0], 2, axis=1)
    z = (gate / (1 + np.exp(-gate)) * value @ V + b[1]) @ W + b[2]
    np.testing.assert_allclose(model.predict(X), (np.maximum(z, z / 2) @ out + b[3])[:, 0])


@pytest.mark.parametrize("to_table", [np.asarray, sparse.csr_array])
def test_radial_units_start_on_the_data_and_measure_a_real_distance(to_table):
    far = 100 + X
    model = start((6, 3), to_table(far), activation="rbf")
    assert np.isclose(model.coefs_[0].T[:, None], far).all(axis=2).any(axis=1).all()
    assert ((model.coefs_[1] > 0) & (model.coefs_[1] <= 1)).all()
    model, h = regressor((6, 3), activation="rbf").fit(to_table(far), y), far
    for W, sigma in zip(model.coefs_, model.learned_params_["activation__sigma"], strict=False):
        h = np.exp(-((h[:, :, None] - W) ** 2).sum(axis=1) / sigma**2)
        assert 0.2 < h.mean() < 0.8
    np.testing.assert_allclose(
        model.predict(far), (h @ model.coefs_[2] + model.intercepts_[2])[:, 0]
    )


@pytest.mark.parametrize("suffix", ["", "_normal"])
@pytest.mark.parametrize(
    ("name", "variance"), [("glorot", 2 / 500), ("he", 2 / 200), ("lecun", 1 / 200)]
)
def test_named_initialisers(name, variance, suffix):
    W = start((200, 300), weight_init=name + suffix).coefs_[1]
    assert W.var() == pytest.approx(variance, rel=0.03)
    assert (abs(W).max() > 2 * W.std()) == bool(suffix)


def test_orthogonal_and_callable_initialisers_and_a_constant_bias():
    model = start((9, 3), weight_init="orthogonal", bias_init=0.1)
    np.testing.assert_allclose(model.coefs_[0] @ model.coefs_[0].T, np.eye(4), atol=1e-12)
    np.testing.assert_allclose(model.coefs_[1].T @ model.coefs_[1], np.eye(3), atol=1e-12)
    assert np.unique(np.concatenate(model.intercepts_)).tolist() == [0.1]
    assert (start(weight_init=lambda rng, *shape: np.full(shape, 2)).coefs_[1] == 2).all()


@pytest.mark.parametrize("to_table", [np.asarray, sparse.csr_array])
def test_rbf_in_float32_takes_features_far_from_zero(to_table):
    near = np.random.default_rng(0).normal(size=(300, 2))
    far, target = to_table((near + 1e4).astype(np.float32)), np.sin(2 * near[:, 0])
    model = regressor((30,), activation="rbf", learning_rate_init=0.03, max_iter=200)
    assert model.fit(far, target).score(far, target) > 0.95


@pytest.mark.parametrize("regularizers", [None, {"l1": 0.01}, {"weight_decay": 0.1}], ids=str)
def test_rbf_does_not_depend_on_the_origin(regularizers):
    model = regressor(activation="rbf", regularizers=regularizers)
    near, far = (model.fit(X + offset, y).predict(X + offset) for offset in (0, 1e4))
    np.testing.assert_allclose(far, near, atol=1e-6)
    model.set_params(activation=Activation("rbf", penalize=True))
    assert not np.allclose(model.fit(X + 1e4, y).predict(X + 1e4), near, atol=1e-6)


def test_batch_normalisation_passes_over_a_last_batch_of_one_row():
    model = regressor(normalization="batch", batch_size=13, **SGD, max_iter=1)
    with_it, without = (clone(model).partial_fit(X[:n], y[:n]).learned_params_ for n in (40, 39))
    for key in ("normalization__mean", "normalization__variance"):
        np.testing.assert_array_equal(np.concatenate(with_it[key]), np.concatenate(without[key]))
    assert np.isfinite(
        model.set_params(batch_size="auto").partial_fit(X[:1], y[:1]).predict(X)
    ).all()


@pytest.mark.parametrize("solver", ["adam", "sgd", "lbfgs"])
def test_absent_weights_stay_exactly_zero(solver):
    masks = [rng.random((4, 5)) < 0.5, None, [[1], [0], [1]]]
    model = regressor(connectivity=masks, solver=solver, activation="tanh", warm_start=True).fit(
        X, y
    )
    model.coefs_[0] += 1
    model.fit(X, y)
    np.testing.assert_array_equal(model.coefs_[0] != 0, masks[0])
    np.testing.assert_array_equal(model.coefs_[2] != 0, masks[2])


def iterates(n_steps, **params):
    """The first layer after each of some plain steps on all the rows."""
    model = regressor(**SGD | params)
    return np.array([model.partial_fit(X, y).coefs_[0] for _ in range(n_steps)])


@pytest.mark.parametrize(("average", "skipped"), [(True, 0), (81, 2)])
def test_the_average_is_that_of_the_steps_and_survives_a_pickle(average, skipped):
    model = regressor(**SGD, average=average, max_iter=4).fit(X, y)
    model = pickle.loads(pickle.dumps(model)).partial_fit(X, y)
    np.testing.assert_allclose(model.coefs_[0], iterates(5)[skipped:].mean(axis=0))


def test_an_edit_restarts_the_average():
    averaged, plain = regressor(**SGD, average=True).fit(X, y), regressor(**SGD).fit(X, y)
    averaged.coefs_, averaged.intercepts_ = plain.coefs_, plain.intercepts_
    np.testing.assert_allclose(
        averaged.partial_fit(X, y).coefs_[0], plain.partial_fit(X, y).coefs_[0]
    )


@pytest.mark.parametrize(
    ("params", "factors"),
    [
        ({"learning_rate": "cosine"}, (1 + np.cos(np.pi * np.arange(4) / 4)) / 2),
        ({"warmup_steps": 3}, [1 / 3, 2 / 3, 1, 1]),
        (
            {"learning_rate": lambda epochs: 0.25**epochs, "warmup_steps": 2},
            [0.5, 0.5, 0.25, 0.125],
        ),
    ],
)
@pytest.mark.parametrize("solver", ["sgd", "adam"])
def test_schedules_set_each_steps_rate(params, factors, solver):
    common = SGD | {"solver": solver, "batch_size": 20, "max_iter": 2}
    manual = regressor(**common)
    for factor, rows in zip(factors, 2 * [slice(20), slice(20, 40)], strict=True):
        manual.set_params(learning_rate_init=0.05 * factor).partial_fit(X[rows], y[rows])
    np.testing.assert_allclose(regressor(**common, **params).fit(X, y).coefs_[0], manual.coefs_[0])


def test_batches_with_replacement_follow_the_generator():
    model = regressor((), **SGD | {"shuffle": True}, replacement=True, batch_size=8, max_iter=1)
    generator = np.random.RandomState(0)
    generator.uniform(size=5)  # the weights and the bias
    rows = generator.randint(40, size=40)
    assert len(set(rows)) < 40
    plain = clone(model).set_params(replacement=False, shuffle=False).fit(X[rows], y[rows])
    np.testing.assert_array_equal(model.fit(X, y).coefs_[0], plain.coefs_[0])
    assert np.isfinite(model.set_params(max_iter=20).fit(X, y, np.eye(40)[0]).loss_curve_).all()


def test_a_huge_batch_in_blocks_takes_the_same_steps(monkeypatch):
    big = rng.normal(size=(2500, 4))
    model = regressor(batch_size=1100, average=True, regularizers={"weight_decay": 0.1, "l1": 0.01})
    whole = clone(model).fit(big, big[:, 0], abs(big[:, 1]))
    monkeypatch.setattr(stepping, "_LARGEST_BATCH", 1000)
    model.fit(big, big[:, 0], abs(big[:, 1]))
    np.testing.assert_allclose(model.loss_curve_, whole.loss_curve_, rtol=1e-12)
    np.testing.assert_allclose(model.coefs_[0], whole.coefs_[0], atol=1e-12)


def test_the_full_batch_needs_no_more_memory_for_more_rows():
    def peak(n_rows):
        big, labels = np.zeros((n_rows, 4), np.float32), np.arange(n_rows) % 3
        model = MLPClassifier(200, batch_size=n_rows, max_iter=1, dropout=0.1)
        tracemalloc.start()
        model.fit(big, labels)
        result = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return result

    peak(10_000)
    assert peak(60_000) - peak(20_000) < 64 * 40_000


@pytest.mark.parametrize(
    ("params", "names"),
    [
        ({"activation": ["relu"]}, ["activation has 1 entries", "hidden_layer_sizes"]),
        ({"dropout": [0.1] * 3}, ["dropout", "has 3 entries", "hidden_layer_sizes"]),
        ({"dropout": []}, ["dropout", "has 0 entries"]),
        ({"dropout": [0.1, 1]}, ["dropout rate must be in"]),
        ({"dropout": 0.1, "hidden": ()}, ["dropout", "hidden_layer_sizes"]),
        ({"normalization": "layer", "hidden": ()}, ["normalization", "hidden_layer_sizes"]),
        ({"skip_connections": True, "hidden": ()}, ["skip_connections", "hidden_layer_sizes"]),
        ({"connectivity": [None, None]}, ["connectivity", "hidden_layer_sizes"]),
        ({"connectivity": [np.ones((5, 4)), None, None]}, ["connectivity[0]", "(4, 5)"]),
        ({"connectivity": [np.full((4, 5), 0.5), None, None]}, ["connectivity[0]", "booleans"]),
        ({"normalization": "batch", "batch_size": 1}, ["normalization", "batch_size"]),
        ({"normalization": "batch", "solver": "lbfgs"}, ["normalization", "lbfgs"]),
        ({"max_grad_norm": 1, "solver": "lbfgs"}, ["max_grad_norm", "lbfgs"]),
        ({"regularizers": {"weight_decay": 1}, "solver": "lbfgs"}, ["weight_decay", "lbfgs"]),
        ({"average": True, "solver": "lbfgs"}, ["average", "lbfgs"]),
        ({"warmup_steps": 5, "solver": "lbfgs"}, ["warmup_steps", "lbfgs"]),
        ({"learning_rate": "cosine", "solver": "lbfgs"}, ["learning_rate", "lbfgs"]),
        ({"replacement": True, "shuffle": False}, ["replacement", "shuffle"]),
        ({"learning_rate": lambda epochs: -1}, ["callable learning_rate"]),
        ({"weight_init": lambda rng, *shape: np.ones(3)}, ["weight_init", "(4, 5)"]),
        ({"activation": Activation("maxout", pieces=0)}, ["at least one input"]),
        ({"regularizers": {"adversarial": {"steps": 0}}}, ["adversarial", "steps"]),
        ({"regularizers": {"mixup": 0}}, ["mixup", "alpha"]),
    ],
)
def test_what_cannot_work_is_refused_by_name(params, names):
    with pytest.raises(ValueError, match=re.escape(names[0])) as caught:
        regressor(**params).fit(X, y)
    assert [name for name in names if name not in str(caught.value)] == []


def test_what_cannot_work_with_the_data_or_the_call_is_refused():
    model = regressor(regularizers={"adversarial": 0.1}).fit(X, y)
    with pytest.raises(ValueError, match="'adversarial' cannot be used with sparse X"):
        model.partial_fit(sparse.csr_array(X), y)
    with pytest.raises(ValueError, match="'cosine' cannot be used with partial_fit"):
        model.set_params(learning_rate="cosine").partial_fit(X, y)


def test_a_decay_makes_the_average_a_moving_one():
    steps = iterates(4)
    expected = 0.36 * steps[:2].mean(axis=0) + 0.24 * steps[2] + 0.4 * steps[3]
    model = regressor(**SGD, average=0.6, max_iter=4).fit(X, y)
    np.testing.assert_allclose(model.coefs_[0], expected)


def test_each_features_scale_takes_larger_steps():
    model = regressor((), **SGD, alpha=0, input_scale_rate=7.0, warm_start=True)
    model.coefs_, model.intercepts_ = [W := np.arange(4.0)[:, None]], [np.zeros(1)]
    slope = X.T @ (X @ W[:, 0] - y) / len(X)
    scale = model.partial_fit(X, y).learned_params_["input__scale"][0]
    np.testing.assert_allclose(scale, 1 - 7 * 0.05 * slope * W[:, 0])
    np.testing.assert_allclose(model.coefs_[0], W - 0.05 * slope[:, None])
    expected = (X * scale) @ model.coefs_[0][:, 0] + model.intercepts_[0]
    np.testing.assert_allclose(model.predict(X), expected)
    with pytest.warns(UserWarning, match="input_scale_rate"):
        np.testing.assert_allclose(to_sklearn(model).predict(X), expected)
