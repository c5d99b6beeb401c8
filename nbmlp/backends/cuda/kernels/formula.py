"""The device function of a formula, generated as Python source.

A block covers a box of the matrix, with its threads in rows of ``2**width_bits``. A thread keeps
one index of the outer axis while it strides along the inner one. The sweeps are the CPU's: one for
each round of folds, and stores only in the last.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nbmlp.backends.cuda import records as r
from nbmlp.backends.cuda.kernels.dialect import Dialect, Function
from nbmlp.graph.formulas import Formula
from nbmlp.graph.operations import DRAW_BITS, mix
from nbmlp.graph.rebuilding import rebuilt
from nbmlp.graph.scalars import scalars_in

# `box` is (top, bottom, left, right). After a product, `scratch` holds the box's partial sums, and
# `partials` is their number and the distance between them.
_PARAMETERS = "words, operands, step, scratch, box, width_bits, partials"

_EXPRESSIONS = {
    "add": "{} + {}",
    "subtract": "{} - {}",
    "negative": "-{}",
    "chain": "multiply({0}, {1}) if ({0} != zero) & ({1} != zero) else zero",
    "divide": "{} / {}",
    "maximum": "{1} if ({1} > {0}) | ({1} != {1}) else {0}",
    "minimum": "{1} if ({1} < {0}) | ({1} != {1}) else {0}",
    "where": "{1} if {0} != zero else {2}",
    "square": "multiply({0}, {0})",
    "expit": "one / (one + exp(-{}))",
    "logaddexp": "({1} if {1} > {0} else {0})"
    " + log1p(exp(zero if {0} == {1} else -absolute({0} - {1})))",
    "sign": "one if {0} > zero else -one if {0} < zero else {0}",
    "greater": "one if {} > {} else zero",
    "greater_equal": "one if {} >= {} else zero",
    "equal": "one if {} == {} else zero",
    "not_equal": "one if {} != {} else zero",
}
_FOLDS = {"sum": ("add", "zero"), "max": ("maximum", "-real(inf)")}


# Threads that fold together go round the outer loop together, for as long as their `leader` does.
_TEMPLATE = """
def formula({parameters}):
    top, bottom, left, right = box
    width, height = 1 << width_bits, threads >> width_bits
    x, y = thread() & (width - 1), thread() >> width_bits
    start, stop, gap = {inner_range}
    {outer}, end, outer_gap = {outer_range}
    leader = {leader}
    total = 0.0
    while leader < end:
        is_active = {outer} < end
{body}
        {outer} += outer_gap
        leader += outer_gap
    return total
"""
_RANGES = "top + y, bottom, height", "left + x, right, width"
_AXES = "row", "column"


def source(formula: Formula) -> str:
    """Write the function, which returns what this thread adds to the tally."""
    if formula.is_elementwise:  # then a warp's loads are contiguous
        formula = formula._replace(outer=1)
    writer, outer = _Writer(formula), formula.outer
    # These loads come first, so that their latencies overlap, and before any store replaces them.
    body = writer.learn(writer.loads(range(len(formula.instructions)), are_inner=False))
    for jobs in formula.sweeps():
        body += writer.sweep(jobs)
    if writes := formula.outer_writes():
        body.append("if is_active and start == 0:")
        body += _indented(writer.values(formula.arguments(writes)) + writer.writes(writes))
    return _TEMPLATE.format(
        parameters=_PARAMETERS,
        outer=_AXES[outer],
        outer_range=_RANGES[outer],
        inner_range=_RANGES[1 - outer],
        leader=_leader(formula),
        body="\n".join(_indented(_indented(body))),
    )


def _leader(formula: Formula) -> str:
    if not formula.folds:
        return f"{_AXES[formula.outer]} if start < stop else end"
    # The first thread of a block, or of a warp.
    return "left" if formula.outer else "top + ((thread() & -lanes) >> width_bits)"


def _indented(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]


class _Writer:
    """Writes the lines in which value `i` of a formula is called ``v{i}``."""

    def __init__(self, formula: Formula) -> None:
        self.formula, self.instructions = formula, formula.instructions
        self.inner = _AXES[1 - formula.outer]
        self.n_ahead = r.look_ahead(formula)
        self.known: set[int] = set()

    def loads(self, among: Sequence[int], are_inner: bool) -> list[int]:
        loads = [i for i in among if self.instructions[i].op == "load"]
        return [i for i in loads if self.formula.is_inner(i) == are_inner]

    def place(self, i: int) -> str:
        _, _, (has_rows, _), operand = self.instructions[i]
        step = "step" if has_rows else "index(0)"  # only a batch's rows move in odd steps
        return f"place(words, operands + {r.PLACE * int(operand)}, {step})"

    def element(self, i: int, place: str, inner: str = "") -> str:
        """Refer to the element of a load or a store, at another `inner` index if one is given."""
        has_rows, has_columns = self.instructions[i].varies
        row, column = (inner if inner and axis == self.inner else axis for axis in _AXES)
        if has_rows:
            return f"row_of({place}, {row})[{column if has_columns else 0}]"
        return f"reals_at({place}[0])[{column}]" if has_columns else f"row_of({place}, step)[0]"

    def expression(self, i: int) -> str:
        op, args, varies, detail = self.instructions[i]
        if op == "load" and self.formula.is_inner(i):
            return f"ahead{i}[0]"
        if op == "load":
            guard = " if is_active else zero" if self.formula.folds and any(varies) else ""
            return self.element(i, self.place(i)) + guard
        if op == "constant":
            return f"real({float(detail)!r})"
        if op == "scalar":
            return f"real(scalar{int(detail, 16)}(v{args[0]}))"
        if op == "head":
            return "add_partials(scratch, ((row - top) << width_bits) + x, partials)"
        if op == "index":
            return f"real({_AXES[varies[1]]})"
        names = [f"v{arg}" for arg in args]
        return (
            _EXPRESSIONS[op].format(*names) if op in _EXPRESSIONS else f"{op}({', '.join(names)})"
        )

    def missing(self, roots: Sequence[int]) -> list[int]:
        """List the roots, and whatever they need, that are not known."""
        needed = self.formula.needed(roots, lambda i: i not in self.known)
        return [i for i in needed if i not in self.known]

    def values(self, roots: Sequence[int]) -> list[str]:
        return [f"v{i} = {self.expression(i)}" for i in self.missing(roots)]

    def learn(self, roots: Sequence[int]) -> list[str]:
        """Compute values that stay the same along the inner axis, and keep them."""
        lines = self.values(roots)
        self.known.update(self.missing(roots))
        return lines

    def writes(self, jobs: Sequence[int]) -> list[str]:
        lines = []
        for i, argument in zip(jobs, self.formula.arguments(jobs), strict=True):
            op, value = self.instructions[i].op, f"v{argument}"
            if op in _FOLDS:
                lines.append(f"v{i} = " + _EXPRESSIONS[_FOLDS[op][0]].format(f"v{i}", value))
            elif op == "tally":
                lines.append(f"total += float({value})")
            else:
                place = f"place{i}" if self.formula.is_inner(i) else self.place(i)
                lines.append(f"{self.element(i, place)} = {value}")
        return lines

    def read_ahead(self, i: int) -> str:
        """Load this thread's next few elements at once. A store would hold up each later load."""
        positions = [f"{self.inner} + {n} * gap" for n in range(1, self.n_ahead)]
        later = [f"{self.element(i, f'place{i}', p)} if {p} < stop else zero" for p in positions]
        return f"ahead{i} = {self.element(i, f'place{i}')}, {', '.join(later)}"

    def sweep(self, jobs: Sequence[int]) -> list[str]:
        formula, inner = self.formula, self.inner
        lines = self.learn(formula.outer_inputs(jobs))
        loads = self.loads(self.missing(formula.arguments(jobs)), are_inner=True)
        stores = [i for i in jobs if self.instructions[i].op == "store"]
        folds = {i: op for i in jobs if (op := self.instructions[i].op) in _FOLDS}
        element = [
            *self.values(formula.arguments(jobs)),
            *self.writes(jobs),
            *(f"ahead{i} = rotate(ahead{i})" for i in loads),
            f"{inner} += gap",
        ]
        lines += [f"place{i} = {self.place(i)}" for i in loads + stores]
        lines += [f"v{i} = {_FOLDS[op][1]}" for i, op in folds.items()]
        lines += [f"{inner} = start if is_active else stop", f"while {inner} < stop:"]
        lines += _indented(
            [
                *map(self.read_ahead, loads),
                f"for _ in range({self.n_ahead}):",
                *_indented([*element, f"if {inner} >= stop:", "    break"]),
            ]
        )
        lines += [f"v{i} = {op}_of_{inner}s(v{i}, width, scratch)" for i, op in folds.items()]
        self.known.update(folds)
        return lines


def build_dispatch(dialect: Dialect, with_head: bool) -> Function:
    """Make ``apply(number, *arguments)``, for the recipe's formulas with a product or without."""
    names = _vocabulary(dialect)
    lines = [f"def formula(number, {_PARAMETERS}):"]
    for number, formula in enumerate(dialect.recipe.formulas):
        if any(instruction.op == "head" for instruction in formula.instructions) == with_head:
            for key, scalar in scalars_in(formula).items():
                names[f"scalar{int(key, 16)}"] = dialect.jit(rebuilt(scalar))
            names[f"formula{number}"] = _define(dialect, source(formula), names)
            lines += [
                f"    if number == {number}:",
                f"        return formula{number}({_PARAMETERS})",
            ]
    return _define(dialect, "\n".join([*lines, "    return 0.0"]), names)


def _define(dialect: Dialect, text: str, names: dict[str, Any]) -> Function:
    namespace = {**names, "__name__": __name__}
    exec(text, namespace)  # it is made of this module's own words, and numbers
    return dialect.jit(namespace["formula"])


def _build_folds(dialect: Dialect, op: str) -> dict[str, Function]:
    """Make the functions that fold the values of the threads in one row, or in one column."""
    lanes, warps = dialect.recipe.geometry
    thread, shuffle, sync = dialect.thread, dialect.shuffle, dialect.sync
    text = "def formula(a, b): return " + _EXPRESSIONS[_FOLDS[op][0]].format("a", "b")
    combine = _define(dialect, text, {})

    @dialect.jit
    def of_columns(value: float, width: int, scratch: Any) -> float:
        offset = width >> 1
        while offset > 0:
            value = combine(value, shuffle(value, offset))
            offset >>= 1
        return value

    @dialect.jit
    def of_rows(value: float, width: int, scratch: Any) -> float:
        offset = width
        while offset < lanes:
            value = combine(value, shuffle(value, offset))
            offset <<= 1
        scratch[thread()] = value
        sync()
        lane = thread() & (lanes - 1)
        value = scratch[lane]
        for warp in range(1, warps):
            value = combine(value, scratch[lane + warp * lanes])
        sync()
        return value

    return {f"{op}_of_columns": of_columns, f"{op}_of_rows": of_rows}


def _vocabulary(dialect: Dialect) -> dict[str, Any]:
    real, jit, index, geometry = dialect.real, dialect.jit, dialect.index, dialect.recipe.geometry
    mixed, scale = jit(mix), 2.0**-DRAW_BITS
    number = np.dtype(dialect.recipe.dtype).type

    @jit
    def draw(seed: float, step: float, stream: float, row: float, column: float) -> float:
        state = mixed(mixed(mixed(0, int(seed)), int(step)), int(stream))
        state = mixed(mixed(state, int(row)), int(column))
        return (real(state >> (32 - DRAW_BITS)) + real(0.5)) * real(scale)

    @jit
    def add_partials(scratch: Any, at: int, partials: tuple[int, int]) -> float:
        total, n = scratch[at], index(1)
        while n < partials[0]:
            total += scratch[at + n * partials[1]]
            n += 1
        return total

    constants = {"zero": number(0), "one": number(1), "inf": math.inf, "nan": math.nan}
    constants |= {"threads": geometry.threads, "lanes": geometry.lanes}
    calls = {
        name: getattr(dialect, name) for name in ("real", "index", "thread", "place", "row_of")
    }
    calls |= {"draw": draw, "add_partials": add_partials, "reals_at": dialect.pointer(number)}
    calls["rotate"] = jit(lambda values: values[1:] + values[:1])
    for op in _FOLDS:
        calls |= _build_folds(dialect, op)
    return {**dialect.library, **constants, **calls}
