"""Leaving out the terms of a loss that read a missing target."""

from collections.abc import Collection

from nbmlp.graph.nodes import Graph, Node, ancestors
from nbmlp.graph.operations import OPERATIONS


def find_missing(graph: Graph, y: Node) -> tuple[Node, Node]:
    """Mark the NaN in y, and give y with 1 in their place, which almost any loss can take."""
    is_missing = graph.apply("not_equal", y, y)
    return is_missing, graph.apply("where", is_missing, graph.constant(1), y)


def leave_out(
    graph: Graph, terms: Node, filled: Node, is_missing: Node, others: Collection[Node]
) -> Node:
    """Zero each of a loss's `terms` that is computed from a missing element of `filled`.

    `others` are the loss's other arguments.
    """
    reach = {filled: is_missing}  # for each value, above 0 where it has read a missing target
    for node in ancestors([terms], lambda node: node is not filled and node not in others):
        if node not in others and node not in reach and any(arg in reach for arg in node.args):
            reach[node] = graph.spread(_reach(graph, node, reach), node.shape)
    if terms not in reach:
        return terms
    return graph.apply("where", reach[terms], graph.constant(0), terms)


def _reach(graph: Graph, node: Node, reach: dict[Node, Node]) -> Node:
    first, *rest = (reach[arg] for arg in node.args if arg in reach)
    if node.op in OPERATIONS or node.op == "spread":
        for other in rest:
            first = first if other is first else graph.apply("maximum", first, other)
        return first
    if node.op == "product":  # a constant matrix that picks out some columns reads only those
        zero = graph.constant(0)
        factors = [reach.get(arg) or graph.apply("not_equal", arg, zero) for arg in node.args]
        return graph.product(factors[0], factors[1], node.detail)
    return graph.node(node.op, [first, *node.args[1:]], node.shape, node.detail)
