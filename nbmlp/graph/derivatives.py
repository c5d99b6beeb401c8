"""Reverse-mode differentiation. It adds nodes to the same graph, so it can be applied again."""

from collections.abc import Iterable, Sequence

from nbmlp.graph.nodes import Graph, Node, ancestors
from nbmlp.graph.operations import OPERATIONS
from nbmlp.graph.symbols import Symbol


def gradients(graph: Graph, terms: Iterable[Node], variables: Sequence[Node]) -> list[Node]:
    """Differentiate the sum of every element of `terms` with respect to each variable."""
    terms, leaves = list(terms), set(variables)
    order = ancestors(terms, lambda node: node not in leaves)
    active = set(leaves)
    for node in order:
        if any(arg in active for arg in node.args):
            active.add(node)

    adjoints: dict[Node, Node] = {}

    def contribute(node: Node, adjoint: Node) -> None:
        known = adjoints.get(node)
        adjoints[node] = adjoint if known is None else graph.apply("add", known, adjoint)

    for term in terms:
        contribute(term, graph.spread(graph.constant(1), term.shape))
    for node in reversed(order):
        if node in adjoints and node in active and node not in leaves:
            for arg, adjoint in zip(
                node.args, _pull_back(graph, node, adjoints[node]), strict=False
            ):
                if adjoint is not None and arg in active:
                    contribute(arg, _undo_broadcast(graph, adjoint, arg))
    return [adjoints.get(x) or graph.spread(graph.constant(0), x.shape) for x in variables]


def _undo_broadcast(graph: Graph, adjoint: Node, arg: Node) -> Node:
    # Columns first, where both go: that sum stays with the thread that owns the rows.
    for dim in (1, 0):
        if adjoint.shape[dim] != arg.shape[dim]:
            adjoint = graph.fold("sum", adjoint, dim)
    return graph.spread(adjoint, arg.shape)


def _pull_back(graph: Graph, node: Node, g: Node) -> Sequence[Node | None]:
    """Find the adjoints of a node's arguments from its own, `g`."""
    if node.op in OPERATIONS:
        rule = OPERATIONS[node.op].adjoints
        results = rule(*(Symbol(graph, x) for x in (g, node, *node.args))) if rule else ()
        return [None if result is None else result.node for result in results]
    x = node.args[0]
    match node.op:
        case "spread":
            return [g]
        case "sum":
            return [graph.spread(g, x.shape)]
        case "max":  # ties share the adjoint
            ties = graph.apply("equal", x, node)
            share = graph.apply("divide", g, graph.fold("sum", ties, node.detail))
            return [graph.apply("chain", share, ties)]
        case "product":
            a, b = node.args
            operands = {
                "nn": [(g, b, "nt"), (a, g, "tn")],
                "nt": [(g, b, "nn"), (g, a, "tn")],
                "tn": [(b, g, "nt"), (a, g, "nn")],
            }
            return [graph.product(*args) for args in operands[node.detail]]
        case "gather" | "scatter":
            opposite = "scatter" if node.op == "gather" else "gather"
            return [graph.node(opposite, (g, node.args[1]), x.shape)]
        case "slice":
            return [graph.pad(g, x.shape[1], *node.detail)]
        case "pad":
            return [graph.slice(g, x.shape[1], *node.detail)]
        case "cumsum":
            return [graph.node("cumsum", (g,), x.shape, not node.detail)]
    raise AssertionError(f"{node.op} has no derivative")
