"""Work is divided evenly among up to 64 parts, and the pacer finds the best number of threads."""

import numpy as np
import pytest

from nbmlp.backends.cpu.shares import ROW_GRAIN, column_groups, span
from nbmlp.backends.pace import Pace

BLOCK = 96


def areas(rows, columns, n_parts):
    n_groups = column_groups(rows, columns, BLOCK, n_parts)
    for part in range(n_parts):
        heights = span(rows, ROW_GRAIN, part // n_groups, n_parts // n_groups)
        yield slice(*heights), slice(*span(columns, BLOCK, part % n_groups, n_groups))


@pytest.mark.parametrize(
    ("shape", "most"),
    [((54, 1000), 1.7), ((8, 8192), 1.6), ((256, 256), 1.5), ((784, 96), 1.2), ((1024, 1024), 1.3)],
    ids=str,
)
def test_the_parts_cover_a_weight_matrix_once_and_evenly(shape, most):
    for n_parts in range(1, 65):
        covered, sizes = np.zeros(shape, np.int8), []
        for area in areas(*shape, n_parts):
            covered[area] += 1
            sizes.append(covered[area].size)
        assert (covered == 1).all()
        assert max(sizes) <= most * covered.size / n_parts


@pytest.mark.parametrize(
    ("most", "best"), [(14, 6), (20, 6), (10, 8), (64, 24), (4, 3), (2, 1), (12, 12)]
)
def test_the_pacer_settles_on_the_fast_cores_of_a_chip_with_slow_ones(most, best):
    pace, spent = Pace(most, work=10**6), dict.fromkeys(range(1, most + 1), 0.0)
    while sum(spent.values()) < 30:
        n_threads, n_steps = pace.choose()
        seconds = n_steps * 1e-3 / n_threads * (1 if n_threads <= best else 4)
        pace.record(n_steps, seconds)
        spent[n_threads] += seconds
    assert spent[best] > 0.8 * sum(spent.values())
