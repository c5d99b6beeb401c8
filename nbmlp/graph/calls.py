"""A plan: the calls of one step, and the buffers that they use. This is what a back end runs."""

import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from nbmlp.graph.formulas import Formula
from nbmlp.graph.nodes import BATCH, SCALAR, Shape

# Operations that hand-written kernels perform. A formula is fused onto the end of a product.
PRODUCTS = frozenset({"product", "sparse_product"})
HEADS = PRODUCTS | {"batch", "emit", "gather", "scatter", "slice", "pad", "cumsum"}


def read_whole[T](op: str, detail: Any, args: Sequence[T]) -> Sequence[T]:
    """List the arguments of which a part reads more than its own rows."""
    if op == "product":
        return args if detail == "tn" else args[1:]
    if op == "gather":
        return args[:1]
    return args if op in ("sparse_product", "scatter") else ()


class Buffer(NamedTuple):
    """Memory that a call uses.

    Attributes
    ----------
    kind : str
        ``input``, which outlives the step; ``temporary``, which does not; ``size``, the length of
        the axis `name`; or ``tally``, float64 sums that only the host reads.
    """

    kind: str
    name: str
    shape: Shape


class Head(NamedTuple):
    """The hand-written half of a call. Without a `result`, its output goes to the formula."""

    op: str
    detail: Any
    args: tuple[Buffer, ...]
    result: Buffer | None

    @property
    def table(self) -> str:
        """The data table that it reads or writes, if any."""
        if self.op == "sparse_product":
            return self.detail[0]
        return self.detail if self.op in ("batch", "emit") else ""

    @property
    def depth_axis(self) -> str:
        """A product's inner axis, or the axis along which another head moves its argument."""
        if self.op in ("product", "slice", "pad", "gather", "scatter"):
            is_rows = self.op in ("gather", "scatter") or self.detail == "tn"
            return self.args[0].shape[not is_rows]
        return ""

    def read_whole(self) -> Sequence[Buffer]:
        return read_whole(self.op, self.detail, self.args)


@dataclass(frozen=True)
class Call:
    """A head, a formula, or a product followed by a formula, over a matrix of `shape`."""

    phase: int
    outer: int
    shape: Shape
    head: Head | None
    formula: Formula | None
    operands: tuple[Buffer, ...] = ()

    def operands_of(self, op: str) -> list[Buffer]:
        """List the operands that the formula's `op` instructions use."""
        instructions = self.formula.instructions if self.formula else ()
        return [self.operands[i.detail] for i in instructions if i.op == op]

    def reads(self) -> set[Buffer]:
        return {*self.operands_of("load"), *(self.head.args if self.head else ())}

    def writes(self) -> set[Buffer]:
        results = [self.head.result] if self.head and self.head.result else []
        return {*self.operands_of("store"), *self.operands_of("tally"), *results}


def _is_symmetric(call: Call, known: Collection[Buffer]) -> bool:
    """Recognise ``x.T @ x``, ``x @ x.T`` or the square of a `known` symmetric matrix.

    Its formula must treat an element and its mirror image alike, and store one temporary.
    """
    head, formula = call.head, call.formula
    if not (head and formula and head.op == "product") or BATCH in call.shape:
        return False
    a, b = head.args
    return (
        a == b
        and (head.detail != "nn" or a in known)
        and formula.is_elementwise
        and all(instruction.op != "index" for instruction in formula.instructions)
        and all(x.shape == SCALAR or x in known for x in call.operands_of("load"))
        and [buffer.kind for buffer in call.writes()] == ["temporary"]
    )


@dataclass(frozen=True, eq=False)
class Plan:
    """The calls of one step, ordered by phase."""

    calls: tuple[Call, ...]
    sparse: frozenset[str]  # the data tables that are sparse

    @functools.cached_property
    def buffers(self) -> list[Buffer]:
        """Every buffer, once."""
        found: list[Buffer | None] = []
        for call in self.calls:
            found += [*call.head.args, call.head.result] if call.head else []
            found += call.operands
        return [buffer for buffer in dict.fromkeys(found) if buffer]

    @functools.cached_property
    def factors(self) -> set[Buffer]:
        """The buffers that some product multiplies."""
        heads = [call.head for call in self.calls if call.head and call.head.op in PRODUCTS]
        return {buffer for head in heads for buffer in head.args}

    @functools.cached_property
    def tables(self) -> list[tuple[str, str, str]]:
        """The name of each table, the head that uses it, and the axis of its columns."""
        found = []
        for call in self.calls:
            if call.head and call.head.op in ("batch", "emit"):
                found.append((call.head.detail, call.head.op, call.shape[1]))
            elif call.head and call.head.op == "sparse_product":
                name, form = call.head.detail
                axis = (call.shape if form == "tn" else call.head.args[0].shape)[0]
                found.append((name, call.head.op, axis))
        return found

    @functools.cached_property
    def free_products(self) -> list[Call]:
        """The products over weights that may be divided in any way.

        Their formulas are elementwise, and nothing else in the phase uses what they write or writes
        what they use.
        """

        def is_free(call: Call) -> bool:
            others = [c for c in self.calls if c.phase == call.phase and c is not call]
            writes, uses = call.writes(), call.writes() | call.reads()
            return not any(writes & other.reads() or uses & other.writes() for other in others)

        return [
            call
            for call in self.calls
            if call.head and call.head.op == "product" and BATCH not in call.shape
            if call.formula and call.formula.is_elementwise and is_free(call)
        ]

    @functools.cached_property
    def symmetric_products(self) -> dict[Call, Buffer]:
        """The products whose one result equals its transpose, and is read only in later phases."""
        found: dict[Call, Buffer] = {}
        for call in self.calls:
            if _is_symmetric(call, found.values()):
                (result,) = call.writes()
                if all(c.phase > call.phase for c in self.calls if result in c.reads()):
                    found[call] = result
        return found

    def multiply_adds(self, sizes: Mapping[str, int]) -> int:
        """Estimate the cost of a step."""
        total = 0
        for call in self.calls:
            each = 16 + (2 * len(call.formula.instructions) if call.formula else 0)
            if call.head and call.head.op == "product":
                each += sizes[call.head.depth_axis]
            total += sizes[call.shape[0]] * sizes[call.shape[1]] * each
        return total

    @functools.cached_property
    def phase_starts(self) -> list[int]:
        """Where each phase starts among the calls, and where the last one ends."""
        phases = [None, *(call.phase for call in self.calls), None]
        return [i for i, (before, after) in enumerate(pairwise(phases)) if before != after]
