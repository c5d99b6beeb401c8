"""Taking out of an optimizer's step what is the same for every weight.

The host computes those numbers in float64, for many steps at once. So ``1 - beta**step`` keeps its
digits in a float32 fit, and costs a kernel nothing.
"""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from nbmlp.graph.nodes import SCALAR, Frozen, Graph, Node, ancestors, freeze
from nbmlp.graph.operations import OPERATIONS
from nbmlp.network.rules import RATE, STEP_NUMBER, Rule


class Split(NamedTuple):
    """A rule's graph in two parts. The outputs of the host's are inputs of the kernels'."""

    for_kernels: Frozen
    for_host: Frozen


def split(rule: Rule) -> Split:
    numbers = [name for name, value in rule.values.items() if not np.ndim(value)]
    return _split(rule.graph, frozenset({RATE, STEP_NUMBER, *numbers}))


@functools.lru_cache(maxsize=128)
def _split(frozen: Frozen, known: frozenset[str]) -> Split:
    graph = Graph()
    outputs = graph.thaw(frozen)
    on_host: set[Node] = set()
    moved: dict[Node, Node] = {}  # each node, as the kernels have it
    needed: dict[Node, None] = {}  # the nodes that the kernels read, in order
    for node in ancestors(outputs.values()):
        is_given = node.op == "constant" or (node.op == "input" and node.detail in known)
        is_plain = node.op in OPERATIONS and node.op != "scalar" and node.shape == SCALAR
        if is_given or (is_plain and on_host.issuperset(node.args)):
            on_host.add(node)
            name = f"optimizer/computed/{len(on_host)}"
            moved[node] = node if node.op == "constant" else graph.input(name)
        else:
            args = [moved[arg] for arg in node.args]
            moved[node] = graph.node(node.op, args, node.shape, node.detail)
            needed.update(dict.fromkeys(node.args))
    needed.update(dict.fromkeys(outputs.values()))
    computed = {moved[x].detail: x for x in needed if x in on_host and x.op != "constant"}
    return Split(freeze({name: moved[x] for name, x in outputs.items()}), freeze(computed))


@np.errstate(all="ignore")  # a result that is not finite ends as a divergence
def evaluate(frozen: Frozen, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Compute the host's part. A result is an array only if it depends on one."""
    values: list[Any] = []
    for op, args, _, detail in frozen[0]:
        if args:
            values.append(OPERATIONS[op].evaluate(*[values[i] for i in args]))
        else:
            values.append(np.float64(inputs[detail] if op == "input" else detail))
    return {name: values[i] for name, i in frozen[1]}
