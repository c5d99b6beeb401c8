"""A starting bias needs no matrix of classes by classes."""

import tracemalloc

import numpy as np
import pytest

from nbmlp import MLPClassifier
from nbmlp.builtins.losses.classification import LOSSES
from nbmlp.builtins.losses.statistics import one_hot_rows

N_CLASSES = 2000
MATRIX_BYTES = 8 * N_CLASSES**2


def with_peak_memory(function):
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("name", "settings"), [("brier", {}), ("focal", {"gamma": 2.0})])
def test_overlapping_rows_give_the_same_bias(name, settings):
    totals = np.random.default_rng(0).uniform(size=N_CLASSES)

    def bias(rows):
        return LOSSES[name].initial_bias(rows(N_CLASSES), totals, multiclass=True, **settings)

    result, peak = with_peak_memory(lambda: bias(one_hot_rows))
    np.testing.assert_array_equal(result, bias(np.eye))
    assert peak < MATRIX_BYTES / 10


def test_a_fit_makes_no_such_matrix():
    def fit(n_classes):
        model = MLPClassifier(2, loss="focal", random_state=0)
        return model.partial_fit(np.eye(3), [0, 1, 2], classes=np.arange(n_classes))

    fit(3)  # which compiles
    assert with_peak_memory(lambda: fit(N_CLASSES))[1] < MATRIX_BYTES / 4
