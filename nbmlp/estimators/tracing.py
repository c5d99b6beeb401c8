"""Tracing an estimator's network, once in a process if it is made of built-in parts alone."""

import functools
import json
from typing import Any

from nbmlp import registry
from nbmlp.estimators.design import Source, bind_design
from nbmlp.graph.derivatives import gradients
from nbmlp.graph.nodes import Frozen, Graph
from nbmlp.network.description import Network, Task, describe_network
from nbmlp.network.layers import Design

_PLAIN = str, int, float, bool, type(None)


def trace(source: Source, task: Task, widths: tuple[int, ...]) -> tuple[Design, Network]:
    """Bind the parts and trace them. Nobody may change the results, which models can share."""
    # A plugin may read a variable that has changed since, so it is traced for every fit.
    named = [source["activation"], source["loss"], *(source["regularizers"] or ())]
    foreign = {entry.name for entry in registry.catalogue().entries if entry.package != "nbmlp"}
    if _is_plain(source) and all(isinstance(name, str) and name not in foreign for name in named):
        return _remembered(json.dumps(source), task, widths)
    return _traced(source, task, widths)


def _is_plain(value: Any) -> bool:
    if type(value) is dict:
        return all(type(key) is str and _is_plain(item) for key, item in value.items())
    return type(value) in _PLAIN


@functools.lru_cache(maxsize=64)
def _remembered(text: str, task: Task, widths: tuple[int, ...]) -> tuple[Design, Network]:
    """Trace a plain source that is given as JSON, in which 1, 1.0 and True differ."""
    return _traced(json.loads(text), task, widths)


def _traced(source: Source, task: Task, widths: tuple[int, ...]) -> tuple[Design, Network]:
    kind = "regression" if task == "regression" else "classification"
    design = bind_design(source, kind, len(widths) - 2)
    network = describe_network(task, widths, design)
    if not _has_slope(network.graph):
        raise ValueError(
            f"The {design.loss.label} has no slope with respect to the network's output, so "
            "training could learn nothing. Rounding, signs and comparisons are flat: use a smooth "
            "stand-in, and pass the exact measure as `scoring`."
        )
    return design, network


@functools.lru_cache(maxsize=64)
def _has_slope(frozen: Frozen) -> bool:
    graph = Graph()
    nodes = graph.thaw(frozen)
    (slope,) = gradients(graph, [nodes["loss"]], [nodes["raw"]])
    value = slope.args[0] if slope.op == "spread" else slope
    return value.op != "constant" or float(value.detail) != 0
