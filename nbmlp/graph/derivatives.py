"""Reverse-mode differentiation. It adds nodes to the same graph, so it can be applied again."""

from collections.abc import Collection, Iterable, Sequence

from nbmlp.graph.nodes import Graph, Node, ancestors
from nbmlp.graph.operations import OPERATIONS
from nbmlp.graph.symbols import Symbol


def gradients(graph: Graph, terms: Iterable[Node], variables: Sequence[Node]) -> list[Node]:
    """Differentiate the sum of every element of `terms` with respect to each variable."""
    return propagate_back(graph, [(term, graph.constant(1)) for term in terms], variables)


def propagate_back(
    graph: Graph, seeds: Sequence[tuple[Node, Node]], variables: Sequence[Node]
) -> list[Node]:
    """Find each variable's adjoint from pairs of a value and its own: a vector-Jacobian product."""
    leaves = set(variables)
    order = ancestors([value for value, _ in seeds], lambda node: node not in leaves)
    active = _dependents(order, leaves)
    adjoints: dict[Node, Node] = {}

    def contribute(node: Node, adjoint: Node) -> None:
        known = adjoints.get(node)
        adjoints[node] = adjoint if known is None else graph.apply("add", known, adjoint)

    for value, seed in seeds:
        contribute(value, graph.spread(seed, value.shape))
    for node in reversed(order):
        if node in adjoints and node in active and node not in leaves:
            pulled = _pull_back(graph, node, adjoints[node])
            for arg, adjoint in zip(node.args, pulled, strict=False):
                if adjoint is not None and arg in active:
                    contribute(arg, _undo_broadcast(graph, adjoint, arg))
    return [adjoints.get(x) or graph.spread(graph.constant(0), x.shape) for x in variables]


def differentiable_paths(
    graph: Graph, values: Sequence[Node], variables: Collection[Node]
) -> list[Node]:
    """List, arguments first, the nodes that carry a derivative from the variables to the values."""
    order = ancestors(values, lambda node: node not in variables)
    active = _dependents(order, variables).difference(variables)
    reached = active.intersection(values)
    for node in reversed(order):
        if node in reached:
            pairs = zip(node.args, _pull_back(graph, node, node), strict=False)
            reached.update(arg for arg, adjoint in pairs if adjoint is not None and arg in active)
    return [node for node in order if node in reached]


def _dependents(order: Sequence[Node], leaves: Collection[Node]) -> set[Node]:
    """Find the leaves and the nodes that vary with them, other than in jumps."""
    active = set(leaves)
    for node in order:
        is_flat = node.op in OPERATIONS and OPERATIONS[node.op].adjoints is None
        if not is_flat and any(arg in active for arg in node.args):
            active.add(node)
    return active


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
