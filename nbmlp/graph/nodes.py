"""The graph: two-dimensional values whose axes are names, simplified and shared as they are made.

Besides the elementwise `OPERATIONS`, a node is one of these.

=============  ==========================================================================
``input``      A buffer that the back end holds, named by `detail`
``constant``   A number; `detail` is its ``repr``, so that NaN equals itself
``size``       The length of the axis `detail`
``index``      The row numbers (`detail` 0) or column numbers (1)
``spread``     A broadcast
``sum, max``   A fold along the dimension `detail`
``product``    ``a @ b``, ``a @ b.T`` or ``a.T @ b``, for a `detail` of nn, nt or tn
``batch``      This step's rows of the data table `detail`
``gather``     ``table[rows]``; ``scatter`` is its adjoint
``slice``      Columns ``start::step``, with `detail` (start, step); ``pad`` is its adjoint
``cumsum``     Running sums along each row, from the right if `detail` is true
=============  ==========================================================================
"""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbmlp.graph.operations import OPERATIONS

Shape = tuple[str, str]
Frozen = tuple[tuple[tuple[str, tuple[int, ...], Shape, Any], ...], tuple[tuple[str, int], ...]]

ONE, BATCH = "1", "batch"
SCALAR: Shape = ONE, ONE
FOLDS = frozenset({"sum", "max"})

_COMMUTATIVE = frozenset({"add", "multiply", "chain", "maximum", "minimum", "logaddexp"})
_NEUTRAL = {"add": 0, "subtract": 0, "multiply": 1, "divide": 1}
_LARGEST_UNROLLED_POWER = 32


class OutOfRoomError(Exception):
    """A graph has been asked for more operations than its `allowance`."""


@dataclass(eq=False, slots=True)
class Node:
    """A value in a graph. Equal nodes are one object, numbered after their arguments."""

    op: str
    args: tuple["Node", ...]
    shape: Shape
    detail: Any
    number: int


class Graph:
    """The nodes of one computation, and the numbers that are supplied to it at run time.

    Attributes
    ----------
    sizes : dict
        The length of each axis but the batch's. No node depends on it.
    values : dict
        The contents of the inputs that tracing itself created: settings and constant arrays.
    room : float
        The operations that may still be made.
    """

    def __init__(self) -> None:
        self.sizes: dict[str, int] = {ONE: 1}
        self.values: dict[str, Any] = {}
        self._nodes: dict[tuple[Any, ...], Node] = {}
        self.room = math.inf

    @contextlib.contextmanager
    def allowance(self, n_operations: float) -> Iterator[None]:
        """Allow so many new operations, which do not count against an enclosing allowance."""
        outer, self.room = self.room, n_operations
        try:
            yield
        finally:
            self.room = outer

    def node(self, op: str, args: Sequence[Node], shape: Shape, detail: Any = None) -> Node:
        """Find or make a node, without simplifying it."""
        key = op, tuple(args), shape, detail
        found = self._nodes.get(key)
        if found is None:
            self.room -= bool(args)
            if self.room < 0:
                raise OutOfRoomError
            found = self._nodes[key] = Node(*key, len(self._nodes))
        return found

    def axis(self, size: int) -> str:
        """Name an axis that is known only by its length."""
        self.sizes[name := f"width{size}"] = size
        return name

    def input(self, name: str, shape: Shape = SCALAR) -> Node:
        return self.node("input", (), shape, name)

    def constant(self, value: float) -> Node:
        return self.node("constant", (), SCALAR, repr(float(value)))

    def size(self, axis: str) -> Node:
        return self.constant(1) if axis == ONE else self.node("size", (), SCALAR, axis)

    def index(self, axis: str, dim: int) -> Node:
        if axis == ONE:
            return self.constant(0)
        return self.node("index", (), (ONE, axis) if dim else (axis, ONE), dim)

    def spread(self, x: Node, shape: Shape) -> Node:
        if x.shape == shape:
            return x
        return self.node("spread", x.args if x.op == "spread" else (x,), shape)

    def fold(self, op: str, x: Node, dim: int) -> Node:
        if x.shape[dim] == ONE:
            return x
        return self.node(op, (x,), (x.shape[0], ONE) if dim else (ONE, x.shape[1]), dim)

    def product(self, a: Node, b: Node, form: str) -> Node:
        return self.node(
            "product", (a, b), (a.shape[form[0] == "t"], b.shape[form[1] == "n"]), form
        )

    def slice(self, x: Node, axis: str, start: int = 0, step: int = 1) -> Node:
        return self.node("slice", (x,), (x.shape[0], axis), (start, step))

    def pad(self, x: Node, axis: str, start: int, step: int = 1) -> Node:
        return self.node("pad", (x,), (x.shape[0], axis), (start, step))

    def apply(self, op: str, *args: Node) -> Node:
        """Make an elementwise node of arguments whose axes already agree."""
        rows = columns = ONE
        for arg in args:
            rows = arg.shape[0] if rows == ONE else rows
            columns = arg.shape[1] if columns == ONE else columns
        # Broadcasts move outwards, so that they hide no constant.
        bare = [arg.args[0] if arg.op == "spread" else arg for arg in args]
        if any(a is not b for a, b in zip(args, bare, strict=True)):
            return self.spread(self.apply(op, *bare), (rows, columns))
        if op in _COMMUTATIVE and _scalar_rank(bare[0]) > _scalar_rank(bare[1]):
            bare.reverse()  # also gives the tie in maximum(0, z) to the constant
        simpler = self._simplify(op, bare)
        if simpler is not None:
            return self.spread(simpler, (rows, columns))
        return self.node(op, bare, (rows, columns))

    def _simplify(self, op: str, args: list[Node]) -> Node | None:
        numbers = [float(arg.detail) if arg.op == "constant" else None for arg in args]
        if None not in numbers:
            with np.errstate(all="ignore"):
                return self.constant(OPERATIONS[op].evaluate(*np.array(numbers)))
        if op == "where" and numbers[0] is not None:
            return args[1] if numbers[0] else args[2]
        last = numbers[-1]
        if last is None:
            return None
        if last == _NEUTRAL.get(op):
            return args[0]
        if op == "chain" and np.isfinite(last):
            return self.apply("multiply", *args) if last else args[1]
        return self._power(args[0], last) if op == "power" else None

    def _power(self, x: Node, exponent: float) -> Node | None:
        """Turn a small whole or half power into products and a root."""
        if not (2 * exponent).is_integer() or abs(exponent) > _LARGEST_UNROLLED_POWER:
            return None

        def power(n: float) -> Node:
            if n <= 1:
                return x if n == 1 else self.apply("sqrt", x) if n else self.constant(1)
            if n % 2 == 0:
                return self.apply("square", power(n / 2))
            return self.apply("multiply", power(n - (n % 1 or 1)), power(n % 1 or 1))

        result = power(abs(exponent))
        return self.apply("divide", self.constant(1), result) if exponent < 0 else result

    def thaw(self, frozen: Frozen, inputs: Mapping[str, Node] | None = None) -> dict[str, Node]:
        """Rebuild what `freeze` described, with the given nodes in place of those inputs."""
        rows, outputs = frozen
        nodes: list[Node] = []
        for op, args, shape, detail in rows:
            if op == "input" and inputs and detail in inputs:
                nodes.append(inputs[detail])
            else:
                nodes.append(self.node(op, [nodes[i] for i in args], shape, detail))
        return {name: nodes[i] for name, i in outputs}


def _scalar_rank(node: Node) -> int:
    return (node.shape == SCALAR) + (node.op == "constant")


def ancestors(roots: Iterable[Node], through: Callable[[Node], bool] | None = None) -> list[Node]:
    """List the roots and what they are made from, arguments first.

    The order depends on the expressions alone, and not on when their nodes were made. A node for
    which `through` is false is listed, but its arguments are not followed.
    """
    order: list[Node] = []
    seen: set[Node] = set()
    stack = [(root, False) for root in roots][::-1]
    while stack:
        node, finished = stack.pop()
        if finished:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            if through is None or through(node):
                stack.extend([(arg, False) for arg in reversed(node.args)])
    return order


def freeze(outputs: Mapping[str, Node]) -> Frozen:
    """Describe named values in nested tuples of strings and integers, to hash or to save."""
    numbers = {node: i for i, node in enumerate(ancestors(outputs.values()))}
    rows = tuple((n.op, tuple([numbers[a] for a in n.args]), n.shape, n.detail) for n in numbers)
    return rows, tuple((name, numbers[node]) for name, node in outputs.items())
