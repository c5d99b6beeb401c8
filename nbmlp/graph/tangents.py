"""Forward-mode differentiation. Applied to a gradient, it gives Hessian-vector products."""

import functools
from collections.abc import Mapping, Sequence

from nbmlp.graph.derivatives import differentiable_paths
from nbmlp.graph.nodes import Graph, Node
from nbmlp.graph.operations import OPERATIONS
from nbmlp.graph.symbols import Symbol


def tangents(graph: Graph, values: Sequence[Node], directions: Mapping[Node, Node]) -> list[Node]:
    """Find how fast each value changes as each key of `directions` moves along its direction."""
    # What does not move has no entry, rather than a zero, so that it costs no product.
    known = dict(directions)
    for node in differentiable_paths(graph, values, directions):
        moving = [(i, known[arg]) for i, arg in enumerate(node.args) if arg in known]
        terms = [term for i, t in moving if (term := _push_forward(graph, node, i, t))]
        if terms:
            total = functools.reduce(functools.partial(graph.apply, "add"), terms)
            known[node] = graph.spread(total, node.shape)
    return [known.get(x) or graph.spread(graph.constant(0), x.shape) for x in values]


def _push_forward(graph: Graph, node: Node, i: int, tangent: Node) -> Node | None:
    """Find what the `tangent` of a node's argument number `i` adds to the node's own."""
    if node.op in OPERATIONS:
        # An elementwise Jacobian is diagonal, so the rule for its transpose serves.
        rule, operands = OPERATIONS[node.op].adjoints, (graph.spread(tangent, node.shape), node)
        result = rule(*(Symbol(graph, x) for x in (*operands, *node.args)))[i] if rule else None
        return None if result is None else result.node
    match node.op:
        case "spread":
            return tangent
        case "max":  # the mean over ties, as they share the adjoint
            ties = graph.apply("equal", node.args[0], node)
            total = graph.fold("sum", graph.apply("chain", tangent, ties), node.detail)
            return graph.apply("divide", total, graph.fold("sum", ties, node.detail))
        case "gather" | "scatter" if i == 1:  # row numbers
            return None
        case "sum" | "product" | "gather" | "scatter" | "slice" | "pad" | "cumsum":  # linear
            args = [*node.args[:i], tangent, *node.args[i + 1 :]]
            return graph.node(node.op, args, node.shape, node.detail)
    raise AssertionError(f"{node.op} has no derivative")
