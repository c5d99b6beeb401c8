"""The device function of a formula, generated as Python source.

A group of threads shares one index of the outer axis, and strides along the inner one. The stages
are the CPU's: a sweep for each round of folds, and stores only in the last.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nbmlp.backends.cuda.kernels.dialect import Dialect, Function
from nbmlp.graph.formulas import Formula
from nbmlp.graph.operations import DRAW_BITS, mix
from nbmlp.graph.scalars import scalars_in

# `group` is (outer, is_active, start, stop, n_members, first_peer, peer_stride, n_peers): this
# thread takes range(start, stop, n_members), and the one with start == 0 writes for the group.
_PARAMETERS = "words, operands, step, head, scratch, group"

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


def source(formula: Formula) -> str:
    """Write the function, which returns what this thread adds to the tally."""
    writer, lines = _Writer(formula), ["total = 0.0"]
    lines.append(
        "outer, is_active, start, stop, n_members, first_peer, peer_stride, n_peers = group"
    )
    lines.append("column = outer" if formula.outer else "row = outer")
    for jobs in formula.sweeps():
        lines += writer.sweep(jobs)
    if outer := formula.outer_writes():
        # A store must wait until the whole group has read what it replaces.
        lines += ["sync()"] * formula.folds + ["if is_active and start == 0:"]
        lines += _indented(writer.values(formula.arguments(outer)) + writer.writes(outer))
    return "\n".join([f"def formula({_PARAMETERS}):", *_indented([*lines, "return total"])])


def _indented(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]


class _Writer:
    def __init__(self, formula: Formula) -> None:
        self.formula, self.instructions = formula, formula.instructions
        self.known: set[int] = set()

    def element(self, i: int) -> str:
        _, _, (has_rows, has_columns), operand = self.instructions[i]
        address, stride = (f"words[operands + {2 * int(operand) + n}]" for n in (0, 1))
        if has_rows:
            return f"reals_at({address} + row * {stride})[{'column' if has_columns else 0}]"
        return (
            f"reals_at({address})[column]"
            if has_columns
            else f"reals_at({address} + step * {stride})[0]"
        )

    def expression(self, i: int) -> str:
        op, args, varies, detail = self.instructions[i]
        if op == "load":
            return self.element(i) + ("" if self.formula.is_inner(i) else " if is_active else zero")
        if op == "constant":
            return f"real({float(detail)!r})"
        if op == "scalar":
            return f"real(scalar{int(detail, 16)}(v{args[0]}))"
        if op in ("head", "index"):
            return "head" if op == "head" else f"real({'column' if varies[1] else 'row'})"
        names = [f"v{arg}" for arg in args]
        return (
            _EXPRESSIONS[op].format(*names) if op in _EXPRESSIONS else f"{op}({', '.join(names)})"
        )

    def values(self, roots: Sequence[int]) -> list[str]:
        """Compute the roots, and whatever they need that is not known."""
        needed = self.formula.needed(roots, lambda i: i not in self.known)
        return [f"v{i} = {self.expression(i)}" for i in needed if i not in self.known]

    def writes(self, jobs: Sequence[int]) -> list[str]:
        lines = []
        for i, argument in zip(jobs, self.formula.arguments(jobs), strict=True):
            op, value = self.instructions[i].op, f"v{argument}"
            if op in _FOLDS:
                lines.append(f"v{i} = " + _EXPRESSIONS[_FOLDS[op][0]].format(f"v{i}", value))
            else:
                lines.append(
                    f"total += float({value})" if op == "tally" else f"{self.element(i)} = {value}"
                )
        return lines

    def sweep(self, jobs: Sequence[int]) -> list[str]:
        formula = self.formula
        outer = formula.outer_inputs(jobs)
        lines = self.values(outer)
        self.known.update(formula.needed(outer, lambda i: i not in self.known))
        folds = {i: _FOLDS[op] for i in jobs if (op := self.instructions[i].op) in _FOLDS}
        lines += [f"v{i} = {neutral}" for i, (_, neutral) in folds.items()]
        lines.append(
            f"for {'row' if formula.outer else 'column'} in range(start, stop, n_members):"
        )
        lines += _indented(self.values(formula.arguments(jobs)) + self.writes(jobs))
        for i, (
            combine,
            neutral,
        ) in folds.items():  # every member folds the group's partial results
            lines += [f"scratch[thread()] = v{i}", "sync()", f"v{i} = {neutral}"]
            lines += [
                "for peer in range(n_peers):",
                "    other = scratch[first_peer + peer * peer_stride]",
            ]
            lines += [f"    v{i} = " + _EXPRESSIONS[combine].format(f"v{i}", "other"), "sync()"]
        self.known.update(folds)
        return lines


def build_dispatch(dialect: Dialect, with_head: bool) -> Function:
    """Make ``apply(number, *arguments)``, for the recipe's formulas with a product or without."""
    names = _vocabulary(dialect)
    lines = [f"def formula(number, {_PARAMETERS}):"]
    for number, formula in enumerate(dialect.recipe.formulas):
        if any(instruction.op == "head" for instruction in formula.instructions) == with_head:
            names |= {f"scalar{int(k, 16)}": dialect.jit(f) for k, f in scalars_in(formula).items()}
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


def _vocabulary(dialect: Dialect) -> dict[str, Any]:
    real, jit = dialect.real, dialect.jit
    mixed, scale = jit(mix), 2.0**-DRAW_BITS

    @jit
    def draw(seed: float, step: float, stream: float, row: float, column: float) -> float:
        state = mixed(mixed(mixed(0, int(seed)), int(step)), int(stream))
        state = mixed(mixed(state, int(row)), int(column))
        return (real(state >> (32 - DRAW_BITS)) + real(0.5)) * real(scale)

    number = np.dtype(dialect.recipe.dtype).type
    constants = {"zero": number(0), "one": number(1), "inf": math.inf, "nan": math.nan}
    calls = {"draw": draw, "real": real, "sync": dialect.sync, "thread": dialect.thread}
    return {**dialect.library, **constants, **calls, "reals_at": dialect.pointer(number)}
