import numpy as np
import pytest
from scipy import stats

from nbmlp.graph.nodes import BATCH, Graph
from nbmlp.graph.random import SEED, STEP, Random
from nbmlp.graph.symbols import Symbol
from tests.graph.evaluation import evaluate

SIZE = 400, 100


@pytest.mark.parametrize(
    ("method", "args", "distribution"),
    [
        ("uniform", (-1, 3), stats.uniform(-1, 4)),
        ("normal", (2, 0.5), stats.norm(2, 0.5)),
        ("beta", (0.2, 0.2), stats.beta(0.2, 0.2)),
        ("beta", (1, 1), stats.beta(1, 1)),
        ("beta", (0.5, 8), stats.beta(0.5, 8)),
        ("beta", (40, 3), stats.beta(40, 3)),
    ],
)
def test_distribution(method, args, distribution):
    draws = getattr(Random(seed=5), method)(*args, size=SIZE)
    assert stats.kstest(draws.ravel(), distribution.cdf).pvalue > 1e-3


def test_changing_any_counter_gives_independent_draws():
    rng = Random(seed=1, step=1)
    first = rng.uniform(size=SIZE)
    others = [Random(seed=a, step=b).uniform(size=SIZE) for a, b in [(1, 2), (2, 1), (2, 0)]]
    others += [rng.uniform(size=SIZE), np.roll(first, 1, axis=0), np.roll(first, 1, axis=1)]
    correlations = np.corrcoef([draws.ravel() for draws in (first, *others)])
    assert abs(correlations - np.eye(7)).max() < 0.02


def test_every_permutation_is_as_likely():
    orders = [Random(step=step).permutation(4) for step in range(2400)]
    distinct, counts = np.unique(orders, axis=0, return_counts=True)
    assert len(distinct) == 24
    assert stats.chisquare(counts).pvalue > 1e-3


def test_a_permutation_survives_tied_draws():
    n = 4000
    assert len(np.unique(Random(seed=2).uniform(size=(n, 1)))) < n
    np.testing.assert_array_equal(np.sort(Random(seed=2).permutation(n)), np.arange(n))


@pytest.mark.parametrize("method", ["uniform", "normal", "beta"])
def test_array_arguments_get_a_draw_for_each_element(method):
    assert len(np.unique(getattr(Random(), method)(np.ones((3, 4)), 2.0))) == 12


def test_traced_draws_equal_numpy_draws():
    def draws(rng, h):
        per_row = rng.normal(size=(h.shape[0], 1)) + rng.uniform(size=(1, h.shape[1]))
        noisy = rng.normal(h, 0.1) * rng.beta(0.4, 2.0) + rng.uniform(size=h.shape) + per_row
        return noisy[rng.permutation(h.shape[0])]

    graph, h = Graph(), np.arange(15.0).reshape(5, 3)
    node = draws(Random(graph), Symbol(graph, graph.input("h", (BATCH, graph.axis(3))))).node
    inputs = graph.values | {"h": h, SEED: 11, STEP: 4}
    (traced,) = evaluate([node], graph.sizes | {BATCH: 5}, inputs)
    np.testing.assert_allclose(traced, draws(Random(seed=11, step=4), h))
