"""From a graph's nodes to ONNX's, by one table of operations."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from nbmlp.export import compositions
from nbmlp.export.writer import Writer
from nbmlp.graph.nodes import BATCH, Graph, Node, ancestors
from nbmlp.graph.symbols import Symbol


class Translation:
    """Writes nodes of one graph, each once. Every value is a matrix of its node's whole shape.

    Parameters
    ----------
    inputs : mapping
        The contents of the graph's inputs, which become constants.
    """

    def __init__(self, graph: Graph, inputs: Mapping[str, Any], write: Writer) -> None:
        self.graph, self.inputs, self.write = graph, inputs, write
        self._names: dict[Node, str] = {}

    def __call__(self, root: Node) -> str:
        """Write a node and what it is made from, and return the name of its value."""
        order, needed = ancestors([root], lambda node: node not in self._names), {root}
        for node in reversed(order):
            if node in needed:  # a prediction needs no slope
                needed.update(node.args[:1] if node.op == "with_slope" else node.args)
        for node in order:
            if node in needed and node not in self._names:
                self._names[node] = RULES[node.op](self, node)
        return self._names[root]

    def arguments(self, node: Node) -> list[str]:
        return [self._names[argument] for argument in node.args]

    def length(self, axis: str) -> int:
        if axis == BATCH:
            raise ValueError(
                "The model cannot be exported to ONNX: its prediction for a row depends on the "
                "size of the batch, or on the row's place in it."
            )
        return self.graph.sizes[axis]

    def shape(self, node: Node) -> list[int]:
        return [self.length(axis) for axis in node.shape]


Rule = Callable[[Translation, Node], str]


def _refusal(reason: str) -> Rule:
    def rule(t: Translation, node: Node) -> str:
        raise ValueError(f"The model cannot be exported to ONNX: its prediction {reason}.")

    return rule


def _operator(name: str) -> Rule:
    return lambda t, node: t.write(name, *t.arguments(node))


def _comparison(name: str) -> Rule:
    return lambda t, node: t.write.cast(t.write(name, *t.arguments(node)), t.write.dtype)


def _fold(name: str) -> Rule:
    return lambda t, node: t.write.fold(name, t(node.args[0]), node.detail)


def _formula(function: Callable[..., Any]) -> Rule:
    def rule(t: Translation, node: Node) -> str:
        result = function(*(Symbol(t.graph, argument) for argument in node.args))
        return t(t.graph.spread(result.node, node.shape))

    return rule


def _by_type(float32: Rule, float64: Rule) -> Rule:
    return lambda t, node: (float32 if t.write.dtype == np.float32 else float64)(t, node)


def _in_float32(name: str) -> Rule:
    def rule(t: Translation, node: Node) -> str:
        narrow = t.write.cast(t(node.args[0]), np.float32)
        return t.write.cast(t.write(name, narrow), t.write.dtype)

    return rule


def _input(t: Translation, node: Node) -> str:
    return t.write.floats(np.broadcast_to(t.inputs[node.detail], t.shape(node)))


def _spread(t: Translation, node: Node) -> str:
    write = t.write
    lengths = [write.n_rows() if a == BATCH else write.integers(t.length(a)) for a in node.shape]
    return write("Expand", t(node.args[0]), write("Concat", *lengths, axis=0))


def _where(t: Translation, node: Node) -> str:
    condition, *choices = t.arguments(node)
    return t.write("Where", t.write.cast(condition, bool), *choices)


def _product(t: Translation, node: Node) -> str:
    factors = zip(t.arguments(node), node.detail, strict=True)
    return t.write("MatMul", *(t.write("Transpose", x) if how == "t" else x for x, how in factors))


def _gather(t: Translation, node: Node) -> str:
    (table, rows), write = node.args, t.write
    clipped = compositions.row_number(Symbol(t.graph, rows), t.length(table.shape[0]))
    numbers = write("Squeeze", write.cast(t(clipped.node), np.int64), write.integers(1))
    return write("Gather", t(table), numbers, axis=0)


def _columns(t: Translation, node: Node, narrow: Node) -> Sequence[int]:
    start, step = node.detail
    return range(start, start + step * t.length(narrow.shape[1]), step)


def _slice(t: Translation, node: Node) -> str:
    return t.write("Gather", t(node.args[0]), t.write.integers(*_columns(t, node, node)), axis=1)


def _pad(t: Translation, node: Node) -> str:
    """Append a column of zeros, and then pick each of the result's columns."""
    write, places = t.write, _columns(t, node, node.args[0])
    sources = np.full(t.length(node.shape[1]), len(places), np.int64)
    sources[list(places)] = np.arange(len(places))
    padded = write("Pad", t(node.args[0]), write.integers(0, 0, 0, 1))
    return write("Gather", padded, write.constant(sources), axis=1)


def _cumsum(t: Translation, node: Node) -> str:
    axis = t.write.constant(np.array(1, np.int64))
    return t.write("CumSum", t(node.args[0]), axis, reverse=int(node.detail))


_first = _formula(lambda value, *rest: value)
_erfc32, _erfc64 = (functools.partial(compositions.erfc, degree=degree) for degree in (10, 22))

RULES: dict[str, Rule] = {
    "input": _input,
    "batch": lambda t, node: t.write.X,
    "constant": lambda t, node: t.write.floats([[float(node.detail)]]),
    "size": lambda t, node: t.write.floats([[t.length(node.detail)]]),
    "index": lambda t, node: t.write.floats(np.indices(t.shape(node))[node.detail]),
    "spread": _spread,
    "sum": _fold("ReduceSum"),
    "max": _fold("ReduceMax"),
    "product": _product,
    "gather": _gather,
    "slice": _slice,
    "pad": _pad,
    "cumsum": _cumsum,
    "add": _operator("Add"),
    "subtract": _operator("Sub"),
    "negative": _operator("Neg"),
    "multiply": _operator("Mul"),
    "chain": _formula(compositions.chain),
    "divide": _operator("Div"),
    "power": _operator("Pow"),
    "logaddexp": _formula(compositions.logaddexp),
    "maximum": _operator("Max"),
    "minimum": _operator("Min"),
    "where": _where,
    "absolute": _operator("Abs"),
    "square": lambda t, node: t.write("Mul", *t.arguments(node) * 2),
    "sqrt": _operator("Sqrt"),
    "exp": _operator("Exp"),
    "expm1": _formula(compositions.expm1),
    "log": _operator("Log"),
    "log1p": _formula(compositions.log1p),
    "tanh": _operator("Tanh"),
    "expit": _formula(compositions.expit),
    "sin": _operator("Sin"),
    # ONNX Runtime has no float64 kernel for these three, or only in its later versions.
    "cos": _by_type(_operator("Cos"), _formula(lambda a: np.sin(a + np.pi / 2))),
    "arctan": _by_type(_operator("Atan"), _in_float32("Atan")),
    "erf": _by_type(_operator("Erf"), _formula(lambda a: np.sign(a) * (1 - _erfc64(abs(a))))),
    "erfc": _by_type(_formula(_erfc32), _formula(_erfc64)),
    "gammaln": _formula(compositions.gammaln),
    "sign": _operator("Sign"),
    "floor": _operator("Floor"),
    "rint": _operator("Round"),
    "greater": _comparison("Greater"),
    "greater_equal": _comparison("GreaterOrEqual"),
    "equal": _comparison("Equal"),
    "not_equal": _formula(lambda a, b: 1 - (a == b) * 1.0),
    "variable": _first,
    "stop": _first,
    "with_slope": _first,
    "draw": _refusal("draws random numbers"),
    "scatter": _refusal("adds rows into a table"),
    "scalar": _refusal(
        "calls a function from nbmlp.elementwise, which is compiled code. "
        "Write that function as a NumPy formula"
    ),
}
