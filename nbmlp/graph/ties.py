"""Giving a formula's ties to the side that its own comparisons choose.

At 0, ``np.where(z >= 0, a, b)`` has the slope from the right, and ``abs(z)`` the mean of both
sides. Together they give neither. If all take one side, a smooth formula has its true slope.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np

from nbmlp.graph.nodes import Graph, Node, ancestors
from nbmlp.graph.operations import apply
from nbmlp.graph.symbols import Symbol

_Boundary = frozenset[tuple[Node, float]]  # the terms of a sum that is 0 at a tie

_SIDES = {"greater": -1, "greater_equal": 1}  # the sign of a - b that a tie is treated as having
_KINKS = {"absolute": 1.0, "maximum": 0.5, "minimum": -0.5}  # the multiple of abs(a - b) in each
_SUMS = {"add": (1.0, 1.0), "subtract": (1.0, -1.0), "negative": (-1.0,), "spread": (1.0,)}


def settle_ties(graph: Graph, result: Node, inputs: Collection[Node]) -> Node:
    """Rebuild a formula of `inputs`. Only slopes change, and only at ties that it compares."""
    order = [n for n in ancestors([result], lambda n: n not in inputs) if n not in inputs]
    sides: dict[_Boundary, set[float]] = defaultdict(set)
    values = {result}
    for node in reversed(order):
        if node in values:  # a comparison that only serves a slope chooses no side
            values.update(node.args[:2] if node.op == "with_slope" else node.args)
            if node.op in _SIDES:
                boundary, sign = _boundary(graph, node.args, inputs)
                sides[boundary].add(sign * _SIDES[node.op])
    new: dict[Node, Node] = {}
    for node in order if sides else ():
        args = [new.get(arg, arg) for arg in node.args]
        new[node] = graph.node(node.op, args, node.shape, node.detail)
        # `np.maximum` stops the basic operation's slope. A bare one belongs to a built-in.
        kink = node.args[0] if node.op == "stop" else node
        if kink.op in _KINKS and (kink is node) == (kink.op == "absolute") and kink not in inputs:
            operands = (*kink.args, graph.constant(0))[:2]
            boundary, sign = _boundary(graph, operands, inputs)
            if not sides[boundary] and kink.op != "absolute":
                boundary, sign = _boundary(
                    graph, (_unclipped(operands[0], inputs), operands[1]), inputs
                )
            if side := sign * sum(sides[boundary]):  # comparisons that disagree cancel
                a, b, value = (Symbol(graph, new.get(x, x)) for x in (*operands, node))
                extra = np.where(a == b, side * _KINKS[kink.op], 0)
                new[node] = apply("with_slope", value, a - b, extra).node
    return new.get(result, result)


def _unclipped(node: Node, inputs: Collection[Node]) -> Node:
    """Look through one bound of `np.clip`, which changes nothing where the other is reached."""
    while node.op in ("with_slope", "stop") and node not in inputs:
        node = node.args[0]
    return node.args[0] if node.op in ("maximum", "minimum") and node not in inputs else node


def _boundary(
    graph: Graph, operands: Sequence[Node], inputs: Collection[Node]
) -> tuple[_Boundary, float]:
    """Write a - b as a multiple of a sum whose first factor is 1, and give the multiple's sign."""

    def terms(node: Node) -> list[tuple[Node, float]]:
        if node.op in ("multiply", "divide") and node.args[1].op == "constant":
            x, factor = node.args[0], float(node.args[1].detail)
            return [(x, factor if node.op == "multiply" else 1 / factor)] if factor else []
        return list(zip(node.args, _SUMS.get(node.op, ()), strict=False))

    one, factors = graph.constant(1), defaultdict[Node, float](float)
    factors[operands[0]] += 1
    factors[operands[1]] -= 1
    for node in reversed(ancestors(operands, lambda n: n not in inputs and bool(terms(n)))):
        parts = [(one, float(node.detail))] if node.op == "constant" else terms(node)
        if parts and node not in inputs:
            factor = factors.pop(node, 0)
            for part, multiple in parts:
                factors[part] += factor * multiple
    kept = {node: factor for node, factor in factors.items() if factor}
    first = kept[min(kept, key=lambda node: node.number)] if kept else 0
    return frozenset((node, factor / first) for node, factor in kept.items()), np.sign(first)
