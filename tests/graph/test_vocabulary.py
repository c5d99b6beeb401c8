"""Every function that a formula may call, against NumPy and finite differences."""

import itertools

import numpy as np
import pytest
from scipy import special

from nbmlp.builtins import activations
from nbmlp.graph import vocabulary
from nbmlp.graph.operations import apply, stop_gradient
from tests.graph.evaluation import Traced, check_derivatives, check_value

A, B = np.random.default_rng(0).uniform(-2.5, 2.5, (2, 7, 6))
EDGES = [0.0, 1e-200, 1e-9, 0.5, 1.0, 2.0, 3.0, 30.0, 1e200, np.inf]
EDGES = [*EDGES, *(-x for x in EDGES[1:]), np.nan]

POSITIVE = {np.sqrt, np.log, np.log2, np.log10, np.log1p, np.power, np.float_power}
POSITIVE |= {special.log1p, special.xlogy, special.xlog1py, special.betaln, special.huber}
FRACTIONS = {np.arcsin, np.arccos, np.arctanh, special.logit}
# These are plain compositions, which cancel or overflow where NumPy's own code does not.
MODERATE_ONLY = {np.floor_divide, np.remainder, np.fmod, special.betaln}


def name(function):
    return function.__name__


def in_domain(ufunc, x):
    if ufunc in FRACTIONS:
        return abs(x) / 3 + 0.05
    if ufunc is np.arccosh:
        return abs(x) + 1.2
    return abs(x) + 0.2 if ufunc in POSITIVE else x + 0.2 * np.sign(x)


@pytest.mark.parametrize("ufunc", vocabulary.UFUNCS, ids=name)
def test_ufunc(ufunc):
    check_value(ufunc, *(A, B)[: ufunc.nin])
    check_derivatives(ufunc, *(in_domain(ufunc, x) for x in (A, B)[: ufunc.nin]))
    if ufunc.nin == 2:
        for constant in (0.7, 2, -1.5, np.arange(1, 7.0)):
            check_value(lambda x, c=constant: ufunc(x, c), A)
            check_value(lambda x, c=constant: ufunc(c, x), A)


@pytest.mark.parametrize("ufunc", vocabulary.UFUNCS, ids=name)
def test_ufunc_on_extreme_arguments(ufunc):
    edges = [0.5, 1.0, 3.0, 30.0, np.nan] if ufunc in MODERATE_ONLY else EDGES
    check_value(ufunc, *np.array(list(itertools.product(edges, repeat=ufunc.nin))).T[:, :, None])


@pytest.mark.parametrize("ufunc", vocabulary.BOOLEAN_UFUNCS, ids=name)
def test_ufunc_on_truth_values(ufunc):
    check_value(lambda a, b: ufunc(*(a > 0, b > 0)[: ufunc.nin]) + (a > b), A, B)


@pytest.mark.parametrize("exponent", [0, 1, 2, 3, 7, 32, 33, 0.5, 2.5, -1, -2, -0.5, -3.5, 0.3])
def test_constant_powers(exponent):
    check_value(lambda x: x**exponent, np.append(A, [0, np.inf, np.nan])[:, None])
    check_derivatives(lambda x: x**exponent, abs(A) / 5 + 0.6)


FOLDS = [np.sum, np.mean, np.var, np.std, np.max, np.amax, np.min, np.amin, np.linalg.norm]
FOLDS += [np.prod]
CALLS = {
    np.where: lambda a, b: np.where(a > b, a**2, np.where(b, 3 * b, 1)),
    np.select: lambda a, b: np.select([a > 1, a > 0, b > 0], [a * b, b**2, 2.0], default=-1),
    np.clip: lambda a, b: (
        np.clip(a, -1, 1) * np.clip(a, None, b) + np.clip(b, 1, 0) + a.clip(min=0)
    ),
    np.round: lambda a, b: np.round(a) + np.round(b, 1) + np.round(20 * a, -1),
    np.sinc: lambda a, b: np.sinc(a),
    np.copy: lambda a, b: np.copy(a),
    np.full_like: lambda a, b: np.full_like(a, 2.5) * np.full_like(a, b.sum()),
    np.zeros_like: lambda a, b: np.zeros_like(a),
    np.ones_like: lambda a, b: np.ones_like(a).sum(axis=0) * np.ones_like(b).sum(),
    np.empty_like: lambda a, b: np.where(True, a, np.empty_like(b)),
    np.broadcast_to: lambda a, b: np.broadcast_to(a[:, :1], b.shape).sum(axis=1),
    np.expand_dims: lambda a, b: (
        np.expand_dims(a.sum(axis=1), -1) * np.expand_dims(b.sum(axis=0), 0)
        + np.expand_dims(a.sum(), (0, 1)) * np.expand_dims(b.sum(), 0)
    ),
    np.nan_to_num: lambda a, b: np.nan_to_num(np.log(a) * b, nan=3),
    np.piecewise: lambda a, b: np.piecewise(a, [a < 0, b > 1], [np.sin, 2, np.log]),
    np.interp: lambda a, b: np.interp(a, [-2, 0, 1], [1, -1, 3]) * b,
    np.polyval: lambda a, b: np.polyval([0.5, -1, 2], a) * np.poly1d([1, 0, 0, 3])(b),
    np.argmax: lambda a, b: np.argmax(np.rint(a), axis=0) + np.argmax(b, axis=1, keepdims=True),
    np.cumsum: lambda a, b: np.cumsum(a, axis=1) * np.cumsum(b.sum(axis=0)),
    np.diff: lambda a, b: np.diff(a) * np.diff(b, axis=1),
    np.split: lambda a, b: np.split(a, 3, axis=1)[1] * np.split(b, [1, 4], axis=-1)[2],
    np.concatenate: lambda a, b: np.concatenate([a, b[:, :1], a * b], axis=1),
    np.hstack: lambda a, b: np.hstack([a.sum(axis=1, keepdims=True), b]),
    np.column_stack: lambda a, b: np.column_stack([a[:, 2], b, a.max(axis=1)]),
    np.dot: lambda a, b: np.dot(a, np.dot(b.T, a)),
    np.transpose: lambda a, b: np.transpose(a) @ b,
    np.shape: lambda a, b: a * np.shape(b)[1] / np.shape(b)[0],
    np.ndim: lambda a, b: a * np.ndim(b) + np.ndim(b.sum(axis=1)),
}


def test_every_function_has_a_case():
    assert {*CALLS, *FOLDS} == set(vocabulary.FUNCTIONS)


@pytest.mark.parametrize("function", CALLS, ids=name)
def test_function(function):
    check_value(CALLS[function], A, B)
    check_derivatives(CALLS[function], A, B)


@pytest.mark.parametrize("fold", [*FOLDS, *(ufunc.reduce for ufunc in vocabulary.REDUCTIONS)])
def test_fold(fold):
    cases = [fold, lambda a: fold(a[:, 1]), lambda a: fold(a.sum(axis=0), axis=-1)]
    for axis, keepdims in itertools.product([0, 1, -1, -2, None, (0, 1)], [False, True]):
        cases.append(lambda a, axis=axis, keep=keepdims: fold(a, axis=axis, keepdims=keep))
    for case in cases:
        check_value(case, A)
        check_derivatives(case, A)
    check_value(lambda a: fold(a, axis=1), A[:, :1])


@pytest.mark.parametrize("axis", [0, 1])
def test_a_product_has_its_derivatives_at_zeros(axis):
    a = np.where(np.tri(5, k=-1), 0, A[:5, :5])  # each row and column has another number of zeros
    check_value(lambda a: a.prod(axis), a)
    check_derivatives(lambda a: a.prod(axis), a)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_product_of_extreme_factors(axis):
    pairs = np.array(list(itertools.product(EDGES, repeat=2)))
    check_value(lambda a: np.prod(a, axis), pairs if axis else pairs.T)
    check_value(lambda a: np.prod(a > 0, axis) + np.prod(a > 0, axis), pairs)


def test_log_sum_exp_of_extreme_rows():
    rows = [[1e4, 1e4 - 1], [-1e4, -1e4], [-np.inf, 0], [-np.inf] * 2, [np.inf, 1], [np.nan, 1]]
    check_value(lambda a: np.logaddexp.reduce(a, axis=1), np.array(rows))


@pytest.mark.parametrize("options", [{"ord": 1}, {"ord": 2}, {"ord": 2, "axis": (0, 1)}])
def test_other_matrix_norms_are_refused(options):
    with pytest.raises(ValueError, match="default `ord`"):
        Traced(lambda a: np.linalg.norm(a, **options), A)


@pytest.mark.parametrize(
    ("function", "slope"),
    [
        (lambda z: np.maximum(z, 0), 0.5),
        (lambda z: np.maximum(0, z), 0.5),
        (lambda z: np.maximum(np.zeros_like(z), z), 0.5),
        (lambda z: np.minimum(0, z), 0.5),
        (lambda z: np.clip(z, 0, 6), 0.5),
        (lambda z: np.fmax(z, 3 * z), 2),
        (lambda z: np.maximum(z, 0) + np.minimum(z, 0), 1),
        (lambda z: np.maximum(z, -z), 0),
        (activations.relu, 0),
        (lambda z: activations.hard_tanh(z, min_val=0.0), 0),
        (np.abs, 0),
        (lambda z: np.linalg.norm(z, axis=1), 0),
        (lambda z: np.std(z, axis=1), 0),
        (lambda z: np.hypot(z, z), 0),
        (lambda z: abs(z) ** 1.7, 0),
        (lambda z: z**0.3, 0),
        (np.cbrt, 0),
        (lambda z: special.xlogy(0, z), 0),
        (lambda z: np.logaddexp(z, 0), 0.5),
        (lambda z: np.max(z, axis=1), 0.25),
    ],
)
def test_subgradient_at_zero(function, slope):
    zeros = np.zeros((3, 4))
    np.testing.assert_array_equal(Traced(function, zeros).slopes(zeros)[0], slope)


@pytest.mark.parametrize(("exponent", "slope"), [(0, 0), (0.2, 0), (0.5, 0), (1, 1), (1.5, 0)])
def test_a_traced_power_of_zero_has_finite_slopes(exponent, slope):
    base, exponents = np.zeros((1, 1)), np.full((1, 1), exponent)
    by_base, by_exponent = Traced(np.power, base, exponents).slopes(base, exponents)
    assert by_base == slope
    assert by_exponent == 0 or exponent == 0  # where the power jumps


@pytest.mark.parametrize(
    "function", [np.sinc, np.sinh, np.arcsinh, np.arcsin, np.arccos, np.arctanh, special.log_expit]
)
def test_smooth_compositions_are_smooth_at_zero(function):
    check_derivatives(function, np.zeros((1, 1)))


@pytest.mark.parametrize(
    "branch",
    [
        np.log,
        np.sqrt,
        lambda z: 1 / z,
        lambda z: np.exp(-z) * np.exp(-2 * z),
        lambda z: z**0.3 * np.inf,
        lambda z: np.logaddexp(np.log(z), np.nan),
        lambda z: np.sqrt(z).sum(axis=1, keepdims=True) ** 2,
        special.gamma,
        special.erfcx,
        lambda z: special.exprel(-z),
        lambda z: special.log_ndtr(np.log(z)),
        lambda z: np.prod(1 / z, axis=1, keepdims=True),
        lambda z: np.sqrt(z).max(axis=1, keepdims=True),
    ],
)
def test_the_branch_not_taken_contributes_nothing(branch):
    def function(z):
        return np.where(z > 5, branch(z), z**3)

    z = np.array([[0.0, -1.0, -1000.0, 2.0]])
    np.testing.assert_array_equal(Traced(function, z).slopes(z)[0], 3 * z**2)
    check_derivatives(function, z[:, [0, 1, 3]])


@pytest.mark.parametrize("options", [{}, {"nan": 1, "posinf": 2, "neginf": -3}])
def test_nan_to_num_gives_no_slope_to_what_it_replaces(options):
    x = np.array([EDGES])
    check_value(lambda x: np.nan_to_num(x, **options), x)
    (slope,) = Traced(lambda x: np.nan_to_num(x, **options), x).slopes(x)
    np.testing.assert_array_equal(slope, np.isfinite(x))


def test_operations_that_steer_derivatives():
    traced = Traced(
        lambda a, b: a * stop_gradient(a) + apply("with_slope", stop_gradient(b**2), b, a), A, B
    )
    np.testing.assert_allclose(traced(A, B), A**2 + B**2)
    np.testing.assert_allclose(traced.slopes(A, B), [A, A])
