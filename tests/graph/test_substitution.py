"""The NumPy functions that a symbol cannot take over, wherever a formula finds them."""

import functools

import numpy as np
import pytest
from numpy import full, maximum

from nbmlp.graph.tracing import FormulaError
from tests.graph.evaluation import Traced, check_derivatives, check_value

A, B = np.random.default_rng(0).uniform(-2, 2, (2, 7, 6))


def accumulates(a, b, *, n=3):
    total, mask = np.zeros(a.shape), np.ones(a.shape[1])
    mask[0] = 0  # an array of one width stays real
    for k in range(n):
        total += mask * b**k
    return total


def accumulates_a_matrix(a, b):
    gram = a.T @ b
    total = np.zeros(gram.shape)
    total += gram
    return total


def with_a_closure():
    ones = np.ones

    def power(a, n):
        return a * power(a, n - 1) if n else ones(a.shape)

    return lambda a, b: power(a, 2) * b


def aliases(a, b):
    same, copy = np.asarray(a, dtype=float), np.array(a)
    same += b
    return a * copy


class Part:
    def formula(self, a, b):
        return np.ones(a.shape) + b


CASES = {
    "ones": lambda a, b: np.ones(a.shape).sum(axis=0) * b + np.ones(shape=a.shape).sum(),
    "a column": lambda a, b: np.hstack([np.ones((a.shape[0], 1)), b, np.zeros([a.shape[0], 2])]),
    "1-D": lambda a, b: np.ones(a.shape[0]) * b[:, 0] + np.full(a.shape[:1], b[:, 1]),
    "full": lambda a, b: np.full(a.shape, b.mean()) * np.full(a.shape[1], a.max()),
    "full of a row": lambda a, b: np.full(a.shape, np.arange(6)) * np.broadcast_to(2, b.shape),
    "empty": lambda a, b: np.where(True, b, np.empty(a.shape)),
    "types": lambda a, b: (np.ones(a.shape, bool) + (b > 0)) * np.full(a.shape, 2.5, dtype=int),
    "extremes": lambda a, b: np.maximum.reduce([a, b, a * b]) * np.minimum.reduce((a, b), axis=0),
    "other ufuncs": lambda a, b: (
        np.logaddexp.reduce([a, b]) * np.logical_and.reduce([a > 0, b > 0])
    ),
    "counting": lambda a, b: np.add.reduce([a > 0, b > 0]) + np.maximum.reduce(a, axis=0),
    "lists": lambda a, b: np.max([a, b], axis=0) * np.prod([a, b], 0) + np.mean([a, b], axis=0),
    "whole lists": lambda a, b: np.sum([a, b]) * np.min([a.sum(), 2]) + np.mean([a, b]),
    "imported names": lambda a, b: maximum.reduce([a, full(a.shape, 0.5)]) * b,
    "a helper": lambda a, b: accumulates(b, a),
    "a matrix": accumulates_a_matrix,
    "a closure": with_a_closure(),
    "a method": Part().formula,
    "a partial": functools.partial(accumulates, n=2),
    "aliases": aliases,
}


@pytest.mark.parametrize("case", CASES)
def test_a_substitute_acts_as_numpy_does(case):
    check_value(CASES[case], A, B)
    check_derivatives(CASES[case], A, B)


def test_numpy_itself_is_left_alone():
    seen = []

    def formula(a):
        seen.append(__import__("numpy").full)
        return np.full(a.shape, 1.0)

    Traced(formula, A)
    assert set(seen) == {full}


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda a: np.ones((*a.shape, 2)), "at most two axes"),
        (lambda a: np.ones((a.shape[0], 0)), "at least 1"),
        (lambda a: np.ones((a.shape[0] + 1, 2)), "np.ones_like"),
        (lambda a: np.full((a.shape[0], 1), a), "cannot fill"),
        (lambda a: np.maximum.reduce([a, a], axis=1), "only with axis=0"),
        (lambda a: __import__("numpy").ones(a.shape), "np.ones_like"),
    ],
)
def test_what_cannot_be_substituted_is_refused(function, message):
    with pytest.raises(FormulaError, match=message):
        Traced(function, A)
