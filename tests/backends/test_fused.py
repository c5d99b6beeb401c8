"""A formula gives the same bits in a tile's registers, and with a value kept between sweeps."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nbmlp.backends.cpu import layout
from nbmlp.backends.cpu.workspace import CPUWorkspace
from nbmlp.graph.nodes import ONE, Graph
from nbmlp.graph.planning import plan
from nbmlp.graph.symbols import Symbol

pytestmark = pytest.mark.usefixtures("guarded_memory")

# Rows, depth and columns: around a tile's height and width, and a block's.
SHAPES = [(5, 3, 9), (6, 1, 1), (7, 7, 17), (50, 16, 100), (301, 23, 333), (13, 47, 40)]


def apply(function, shape, form, dtype):
    """Give ``function(a @ b, bias, old)``, NumPy's result, and the call's record."""
    graph, rng = Graph(), np.random.default_rng(0)
    rows, depth, columns = map(graph.axis, shape)
    shapes = {
        "a": (depth, rows) if form == "tn" else (rows, depth),
        "b": (columns, depth) if form == "nt" else (depth, columns),
        "bias": (ONE, columns),
        "old": (rows, columns),
    }
    a, b, *others = (graph.input(name, axes) for name, axes in shapes.items())
    result = function(*(Symbol(graph, x) for x in (graph.product(a, b, form), *others)))
    workspace = CPUWorkspace(dtype, graph.sizes, n_jobs=1)
    routine = workspace.load(plan(graph, {"out": result.node}), 1)
    values = {k: rng.normal(size=[graph.sizes[x] for x in axes]) for k, axes in shapes.items()}
    workspace.write(values)
    routine.run(np.arange(1))
    a, b, *others = values.values()
    product = (a.T if form == "tn" else a) @ (b.T if form == "nt" else b)
    return workspace.read("out"), function(product, *others), routine.calls[0]


def simple(z, bias, old):
    return np.where(old > 0, z + bias, 0)


@pytest.mark.parametrize("form", ["nn", "nt", "tn"])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_a_simple_formula_is_applied_in_registers(dtype, form, shape, monkeypatch):
    result, expected, call = apply(simple, shape, form, dtype)
    assert call["fused"]
    assert_allclose(result, expected, atol=200 * np.finfo(dtype).eps)
    monkeypatch.setattr(layout, "_FUSED_BYTES", 0)
    assert_array_equal(apply(simple, shape, form, dtype)[0], result)


def test_an_update_in_place_is_never_applied_twice():
    graph = Graph()
    shape = graph.axis(7), graph.axis(7)
    a, b, total = (graph.input(name, shape) for name in ("a", "b", "total"))
    summed = graph.apply("add", total, graph.product(a, b, "nn"))
    assert not plan(graph, {"total": summed}).calls[0].formula.is_simple
    assert plan(graph, {"other": summed}).calls[0].formula.is_simple


def shares(z, bias, old):
    powers = np.exp(z / 8 + bias)
    return powers / np.sum(powers, axis=1, keepdims=True)


def shares_and_head(z, bias, old):
    return shares(z, bias, old) + z


@pytest.mark.parametrize("function", [shares, shares_and_head])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_a_series_is_kept_only_if_the_head_is_done_with(dtype, function, shape):
    result, expected, _ = apply(function, shape, "nn", dtype)
    assert_allclose(result, expected, atol=200 * np.finfo(dtype).eps)
