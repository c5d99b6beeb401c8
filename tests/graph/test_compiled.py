"""Compositions whose accuracy depends on the type, compiled and exported in each."""

import numpy as np
import pytest
from scipy import special

import nbmlp
from nbmlp.graph.derivatives import gradients
from nbmlp.graph.symbols import Symbol
from nbmlp.testing import check_activation
from tests.backends.driving import compute
from tests.export.test_translation import check_formula

both_types = pytest.mark.parametrize("dtype", [np.float32, np.float64])
SIZES = np.geomspace(1e-8, 1e6, 29) * 1.01
X = np.r_[np.random.default_rng(0).uniform(-30, 30, 60), SIZES, -SIZES, 0].astype(np.float32)
EXTREMES = [np.inf, -np.inf, np.nan, -0.0, -2]


def erfcx_derivatives(x):
    slope = 2 * x * special.erfcx(x) - 2 / np.sqrt(np.pi)
    return slope, 2 * special.erfcx(x) + 2 * x * slope


def log_ndtr_derivatives(x):
    slope = np.sqrt(2 / np.pi) / special.erfcx(-x / np.sqrt(2))
    return slope, -slope * (x + slope)


def exprel_derivatives(x):
    return special.hyp1f1(2, 3, x) / 2, special.hyp1f1(3, 4, x) / 3


def gamma_derivatives(x):
    trigamma = special.polygamma(1, np.where(x > 0, x, 1 - x))
    trigamma = np.where(x > 0, trigamma, (np.pi / np.sin(np.pi * x)) ** 2 - trigamma)
    value, digamma = special.gamma(x), special.digamma(x)
    return value * digamma, value * (digamma**2 + trigamma)


DERIVATIVES = {
    special.erfcx: erfcx_derivatives,
    special.log_ndtr: log_ndtr_derivatives,
    special.exprel: exprel_derivatives,
    special.gamma: gamma_derivatives,
}


def derivative(function):
    return lambda x: Symbol(x.graph, gradients(x.graph, [function(x).node], [x.node])[0])


@both_types
@pytest.mark.parametrize("open_workspace", ["cpu"], indirect=True)
@pytest.mark.parametrize("function", DERIVATIVES, ids=lambda function: function.__name__)
def test_a_special_function_and_two_derivatives(open_workspace, function, dtype):
    x = np.r_[X, EXTREMES].astype(float)
    orders = [function, derivative(function), derivative(derivative(function))]
    value, *slopes = compute(open_workspace, dtype, orders, [[x]] * 3)
    tolerance = {"rtol": 2e-5 if dtype is np.float32 else 1e-12, "atol": 1e3 * np.finfo(dtype).tiny}
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(value, function(x).astype(dtype), **tolerance)
        moderate = (abs(x) < 30) & np.isfinite(value)  # further out, the references cancel
        expected = np.array(DERIVATIVES[function](x[moderate])).astype(dtype)
    tolerance["rtol"] = 5e-5 if dtype is np.float32 else 1e-9
    np.testing.assert_allclose(np.array(slopes)[:, moderate], expected, **tolerance)
    assert not np.isnan(np.array(slopes)[:, np.isfinite(value)]).any()


@both_types
def test_nan_to_num_gives_the_largest_number_of_the_type(open_workspace, dtype):
    x = np.array([*EXTREMES, 3e38], dtype)
    (result,) = compute(open_workspace, dtype, [np.nan_to_num], [[x]])
    np.testing.assert_array_equal(result, np.nan_to_num(x))


def everything(z, *, height=nbmlp.Learnable(0.5, per="layer"), gain=0.3):  # noqa: B008
    bounded = np.tanh(z)
    curve = np.interp(z, [-1.5, 0.25, 2], [0, height, 1]) + np.polyval([height, gain, 0], bounded)
    pieces = np.piecewise(z, [z < 0.3], [special.exprel, lambda v: height * special.erfcx(v)])
    floor = np.maximum.reduce([special.log_ndtr(z), np.full(z.shape, -gain)])
    scale = np.expand_dims(np.prod(1 + bounded / 8, axis=1), 1)
    return (curve + pieces + floor) * scale + np.nan_to_num(special.gamma(2 + bounded))


def test_they_pass_an_activations_checks_with_learned_settings():
    assert check_activation(everything)


@both_types
def test_they_are_exported(dtype):
    check_formula(lambda z: np.isfinite(np.nan_to_num(z)), np.array([EXTREMES], dtype))
    check_formula(lambda z: everything(z, height=0.5), X[:115].reshape(-1, 5).astype(dtype))


@pytest.mark.parametrize("per", ["unit", "layer"])
def test_a_learned_vector_may_be_the_heights_of_a_spline(per):
    start = nbmlp.Learnable([0.0, 0.25, 1.0], per=per)
    assert check_activation(lambda z, *, heights=start: np.interp(z, [-1.5, 0.25, 2], heights))


@pytest.mark.parametrize("change", [lambda v: 2 * v, lambda v: v + v, lambda v: v[1:] * 2])
def test_a_learned_vector_is_not_repeated_or_joined_by_accident(change):
    start = nbmlp.Learnable([1.0, 0.0], per="layer")
    with pytest.raises(nbmlp.FormulaError, match="work on each entry"):
        check_activation(lambda z, *, v=start: np.polyval(change(v), z))
