"""Heads that read this batch's rows of a CSR table. They add terms in the CPU's order."""

from typing import Any

import numpy as np

from nbmlp.backends.cuda import records as r
from nbmlp.backends.cuda.kernels.dialect import Dialect, Function
from nbmlp.backends.cuda.kernels.moves import build_rows, by_element


def _build_access(dialect: Dialect) -> tuple[Function, Function, Function, Function]:
    int32_at, int64_at = dialect.pointer(np.int32), dialect.pointer(np.int64)
    reals_at, jit = dialect.pointer(dialect.recipe.dtype), dialect.jit

    @jit
    def index(table: Any, field: int, i: int) -> int:
        return int32_at(table[field])[i] if table[r.INDEX_SIZE] == 4 else int64_at(table[field])[i]

    @jit
    def entries(words: Any, call: int, step: Any, row: int) -> tuple[Any, int, int]:
        """Return the table, and the range of its entries in one of the batch's rows."""
        table, sample = int64_at(words[call + r.A]), int64_at(step[2])[row]
        return table, index(table, r.INDPTR, sample), index(table, r.INDPTR, sample + 1)

    @jit
    def search(table: Any, low: int, high: int, feature: int) -> int:
        """Find the first entry in a range whose feature is at least the one given."""
        while low < high:
            middle = (low + high) >> 1
            if index(table, r.INDICES, middle) < feature:
                low = middle + 1
            else:
                high = middle
        return low

    return index, entries, search, jit(lambda table, entry: reals_at(table[r.DATA])[entry])


def build_moves(dialect: Dialect) -> dict[str, Function]:
    """Make ``batch @ b``, and the batch itself made dense, with the arguments of `moves`."""
    index, entries, search, value = _build_access(dialect)
    b, zero = build_rows(dialect)[1], dialect.recipe.dtype.type(0)

    def forward(words: Any, call: int, step: Any, shape: Any, row: int, column: int) -> float:
        (table, start, stop), total = entries(words, call, step, row), zero
        for entry in range(start, stop):
            total += value(table, entry) * b(words, call, index(table, r.INDICES, entry))[column]
        return total

    def dense(words: Any, call: int, step: Any, shape: Any, row: int, column: int) -> float:
        (table, start, stop), total = entries(words, call, step, row), zero
        entry = search(table, start, stop, column)
        while entry < stop and index(table, r.INDICES, entry) == column:
            total += value(table, entry)
            entry += 1
        return total

    return {"sparse_nn": by_element(dialect, forward), "sparse_batch": by_element(dialect, dense)}


def build_backward(dialect: Dialect) -> Function:
    """Make ``out[top:bottom] = (batch.T @ b)[top:bottom]``, for a whole block.

    Each thread first finds out whether one sample has any of these features. Then each takes a
    column through the samples that do.
    """
    index, entries, search, value = _build_access(dialect)
    (_, b, out), zero, one = build_rows(dialect), *map(dialect.recipe.dtype.type, (0, 1))
    thread, sync, threads = dialect.thread, dialect.sync, dialect.recipe.geometry.threads

    @dialect.jit
    def find(
        words: Any, call: int, step: Any, row: int, top: int, bottom: int
    ) -> tuple[Any, int, int]:
        table, start, stop = entries(words, call, step, row)
        start = search(table, start, stop, top)
        return table, start, search(table, start, stop, bottom)

    @dialect.jit
    def backward(
        words: Any, call: int, step: Any, scratch: Any, columns: int, top: int, bottom: int
    ) -> None:
        for column in range(thread(), columns, threads):
            for feature in range(top, bottom):
                out(words, call, feature)[column] = zero
        for first in range(0, step[1], threads):
            if first + thread() < step[1]:
                _, start, stop = find(words, call, step, first + thread(), top, bottom)
                scratch[thread()] = one if start < stop else zero
            sync()
            for column in range(thread(), columns, threads):
                for row in range(first, min(first + threads, step[1])):
                    if scratch[row - first] != zero:
                        table, start, stop = find(words, call, step, row, top, bottom)
                        for entry in range(start, stop):
                            target = out(words, call, index(table, r.INDICES, entry))
                            target[column] += value(table, entry) * b(words, call, row)[column]
            sync()

    return backward
