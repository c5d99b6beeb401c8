"""Explicit vector code, written with Python's operators inside Numba intrinsics.

LLVM's auto-vectoriser stays at 256 bits on Intel and never vectorises `exp`, so kernels name
their vectors themselves. No fast-math flag is set: every result is reproducible, and NaN spreads.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from nbmlp.backends.cpu.target import Target

INT32, INT64 = ir.IntType(32), ir.IntType(64)


def _element(kind: Any) -> Any:
    return kind.element if isinstance(kind, ir.VectorType) else kind


def _suffix(kind: Any) -> str:
    prefix = f"v{kind.count}" if isinstance(kind, ir.VectorType) else ""
    return prefix + _element(kind).intrinsic_name


def _arithmetic(
    on_floats: str, on_integers: str, reflected: bool = False
) -> Callable[..., "Lanes"]:
    def method(self: "Lanes", other: Any) -> "Lanes":
        a, b = (self.like(other), self) if reflected else (self, self.like(other))
        emit = getattr(self.builder, on_floats if self.is_float else on_integers)
        return self.wrap(emit(a.value, b.value))

    return method


def _comparison(sign: str) -> Callable[..., "Lanes"]:
    def method(self: "Lanes", other: Any) -> "Lanes":
        on_floats = self.builder.fcmp_unordered if sign == "!=" else self.builder.fcmp_ordered
        compare = on_floats if self.is_float else self.builder.icmp_signed
        return self.wrap(compare(sign, self.value, self.like(other).value))

    return method


class Lanes:
    """An LLVM vector or scalar. Each operator on it emits one instruction."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value, self.type = builder, value, value.type

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __sub__, __rsub__ = _arithmetic("fsub", "sub"), _arithmetic("fsub", "sub", reflected=True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv", ""), _arithmetic("fdiv", "", reflected=True)
    __and__, __or__, __xor__ = (
        _arithmetic("", "and_"),
        _arithmetic("", "or_"),
        _arithmetic("", "xor"),
    )
    __floordiv__ = _arithmetic("", "udiv")
    __lshift__, __rshift__ = _arithmetic("", "shl"), _arithmetic("", "lshr")
    __lt__, __le__ = _comparison("<"), _comparison("<=")
    __gt__, __ge__ = _comparison(">"), _comparison(">=")
    equals, differs = _comparison("=="), _comparison("!=")

    def __neg__(self) -> "Lanes":
        return self.wrap(self.builder.fneg(self.value))

    def __abs__(self) -> "Lanes":
        return self.call("fabs")

    @property
    def is_float(self) -> bool:
        return not isinstance(_element(self.type), ir.IntType)

    @property
    def info(self) -> "np.finfo[Any]":  # NumPy before 2.2 cannot subscript it
        return np.finfo(np.float32 if _element(self.type) == ir.FloatType() else np.float64)

    def wrap(self, value: Any) -> "Lanes":
        return Lanes(self.builder, value)

    def like(self, other: Any) -> "Lanes":
        """Make a number a constant of this value's type, so that it never widens a float32."""
        if isinstance(other, Lanes):
            return other
        with np.errstate(over="ignore"):
            number = float(self.info.dtype.type(other)) if self.is_float else int(other)
        vector = isinstance(self.type, ir.VectorType)
        return self.wrap(ir.Constant(self.type, [number] * self.type.count if vector else number))

    def call(self, name: str, *others: Any) -> "Lanes":
        """Call the LLVM intrinsic whose arguments and result all have this value's type."""
        values = [self.value, *(self.like(other).value for other in others)]
        return self.wrap(call(self.builder, f"llvm.{name}.{_suffix(self.type)}", self.type, values))

    def convert(self, how: str, element: Any) -> "Lanes":
        """Apply one of the builder's casts, such as ``sitofp``, to each lane."""
        vector = isinstance(self.type, ir.VectorType)
        kind = ir.VectorType(element, self.type.count) if vector else element
        return self.wrap(getattr(self.builder, how)(self.value, kind))

    def bits(self) -> "Lanes":
        return self.convert("bitcast", ir.IntType(self.info.bits))

    def as_word(self) -> "Lanes":
        """Pack truth values into the low bits of a 64-bit integer."""
        bits = self.builder.bitcast(self.value, ir.IntType(self.type.count))
        return self.wrap(self.builder.zext(bits, INT64))

    def pinned(self) -> "Lanes":
        """Hold an address in one register. Intel splits a multiply-add whose address has two."""
        kind = ir.FunctionType(self.type, [self.type])
        return self.wrap(self.builder.asm(kind, "", "=r,0", [self.value], side_effect=False))

    def with_bits(self, bits: "Lanes") -> "Lanes":
        return self.wrap(self.builder.bitcast(bits.value, self.type))

    def with_number(self, integers: "Lanes") -> "Lanes":
        """Convert integers or truth values to this value's type."""
        is_mask = _element(integers.type).width == 1
        return integers.convert("uitofp" if is_mask else "sitofp", _element(self.type))

    def shuffle(self, other: "Lanes", order: Sequence[int]) -> "Lanes":
        mask = ir.Constant(ir.VectorType(INT32, len(order)), list(order))
        return self.wrap(self.builder.shuffle_vector(self.value, other.value, mask))

    def parted(self, n: int) -> list["Lanes"]:
        """Cut a vector into `n` equal ones."""
        count = self.type.count // n
        return [self.shuffle(self, range(j * count, (j + 1) * count)) for j in range(n)]

    def splat(self, count: int) -> "Lanes":
        empty = ir.Constant(ir.VectorType(self.type, count), None)
        first = self.wrap(self.builder.insert_element(empty, self.value, INT32(0)))
        return first.shuffle(first, [0] * count)

    def load(self, kind: Any, mask: "Lanes | None" = None) -> "Lanes":
        """Read from the address that this value holds. Lanes that are masked off are zero."""
        pointer = self.builder.inttoptr(self.value, kind.as_pointer())
        if mask is None:
            return self.wrap(self.builder.load(pointer, align=4))
        args = [pointer, INT32(4), mask.value, ir.Constant(kind, None)]
        return self.wrap(call(self.builder, f"llvm.masked.load.{_suffix(kind)}.p0", kind, args))

    def store(self, value: "Lanes", mask: "Lanes | None" = None) -> None:
        """Write to the address that this value holds."""
        pointer = self.builder.inttoptr(self.value, value.type.as_pointer())
        if mask is None:
            self.builder.store(value.value, pointer, align=4)
        else:
            name = f"llvm.masked.store.{_suffix(value.type)}.p0"
            call(self.builder, name, ir.VoidType(), [value.value, pointer, INT32(4), mask.value])

    def prefetch(self, for_writing: bool = False) -> None:
        """Ask for the cache line at this address. This cannot fault."""
        pointer = self.builder.inttoptr(self.value, INT32.as_pointer())
        args = [pointer, INT32(int(for_writing)), INT32(3), INT32(1)]
        call(self.builder, "llvm.prefetch.p0", ir.VoidType(), args)


class Variable:
    """A value that changes in a loop or a branch. LLVM keeps it in a register."""

    def __init__(self, initial: Lanes) -> None:
        self._builder = initial.builder
        self.pointer = cgutils.alloca_once(self._builder, initial.type)
        self.set(initial)

    def get(self) -> Lanes:
        return Lanes(self._builder, self._builder.load(self.pointer))

    def set(self, value: Lanes) -> None:
        self._builder.store(value.value, self.pointer)


@dataclass(frozen=True)
class Vector:
    """The vector of one dtype on one target."""

    dtype: np.dtype[Any]
    target: Target

    @property
    def bytes(self) -> int:
        return self.target.instruction_set.vector_bytes

    @property
    def count(self) -> int:
        return self.bytes // self.dtype.itemsize

    @property
    def element(self) -> Any:
        return ir.FloatType() if self.dtype == np.float32 else ir.DoubleType()

    @property
    def type(self) -> Any:
        return ir.VectorType(self.element, self.count)

    def zeros(self, builder: Any) -> Lanes:
        return Lanes(builder, ir.Constant(self.type, None))

    def broadcast(self, address: Lanes) -> Lanes:
        """Load one number into every lane."""
        return address.load(self.element).splat(self.count)

    def counting_from(self, first: Lanes) -> Lanes:
        """The 32-bit integers ``first``, ``first + 1``, and so on."""
        offsets = ir.Constant(ir.VectorType(INT32, self.count), list(range(self.count)))
        return first.convert("trunc", INT32).splat(self.count) + first.wrap(offsets)

    def first(self, n: Lanes) -> Lanes:
        """A mask of the first `n` lanes."""
        return self.counting_from(n.like(0)) < n.convert("trunc", INT32).splat(self.count)


def call(builder: Any, name: str, result: Any, args: Sequence[Any]) -> Any:
    """Call an external function or an LLVM intrinsic by name."""
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def joined(vectors: Sequence[Lanes]) -> Lanes:
    """Join a power of two of vectors into one."""
    if len(vectors) == 1:
        return vectors[0]
    first, second = joined(vectors[: len(vectors) // 2]), joined(vectors[len(vectors) // 2 :])
    return first.shuffle(second, range(2 * first.type.count))


def select(mask: Lanes, a: Any, b: Any) -> Lanes:
    """Choose lane by lane. One of `a` and `b` may be a plain number."""
    typed = a if isinstance(a, Lanes) else b
    return mask.wrap(mask.builder.select(mask.value, typed.like(a).value, typed.like(b).value))


@contextlib.contextmanager
def loop(start: Lanes, stop: Lanes, step: int = 1, unroll: int = 1) -> Iterator[Lanes]:
    """Emit ``for index in range(start, stop, step)``, unrolled exactly `unroll` times."""
    builder, module = start.builder, start.builder.module
    body, end = builder.append_basic_block("body"), builder.append_basic_block("end")
    index = Variable(start)
    builder.cbranch((start < stop).value, body, end)
    builder.position_at_end(body)
    yield (current := index.get())
    index.set(following := current + step)
    branch = builder.cbranch((following < stop).value, body, end)
    # A loop's metadata must name itself first, for which llvmlite has no constructor.
    hints = ir.MDValue(module, [], name=str(len(module.metadata)))
    hints.operands = (
        hints,
        module.add_metadata(["llvm.loop.unroll.count", INT32(unroll)]),
        module.add_metadata(["llvm.loop.isvectorized", INT32(1)]),
    )
    branch.set_metadata("llvm.loop", hints)
    builder.position_at_end(end)


def vector_code(emit: Callable[..., Lanes | None], returns: bool = False) -> Any:
    """Make a Numba intrinsic of ``emit(*integers)``. They arrive as `Lanes`, with tuples spread."""

    @intrinsic
    def typed(context: Any, *arguments: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            result = emit(*_flattened(context, builder, args[0], signature.args[0]))
            return result.value if result else context.get_dummy_value()

        result = types.int64 if returns else types.void
        return result(types.StarArgTuple.from_types(arguments)), generate

    return typed


def _flattened(context: Any, builder: Any, value: Any, kind: Any) -> Iterator[Lanes]:
    if isinstance(kind, types.BaseTuple):
        for item, item_kind in zip(cgutils.unpack_tuple(builder, value), kind, strict=True):
            yield from _flattened(context, builder, item, item_kind)
    else:
        yield Lanes(builder, context.cast(builder, value, kind, types.int64))
