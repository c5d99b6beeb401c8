import inspect
import math

import numpy as np
import pytest
from scipy import special, stats
from scipy.special import logsumexp as lse

import nbmlp
from tests.graph.evaluation import Traced

X = np.random.default_rng(0).normal(size=(12, 3))


def branches(z):
    return z if z > 0 else 0


def uses_math(z):
    return math.exp(z)


def uses_builtin_max(z):
    return max(z, 0)


def unsupported_ufunc(z):
    return special.j0(z)


def unsupported_function(z):
    return np.sort(z)


def needs_an_array(z):
    return special.softmax(z, axis=1)


def assigns(z):
    z[z < 0] = 0


def loops(z):
    return [v for v in z if v]


def forgets_keepdims(z):
    return z - np.max(z, axis=1)


def draws_per_element(z):
    return z + np.random.default_rng().normal(size=z.shape)


def calls_a_helper(z):
    return uses_math(z)


@pytest.mark.parametrize(
    ("function", "culprit", "remedy"),
    [
        (branches, branches, "np.where"),
        (uses_math, uses_math, "np.exp"),
        (uses_builtin_max, uses_builtin_max, "np.maximum"),
        (unsupported_ufunc, unsupported_ufunc, "nbmlp.elementwise"),
        (
            unsupported_function,
            unsupported_function,
            "np.sort is not supported; a formula cannot sort",
        ),
        (needs_an_array, needs_an_array, "np.logaddexp.reduce"),
        (assigns, assigns, "np.where"),
        (loops, loops, "cannot loop"),
        (forgets_keepdims, forgets_keepdims, "keepdims=True"),
        (draws_per_element, draws_per_element, "`rng` argument"),
        (calls_a_helper, uses_math, "np.exp"),
    ],
)
def test_an_error_gives_the_file_the_line_and_the_remedy(function, culprit, remedy):
    with pytest.raises(nbmlp.FormulaError) as caught:
        nbmlp.MLPRegressor(activation=function).fit(X, X[:, 0])
    line = inspect.getsourcelines(culprit)[1] + 1
    assert str(caught.value).startswith(f"{__file__}, line {line}, in {culprit.__name__}: ")
    assert remedy in str(caught.value)


@pytest.mark.parametrize(
    ("function", "name", "remedy"),
    [
        (lambda z: special.logsumexp(z, axis=1), "special.logsumexp", "np.logaddexp.reduce"),
        (lambda z: lse(z, axis=1), "scipy.special.logsumexp", "np.logaddexp.reduce"),
        (eval("lambda z: lse(z)"), "logsumexp", "np.logaddexp.reduce"),  # it has no source
        (special.log_softmax, "scipy.special.log_softmax", "z - np.logaddexp.reduce"),
        (lambda z: special.zeta(z), "special.zeta", "nbmlp.elementwise"),
        (lambda z: stats.norm.logcdf(z), "stats.norm.logcdf", "log_ndtr"),
        (lambda z: np.ones(z.shape) * math.erf(z), "math.erf", "write scipy.special.erf"),
        (math.exp, "math.exp", "write np.exp, or use nbmlp.elementwise"),
        (lambda z: np.vectorize(abs)(z), "np.vectorize", "nbmlp.elementwise"),
        (lambda z: np.linalg.svd(z), "np.linalg.svd", "iterations of @"),
        (lambda z: np.argmin(z, axis=1), "np.argmin", "np.argmax(-z"),
        (lambda z: z.reshape(-1), "ndarray.reshape", "x[:, None]"),
        (lambda z: np.maximum.accumulate(z), "np.maximum.accumulate", "np.cumsum"),
        (lambda z: np.array([z, z]), "np.array", "in a list"),
        (lambda z: np.exp([z, z]), "np.exp", "np.column_stack"),
        (lambda z: np.arange(z.shape[0]), "np.arange", "the number of rows"),
        (lambda z: np.sum(z, where=z > 0), "np.sum", "takes only (a, axis, keepdims)"),
        (lambda z: np.ones(z.shape, order="F"), "np.ones", "takes only (shape, dtype)"),
        (lambda z: np.expand_dims(z, 2), "np.expand_dims", "only two"),
        (lambda z: np.expand_dims(z.sum(axis=0), 1), "np.expand_dims", "a row into a column"),
        (lambda z: np.nan_to_num(z, copy=False), "np.nan_to_num", "use its result"),
        (lambda z: np.piecewise(z, [z > 0], [math.exp]), "np.piecewise", "must be a formula"),
    ],
)
def test_an_error_names_the_function_that_was_called_and_its_own_remedy(function, name, remedy):
    with pytest.raises(nbmlp.FormulaError) as caught:
        Traced(function, X)
    problem = str(caught.value).splitlines()[0].split(": ", 1)[1]
    assert problem.startswith(f"{name} ")
    assert remedy in problem


def test_a_mistake_with_real_numbers_keeps_numpys_message():
    with pytest.raises(nbmlp.FormulaError, match="must be non-negative"):
        Traced(lambda z: z * np.linspace(0, 1, -1), X)


class Drops(nbmlp.Regularizer):
    def perturb_batch(self, x, y, sample_weight, rng):
        return x, y


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"activation": lambda z: z + np.random.default_rng().normal()}, "differently twice"),
        ({"activation": lambda z: z * np.random.default_rng().random(4)}, "differently twice"),
        ({"activation": lambda z: None}, "returned None"),
        ({"activation": lambda: 1}, "at least one input"),
        ({"activation": lambda z: z[:, :2]}, r"shape \(n_samples, 4\), but is \(n_samples, 2\)"),
        ({"activation": lambda z: z - z.mean(axis=0)}, "mixes the rows"),
        ({"loss": lambda y, z: np.mean((y - z) ** 2)}, "leave the mean over samples"),
        ({"loss": lambda y, z: 1.0}, "for each element or each row"),
        ({"loss": lambda z: z}, "positional argument"),
        ({"regularizers": {"drops": Drops()}}, "must return x, y and sample_weight"),
    ],
)
def test_a_broken_contract_is_located(params, message):
    with pytest.raises(nbmlp.FormulaError, match=message) as caught:
        nbmlp.MLPRegressor(hidden_layer_sizes=4, **params).fit(X, X[:, 0])
    assert str(caught.value).startswith(f"{__file__}, line ")
