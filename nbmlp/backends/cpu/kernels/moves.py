"""Heads that move numbers without a product.

Like every head, each takes a CALL, a STEP, and the rows ``start:stop`` of the result to overwrite.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from nbmlp.backends.cpu.kernels.lanes import Vector
from nbmlp.backends.cpu.kernels.memory import (
    call_at,
    call_kernel,
    int64_at,
    length,
    pointer_to,
    prefetch,
    row_copier,
    step_at,
    subroutine,
    table_at,
)
from nbmlp.backends.cpu.target import CACHE_LINE
from nbmlp.graph.operations import row_number

Head = Callable[[int, int, int, int], None]

_LINES_AHEAD = 48  # about as many cache misses as a core can wait for at once


def build_batch(vector: Vector) -> Head:
    """``out[i] = table[samples[i]]``, for the dense table `a`.

    With `variant`, it lists the next batch's rows in the STEP's `upcoming`, for products to fetch.
    """
    copy, size = row_copier(vector), vector.dtype.itemsize

    def batch(call_address: int, step_address: int, start: int, stop: int) -> None:
        call, step = call_at(call_address), step_at(step_address)
        table, samples = table_at(call.a), int64_at(step.samples)
        data, stride, columns = table.data, table.stride, call.columns
        if table.convert:
            for row in range(start, stop):
                target, source = call.out + row * call.out_stride, data + samples[row] * stride
                call_kernel(table.convert, target, source, columns, table.column_stride)
            return
        ahead = 1 + _LINES_AHEAD * CACHE_LINE // (columns * size + CACHE_LINE)
        if call.variant:
            step.upcoming = step.samples + 8 * (step.size + start)
            step.upcoming_end = step.samples + 8 * min(step.size + stop, step.remaining)
            step.fetched = 0
            step.table, step.table_stride, step.row_bytes = data, stride, columns * size
        for row in range(start - ahead, stop):
            if row + ahead < stop:
                later = data + samples[row + ahead] * stride
                line = later & -CACHE_LINE
                while line < later + columns * size:
                    prefetch(line)
                    line += CACHE_LINE
            if row >= start:
                copy(call.out + row * call.out_stride, data + samples[row] * stride, columns)

    return batch


@subroutine
def _half(bits: int) -> float:
    """Read a finite float16, a type that Numba lacks."""
    exponent, fraction = (bits >> 10) & 31, bits & 1023
    steps = (fraction + 1024) << (exponent - 1) if exponent else fraction
    return steps * (-(2.0**-24) if bits < 0 else 2.0**-24)


def build_convert(stored: np.dtype[Any], vector: Vector) -> Head:
    """``target[:n] = source[:n]``, where `source` is of type `stored` and has a `stride`."""
    is_half = stored == np.float16
    numbers_at = pointer_to(vector.dtype)
    stored_at = pointer_to({"e": np.int16, "?": np.uint8}.get(stored.char, stored))
    read = _half if is_half else subroutine(lambda number: number)

    def convert(target: int, source: int, n: int, stride: int) -> None:
        for column in range(n):
            numbers_at(target)[column] = read(stored_at(source + column * stride)[0])

    return convert


def build_emit(vector: Vector) -> Head:
    """``table[position + i] = a[i]``, for the dense table `out`."""
    copy = row_copier(vector)

    def emit(call_address: int, step_address: int, start: int, stop: int) -> None:
        call, step = call_at(call_address), step_at(step_address)
        table = table_at(call.out)
        for row in range(start, stop):
            target = table.data + (step.position + row) * table.stride
            copy(target, call.a + row * call.a_stride, call.columns)

    return emit


_row_number = subroutine(row_number)


def build_gather(vector: Vector) -> Head:
    """``out[i] = a[b[i]]``, where `a` has `depth` rows."""
    copy, numbers_at = row_copier(vector), pointer_to(vector.dtype)

    def gather(call_address: int, step_address: int, start: int, stop: int) -> None:
        call, size = call_at(call_address), step_at(step_address).size
        for row in range(start, stop):
            source = _row_number(numbers_at(call.b)[row], length(call.depth, size))
            target = call.out + row * call.out_stride
            copy(target, call.a + source * call.a_stride, length(call.columns, size))

    return gather


def build_scatter(vector: Vector) -> Head:
    """``out = 0; out[b[i]] += a[i]`` in the order of i, where `a` has `depth` rows."""
    numbers_at = pointer_to(vector.dtype)

    def scatter(call_address: int, step_address: int, start: int, stop: int) -> None:
        call, size = call_at(call_address), step_at(step_address).size
        columns = length(call.columns, size)
        for row in range(start, stop):
            for column in range(columns):
                numbers_at(call.out + row * call.out_stride)[column] = 0
        for i in range(length(call.depth, size)):
            row = _row_number(numbers_at(call.b)[i], length(call.rows, size))
            if start <= row < stop:
                source = numbers_at(call.a + i * call.a_stride)
                target = numbers_at(call.out + row * call.out_stride)
                for column in range(columns):
                    target[column] += source[column]

    return scatter


def build_slice(vector: Vector) -> Head:
    """``out = a[:, call.start::call.step]``, as far as `out` is wide."""
    copy, numbers_at = row_copier(vector), pointer_to(vector.dtype)
    size = vector.dtype.itemsize

    def take_columns(call_address: int, step_address: int, start: int, stop: int) -> None:
        call = call_at(call_address)
        for row in range(start, stop):
            source = call.a + row * call.a_stride + call.start * size
            target = call.out + row * call.out_stride
            if call.step == 1:
                copy(target, source, call.columns)
            else:
                for column in range(call.columns):
                    numbers_at(target)[column] = numbers_at(source)[column * call.step]

    return take_columns


def build_pad(vector: Vector) -> Head:
    """``out = 0; out[:, call.start::call.step] = a``, where `a` has `depth` columns."""
    numbers_at = pointer_to(vector.dtype)

    def pad_columns(call_address: int, step_address: int, start: int, stop: int) -> None:
        call = call_at(call_address)
        columns, depth, first, step = call.columns, call.depth, call.start, call.step
        for row in range(start, stop):
            source = numbers_at(call.a + row * call.a_stride)
            target = numbers_at(call.out + row * call.out_stride)
            for column in range(columns):
                target[column] = 0
            for column in range(depth):
                target[first + column * step] = source[column]

    return pad_columns


def build_cumsum(vector: Vector) -> Head:
    """``out = cumsum(a, axis=1)``, from the right if `variant` is set."""
    numbers_at, zero = pointer_to(vector.dtype), vector.dtype.type(0)

    def cumsum(call_address: int, step_address: int, start: int, stop: int) -> None:
        call = call_at(call_address)
        columns = length(call.columns, step_at(step_address).size)
        for row in range(start, stop):
            source = numbers_at(call.a + row * call.a_stride)
            target, total = numbers_at(call.out + row * call.out_stride), zero
            for i in range(columns):
                column = columns - 1 - i if call.variant else i
                total += source[column]
                target[column] = total

    return cumsum
