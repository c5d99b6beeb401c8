"""The innermost loops of a product that skips the zeros of its left factor.

A tile is one row by a wide panel. It walks a bit mask of the row's terms that are not zero, in
their order, so its sums are the dense tiles' to the last bit.
"""

import functools

from llvmlite import ir

from nbmlp.backends.cpu.kernels.arguments import Copy, Marks, Skips
from nbmlp.backends.cpu.kernels.emitting import Emitted, dispatch
from nbmlp.backends.cpu.kernels.lanes import INT64, Lanes, Variable, Vector, loop, select
from nbmlp.backends.cpu.kernels.upcoming import Upcoming
from nbmlp.backends.cpu.records import MASK_BITS
from nbmlp.backends.cpu.target import CACHE_LINE


def build_skip(vector: Vector) -> Emitted:
    """Compute `Skips`, whose `b` is a packed panel: its rows follow each other without a gap."""
    widths = range(1, vector.target.instruction_set.row_vectors + 1)
    cases = {width: functools.partial(_rows, vector, width) for width in widths}
    return Emitted(Skips, lambda skips: dispatch(skips.tiles.n_vectors, cases, skips))


def _rows(vector: Vector, width: int, skips: Skips) -> None:
    t, builder = skips.tiles, skips.masks.builder
    zero, n_bytes = t.rows.like(0), width * vector.bytes
    offsets, lines = range(0, n_bytes, vector.bytes), range(0, n_bytes, CACHE_LINE)
    upcoming = Upcoming(t.step)
    with loop(zero, t.rows) as i:
        out, a = t.out.address + i * t.out.stride, t.a.address + i * t.a.row
        with builder.if_then((i < MASK_BITS).value):
            for line in lines:
                (t.ahead.address + i * t.ahead.stride + line).prefetch()
        with builder.if_then(t.wanted.address.differs(0).value):
            for line in lines:
                (t.wanted.address + i * t.wanted.stride + line).prefetch(for_writing=True)
        upcoming.fetch(2)
        sums = [Variable(vector.zeros(builder)) for _ in offsets]
        with builder.if_then(t.resume.differs(0).value):
            for total, offset in zip(sums, offsets, strict=True):
                total.set((out + offset).load(vector.type))
        mask = (skips.masks + i * 8).load(INT64) | skips.forced
        remaining = Variable(mask)
        with loop(zero, mask.call("ctpop")):
            bits = remaining.get()
            k = bits.call("cttz", bits.wrap(ir.IntType(1)(1)))
            remaining.set(bits & (bits - 1))
            left, right = vector.broadcast(a + k * t.a.term), (t.b.address + k * n_bytes).pinned()
            for total, offset in zip(sums, offsets, strict=True):
                total.set(left.call("fmuladd", (right + offset).load(vector.type), total.get()))
        for total, offset in zip(sums, offsets, strict=True):
            (out + offset).store(total.get())


def build_pack(vector: Vector) -> Emitted:
    """Make a `Copy` of whole vectors, and return whether any number in it is not finite.

    Zero times such a number is NaN, so a panel that has one takes every term.
    """

    def pack(copy: Copy) -> Lanes:
        zero, zeros = copy.rows.like(0), vector.zeros(copy.rows.builder)
        whole = (copy.columns - 1) & -vector.count
        rest, n_bytes = vector.first(copy.columns - whole), whole * vector.dtype.itemsize
        poison = Variable(zeros.bits())

        def move(row: Lanes, offset: Lanes) -> Lanes:
            values = (copy.source.address + row * copy.source.stride + offset).load(vector.type)
            (copy.target.address + row * copy.target.stride + offset).store(values)
            return values * 0

        with loop(zero, copy.rows) as row:
            with loop(zero, n_bytes, vector.bytes) as offset:
                poison.set(poison.get() | move(row, offset).bits())
            poison.set(poison.get() | select(rest, move(row, n_bytes), 0).bits())
        return zeros.with_bits(poison.get()).differs(0).as_word()

    return Emitted(Copy, pack)


def mask_at(vector: Vector, address: Lanes, n: Lanes) -> Lanes:
    """Mark which of the first `n` numbers at an address are not zero. It reads 64 of them."""
    is_term = address.load(ir.VectorType(vector.element, MASK_BITS)).differs(0).as_word()
    return is_term & (n.like(-1) >> (MASK_BITS - select(n < MASK_BITS, n, MASK_BITS)))


def build_mark(vector: Vector) -> Emitted:
    """Make the `Marks` of a factor whose terms, or else whose rows, lie side by side."""

    def mark(marks: Marks) -> None:
        is_across = marks.a.term.equals(vector.dtype.itemsize)
        with is_across.builder.if_else(is_across.value) as (across, down):
            with across:
                _mark_across(vector, marks)
            with down:
                _mark_down(vector, marks)

    return Emitted(Marks, mark)


def _mark_across(vector: Vector, marks: Marks) -> None:
    masks, a, rows, depth = marks
    with loop(rows.like(0), rows) as i, loop(rows.like(0), depth, MASK_BITS) as k:
        mask = mask_at(vector, a.address + i * a.row + k * vector.dtype.itemsize, depth - k)
        (masks.address + k // MASK_BITS * masks.stride + i * 8).store(mask)


def _mark_down(vector: Vector, marks: Marks) -> None:
    """Take a cache line's worth of rows at a time, and shift each term's bit into its lane."""
    masks, a, rows, depth = marks
    zero, size = rows.like(0), vector.dtype.itemsize
    numbers, lane_bits = ir.VectorType(vector.element, CACHE_LINE // size), 8 * size
    with loop(zero, depth, MASK_BITS) as first, loop(zero, rows, numbers.count) as i:
        words = zero.splat(numbers.count)
        for shift in range(0, MASK_BITS, lane_bits):
            start = first + shift
            n_terms = select(depth - start < lane_bits, depth - start, lane_bits)
            bits = Variable(zero.wrap(ir.Constant(numbers, None)).bits())
            with loop(zero, n_terms, unroll=2) as k:
                address = a.address + i * size + (start + n_terms - 1 - k) * a.term
                (address + 2 * CACHE_LINE).prefetch()
                minus_one = address.load(numbers).differs(0).convert("sext", ir.IntType(lane_bits))
                bits.set(bits.get() + bits.get() - minus_one)
            words |= bits.get().convert("zext", INT64) << shift
        (masks.address + first // MASK_BITS * masks.stride + i * 8).store(words)
