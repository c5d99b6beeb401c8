"""Kernels that are vector code throughout. They go straight to LLVM, and so compile quickly."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from llvmlite import ir

from nbmlp.backends.cpu.kernels.lanes import INT64, Lanes


class Emitted(NamedTuple):
    """A kernel that takes one of the tuples in `arguments`, and may return an integer."""

    arguments: Any
    emit: Callable[[Any], Lanes | None]

    def define(self, module: Any, name: str) -> Any:
        """Add the kernel to an LLVM module, as a function."""
        kind = ir.FunctionType(INT64, [INT64] * _count(self.arguments))
        function = ir.Function(module, kind, name)
        builder = ir.IRBuilder(function.append_basic_block())
        result = self.emit(_gather(self.arguments, (Lanes(builder, arg) for arg in function.args)))
        builder.ret(result.value if result else INT64(0))
        return function


def dispatch(choice: Lanes, cases: Mapping[int, Callable[[Any], None]], given: Any) -> None:
    """Emit the case that `choice` names, on the arguments that the kernel was `given`.

    A function for each keeps LLVM from spilling one case's registers to hold another's.
    """
    builder, module = choice.builder, choice.builder.module
    end = builder.append_basic_block()
    switch = builder.switch(choice.value, end)
    for number, emit in cases.items():
        function = Emitted(type(given), emit).define(module, module.get_unique_name("case"))
        function.linkage = "internal"
        function.attributes.add("noinline")
        switch.add_case(INT64(number), block := builder.append_basic_block())
        builder.position_at_end(block)
        builder.call(function, builder.function.args, tail=True)
        builder.branch(end)
    builder.position_at_end(end)


def _count(kind: Any) -> int:
    return 1 if kind is Any else sum(map(_count, kind.__annotations__.values()))


def _gather(kind: Any, words: Iterator[Lanes]) -> Any:
    """Undo the spreading of nested tuples."""
    if kind is Any:
        return next(words)
    return kind(*(_gather(field, words) for field in kind.__annotations__.values()))
