"""Heads that read this batch's rows of a CSR table."""

from typing import Any

import numpy as np

from nbmlp.backends.cuda import records as r
from nbmlp.backends.cuda.kernels.dialect import Dialect, Function
from nbmlp.backends.cuda.kernels.moves import by_element
from nbmlp.backends.cuda.kernels.patches import Four, Patch, Patches


class _Entries:
    """The device functions for a table's entries, which are numbered in 64 bits."""

    def __init__(self, dialect: Dialect) -> None:
        int32_at, int64_at = dialect.pointer(np.int32), dialect.pointer(np.int64)
        reals_at, jit = dialect.pointer(dialect.recipe.dtype), dialect.jit
        address, index, wide = dialect.address, dialect.index, dialect.wide

        @jit
        def open_table(words: Any, call: int) -> tuple[int, int, int, int]:
            """Give the addresses of a table's three arrays, and the bytes of an index."""
            table = int64_at(address(words, call + r.A))
            return table[r.DATA], table[r.INDPTR], table[r.INDICES], table[r.INDEX_SIZE]

        @jit
        def of_row(table: Any, step: Any, row: int) -> tuple[int, int]:
            """Give the first entry in one of the batch's rows, and how many it has."""
            _, indptr, _, size = table
            at = indptr + int64_at(step[2])[row] * size
            # Reading the words one by one serves both sizes of index, with no branch.
            low, high = int32_at(at)[0], int32_at(at + size - 4)[0]
            first = wide(low) & 0xFFFFFFFF | (wide(high) << 32 if size == 8 else 0)
            return first, index(wide(int32_at(at + size)[0]) - wide(low))

        @jit
        def feature(table: Any, entry: int) -> int:
            return int32_at(table[2] + entry * table[3])[0]  # the low word, if there are two

        @jit
        def search(table: Any, step: Any, row: int, wanted: int) -> tuple[int, int]:
            """Give the range of a row's entries whose feature is at least the one wanted."""
            first, n_entries = of_row(table, step, row)
            low, high = index(0), n_entries
            while low < high:
                middle = low + ((high - low) >> 1)
                if feature(table, first + middle) < wanted:
                    low = middle + 1
                else:
                    high = middle
            return first + low, first + n_entries

        self.open_table, self.of_row, self.search = open_table, of_row, search
        self.feature, self.value = feature, jit(lambda table, entry: reals_at(table[0])[entry])


def build_batch(dialect: Dialect) -> Function:
    """Make the head that writes the batch as a dense matrix, with the arguments of `moves`."""
    entries, zero = _Entries(dialect), dialect.recipe.dtype.type(0)
    open_table, search = entries.open_table, entries.search
    feature, value = entries.feature, entries.value

    def dense(words: Any, call: int, step: Any, shape: Any, row: int, column: int) -> float:
        table, total = open_table(words, call), zero
        entry, stop = search(table, step, row, column)
        while entry < stop and feature(table, entry) == column:
            total += value(table, entry)
            entry += 1
        return total

    return by_element(dialect, dense)


def build_forward(dialect: Dialect, patches: Patches) -> Function:
    """Make the function that sums one slice of a patch of ``batch @ b``.

    Each row's entries are dealt in turn to the slices.
    """
    entries, zero = _Entries(dialect), dialect.recipe.dtype.type(0)
    open_table, of_row = entries.open_table, entries.of_row
    feature, value = entries.feature, entries.value
    load4, place, row_of = dialect.load4, dialect.place, dialect.row_of
    zeros, add_scaled = patches.zeros, patches.add_scaled

    @dialect.jit
    def add_term(sums: Four, table: Any, row: Any, n: int, b: Any, column: int) -> Four:
        # Past a row's end it adds 0 times a term, since a branch would hold up the others' loads.
        entry = row[0] + n if n < row[1] else 0
        x, y = value(table, entry), load4(row_of(b, feature(table, entry)), column)
        return add_scaled(sums, x if n < row[1] else zero, y)

    @dialect.jit
    def forward(words: Any, call: int, step: Any, depth: int, box: Any, number: int) -> Patch:
        table, b = open_table(words, call), place(words, call + r.B, step[0])
        row, last, column = box[0], box[1] - 1, box[2]
        p, q = of_row(table, step, row), of_row(table, step, min(row + 1, last))
        s, t = of_row(table, step, min(row + 2, last)), of_row(table, step, min(row + 3, last))
        sums, n, longest = zeros, number, max(p[1], q[1], s[1], t[1])
        while n < longest:
            sums = (
                add_term(sums[0], table, p, n, b, column),
                add_term(sums[1], table, q, n, b, column),
                add_term(sums[2], table, s, n, b, column),
                add_term(sums[3], table, t, n, b, column),
            )
            n += words[call + r.N_SLICES]
        return sums

    return forward


def build_backward(dialect: Dialect, patches: Patches) -> Function:
    """Make the function that sums one slice of a patch of ``batch.T @ b``. A whole block calls it.

    The block makes the tile's features dense in `scratch`, for as many samples as fit. Those are
    dealt to the slices in fours, and a patch of zeros is passed over.
    """
    entries, geometry, jit = _Entries(dialect), dialect.recipe.geometry, dialect.jit
    open_table, search = entries.open_table, entries.search
    feature, value = entries.feature, entries.value
    thread, sync, index, place = dialect.thread, dialect.sync, dialect.index, dialect.place
    load4, store4, threads, room = dialect.load4, dialect.store4, geometry.threads, geometry.tile
    zeros, read, add_product = patches.zeros, patches.read, patches.add_product
    zero = dialect.recipe.dtype.type(0)
    is_used = jit(lambda x: (x[0] != zero) | (x[1] != zero) | (x[2] != zero) | (x[3] != zero))

    @jit
    def make_dense(words: Any, call: int, step: Any, scratch: Any, tile: Any, rows: Any) -> None:
        (first, stop), top, height_bits = rows, tile[0], words[call + r.HEIGHT_BITS]
        at = 4 * thread()
        while at < (stop - first + 3 & -4) << height_bits:
            store4(scratch, at, zeros[0])
            at += index(4 * threads)
        sync()
        table, row = open_table(words, call), first + thread()
        while row < stop:
            entry, end = search(table, step, row, top)
            while entry < end and feature(table, entry) < tile[1]:
                at = ((row - first) << height_bits) + feature(table, entry) - top
                scratch[at] += value(table, entry)
                entry += 1
            row += threads
        sync()

    @jit
    def backward(
        words: Any, call: int, step: Any, scratch: Any, tile: Any, box: Any, number: int
    ) -> Patch:
        b, height_bits = place(words, call + r.B, step[0]), words[call + r.HEIGHT_BITS]
        sums, first, k, height = zeros, index(0), 4 * number, 1 << height_bits
        while first < step[1]:
            stop = min(first + (room >> height_bits), step[1])
            make_dense(words, call, step, scratch, tile, (first, stop))
            while k < stop:
                at = ((k - first) << height_bits) + box[0] - tile[0]
                p, q = load4(scratch, at), load4(scratch, at + height)
                s, t = load4(scratch, at + 2 * height), load4(scratch, at + 3 * height)
                if is_used(p) | is_used(q) | is_used(s) | is_used(t):
                    sums = add_product(sums, (p, q, s, t), read(b, k, stop, box[2]))
                k += 4 * words[call + r.N_SLICES]
            sync()
            first = stop
        return sums

    return backward
