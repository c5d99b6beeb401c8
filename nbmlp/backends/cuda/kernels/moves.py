"""The heads other than dense products. Each overwrites the elements that a thread is given.

Their arguments are the program, the call, the step (its number, its batch's size, the address of
its row numbers, and the rows before it), the call's rows, columns and depth, and then a row and
``range(start, stop, stride)`` of its columns.
"""

from typing import Any

import numpy as np

from nbmlp.backends.cuda import records as r
from nbmlp.backends.cuda.kernels.dialect import Dialect, Function
from nbmlp.graph.operations import row_number


def build_rows(dialect: Dialect) -> tuple[Function, Function, Function]:
    """Make the functions from ``(words, call, row)`` to that row of A, of B and of OUT."""
    reals_at = dialect.pointer(dialect.recipe.dtype)

    def rows_of(field: int) -> Function:
        return dialect.jit(
            lambda words, call, row: reals_at(words[call + field] + row * words[call + field + 1])
        )

    return rows_of(r.A), rows_of(r.B), rows_of(r.OUT)


def by_element(dialect: Dialect, value: Function) -> Function:
    """Make a head of ``value(words, call, step, shape, row, column)``."""
    element, out = dialect.jit(value), build_rows(dialect)[2]

    @dialect.jit
    def head(words: Any, call: int, step: Any, shape: Any, row: int, columns: Any) -> None:
        for column in range(columns[0], columns[1], columns[2]):
            out(words, call, row)[column] = element(words, call, step, shape, row, column)

    return head


def build(dialect: Dialect) -> dict[str, Function]:
    """Make each head, by its kind."""
    (a, b, _), zero = build_rows(dialect), dialect.recipe.dtype.type(0)
    as_row = dialect.jit(row_number)

    def gather(words: Any, call: int, step: Any, shape: Any, row: int, column: int) -> float:
        return a(words, call, as_row(b(words, call, row)[0], shape[2]))[column]

    def scatter(words: Any, call: int, step: Any, shape: Any, row: int, column: int) -> float:
        total = zero
        for i in range(shape[2]):
            if as_row(b(words, call, i)[0], shape[0]) == row:
                total += a(words, call, i)[column]
        return total

    def take_columns(words: Any, call: int, step: Any, shape: Any, row: int, column: int) -> float:
        return a(words, call, row)[words[call + r.START] + column * words[call + r.STEP]]

    def pad_columns(words: Any, call: int, step: Any, shape: Any, row: int, column: int) -> float:
        offset, stride = column - words[call + r.START], words[call + r.STEP]
        source = offset // stride
        return (
            a(words, call, row)[source]
            if source * stride == offset and 0 <= source < shape[2]
            else zero
        )

    def cumsum(words: Any, call: int, step: Any, shape: Any, row: int, column: int) -> float:
        total, backwards = zero, words[call + r.START]
        for i in range(shape[1] - column if backwards else column + 1):
            total += a(words, call, row)[shape[1] - 1 - i if backwards else i]
        return total

    values = {
        "gather": gather,
        "scatter": scatter,
        "slice": take_columns,
        "pad": pad_columns,
        "cumsum": cumsum,
    }
    heads = {kind: by_element(dialect, value) for kind, value in values.items()}
    return heads | {
        "batch": _batch(dialect),
        "emit": _emit(dialect),
        "to_bfloat16": _to_bfloat16(dialect),
    }


def _batch(dialect: Dialect) -> Function:
    """``out[i] = table[samples[i]]``, for a table of either float type and any strides."""
    int64_at, singles_at, doubles_at = map(dialect.pointer, (np.int64, np.float32, np.float64))
    real, out = dialect.real, build_rows(dialect)[2]

    @dialect.jit
    def read(address: int, size: int) -> float:
        return real(singles_at(address)[0]) if size == 4 else real(doubles_at(address)[0])

    @dialect.jit
    def batch(words: Any, call: int, step: Any, shape: Any, row: int, columns: Any) -> None:
        table, target, (start, stop, stride) = (
            int64_at(words[call + r.A]),
            out(words, call, row),
            columns,
        )
        source = table[r.DATA] + int64_at(step[2])[row] * table[r.ROW_STRIDE]
        gap, size = table[r.COLUMN_STRIDE], table[r.ITEM_SIZE]
        for column in range(start, stop, 2 * stride):  # two loads from main memory at a time
            other = column + stride if column + stride < stop else column
            first, second = read(source + column * gap, size), read(source + other * gap, size)
            target[column], target[other] = first, second

    return batch


def _emit(dialect: Dialect) -> Function:
    """``table[position + i] = a[i]``."""
    int64_at, reals_at = dialect.pointer(np.int64), dialect.pointer(dialect.recipe.dtype)
    a = build_rows(dialect)[0]

    @dialect.jit
    def emit(words: Any, call: int, step: Any, shape: Any, row: int, columns: Any) -> None:
        table = int64_at(words[call + r.OUT])
        target = reals_at(table[r.DATA] + (step[3] + row) * table[r.ROW_STRIDE])
        for column in range(columns[0], columns[1], columns[2]):
            target[column] = a(words, call, row)[column]

    return emit


def _to_bfloat16(dialect: Dialect) -> Function:
    """``out = a``, rounded to the nearest bfloat16, and to the even one in a tie."""
    halves_at, bits, a = dialect.pointer(np.uint16), dialect.bits, build_rows(dialect)[0]

    @dialect.jit
    def to_bfloat16(words: Any, call: int, step: Any, shape: Any, row: int, columns: Any) -> None:
        target = halves_at(words[call + r.OUT] + row * words[call + r.OUT_STRIDE])
        for column in range(columns[0], columns[1], columns[2]):
            value = a(words, call, row)[column]
            word = bits(value)
            target[column] = (word + 0x7FFF + (word >> 16 & 1)) >> 16 if value == value else 0x7FC0

    return to_bfloat16
