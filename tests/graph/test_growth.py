"""Planning takes work in proportion to the layers."""

import cProfile
import pstats

import numpy as np

from nbmlp.graph.derivatives import gradients
from nbmlp.graph.nodes import BATCH, Graph
from nbmlp.graph.planning import plan
from nbmlp.graph.symbols import Symbol


def calls_to_plan(n_layers):
    """Count Python's calls, which unlike a time is the same on a busy machine."""
    graph = Graph()
    h = Symbol(graph, graph.node("batch", (), (BATCH, "units"), "X"))
    weights = [graph.input(f"coef/{i}", ("units", "units")) for i in range(n_layers)]
    graph.sizes["units"] = 4
    for W in weights:
        h = h + np.tanh(h @ Symbol(graph, W))
    pairs = zip(weights, gradients(graph, [h.node], weights), strict=True)
    updates = {W.detail: graph.apply("subtract", W, slope) for W, slope in pairs}
    with cProfile.Profile() as profile:
        plan(graph, updates, tallies=[graph.apply("square", W) for W in weights])
    return pstats.Stats(profile).total_calls


def test_ten_times_the_layers_take_about_ten_times_the_work():
    assert calls_to_plan(100) < 12 * calls_to_plan(10)
