"""A symbol either does what an array does, or refuses."""

import numpy as np
import pytest

from nbmlp.graph.tracing import FormulaError
from tests.graph.evaluation import Traced, check_derivatives, check_value

A, B = np.random.default_rng(1).uniform(-2, 2, (2, 7, 6))
M = np.random.default_rng(2).normal(size=(6, 6))
MASK = np.arange(6) % 2 == 0


def in_place(a, b):
    alias, before = a, a.copy()
    alias += b
    alias *= a
    np.tanh(b, out=b)
    return a - before * b


def in_place_on_a_scalar(a, b):
    total, n = a.sum(), a.shape[0]
    other, m = total, n
    other += 1
    m -= 1
    return b * total * n + other / m


CASES = {
    "operators": lambda a, b: (-a + +b) * abs(a) / (2 + b**2) - 2**a + a // 0.7 + 5 % (3 + b),
    "methods": lambda a, b: a.var(0, ddof=1) + b.std(1)[:, None] + a.cumsum(1).min() * b.mean(),
    "1-D columns": lambda a, b: a.sum(axis=1) * b[:, -2] + a[:, np.int64(0)].mean(),
    "1-D rows": lambda a, b: a * b.sum(axis=0) + a.max(axis=0)[None, :],
    "slices": lambda a, b: a[:, :3] * b[..., ::2] + a[:, -1:2:-1] * b[:, 3:99] + a[:, 4:5],
    "reversal": lambda a, b: a[:, ::-1] * b[:, :],
    "slice of a slice": lambda a, b: a[:, 1:][:, ::2][:, 1] * b[:, :1][:, 0],
    "renamed axis": lambda a, b: np.hstack([a[:, 2:], b[:, :2]]) * a,
    "gather": lambda a, b: a[b.argmax(axis=1)] * b,
    "gather from the end": lambda a, b: a[-1 - b.argmax(axis=1)] * b,
    "products": lambda a, b: (a @ b.T) @ a + b @ (a.T @ b) + a.T.T,
    "constant matrix": lambda a, b: a @ M + b.dot(M[:, :1]) + a @ (M @ b.T @ a),
    "constant vector": lambda a, b: a @ M[0] + b @ a.sum(axis=0),
    "constant row": lambda a, b: M[0] * a + M[:1] / (3 + b) + M[1].tolist(),
    "outer product": lambda a, b: a.sum(axis=1, keepdims=True) @ b.sum(axis=0, keepdims=True),
    "inner product": lambda a, b: a[:, :1].T @ b.sum(axis=1, keepdims=True),
    "renamed rows": lambda a, b: (a.T @ b) * (M @ (b.T @ b)),
    "widths": lambda a, b: a / np.sqrt(a.shape[1]) + b[:, : a.shape[1] // 6] / a.shape[0] + a.size,
    "arrays of a width": lambda a, b: a * np.linspace(0, 1, a.shape[1]) @ np.eye(b.shape[1]),
    "array over a width": lambda a, b: a * (np.arange(a.shape[1]) / a.shape[1]),
    "astype": lambda a, b: (3 * a).astype(int) + b.astype(bool) + a.astype(float),
    "counting": lambda a, b: (a > 0).astype(float) + (b > 0) + (a > b).sum() + (a > 0).cumsum(1),
    "in place": in_place,
    "in place on a scalar": in_place_on_a_scalar,
}

# Adding one of these to itself is "or", which shows whether it is still a truth value.
TRUTHS = {
    "operators": lambda p, q: ~p & q | p ^ True,
    "copy": lambda p, q: p.copy(),
    "slice": lambda p, q: p[:, 1:],
    "whole slice": lambda p, q: p[:, :],
    "column": lambda p, q: p[:, 1][:, None],
    "gather": lambda p, q: p[q.argmax(axis=1)],
    "where": lambda p, q: np.where(p, q, True),
    "mixed where": lambda p, q: np.where(p, q, 1),
    "extremes": lambda p, q: np.maximum(p, q) * np.minimum(abs(p), q),
    "max": lambda p, q: p.max(axis=1),
    "min": lambda p, q: (p | q).min(axis=1),
    "concatenate": lambda p, q: np.hstack([p, q]),
    "mixed concatenate": lambda p, q: np.hstack([p, q, 2.0 * p]),
    "diff": lambda p, q: np.diff(p),
    "full_like": lambda p, q: np.full_like(p, 0.5),
    "constant": lambda p, q: p + MASK,
    "product": lambda p, q: p.T @ q,
    "product with a vector": lambda p, q: p @ MASK,
}


@pytest.mark.parametrize("case", CASES)
def test_symbol_acts_as_an_array(case):
    check_value(CASES[case], A, B)
    check_derivatives(CASES[case], A, B)


@pytest.mark.parametrize("case", TRUTHS)
def test_truth_values_stay_truth_values(case):
    def doubled(a, b):
        truth = TRUTHS[case](a > 0, b > 0)
        return truth + truth

    check_value(doubled, A, B)


def write_to_view(a):
    left = a[:, :2]
    left *= 2
    return a


def write_under_view(a):
    column = a[:, 0]
    a += 1
    return column


@pytest.mark.parametrize(
    "function",
    [
        write_to_view,
        write_under_view,
        lambda a: a - a.max(axis=1),  # NumPy would run the rows' maxima along the columns
        lambda a: a * a.sum(axis=0)[:, None],
        lambda a: a + a.T,
        lambda a: a[a[:, 0] > 0],
        lambda a: a[1:],
        lambda a: a.cumsum(),
        lambda a: a.cumsum(axis=0),
        lambda a: np.concatenate([a, a]),
        lambda a: np.sum(a, where=a > 0),
        lambda a: a[:, :2] + a[:, :3],
    ],
)
def test_what_would_differ_from_numpy_is_refused(function):
    with pytest.raises(FormulaError):
        Traced(function, M)
