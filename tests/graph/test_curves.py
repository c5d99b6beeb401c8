"""`interp`, `polyval` and `piecewise`, with constant and with traced coefficients."""

import numpy as np
import pytest

from nbmlp.graph.tracing import FormulaError
from tests.graph.evaluation import Traced, check_derivatives, check_value

A, B = np.random.default_rng(0).uniform(-3, 3, (2, 7, 6))
KNOTS, HEIGHTS = [-2, -0.5, 0, 1.5], [1, -1, 0.25, 3]
EXTREMES = np.array([[*KNOTS, -np.inf, -1e300, -0.0, 1e300, np.inf, np.nan]])


@pytest.mark.parametrize(
    "function",
    [
        lambda z: np.interp(z, KNOTS, HEIGHTS),
        lambda z: np.interp(z, np.array(KNOTS), np.array(HEIGHTS), left=-7, right=7),
        lambda z: np.interp(z, [-1, 0.3, 0.3, 2], HEIGHTS),  # a jump
        lambda z: np.interp(z, [0.3, 0.3], [1, 2]),
        lambda z: np.polyval(HEIGHTS, z),
        lambda z: np.polyval([2], z),
        lambda z: np.piecewise(z, [z < 0, z < -1], [np.exp, 4]),
        lambda z: np.piecewise(z, [z <= 0], [lambda v, k: k * v, lambda v, k: np.log(v)], 3),
    ],
)
def test_constant_curves(function):
    check_value(function, A)
    check_value(function, EXTREMES)
    check_derivatives(function, A)


def test_interp_with_a_period_or_one_knot():
    for function in (
        lambda z: np.interp(z, [3, -0.4, 1], [1, 2, 5], period=2.5),
        lambda z: np.interp(z, [0.5], [2], left=1),
    ):
        check_value(function, A)
        check_derivatives(function, A)


@pytest.mark.parametrize(
    "function",
    [
        lambda z, p, q: np.interp(z, KNOTS, (p, 0.5, q, p * q)),
        lambda z, p, q: np.interp(z, [-2, p, 1 + q**2], [q, 1, 0], right=p),
        lambda z, p, q: np.interp(0.3, [0, 1], [p, q]) * z,
        lambda z, p, q: np.piecewise(z, [z < p], [z.max(), lambda v: v - z.mean()]),
        lambda z, p, q: np.polyval((p, 2, q), z),
        lambda z, p, q: np.polyval([p, q], 3.0) * z,
        lambda z, p, q: np.polynomial.polynomial.polyval(z, (p, 2, q)),
        lambda z, p, q: np.piecewise(z, [z < p, z > 2], [q, lambda v: p * v, np.sin]),
    ],
)
def test_traced_coefficients(function):
    def formula(a, b):
        return function(a, b.mean(), b.var() / 4)

    check_value(formula, A, B)
    check_derivatives(formula, A, B)


def test_interp_is_flat_beyond_its_knots_and_takes_the_right_slope_at_each():
    x = EXTREMES[:, :-1]
    traced = Traced(lambda z, b: np.interp(z, KNOTS, [b, 2 * b, 0, b]), x, x)
    by_input, by_height = traced.slopes(x, np.ones_like(x))
    np.testing.assert_allclose(by_input, [[2 / 3, -4, 2 / 3, 0, 0, 0, 2 / 3, 0, 0]])
    np.testing.assert_allclose(by_height, [[1, 2, 0, 1, 1, 1, 0, 1, 1]])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda z: np.interp(z, [1, 0], [1, 2]), "increasing order"),
        (lambda z: np.interp(z, [0, 1], [1, 2, 3]), "2 in xp and 3 in fp"),
        (lambda z: np.interp(z, [0, z.sum()], [1, 2], period=1), "constant knots"),
        (lambda z: np.polyval(z.sum(axis=0), z), "a list or a tuple"),
        (lambda z: np.piecewise(z, [z > 0], [1, 2, 3]), "1 or 2 pieces"),
        (lambda z: np.piecewise(z, [z > 0], [lambda v: v - v.mean()]), "must be elementwise"),
    ],
)
def test_what_would_differ_from_numpy_is_refused(function, message):
    with pytest.raises(FormulaError, match=message):
        Traced(function, A)
