import numpy as np
import pytest

from nbmlp import MLPRegressor
from nbmlp.backends.cpu.shuffling import shuffle
from nbmlp.training.solvers.shuffling import Shuffler


def test_looking_ahead_changes_neither_the_orders_nor_the_generator():
    plain, eager = ({"random_state": np.random.RandomState(0), "order": None} for _ in range(2))
    first, second = Shuffler(plain, 50), Shuffler(eager, 50)
    for _ in range(3):
        np.testing.assert_array_equal(first.next(), second.next())
        second.look_ahead()
        second.look_ahead()
    second.rewind(eager["random_state"])
    np.testing.assert_array_equal(plain["order"], eager["order"])
    assert plain["random_state"].rand() == eager["random_state"].rand()


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_fit_that_stops_early_leaves_the_generator_after_its_last_epoch(n_jobs):
    X = np.random.default_rng(0).normal(size=(20_000, 3))
    stopped = MLPRegressor(tol=1e9, n_iter_no_change=1, random_state=0, n_jobs=n_jobs)
    stopped.fit(X, X[:, 0]).partial_fit(X, X[:, 0])
    stepped = MLPRegressor(random_state=0)
    for _ in stopped.loss_curve_:
        stepped.partial_fit(X, X[:, 0])
    assert len(stopped.loss_curve_) == 4
    assert stopped.loss_curve_ == stepped.loss_curve_


@pytest.mark.parametrize("n_rows", [1025, 2048, 2049, 70_001])
@pytest.mark.parametrize("source", [np.random.MT19937, np.random.PCG64])
def test_the_kernel_shuffles_as_numpy_does(n_rows, source):
    ours, theirs = (np.random.RandomState(source(n_rows)) for _ in range(2))
    shuffle(order := np.arange(n_rows), ours)
    np.testing.assert_array_equal(order, theirs.permutation(n_rows))
    assert ours.rand() == theirs.rand()
