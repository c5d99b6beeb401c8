"""The kernel of a formula.

It takes a vector's worth of the outer axis at a time. Values that vary only along that axis, such
as each row's log-sum-exp, are computed for all those rows at once. Values that vary along the
inner axis are computed in sweeps, one for each stage of folds, and are recomputed in each sweep
that needs them. Only the last sweep stores, so a formula may overwrite what it reads.

The padding beyond a row's last column holds arbitrary numbers. Folds mask it out.
"""

import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from nbmlp.backends.cpu.kernels.functions import FUNCTIONS, maximum
from nbmlp.backends.cpu.kernels.lanes import (
    INT64,
    Lanes,
    Variable,
    Vector,
    call,
    loop,
    select,
    vector_code,
)
from nbmlp.backends.cpu.records import scalar_symbol
from nbmlp.graph.formulas import WRITES, Formula

_ROWS_AHEAD = 12  # rows of a matrix that is updated in place are fetched this long before

Values = dict[int, Lanes]  # by the position of the instruction

# How each kind of fold combines two values, and the value that changes nothing.
_COMBINE: dict[str, tuple[Callable[[Lanes, Lanes], Lanes], float]] = {
    "sum": (operator.add, 0),
    "tally": (operator.add, 0),
    "max": (maximum, -math.inf),
}


def build(formula: Formula, vector: Vector) -> Callable[..., None]:
    """Make the kernel that applies `formula` to a block of rows and columns.

    `operands` points at an address and a stride for each operand: between rows for a matrix, and
    between steps for a scalar. `head` is where row 0 and column 0 of the product would lie.
    """
    apply = vector_code(lambda *arguments: _Emitter(formula, vector, *arguments).emit())

    def kernel(
        operands: int,
        step: int,
        head: int,
        stride: int,
        top: int,
        bottom: int,
        left: int,
        right: int,
    ) -> None:
        apply(operands, step, head, stride, top, bottom, left, right)

    return kernel


class _Emitter:
    def __init__(
        self, formula: Formula, vector: Vector, operands: Lanes, step: Lanes, *block: Lanes
    ) -> None:
        self.formula, self.instructions, self.vector = formula, formula.instructions, vector
        self.builder, self.step = step.builder, step
        self.zeros = vector.zeros(self.builder)
        self.bounds = (block[2], block[3]), (block[4], block[5])
        self.operands = {None: (block[0], block[1])} | {
            i.detail: tuple((operands + 16 * i.detail + offset).load(INT64) for offset in (0, 8))
            for i in self.instructions
            if i.op == "load" or i.op in WRITES
        }
        self.updated = {i.detail for i in self.instructions if i.op == "load" and all(i.varies)}

    def emit(self) -> None:
        formula, (start, stop) = self.formula, self.bounds[self.formula.outer]
        self.uniform: Values = {}
        scalars = [
            i
            for i, stage in enumerate(formula.stages())
            if not (stage or any(self.instructions[i].varies) or self.instructions[i].op in WRITES)
        ]
        self.evaluate(scalars, self.uniform, start, start)
        sweep = self.sweep_down if formula.outer else self.sweep_across
        with loop(start, stop, self.vector.count) as base:
            values = dict(self.uniform)
            for jobs in formula.sweeps():
                self.evaluate(formula.outer_inputs(jobs), values, base, base)
                values |= sweep(jobs, values, base)
            self.finish(values, base, self.vector.first(stop - base))

    def address(self, i: int, row: Lanes, column: Lanes) -> Lanes:
        _, _, varies, operand = self.instructions[i]
        (base, stride), size = self.operands[operand], self.vector.dtype.itemsize
        if varies[1]:
            return (base + row * stride if varies[0] else base) + column * size
        return base + (row * size if varies[0] else self.step * stride)

    def evaluate(self, roots: Iterable[int], values: Values, row: Lanes, column: Lanes) -> None:
        """Add the roots, and whatever they need, to `values`."""
        for i in self.formula.needed(roots, lambda i: i not in values):
            if i in values:
                continue
            op, args, varies, detail = self.instructions[i]
            # Lanes run along the columns, or else along the rows if those are the outer axis.
            across_lanes = varies[1] or (varies[0] and self.formula.outer == 0)
            if op in ("load", "head"):
                address = self.address(i, row, column)
                wide = address.load(self.vector.type) if across_lanes else None
                values[i] = wide or self.vector.broadcast(address)
            elif op == "index":
                numbers = self.vector.counting_from(column if varies[1] else row)
                numbers = (
                    numbers if across_lanes else numbers.shuffle(numbers, [0] * self.vector.count)
                )
                values[i] = self.zeros.with_number(numbers)
            elif op == "scalar":
                dim = int(varies[1])
                n_valid = self.bounds[dim][1] - (row, column)[dim] if across_lanes else row.like(1)
                values[i] = self.call_scalar(detail, values[args[0]], n_valid)
            elif op == "constant":
                values[i] = self.zeros.like(float(detail))
            else:
                values[i] = FUNCTIONS[op](*(values[arg] for arg in args))

    def call_scalar(self, key: str, x: Lanes, n_valid: Lanes) -> Lanes:
        """Apply a user's function. It might never return from padding, so that is replaced."""
        address, first = self.stack(1), x.shuffle(x, [0] * self.vector.count)
        address.store(select(self.vector.first(n_valid), x, first))
        call(self.builder, scalar_symbol(key, self.vector.dtype), ir.VoidType(), [address.value])
        return address.load(self.vector.type)

    def new_totals(self, jobs: list[int]) -> dict[int, Variable]:
        ops = {i: self.instructions[i].op for i in jobs}
        return {
            i: Variable(self.zeros.like(_COMBINE[op][1])) for i, op in ops.items() if op != "store"
        }

    def visit(
        self,
        jobs: list[int],
        values: Values,
        totals: dict[int, Variable],
        row: Lanes,
        column: Lanes,
    ) -> None:
        """Do a sweep's jobs for one vector of one row."""
        values = dict(values)
        self.evaluate(self.formula.arguments(jobs), values, row, column)
        for i, argument in zip(jobs, self.formula.arguments(jobs), strict=True):
            value = values[argument]
            if i not in totals:
                if self.instructions[i].detail in self.updated:
                    self.address(i, row + _ROWS_AHEAD, column).prefetch(for_writing=True)
                self.address(i, row, column).store(value)
                continue
            combine, neutral = _COMBINE[self.instructions[i].op]
            if self.formula.outer == 0:
                value = select(self.vector.first(self.bounds[1][1] - column), value, neutral)
            totals[i].set(combine(totals[i].get(), value))

    def sweep_down(self, jobs: list[int], values: Values, column: Lanes) -> Values:
        """Go down a vector of columns, and return the folds' results."""
        totals = self.new_totals(jobs)
        with loop(*self.bounds[0]) as row:
            self.visit(jobs, values, totals, row, column)
        return {i: total.get() for i, total in totals.items()}

    def sweep_across(self, jobs: list[int], values: Values, top: Lanes) -> Values:
        """Go along each of a vector's worth of rows, and return the folds' results."""
        vector, bottom = self.vector, self.bounds[0][1]
        per_row = [i for i in self.formula.outer_inputs(jobs) if i not in self.uniform]
        spilled = {i: self.stack(1) for i in per_row}
        for i, address in spilled.items():
            address.store(values[i])
        partial = {i: self.stack(vector.count) for i in jobs if self.instructions[i].op != "store"}

        with loop(top, select(top + vector.count < bottom, top + vector.count, bottom)) as row:
            offset = (row - top) * vector.dtype.itemsize
            known = self.uniform | {i: vector.broadcast(at + offset) for i, at in spilled.items()}
            totals = self.new_totals(jobs)
            with loop(*self.bounds[1], vector.count) as column:
                self.visit(jobs, known, totals, row, column)
            for i, total in totals.items():
                (partial[i] + (row - top) * vector.bytes).store(total.get())
        return {i: self.fold_lanes(self.instructions[i].op, at) for i, at in partial.items()}

    def fold_lanes(self, op: str, address: Lanes) -> Lanes:
        """Fold each of a square of vectors into one lane of the result."""
        n, combine = self.vector.count, _COMBINE[op][0]
        rows = [(address + i * self.vector.bytes).load(self.vector.type) for i in range(n)]
        while len(rows) > 1:
            rows = [
                combine(a.shuffle(b, range(0, 2 * n, 2)), a.shuffle(b, range(1, 2 * n, 2)))
                for a, b in zip(rows[::2], rows[1::2], strict=True)
            ]
        return rows[0]

    def finish(self, values: Values, base: Lanes, mine: Lanes) -> None:
        """Write what varies along the outer axis. Lanes beyond `mine` belong to another part."""
        outer = self.formula.outer_writes()
        self.evaluate(self.formula.arguments(outer), values, base, base)
        for i in self.formula.writes():
            op, args, _, operand = self.instructions[i]
            if op == "tally":
                value = values[args[0] if i in outer else i].convert("fpext", ir.DoubleType())
                address = self.operands[operand][0] + base * 8
                address.store(address.load(value.type, mine) + value, mine)
            elif i in outer:
                self.address(i, base, base).store(values[args[0]], mine)

    def stack(self, n_vectors: int) -> Lanes:
        """Reserve room for some vectors, and return its address."""
        slot: Any = cgutils.alloca_once(self.builder, self.vector.type, n_vectors)
        return Lanes(self.builder, self.builder.ptrtoint(slot, INT64))
