"""A formula: the elementwise work of one call, as plain data that holds no name or size."""

from typing import Any, NamedTuple

from nbmlp.graph.nodes import FOLDS

WRITES = frozenset({"store", "tally"})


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

    def stages(self) -> list[int]:
        """Count, for each instruction, the passes along the inner axis that must precede it."""
        stages: list[int] = []
        for op, args, _, _ in self.instructions:
            stages.append(max((stages[i] for i in args), default=0) + (op in FOLDS))
        return stages

    def __str__(self) -> str:
        lines = [f"by {('rows', 'columns')[self.outer]}:"]
        for i, (op, args, varies, detail) in enumerate(self.instructions):
            shape = "".join(axis if on else "1" for axis, on in zip("rc", varies, strict=True))
            inputs = [f"v{arg}" for arg in args] + ([] if detail is None else [str(detail)])
            lines.append(f"    v{i}: {shape} = {op}({', '.join(inputs)})")
        return "\n".join(lines)
