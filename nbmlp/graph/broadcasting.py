"""NumPy's shape rules, for axes that are names."""

from typing import Any

import numpy as np

from nbmlp.graph.nodes import BATCH, ONE, Graph, Node, Shape


def describe(graph: Graph, shape: Shape) -> str:
    """Write a shape for an error message."""
    return "({}, {})".format(*(graph.sizes.get(axis, "n_samples") for axis in shape))


def constant_array(graph: Graph, array: Any) -> Node:
    """Make an input of a formula's own 2-D array, so that its numbers stay out of the code."""
    array = np.array(array, dtype=np.float64)
    rows, columns = (ONE if n == 1 else graph.axis(n) for n in array.shape)
    arrays = [name for name in graph.values if name.startswith("array/")]
    same = (name for name in arrays if np.array_equal(graph.values[name], array, equal_nan=True))
    name = next(same, f"array/{len(arrays)}")
    graph.values[name] = array
    return graph.input(name, (rows, columns))


def _is_constant_array(node: Node) -> bool:
    return node.op == "input" and node.detail.startswith("array/")


def rename(graph: Graph, node: Node, dim: int, axis: str) -> Node | None:
    """Make one axis of a node broadcast to `axis`, or return None if it cannot."""
    own = node.shape[dim]
    if own in (axis, ONE):
        return node
    if own != BATCH and graph.sizes[own] == 1:
        return graph.fold("sum", node, dim)
    if graph.sizes.get(own) != graph.sizes.get(axis):
        return None
    if _is_constant_array(node):
        return graph.input(node.detail, (node.shape[0], axis) if dim else (axis, node.shape[1]))
    if dim == 1:
        return graph.slice(node, axis)
    return graph.node("gather", (node, graph.index(axis, 0)), (axis, node.shape[1]))


def broadcast(graph: Graph, nodes: list[Node]) -> list[Node]:
    """Give the nodes the same name for each axis that they share."""
    for dim in (0, 1):
        named = [node for node in nodes if node.shape[dim] != ONE]
        if len({node.shape[dim] for node in named}) < 2:
            continue
        leader = max(
            named, key=lambda n: (graph.sizes.get(n.shape[dim], np.inf), not _is_constant_array(n))
        )
        renamed = [rename(graph, node, dim, leader.shape[dim]) for node in nodes]
        if None in renamed:
            shapes = " and ".join(describe(graph, node.shape) for node in named)
            raise ValueError(f"the shapes {shapes} do not broadcast together")
        nodes = [node for node in renamed if node is not None]
    return nodes


def matrix_product(graph: Graph, a: Node, b: Node, form: str) -> Node:
    """Multiply in one of the forms nn, nt and tn, after checking the inner axes."""
    rows, columns = a.shape[form[0] == "t"], b.shape[form[1] == "n"]
    # Product kernels take padded matrices, so an axis of 1 becomes a named axis of length one.
    a, b = (graph.spread(x, _named(graph, x.shape)) for x in (a, b))
    inner, dim = a.shape[form[0] == "n"], int(form[1] == "t")
    if graph.sizes.get(inner) != graph.sizes.get(b.shape[dim]):
        shapes = f"{describe(graph, a.shape)} and {describe(graph, b.shape)}"
        raise ValueError(f"the inner axes of a product of {shapes} differ")
    renamed = rename(graph, b, dim, inner)
    assert renamed is not None
    b = graph.spread(renamed, (b.shape[0], inner) if dim else (inner, b.shape[1]))
    result = graph.product(a, b, form)
    result = graph.fold("sum", result, 0) if rows == ONE else result
    return graph.fold("sum", result, 1) if columns == ONE else result


def _named(graph: Graph, shape: Shape) -> Shape:
    rows, columns = (graph.axis(1) if axis == ONE else axis for axis in shape)
    return rows, columns
