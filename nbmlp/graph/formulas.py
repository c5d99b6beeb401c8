"""A formula: the elementwise work of one call, as plain data that holds no name or size."""

from collections.abc import Callable, Collection, Iterable
from itertools import chain
from typing import Any, NamedTuple

from nbmlp.graph.nodes import FOLDS

WRITES = frozenset({"store", "tally"})
_LONGEST_SIMPLE = 12  # instructions
_SIMPLE = {"head", "load", "store", "constant", "add", "subtract", "multiply", "chain", "absolute"}
_SIMPLE |= {"maximum", "minimum", "greater", "greater_equal", "where"}


class Instruction(NamedTuple):
    """One value of a formula.

    Attributes
    ----------
    op : str
        An elementwise operation, a fold, ``constant``, ``index``, or one of: ``head``, the result
        of the call's product; ``load`` and ``store``, of the operand numbered `detail`; ``tally``,
        which adds its argument, summed along the inner axis, to that float64 operand.
    args : tuple of int
        The positions of earlier instructions.
    varies : tuple of bool
        Whether the value has rows, and whether it has columns.
    """

    op: str
    args: tuple[int, ...]
    varies: tuple[bool, bool]
    detail: Any = None


class Formula(NamedTuple):
    """Instructions over a block of a matrix.

    Attributes
    ----------
    outer : int
        The dimension along which the work is split. Folds run along the other, the inner one.
    """

    outer: int
    instructions: tuple[Instruction, ...]

    @property
    def folds(self) -> bool:
        """Whether a block must span the whole inner axis."""
        return any(instruction.op in FOLDS for instruction in self.instructions)

    @property
    def is_elementwise(self) -> bool:
        """Whether any block will do, because each element of each result is computed alone."""
        return not self.folds and all(all(self.instructions[i].varies) for i in self.writes())

    @property
    def is_simple(self) -> bool:
        """Whether it takes a few cheap steps on each element, and may be applied twice."""
        steps = self.instructions
        loaded, stored = ({i.detail for i in steps if i.op == op} for op in ("load", "store"))
        is_cheap = len(steps) <= _LONGEST_SIMPLE and all(i.op in _SIMPLE for i in steps)
        has_column = any(i.varies == (True, False) for i in steps)
        is_by_rows = self.head is not None and not self.outer and not has_column
        return is_cheap and is_by_rows and self.is_elementwise and not loaded & stored

    @property
    def head(self) -> int | None:
        """The position of the product's result."""
        return next((i for i, (op, *_) in enumerate(self.instructions) if op == "head"), None)

    def worth_keeping(self, costly: Collection[str]) -> int | None:
        """Find a `costly` value that the later passes need instead of the head."""
        sweeps = self.sweeps()
        for n, jobs in enumerate(sweeps if self.head is not None else [], 1):
            steps = {
                i: self.instructions[i] for i in self.needed(self.arguments(jobs), self.is_inner)
            }
            if found := [i for i, step in steps.items() if step.op in costly and all(step.varies)]:
                return found[-1] if self._replaces_head(found[-1], chain(*sweeps[n:])) else None
        return None

    def _replaces_head(self, value: int, jobs: Iterable[int]) -> bool:
        needed = self.needed(self.arguments(jobs), lambda i: i != value and self.is_inner(i))
        return value in needed and self.head not in needed

    def stages(self) -> list[int]:
        """Count, for each instruction, the passes along the inner axis that must precede it."""
        stages: list[int] = []
        for op, args, _, _ in self.instructions:
            stages.append(max((stages[i] for i in args), default=0) + (op in FOLDS))
        return stages

    def sweeps(self) -> list[list[int]]:
        """List the jobs of each pass: its folds and, in the last, the inner writes."""
        stages = self.stages()
        folds = [i for i, (op, *_) in enumerate(self.instructions) if op in FOLDS]
        writes = [i for i in self.writes() if self.is_inner(i)]
        last = max([stages[i] for i in writes] + [stages[i] - 1 for i in folds], default=-1)
        return [
            [i for i in folds if stages[i] == stage + 1] + writes * (stage == last)
            for stage in range(last + 1)
        ]

    def writes(self) -> list[int]:
        return [i for i, (op, *_) in enumerate(self.instructions) if op in WRITES]

    def outer_writes(self) -> list[int]:
        """List the writes that follow the passes, once for each index of the outer axis."""
        return [i for i in self.writes() if not self.is_inner(i)]

    def is_inner(self, i: int) -> bool:
        return self.instructions[i].varies[1 - self.outer]

    def arguments(self, jobs: Iterable[int]) -> list[int]:
        return [self.instructions[i].args[0] for i in jobs]

    def needed(self, roots: Iterable[int], follow: Callable[[int], bool]) -> list[int]:
        """List the roots and their ancestors in order, going only through those to `follow`."""
        found = set(roots)
        for i in reversed(range(len(self.instructions))):
            if i in found and follow(i):
                found.update(self.instructions[i].args)
        return sorted(found)

    def outer_inputs(self, jobs: Iterable[int]) -> list[int]:
        """List the values that a pass needs and that stay the same throughout it."""
        return [i for i in self.needed(self.arguments(jobs), self.is_inner) if not self.is_inner(i)]

    def __str__(self) -> str:
        lines = [f"by {('rows', 'columns')[self.outer]}:"]
        for i, (op, args, varies, detail) in enumerate(self.instructions):
            shape = "".join(axis if on else "1" for axis, on in zip("rc", varies, strict=True))
            inputs = [f"v{arg}" for arg in args] + ([] if detail is None else [str(detail)])
            lines.append(f"    v{i}: {shape} = {op}({', '.join(inputs)})")
        return "\n".join(lines)
