"""The parameters that scikit-learn's MLP lacks, and nested access to their settings."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone

from nbmlp import Activation, Loss, Regularizer
from tests.estimators.cases import SOLVERS, assert_same_weights, few_epochs, fitted, make, problem

pytestmark = few_epochs


def leaky(z, *, slope=0.1, gain=1.0):
    return gain * np.where(z > 0, z, slope * z)


def scaled(y, z, *, scale=1.0):
    return scale * (z - y) ** 2


def power(W, *, shift=0.0):
    return (W - shift) ** 2


# The parameter, its value, the nested name that is set to 0.3, and a value that means the same.
NESTED = [
    ("activation", leaky, "slope", Activation(leaky, slope=0.3)),
    ("activation", Activation(leaky, gain=2.0), "slope", Activation(leaky, gain=2.0, slope=0.3)),
    ("loss", scaled, "scale", Loss(scaled, scale=0.3)),
    ("loss", Loss(scaled, scale=2.0), "scale", Loss(scaled, scale=0.3)),
    *[
        ("regularizers", given, path, {"l1": 0.3})
        for given in (None, {"l1": 0.1}, {"l1": {"strength": 0.1}}, {"l1": Regularizer("l1")})
        for path in ("l1", "l1__strength")
    ],
    *[
        ("regularizers", given, "dropout__rate", {"dropout": 0.3})
        for given in (None, {"dropout": 0.1}, {"dropout": {}}, {"dropout": Regularizer("dropout")})
    ],
    ("regularizers", {power: {"shift": 1.0}}, "power", {power: {"shift": 1.0, "strength": 0.3}}),
    ("regularizers", {power: 0.1}, "power__shift", {power: {"shift": 0.3, "strength": 0.1}}),
]


@pytest.mark.parametrize(("name", "given", "path", "equivalent"), NESTED)
def test_nested_settings_are_replaced_and_never_mutated(name, given, path, equivalent):
    original = copy.deepcopy(given)
    model = make("regression", **{name: given}).set_params(**{f"{name}__{path}": 0.3})
    assert given == original
    params = model.get_params()
    assert 0.3 in (params.get(f"{name}__{path}__strength"), params[f"{name}__{path}"])
    expected = fitted("regression", **{name: equivalent})
    for rebuilt in clone(model), make("regression").set_params(**params):
        assert_same_weights(rebuilt.fit(*problem("regression")), expected)


def test_a_part_and_its_setting_may_be_set_together():
    model = make().set_params(activation__slope=0.3, activation=leaky)
    assert model.activation == Activation(leaky, slope=0.3)


def test_a_setting_of_a_named_part_is_checked_by_fit():
    model = make().set_params(activation__slope=0.3)
    assert model.activation == Activation("relu", slope=0.3)
    with pytest.raises(ValueError, match="'relu' has no setting 'slope'"):
        model.fit(*problem())


def test_only_parts_have_settings():
    with pytest.raises(ValueError, match="Did you mean 'regularizers'"):
        make().set_params(regularizer__l1=0.1)


def test_partial_fit_sees_a_dict_that_was_edited_in_place():
    edited, replaced = (fitted(regularizers={"l1": 0.0}) for _ in range(2))
    edited.regularizers["l1"] = 0.3
    replaced.set_params(regularizers__l1=0.3)
    assert_same_weights(edited.partial_fit(*problem()), replaced.partial_fit(*problem()))
    assert edited.loss_ > edited.loss_curve_[-2] + 1


def test_numpy_scalars_mean_the_same_as_python_numbers():
    params = {"solver": "sgd", "learning_rate": "invscaling"}
    model = fitted(power_t=np.uint8(1), batch_size=np.uint8(32), max_iter=np.int8(10), **params)
    assert_same_weights(model, fitted(power_t=1, **params))


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("dtype", "given", "expected"),
    [
        ("auto", np.float32, np.float32),
        ("auto", np.int8, np.float64),
        ("auto", np.longdouble, np.float64),
        ("float32", np.float64, np.float32),
        (np.float64, np.float32, np.float64),
    ],
)
def test_dtype(dtype, given, expected, container):
    X, y = problem()
    X = X.astype(given)
    model = make(dtype=dtype).fit(container(X), y)
    assert model.coefs_[0].dtype == model.predict_proba(container(X)).dtype == expected
    assert_same_weights(model, make().fit(container(X.astype(expected)), y))


def test_further_training_keeps_the_fitted_dtype():
    X, y = problem()
    assert make().fit(X.astype(np.float32), y).partial_fit(X, y).coefs_[0].dtype == np.float32


def test_dropout_is_the_regularizer_and_acts_only_in_training():
    X, _ = problem("regression")
    model = fitted("regression", dropout=0.3)
    assert_same_weights(model, fitted("regression", regularizers={"dropout": 0.3}))
    assert model.loss_ > fitted("regression").loss_
    (W, V), (b, c) = model.coefs_, model.intercepts_
    assert model.predict(X) == pytest.approx((np.maximum(X @ W + b, 0) @ V + c)[:, 0])


@pytest.mark.parametrize("solver", SOLVERS)
def test_results_do_not_depend_on_n_jobs(solver):
    X, y = problem(n_samples=3000, n_features=100)  # enough work for a second thread
    params = {"hidden_layer_sizes": 150, "batch_size": 200, "max_iter": 3, "early_stopping": True}
    first, *rest = (make(solver=solver, n_jobs=n, **params).fit(X, y) for n in (1, 2, -1, 10**30))
    for model in rest:
        assert_same_weights(model, first)
        assert model.loss_curve_ == first.loss_curve_
        assert_array_equal(model.predict_proba(X), first.predict_proba(X))
