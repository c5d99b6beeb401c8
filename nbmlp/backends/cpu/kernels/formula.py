"""The kernel of a formula.

It takes a vector's worth of the outer axis at a time. Values that vary only along that axis, such
as each row's log-sum-exp, are computed for all those rows at once. Values that vary along the
inner axis are computed in sweeps, one for each stage of folds, and are recomputed in each sweep
that needs them, but for one costly value, such as a softmax's powers. Only the last sweep stores
results, so a formula may overwrite what it reads.

Some sweeps take a few rows at once, joined into one long vector. LLVM splits that into independent
instructions, which fill the gaps in a chain such as a polynomial's.

The padding beyond a row's last column holds arbitrary numbers. Folds mask it out.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from nbmlp.backends.cpu.kernels.arguments import Application
from nbmlp.backends.cpu.kernels.emitting import Emitted
from nbmlp.backends.cpu.kernels.functions import FUNCTIONS, SERIES, maximum
from nbmlp.backends.cpu.kernels.lanes import (
    INT64,
    Lanes,
    Variable,
    Vector,
    call,
    joined,
    loop,
    select,
)
from nbmlp.backends.cpu.records import scalar_symbol
from nbmlp.graph.formulas import WRITES, Formula

_ROWS_AHEAD = 4  # rows of a matrix that is updated in place are fetched this long before
_SHORT_SWEEP = 4  # instructions

Rows = list[Lanes]
Values = dict[int, Lanes]  # by the position of the instruction

# How each kind of fold combines two values, and the value that changes nothing.
_COMBINE: dict[str, tuple[Callable[[Lanes, Lanes], Lanes], float]] = {
    "sum": (operator.add, 0),
    "tally": (operator.add, 0),
    "max": (maximum, -math.inf),
}


class _Total:
    """A fold in progress. It holds its latest term back, so that only the last needs a mask."""

    def __init__(self, op: str, like: Lanes) -> None:
        self.combine, self._neutral = _COMBINE[op]
        self._earlier, self._latest = (Variable(like.like(self._neutral)) for _ in range(2))

    def add(self, term: Lanes) -> None:
        self._earlier.set(self.result())
        self._latest.set(term)

    def result(self, is_inside: Lanes | None = None) -> Lanes:
        latest = self._latest.get()
        masked = latest if is_inside is None else select(is_inside, latest, self._neutral)
        return self.combine(self._earlier.get(), masked)


def build(formula: Formula, vector: Vector) -> Emitted:
    """Make the kernel of a formula's `Application`."""
    return Emitted(Application, lambda given: Emitter(formula, vector, given).emit())


class Emitter:
    """Writes a formula's instructions. It begins with the `uniform` values, which never vary."""

    def __init__(self, formula: Formula, vector: Vector, given: Application) -> None:
        operands, self.step, head, area = given
        self.formula, self.instructions, self.vector = formula, formula.instructions, vector
        self.builder = operands.builder
        self.zeros = vector.zeros(self.builder)
        self.bounds = (area.top, area.bottom), (area.left, area.right)
        origin = head.address - area.top * head.stride - area.left * vector.dtype.itemsize
        self.operands = {None: (origin, head.stride)} | {
            i.detail: tuple((operands + 16 * i.detail + offset).load(INT64) for offset in (0, 8))
            for i in self.instructions
            if i.op == "load" or i.op in WRITES
        }
        self.updated = {i.detail for i in self.instructions if i.op == "load" and all(i.varies)}
        self.head = formula.head
        self.kept = None if formula.outer else formula.worth_keeping(SERIES)
        self.is_kept = False
        self.uniform: Values = {}
        scalars = [
            i
            for i, stage in enumerate(formula.stages())
            if not (stage or any(self.instructions[i].varies) or self.instructions[i].op in WRITES)
        ]
        self.evaluate(scalars, self.uniform, [area.top], area.left)

    def emit(self) -> None:
        formula, (start, stop) = self.formula, self.bounds[self.formula.outer]
        sweep = self.sweep_down if formula.outer else self.sweep_across
        with loop(start, stop, self.vector.count) as base:
            values = dict(self.uniform)
            for jobs in formula.sweeps():
                self.evaluate(formula.outer_inputs(jobs), values, [base], base)
                values |= sweep(jobs, values, base)
            self.finish(values, base, self.vector.first(stop - base))

    def unscaled(self, job: int) -> tuple[int, list[Lanes]]:
        """Give a job's argument. A tally's loses its uniform factors, which can follow the sum."""
        op, (argument,), _, _ = self.instructions[job]
        factors = []
        while op == "tally" and self.instructions[argument].op == "multiply":
            rest, factor = self.instructions[argument].args
            if factor not in self.uniform:
                break
            argument = rest
            factors.append(self.uniform[factor])
        return argument, factors

    def address(self, i: int, row: Lanes, column: Lanes) -> Lanes:
        _, _, varies, operand = self.instructions[i]
        (base, stride), size = self.operands[operand], self.vector.dtype.itemsize
        if varies[1]:
            return (base + row * stride if varies[0] else base) + column * size
        return base + (row * size if varies[0] else self.step * stride)

    def evaluate(self, roots: Iterable[int], values: Values, rows: Rows, column: Lanes) -> None:
        """Add the roots, and whatever they need, to `values`."""
        for i in self.formula.needed(roots, lambda i: i not in values):
            if i in values:
                continue
            op, args, varies, detail = self.instructions[i]
            if op in ("load", "head", "index"):
                values[i] = joined([self.source(i, row, column) for row in rows])
            elif op == "scalar":
                dim, (row,) = int(varies[1]), rows
                n_valid = (
                    self.bounds[dim][1] - (row, column)[dim] if self.is_across(i) else row.like(1)
                )
                values[i] = self.call_scalar(detail, values[args[0]], n_valid)
            elif op == "constant":
                values[i] = joined([self.zeros] * len(rows)).like(float(detail))
            else:
                values[i] = FUNCTIONS[op](*(values[arg] for arg in args))

    def evaluate_keeping(self, roots: list[int], values: Values, rows: Rows, column: Lanes) -> None:
        """Evaluate. The first sweep to compute the `kept` value leaves it in the head's place."""
        if self.kept is None or self.head is None:
            self.evaluate(roots, values, rows, column)
            return
        places = [self.address(self.head, row, column) for row in rows]
        if self.is_kept:
            values[self.kept] = joined([place.load(self.vector.type) for place in places])
        self.evaluate(roots, values, rows, column)
        if self.kept in values and not self.is_kept:
            self.is_kept = True
            for place, value in zip(places, values[self.kept].parted(len(rows)), strict=True):
                place.store(value)

    def is_across(self, i: int) -> bool:
        """Tell whether a value's lanes differ: by column, or by row if the rows are outer."""
        varies = self.instructions[i].varies
        return varies[1] or (varies[0] and self.formula.outer == 0)

    def source(self, i: int, row: Lanes, column: Lanes) -> Lanes:
        """Load one vector of an operand, or number its rows or columns."""
        op, _, varies, _ = self.instructions[i]
        if op != "index":
            address = self.address(i, row, column)
            return (
                address.load(self.vector.type)
                if self.is_across(i)
                else self.vector.broadcast(address)
            )
        numbers = self.vector.counting_from(column if varies[1] else row)
        if not self.is_across(i):
            numbers = numbers.shuffle(numbers, [0] * self.vector.count)
        return self.zeros.with_number(numbers)

    def call_scalar(self, key: str, x: Lanes, n_valid: Lanes) -> Lanes:
        """Apply a user's function. It might never return from padding, so that is replaced."""
        address, first = self.stack(1), x.shuffle(x, [0] * self.vector.count)
        address.store(select(self.vector.first(n_valid), x, first))
        call(self.builder, scalar_symbol(key, self.vector.dtype), ir.VoidType(), [address.value])
        return address.load(self.vector.type)

    def rows_at_once(self, jobs: list[int]) -> int:
        """Take several rows where one would leave a core waiting: in a series, or a fold."""
        ops = [self.instructions[i].op for i in self.formula.needed(jobs, self.formula.is_inner)]
        if "scalar" in ops:
            return 1
        if self.formula.outer:
            return 4 if len(ops) <= _SHORT_SWEEP else 1
        return min(self.vector.count, 4) if self.formula.folds or SERIES & set(ops) else 1

    def new_totals(self, jobs: list[int], n_rows: int) -> dict[int, _Total]:
        ops, zeros = {i: self.instructions[i].op for i in jobs}, joined([self.zeros] * n_rows)
        return {i: _Total(op, zeros) for i, op in ops.items() if op != "store"}

    def visit(
        self,
        jobs: list[int],
        values: Values,
        totals: dict[int, _Total],
        rows: Rows,
        column: Lanes,
    ) -> None:
        """Do a sweep's jobs for one vector of some rows."""
        values = dict(values)
        arguments = [self.unscaled(i)[0] for i in jobs]
        self.evaluate_keeping(arguments, values, rows, column)
        for i, argument in zip(jobs, arguments, strict=True):
            if i in totals:
                totals[i].add(values[argument])
                continue
            for row, value in zip(rows, values[argument].parted(len(rows)), strict=True):
                if self.instructions[i].detail in self.updated:
                    self.address(i, row + _ROWS_AHEAD, column).prefetch(for_writing=True)
                self.address(i, row, column).store(value)

    def sweep_down(self, jobs: list[int], values: Values, column: Lanes) -> Values:
        """Go down a vector of columns, and return the folds' results."""
        (top, bottom), n = self.bounds[0], self.rows_at_once(jobs)
        totals = self.new_totals(jobs, 1)
        if n > 1:
            chains, known = (
                self.new_totals(jobs, n),
                {i: joined([x] * n) for i, x in values.items()},
            )
            with loop(top, bottom - (n - 1), n) as row:
                self.visit(jobs, known, chains, [row + j for j in range(n)], column)
            for i, total in totals.items():
                total.add(functools.reduce(total.combine, chains[i].result().parted(n)))
            top = bottom - ((bottom - top) & (n - 1))
        with loop(top, bottom) as row:
            self.visit(jobs, values, totals, [row], column)
        return {i: total.result() for i, total in totals.items()}

    def sweep_across(self, jobs: list[int], values: Values, top: Lanes) -> Values:
        """Go along each of a vector's worth of rows, and return the folds' results."""
        vector, (left, right), n = self.vector, self.bounds[1], self.rows_at_once(jobs)
        bottom = select(
            top + vector.count < self.bounds[0][1], top + vector.count, self.bounds[0][1]
        )
        per_row = [i for i in self.formula.outer_inputs(jobs) if i not in self.uniform]
        spilled = {i: self.stack(1) for i in per_row}
        for i, address in spilled.items():
            address.store(values[i])
        partial = {i: self.stack(vector.count) for i in jobs if self.instructions[i].op != "store"}
        is_inside = joined([vector.first(((right - left - 1) & (vector.count - 1)) + 1)] * n)

        with loop(top, bottom, n) as first:
            rows, totals = _rows_from(first, n, bottom), self.new_totals(jobs, n)
            known = {i: joined([value] * n) for i, value in self.uniform.items()}
            for i, at in spilled.items():
                known[i] = joined(
                    [vector.broadcast(at + (row - top) * vector.dtype.itemsize) for row in rows]
                )
            with loop(left, right, vector.count) as column:
                self.visit(jobs, known, totals, rows, column)
            for i, total in totals.items():
                for row, value in zip(rows, total.result(is_inside).parted(n), strict=True):
                    (partial[i] + (row - top) * vector.bytes).store(value)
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
        self.evaluate(self.formula.arguments(outer), values, [base], base)
        for i in self.formula.writes():
            op, args, _, operand = self.instructions[i]
            if op == "tally":
                value = values[args[0] if i in outer else i]
                for factor in [] if i in outer else self.unscaled(i)[1][::-1]:
                    value *= factor
                value = value.convert("fpext", ir.DoubleType())
                (address, stride), first = (
                    self.operands[operand],
                    self.bounds[1 - self.formula.outer][0],
                )
                address += base * 8 + first * stride
                address.store(address.load(value.type, mine) + value, mine)
            elif i in outer:
                self.address(i, base, base).store(values[args[0]], mine)

    def stack(self, n_vectors: int) -> Lanes:
        """Reserve room for some vectors, and return its address."""
        slot: Any = cgutils.alloca_once(self.builder, self.vector.type, n_vectors)
        return Lanes(self.builder, self.builder.ptrtoint(slot, INT64))


def _rows_from(first: Lanes, n: int, bottom: Lanes) -> Rows:
    """List `n` rows. Where too few are left, the last is computed again."""
    return [first, *(select(first + j < bottom, first + j, bottom - 1) for j in range(1, n))]
