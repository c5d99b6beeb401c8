"""A symmetric product is half computed, and gives the bits of the whole however it is divided."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nbmlp.backends.cpu import layout
from nbmlp.backends.cpu.workspace import CPUWorkspace
from nbmlp.graph.nodes import Graph
from nbmlp.graph.planning import plan
from nbmlp.graph.symbols import Symbol

pytestmark = pytest.mark.usefixtures("guarded_memory")


def compute(formula, x, n_parts=1):
    """Give a formula's result, and the number of its products that were mirrored."""
    graph = Graph()
    result = formula(Symbol(graph, graph.input("x", tuple(map(graph.axis, x.shape)))))
    workspace = CPUWorkspace(x.dtype, graph.sizes, n_jobs=1)
    routine = workspace.load(plan(graph, {"out": result.node}), 1)
    workspace.write(graph.values | {"x": x})
    routine._prepare_job(n_parts)
    samples = np.arange(1)
    _memory, job = routine.new_job(samples, 0, 1, n_parts)
    routine._runner(job, 0)  # one thread claims every part
    return workspace.read("out"), np.count_nonzero(routine.calls["mirrored"])


def newton_schulz(x):
    gram = x.T @ x
    return x @ (gram @ gram - 2 * gram)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(5, 128), (128, 128), (40, 131), (70, 201), (300, 356)])
def test_any_division_gives_the_whole_products_bits(shape, dtype, monkeypatch):
    x = np.random.default_rng(0).normal(size=shape).astype(dtype)
    results = [compute(newton_schulz, x, n_parts) for n_parts in (1, 2, 3, 7, 64)]
    monkeypatch.setattr(layout, "_FEWEST_MIRRORED", np.inf)
    expected, _ = compute(newton_schulz, x)
    for result, n_mirrored in results:
        assert n_mirrored == 2
        assert_array_equal(result, expected)


@pytest.mark.parametrize(
    ("formula", "n_mirrored"),
    [
        (lambda x: x @ np.tanh(x @ x.T), 1),
        (lambda x: x @ (x @ x), 0),
        (lambda x: x @ (x.T @ x + x), 0),
        (lambda x: x @ (x.T @ x * np.arange(130.0)), 0),
        (lambda x: (x.T @ x) @ x, 0),  # which the same phase reads by rows
    ],
)
def test_only_what_is_symmetric_is_mirrored(formula, n_mirrored):
    x = np.random.default_rng(0).normal(size=(130, 130)) / 10
    result, count = compute(formula, x, n_parts=3)
    assert count == n_mirrored
    assert_allclose(result, formula(x), atol=1e-10)
