"""Labels of every integer type and range become the same class numbers."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nbmlp.estimators import labels


@pytest.mark.parametrize(
    ("dtype", "classes"),
    [
        ("int64", [0, 1, 2]),
        ("int8", [3, 9, 127]),
        ("int8", [-128, 0, 127]),
        ("uint8", [1, 200, 255]),
        ("uint64", [0, 5, 2**16 - 1]),
        ("uint64", [0, 2**16, 2**64 - 1]),
        (">i4", [2, 4, 6]),
    ],
)
def test_integer_labels(dtype, classes):
    numbers = np.random.default_rng(0).integers(3, size=70_000)
    y = np.array(classes, dtype)[numbers]
    found = labels.find_classes(y)
    assert (found.tolist(), found.dtype.name) == (classes, y.dtype.name)
    assert_array_equal(labels.encode(y, found, np.float32), numbers[:, None])
