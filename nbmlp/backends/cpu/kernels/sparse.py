"""Heads that read this batch's rows of a CSR table."""

from typing import Any

from nbmlp.backends.cpu.kernels.arguments import Area, Matrix
from nbmlp.backends.cpu.kernels.lanes import Lanes, Vector, loop, vector_code
from nbmlp.backends.cpu.kernels.memory import (
    apply_formula,
    call_at,
    int32_at,
    int64_at,
    length,
    pointer_to,
    row_clearer,
    step_at,
    subroutine,
    table_at,
)
from nbmlp.backends.cpu.kernels.moves import Head
from nbmlp.backends.cpu.records import FORMS

_TN = FORMS["tn"]
_ENTRIES_AHEAD = 8  # rows of the weights are fetched this long before they are used


@subroutine
def _index(table: Any, array: int, i: int) -> int:
    return int32_at(array)[i] if table.index_size == 4 else int64_at(array)[i]


def _row_adder(vector: Vector) -> Any:
    """Make ``add(target, factor, source, later, n_bytes)``: ``target += factor[0] * source``."""

    @vector_code
    def add(target: Lanes, factor: Lanes, source: Lanes, later: Lanes, n_bytes: Lanes) -> None:
        scale = vector.broadcast(factor)
        with loop(n_bytes.like(0), n_bytes, vector.bytes) as offset:
            (later + offset).prefetch()
            row, total = (source + offset).load(vector.type), (target + offset).load(vector.type)
            (target + offset).store(scale.call("fmuladd", row, total))

    return add


def build_product(vector: Vector) -> Head:
    """``formula(batch @ b)`` or ``formula(batch.T @ b)``, for rows ``start:stop``.

    Terms are added in the dense product's order, so the two agree.
    """
    add, clear, size = _row_adder(vector), row_clearer(vector), vector.dtype.itemsize

    @subroutine
    def forward(call: Any, step: Any, top: int, bottom: int, n_bytes: int) -> None:
        table, samples = table_at(call.a), int64_at(step.samples)
        for row in range(top, bottom):
            target = step.block + (row - top) * call.out_stride
            end = _index(table, table.indptr, samples[row] + 1)
            for entry in range(_index(table, table.indptr, samples[row]), end):
                source = call.b + _index(table, table.indices, entry) * call.b_stride
                later = _index(table, table.indices, min(entry + _ENTRIES_AHEAD, end - 1))
                add(
                    target,
                    table.data + entry * size,
                    source,
                    call.b + later * call.b_stride,
                    n_bytes,
                )

    @subroutine
    def backward(call: Any, step: Any, top: int, bottom: int, n_bytes: int) -> None:
        """Move each sample's cursor past the features before `bottom`, and add those from `top`."""
        table, samples, cursors = table_at(call.a), int64_at(step.samples), int64_at(step.cursors)
        for row in range(step.size):
            entry, end = cursors[row], _index(table, table.indptr, samples[row] + 1)
            source = call.b + row * call.b_stride
            while entry < end:
                feature = _index(table, table.indices, entry)
                if feature >= bottom:
                    break
                if feature >= top:
                    target = step.block + (feature - top) * call.out_stride
                    add(target, table.data + entry * size, source, source, n_bytes)
                entry += 1
            cursors[row] = entry

    def product(call_address: int, step_address: int, start: int, stop: int) -> None:
        call, step = call_at(call_address), step_at(step_address)
        table, columns, stride = table_at(call.a), length(call.columns, step.size), call.out_stride
        if call.variant == _TN:
            for row in range(step.size):
                first = _index(table, table.indptr, int64_at(step.samples)[row])
                int64_at(step.cursors)[row] = first
        top = start
        while top < stop:
            bottom = min(top + call.block_rows, stop)
            clear(step.block, (bottom - top) * stride)
            if call.variant == _TN:
                backward(call, step, top, bottom, columns * size)
            else:
                forward(call, step, top, bottom, columns * size)
            apply_formula(call, step, Matrix(step.block, stride), Area(top, bottom, 0, columns))
            top = bottom

    return product


def build_batch(vector: Vector) -> Head:
    """``out[i] = table[samples[i]]``, made dense, for a formula that needs the batch itself."""
    clear, numbers_at = row_clearer(vector), pointer_to(vector.dtype)

    def batch(call_address: int, step_address: int, start: int, stop: int) -> None:
        call, samples = call_at(call_address), int64_at(step_at(step_address).samples)
        table = table_at(call.a)
        clear(call.out + start * call.out_stride, (stop - start) * call.out_stride)
        for row in range(start, stop):
            target = numbers_at(call.out + row * call.out_stride)
            end = _index(table, table.indptr, samples[row] + 1)
            for entry in range(_index(table, table.indptr, samples[row]), end):
                target[_index(table, table.indices, entry)] += numbers_at(table.data)[entry]

    return batch
