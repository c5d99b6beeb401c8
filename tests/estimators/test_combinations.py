"""Settings that meet: each pair gives the right value, or is refused by name."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import nbmlp

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = np.random.default_rng(0).normal(size=(40, 4))
y = np.sin(X[:, 0]) + X[:, 1]
STILL = {"solver": "sgd", "learning_rate_init": 1e-300, "max_iter": 1}


def regressor(hidden=(5,), **params):
    defaults = {"hidden_layer_sizes": hidden, "max_iter": 3, "random_state": 0}
    return nbmlp.MLPRegressor(**defaults | params)


@pytest.mark.parametrize(("method", "ddof"), [("fit", 0), ("partial_fit", 1)])
@pytest.mark.parametrize("n_rows", [1, 2])
def test_batch_normalisation_counts_only_rows_with_weight(n_rows, method, ddof):
    model = regressor(normalization="batch", **STILL)
    getattr(model, method)(X, y, np.arange(40) < n_rows)
    z = X[:n_rows] @ model.coefs_[0] + model.intercepts_[0]
    mean, variance = (z.mean(axis=0), z.var(axis=0, ddof=ddof)) if n_rows > 1 else (0, 1)
    assert_allclose(model.learned_params_["normalization__mean"][0], mean)
    assert_allclose(model.learned_params_["normalization__variance"][0], variance)


def assert_refused(params, names):
    with pytest.raises(ValueError, match=names[0]) as caught:
        regressor(**params).fit(X, y)
    assert [name for name in names if name not in str(caught.value)] == []


@pytest.mark.parametrize(
    ("params", "name"),
    [
        ({"weight_init": "he"}, "weight_init"),
        ({"normalization": "layer"}, "normalization"),
        ({"normalization": "batch"}, "normalization"),
        ({"connectivity": [np.eye(4, 5), None]}, "connectivity"),
        ({"regularizers": {"max_norm": 1}}, "max_norm"),
        ({"regularizers": {"cap": nbmlp.Regularizer("max_norm")}}, "max_norm"),
        ({"activation": nbmlp.Activation("rbf", sigma=0.0)}, "sigma"),
        ({"activation": nbmlp.Activation("rbf", sigma=nbmlp.Learnable(-1.0))}, "sigma"),
    ],
)
def test_what_breaks_radial_units_is_refused(params, name):
    assert_refused({"activation": "rbf"} | params, ["rbf", name])


def test_radial_units_start_at_a_given_width_beside_a_masked_layer():
    activation = nbmlp.Activation("rbf", sigma=nbmlp.Learnable(7.0))
    model = regressor(activation=activation, connectivity=[None, np.eye(5, 1)], **STILL).fit(X, y)
    assert_allclose(model.learned_params_["activation__sigma"], 7)


@pytest.mark.parametrize(
    ("params", "names"),
    [
        ({"regularizers": {"mixup": 0.2}, "batch_size": 1}, ["mixup", "batch_size"]),
        (
            {"hidden": (), "activation": nbmlp.Activation("prelu", slope=0.7)},
            ["slope", "prelu", "hidden_layer_sizes"],
        ),
        ({"hidden": (), "bias_init": 0, "loss": "huber"}, ["bias_init", "huber", "hidden_layer"]),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(params, names):
    assert_refused(params, names)


def test_a_linear_model_takes_an_activations_name_and_a_bias():
    model = regressor((), activation="prelu", bias_init=0.3, **STILL).fit(X, y)
    assert_allclose(model.intercepts_, 0.3)


@pytest.mark.parametrize(
    ("params", "names"),
    [
        ({"dropout": [0.1, 0.2]}, ["The rate of the regularizer 'dropout' has 2 entries"]),
        ({"dropout": [0, 0]}, ["dropout has 2 entries"]),
        ({"activation": nbmlp.Activation("maxout", pieces=2.5)}, ["maxout", "`pieces`", "2.5"]),
        ({"weight_init": lambda a, b: 0}, ["weight_init", "random_state, fan_in, fan_out"]),
        ({"weight_init": lambda *arguments: "a"}, ["weight_init", "'a'"]),
        ({"learning_rate": lambda: 1}, ["learning_rate", "epochs"]),
        ({"learning_rate": lambda epochs: "a"}, ["learning_rate", "number"]),
        ({"hidden": (3, 1), "normalization": "layer"}, ["normalization", "hidden_layer_sizes[1]"]),
        ({"hidden": (3, 1), "activation": "softmax"}, ["softmax", "hidden_layer_sizes"]),
    ],
)
def test_an_error_names_its_setting(params, names):
    assert_refused(params, names)


def test_a_list_of_zero_rates_is_no_dropout():
    listed, plain = (regressor(solver="lbfgs", dropout=rate).fit(X, y) for rate in ([0.0], 0.0))
    assert_allclose(listed.predict(X), plain.predict(X))


@pytest.mark.parametrize("loss", ["gaussian", "gaussian_mixture", "squared_error"])
def test_a_loss_that_overflows_on_a_row_without_weight_is_ignored(loss):
    weight = np.arange(40) >= 5
    plain, huge = (
        regressor(loss=loss, dtype="float32").fit(X, target, weight)
        for target in (y, np.where(weight, y, 1e30))
    )
    assert_allclose(huge.loss_curve_, plain.loss_curve_, rtol=1e-5)
    assert_allclose(huge.predict(X), plain.predict(X), atol=1e-5)
