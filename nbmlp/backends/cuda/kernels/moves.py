"""The heads other than products. Each overwrites the elements that a thread is given.

Their arguments are the program, the call, the step, the call's rows, columns and depth, and then a
row and ``range(start, stop, gap)`` of its columns.
"""

from typing import Any

import numpy as np

from nbmlp.backends.cuda import records as r
from nbmlp.backends.cuda.kernels.dialect import Dialect, Function
from nbmlp.graph.operations import row_number


def build_rows(dialect: Dialect) -> tuple[Function, Function, Function]:
    """Make the functions from ``(words, call, step, row)`` to that row of A, of B and of OUT."""
    place, row_of = dialect.place, dialect.row_of

    def rows_of(field: int) -> Function:
        return dialect.jit(
            lambda words, call, step, row: row_of(place(words, call + field, step[0]), row)
        )

    return rows_of(r.A), rows_of(r.B), rows_of(r.OUT)


def by_element(dialect: Dialect, value: Function) -> Function:
    """Make a head of ``value(words, call, step, shape, row, column)``."""
    element, out = dialect.jit(value), build_rows(dialect)[2]

    @dialect.jit
    def head(words: Any, call: int, step: Any, shape: Any, row: int, columns: Any) -> None:
        column, stop, gap = columns
        while column < stop:
            out(words, call, step, row)[column] = element(words, call, step, shape, row, column)
            column += gap

    return head


def build(dialect: Dialect) -> dict[str, Function]:
    """Make each head, by its kind."""
    a, b, _ = build_rows(dialect)
    index, wide = dialect.index, dialect.wide
    zero, as_row = dialect.recipe.dtype.type(0), dialect.jit(row_number)

    def gather(words: Any, call: int, step: Any, shape: Any, row: int, column: int) -> float:
        source = index(as_row(b(words, call, step, row)[0], wide(shape[2])))
        return a(words, call, step, source)[column]

    def scatter(words: Any, call: int, step: Any, shape: Any, row: int, column: int) -> float:
        total, i = zero, index(0)
        while i < shape[2]:
            if as_row(b(words, call, step, i)[0], wide(shape[0])) == row:
                total += a(words, call, step, i)[column]
            i += 1
        return total

    def take_columns(words: Any, call: int, step: Any, shape: Any, row: int, column: int) -> float:
        return a(words, call, step, row)[words[call + r.START] + column * words[call + r.STEP]]

    def pad_columns(words: Any, call: int, step: Any, shape: Any, row: int, column: int) -> float:
        offset, gap = column - words[call + r.START], words[call + r.STEP]
        source = offset // gap
        if source * gap == offset and 0 <= source < shape[2]:
            return a(words, call, step, row)[source]
        return zero

    def cumsum(words: Any, call: int, step: Any, shape: Any, row: int, column: int) -> float:
        total, is_backwards = zero, words[call + r.START] != 0
        for i in range(wide(shape[1] - column if is_backwards else column + 1)):
            total += a(words, call, step, row)[shape[1] - 1 - i if is_backwards else i]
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


def _build_copy(dialect: Dialect, read: Function, write: Function) -> Function:
    """Make the loop of ``write(target, column, read(source, column))``, four loads at a time."""

    @dialect.jit
    def copy(target: Any, source: Any, columns: Any) -> None:
        first, stop, gap = columns
        while first < stop:
            # Past the end, a thread copies its previous column again.
            second = first + gap if first + gap < stop else first
            third = second + gap if second + gap < stop else second
            fourth = third + gap if third + gap < stop else third
            a, b = read(source, first), read(source, second)
            c, d = read(source, third), read(source, fourth)
            write(target, first, a)
            write(target, second, b)
            write(target, third, c)
            write(target, fourth, d)
            first += 4 * gap

    return copy


def _get(pointer: Any, column: int) -> float:
    return pointer[column]


def _set(pointer: Any, column: int, value: float) -> None:
    pointer[column] = value


def _batch(dialect: Dialect) -> Function:
    """``out[i] = table[samples[i]]``, for a table of either float type and any strides."""
    jit, real, address = dialect.jit, dialect.real, dialect.address
    int64_at, out, write = dialect.pointer(np.int64), build_rows(dialect)[2], dialect.jit(_set)

    def copy_from(dtype: Any) -> Function:
        stored_at = dialect.pointer(dtype)
        read = jit(lambda source, column: real(stored_at(source[0] + column * source[1])[0]))
        return _build_copy(dialect, read, write)

    copy_singles, copy_doubles = copy_from(np.float32), copy_from(np.float64)

    @jit
    def batch(words: Any, call: int, step: Any, shape: Any, row: int, columns: Any) -> None:
        table, target = int64_at(address(words, call + r.A)), out(words, call, step, row)
        first = table[r.DATA] + int64_at(step[2])[row] * table[r.ROW_STRIDE]
        if table[r.ITEM_SIZE] == 4:
            copy_singles(target, (first, table[r.COLUMN_STRIDE]), columns)
        else:
            copy_doubles(target, (first, table[r.COLUMN_STRIDE]), columns)

    return batch


def _emit(dialect: Dialect) -> Function:
    """``table[position + i] = a[i]``, where `position` counts the rows of earlier steps."""
    int64_at, reals_at = dialect.pointer(np.int64), dialect.pointer(dialect.recipe.dtype)
    a, address = build_rows(dialect)[0], dialect.address
    copy = _build_copy(dialect, dialect.jit(_get), dialect.jit(_set))

    @dialect.jit
    def emit(words: Any, call: int, step: Any, shape: Any, row: int, columns: Any) -> None:
        table = int64_at(address(words, call + r.OUT))
        position = int64_at(address(words, r.CONTROL))[r.POSITION] + step[0] * words[r.BATCH_SIZE]
        target = reals_at(table[r.DATA] + (position + row) * table[r.ROW_STRIDE])
        copy(target, a(words, call, step, row), columns)

    return emit


def _to_bfloat16(dialect: Dialect) -> Function:
    """``out = a``, rounded to the nearest bfloat16, and to the even one in a tie."""
    halves_at, a = dialect.pointer(np.uint16), build_rows(dialect)[0]
    bits, place, advance = dialect.bits, dialect.place, dialect.advance

    def write(target: Any, column: int, value: float) -> None:
        word = bits(value)
        target[column] = (word + 0x7FFF + (word >> 16 & 1)) >> 16 if value == value else 0x7FC0

    copy = _build_copy(dialect, dialect.jit(_get), dialect.jit(write))

    @dialect.jit
    def to_bfloat16(words: Any, call: int, step: Any, shape: Any, row: int, columns: Any) -> None:
        address, stride = place(words, call + r.OUT, step[0])
        copy(halves_at(advance(address, row, stride)), a(words, call, step, row), columns)

    return to_bfloat16
