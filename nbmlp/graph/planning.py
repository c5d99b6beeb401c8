"""Fusing a graph into a short list of calls, in phases.

A call is split into parts by rows or by columns. Within a phase, a part runs its share of each
call in order and reads nothing that another part writes, so parts may run in any order.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from nbmlp.graph.calls import HEADS, PRODUCTS, Buffer, Call, Head, Plan, read_whole
from nbmlp.graph.formulas import WRITES, Formula, Instruction
from nbmlp.graph.nodes import FOLDS, ONE, SCALAR, Graph, Node, Shape, ancestors

_LONGEST_REPEATED = 1000  # operations, with repeats; a beta draw has more
_PLAIN = frozenset({"input", "size", "constant", "multiply", "chain"})
Split = tuple[int, str] | None  # a dimension and its axis, or None if one part does it all


def plan(
    graph: Graph,
    updates: Mapping[str, Node],
    *,
    tallies: Sequence[Node] = (),
    outputs: Mapping[str, Node] | None = None,
    sparse: Collection[str] = (),
) -> Plan:
    """Plan one step.

    Parameters
    ----------
    graph : Graph
        The graph that holds the nodes.
    updates : mapping
        The new value of each input that the step overwrites. Every node sees the old values.
    tallies : sequence of Node
        Values whose elements are added to one float64 total, which carries on across steps.
    outputs : mapping, optional
        For each result table, the batch's rows of it.
    sparse : collection of str
        The data tables that are sparse.
    """
    roots = [graph.node("store", (x,), x.shape, name) for name, x in updates.items()]
    roots += [graph.node("emit", (x,), x.shape, name) for name, x in (outputs or {}).items()]
    roots += [graph.node("tally", (x,), x.shape, str(i)) for i, x in enumerate(tallies)]
    calls = _fuse(_place(ancestors(_lower(graph, roots, sparse))))
    return Plan(
        tuple(sorted(_protect_reads(calls), key=lambda call: call.phase)), frozenset(sparse)
    )


def _lower(graph: Graph, roots: list[Node], sparse: Collection[str]) -> list[Node]:
    """Drop what only steers derivatives, and let products read a sparse table where it lies."""
    new: dict[Node, Node] = {}
    plain: set[Node] = set()  # products of weights and settings, where 0 never meets infinity
    for node in ancestors(roots):
        args = [new[arg] for arg in node.args]
        if node.op in ("variable", "stop", "with_slope"):
            new[node] = graph.spread(args[0], node.shape)
        elif node.op == "product" and node.detail != "nt" and _is_batch_of(args[0], sparse):
            detail = args[0].detail, node.detail
            new[node] = graph.node("sparse_product", args[1:], node.shape, detail)
        elif node.op in _PLAIN and plain.issuperset(args):
            is_scaling = node.op == "chain" and args[1].shape == SCALAR  # by a penalty's strength
            op = "multiply" if is_scaling else node.op
            new[node] = graph.node(op, args, node.shape, node.detail)
            plain.add(new[node])
        else:
            new[node] = graph.node(node.op, args, node.shape, node.detail)
    return [new[root] for root in roots]


def _is_batch_of(node: Node, tables: Collection[str]) -> bool:
    return node.op == "batch" and node.detail in tables


# ---- Placing: which call computes each value that is worth computing once


@dataclass(eq=False)
class _Slot:
    """A call in the making."""

    phase: int
    number: int
    split: Split
    shape: Shape
    head: Node | None = None
    members: list[Node] = field(default_factory=list)

    def accepts(self, shape: Shape) -> bool:
        if self.head is not None and self.head.op not in PRODUCTS:
            return False
        return all(axis in (own, ONE) for axis, own in zip(shape, self.shape, strict=True))


def _place(order: list[Node]) -> dict[Node, _Slot]:
    """Give a slot to heads, folds, what they or the caller need, and what merges two matrices.

    Any other value is a formula of at most one matrix of its size. It is computed afresh wherever
    it is used, which costs less than storing it, unless it is a very long formula of scalars.
    """
    operands = {arg for node in order if node.op in HEADS for arg in node.args}
    home: dict[Node, _Slot] = {}
    sources: dict[Node, set[Node]] = {}  # the placed nodes that a value is computed from
    length: dict[Node, int] = {}  # the operations between those and the value
    slots: list[_Slot] = []
    overwriters: dict[str, _Slot] = {}  # by the name of the input
    for node in order:
        own = set().union(*(sources[arg] for arg in node.args))
        length[node] = 1 + sum(length[arg] for arg in node.args)
        placed = (
            node.op in HEADS | FOLDS | WRITES
            or (node in operands and node.op != "input")
            or sum(source.shape == node.shape for source in own) > 1
            or (node.shape == SCALAR and length[node] > _LONGEST_REPEATED)
        )
        if placed:
            homes = {source: home[source] for source in own}
            home[node] = _find_slot(node, homes, _overwriting(node, overwriters), slots)
            home[node].members.append(node)
        if node.op == "store":
            overwriters[node.detail] = home[node]
        sources[node], length[node] = ({node}, 0) if placed else (own, length[node])
    return home


def _overwriting(node: Node, overwriters: Mapping[str, _Slot]) -> list[_Slot]:
    """List the slots that overwrite a write's inputs: the L2 term rides on the weights' update."""
    read = ancestors(node.args, lambda x: x.op not in HEADS) if node.op in WRITES else []
    names = [x.detail for x in read if x.op == "input" and x.shape == node.shape]
    return [overwriters[name] for name in names if name in overwriters]


def _find_slot(
    node: Node, sources: dict[Node, _Slot], overwriting: list[_Slot], slots: list[_Slot]
) -> _Slot:
    """Join a source's slot that is as early as a new one, or one of `overwriting`, or open one."""
    shape = node.args[0].shape if node.op in FOLDS else node.shape
    dims = [0] if node.op in HEADS else [1 - node.detail] if node.op in FOLDS else [0, 1]
    splits: list[Split] = [(dim, shape[dim]) for dim in dims if shape[dim] != ONE]
    whole = read_whole(node.op, node.detail, node.args)
    phases = {
        split: max(
            (slot.phase + (x in whole or slot.split != split) for x, slot in sources.items()),
            default=0,
        )
        for split in splits or [None]
    }
    split = min(phases, key=phases.__getitem__)
    if node.op not in HEADS:
        latest = max(((slot.phase, slot.number) for slot in sources.values()), default=(0, 0))
        early = [slot for slot in sources.values() if slot.phase == phases[split]]
        for slot in sorted({*early, *overwriting}, key=lambda slot: -slot.number):
            if (
                (slot.phase, slot.number) >= latest
                and slot.accepts(shape)
                and phases.get(slot.split, slot.phase + 1) <= slot.phase
                and (node.op not in FOLDS or _outer(slot) == dims[0])
            ):
                return slot
    slots.append(_Slot(phases[split], len(slots), split, shape, node if node.op in HEADS else None))
    return slots[-1]


def _outer(slot: _Slot) -> int:
    if slot.split:
        return slot.split[0]
    return int(slot.head is None and slot.shape[0] != ONE)  # one part folds a single column


# ---- Fusing: from slots to calls


def _fuse(home: dict[Node, _Slot]) -> list[Call]:
    slots = sorted(set(home.values()), key=lambda slot: (slot.phase, slot.number))
    stored = {arg for slot in slots if slot.head for arg in slot.head.args}
    calls = []
    for slot in reversed(slots):  # so that a call knows what later ones read of it
        head = None
        if slot.head is not None:
            args = tuple(map(_buffer, slot.head.args))
            result = None if slot.head.op in {*PRODUCTS, "emit"} else _buffer(slot.head)
            head = Head(slot.head.op, slot.head.detail, args, result)
        formula = None
        operands: tuple[Buffer, ...] = ()
        if head is None or head.op in PRODUCTS:
            formula, operands = _formula(slot, home, stored)
        calls.append(Call(slot.phase, _outer(slot), slot.shape, head, formula, operands))
    return calls[::-1]


def _buffer(node: Node) -> Buffer:
    if node.op in ("input", "store"):
        return Buffer("input", node.detail, node.shape)
    if node.op == "tally":
        return Buffer("tally", node.detail, node.shape)
    return Buffer("temporary", str(node.number), node.shape)


def _formula(
    slot: _Slot, home: dict[Node, _Slot], stored: set[Node]
) -> tuple[Formula, tuple[Buffer, ...]]:
    """Write a slot's instructions, and add what they load to `stored`."""

    def computed(node: Node) -> bool:
        return node is not slot.head and home.get(node, slot) is slot

    results = [node for node in slot.members if node.op in WRITES or node in stored]
    operands: dict[Buffer, int] = defaultdict(lambda: len(operands))
    instructions: list[Instruction] = []
    position: dict[Node, int] = {}

    def add(node: Node, op: str, args: Sequence[Node] = (), detail: Any = None) -> int:
        varies = node.shape[0] != ONE, node.shape[1] != ONE
        instructions.append(Instruction(op, tuple(position[arg] for arg in args), varies, detail))
        return len(instructions) - 1

    for node in ancestors(results, computed):
        if node is slot.head:
            position[node] = add(node, "head")
        elif node.op == "size":
            position[node] = add(node, "load", (), operands[Buffer("size", node.detail, SCALAR)])
        elif node.op == "input" or not computed(node):
            stored.add(node)
            position[node] = add(node, "load", (), operands[_buffer(node)])
        elif node.op == "spread":
            position[node] = position[node.args[0]]
        elif node.op not in WRITES:
            detail = None if node.op in FOLDS else node.detail
            position[node] = add(node, node.op, node.args, detail)
    for node in results:
        op, value = (node.op, node.args) if node.op in WRITES else ("store", [node])
        add(node, op, value, operands[_buffer(node)])
    return Formula(_outer(slot), tuple(instructions)), tuple(operands)


# ---- In-place updates


def _protect_reads(calls: list[Call]) -> list[Call]:
    """Make each in-place update come a phase after every other reader of the old value."""
    readers: dict[tuple[str, str], set[int]] = defaultdict(set)  # by a buffer's kind and name
    for i, call in enumerate(calls):
        for buffer in call.reads():
            readers[buffer[:2]].add(i)

    def first_safe_phase(i: int, target: Buffer) -> int:
        head = calls[i].head  # a formula may overwrite what it reads, but not what its head reads
        is_in_head = head and any(buffer[:2] == target[:2] for buffer in head.args)
        earlier = [j for j in readers[target[:2]] if j != i or is_in_head]
        return max((calls[j].phase + 1 for j in earlier), default=0)

    def targets(call: Call) -> list[Buffer]:
        return [buffer for buffer in call.operands_of("store") if buffer.kind == "input"]

    # A call that feeds no other can simply wait.
    for i, call in enumerate(calls):
        if call.formula and targets(call) == call.operands_of("store"):
            phase = max([call.phase] + [first_safe_phase(i, target) for target in targets(call)])
            calls[i] = replace(call, phase=phase)
    # Where that is not enough, the new value is set aside and copied later.
    copies = []
    for i, call in enumerate(calls):
        for target in targets(call):
            if (phase := first_safe_phase(i, target)) > call.phase:
                aside = Buffer("temporary", f"new {target.name}", target.shape)
                calls[i] = _redirect(calls[i], target, aside)
                copies.append(_copy(aside, target, phase))
    return calls + copies


def _redirect(call: Call, target: Buffer, aside: Buffer) -> Call:
    assert call.formula is not None
    old, new = call.operands.index(target), len(call.operands)
    instructions = tuple(
        i._replace(detail=new) if (i.op, i.detail) == ("store", old) else i
        for i in call.formula.instructions
    )
    formula = call.formula._replace(instructions=instructions)
    return replace(call, formula=formula, operands=(*call.operands, aside))


def _copy(source: Buffer, target: Buffer, phase: int) -> Call:
    varies = target.shape[0] != ONE, target.shape[1] != ONE
    outer = int(varies == (False, True))
    instructions = Instruction("load", (), varies, 0), Instruction("store", (0,), varies, 1)
    return Call(phase, outer, target.shape, None, Formula(outer, instructions), (source, target))
