"""The innermost loops of the dense product: register tiles, and transposing a panel."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

from nbmlp.backends.cpu.kernels.arguments import Copy, Factor, Matrix, Tiles
from nbmlp.backends.cpu.kernels.emitting import Emitted, dispatch
from nbmlp.backends.cpu.kernels.lanes import Lanes, Variable, Vector, loop, select
from nbmlp.backends.cpu.kernels.upcoming import Upcoming
from nbmlp.backends.cpu.target import CACHE_LINE

_SHORT_HEIGHTS = 4, 2, 1  # for the rows that whole tiles leave
_LONG = 96  # terms, from which a tile prefetches in its innermost loop


def build_multiply(vector: Vector) -> Emitted:
    """Compute `Tiles`, with every term.

    Each sum is one chain of multiply-adds in the order of k, so a result depends neither on the
    tile that it falls in nor on how the depth is cut.
    """
    heights = enumerate(vector.target.instruction_set.tile_heights, 1)
    cases = {width: functools.partial(_tiles, vector, height, width) for width, height in heights}
    return Emitted(Tiles, lambda tiles: dispatch(tiles.n_vectors, cases, tiles))


def _tiles(vector: Vector, full_height: int, width: int, t: Tiles) -> None:
    """Cover the rows with tiles of the full height, and then with shorter ones."""
    zero = t.rows.like(0)
    done = Variable(zero)
    if width > 1:  # a narrower tile has no load to spare, and a shallow one no time
        is_long = t.depth >= _LONG
        with loop(zero, select(is_long, t.rows - (full_height - 1), 0), full_height) as top:
            _tile(vector, full_height, width, top, t, fetches=True)
            done.set(top + full_height)
    for height in (full_height, *(h for h in _SHORT_HEIGHTS if h < full_height)):
        with loop(done.get(), t.rows - (height - 1), height) as top:
            _tile(vector, height, width, top, t, fetches=False)
            done.set(top + height)


class Tile:
    """The sums of `height` rows by `width` vectors, each in a register."""

    def __init__(self, vector: Vector, height: int, width: int, builder: Any) -> None:
        self._vector, self._rows, self._columns = vector, range(height), range(width)
        places = itertools.product(self._rows, self._columns)
        self.sums = {place: Variable(vector.zeros(builder)) for place in places}

    def add_term(self, a: Factor, b: Matrix, k: Lanes) -> None:
        vector, row = self._vector, b.address + k * b.stride
        right = [(row + j * vector.bytes).load(vector.type) for j in self._columns]
        for i in self._rows:
            left = vector.broadcast(a.address + k * a.term + a.row * i)
            for j in self._columns:
                self.sums[i, j].set(left.call("fmuladd", right[j], self.sums[i, j].get()))


def _tile(vector: Vector, height: int, width: int, top: Lanes, t: Tiles, fetches: bool) -> None:
    builder, zero, n_bytes = top.builder, top.like(0), width * vector.bytes
    a, corner = t.a.address + top * t.a.row, t.out.address + top * t.out.stride
    tile = Tile(vector, height, width, builder)
    with builder.if_then(t.resume.differs(0).value):
        for i, row in enumerate(_walk(corner, t.out.stride, height)):
            for j in range(width):
                tile.sums[i, j].set((row + j * vector.bytes).load(vector.type))
    with builder.if_then(t.wanted.address.differs(0).value):
        for row in _walk(t.wanted.address + top * t.wanted.stride, t.wanted.stride, height):
            for line in range(0, n_bytes, CACHE_LINE):
                (row + line).prefetch(for_writing=True)
    if fetches:
        stream, pace = Upcoming(t.step).stream(t.depth, otherwise=(a + CACHE_LINE, t.a.term))
        own = top // height * CACHE_LINE  # the first tiles each fetch a line of the next panel
        ahead = select(own < n_bytes, t.ahead.address + own, t.b.address)
    else:
        Upcoming(t.step).fetch(2)
    with loop(zero, t.depth) as k:
        if fetches:
            (stream + k * pace).prefetch()
            (ahead + k * t.b.stride).prefetch()
        tile.add_term(t.a._replace(address=a), t.b, k)
    for i, row in enumerate(_walk(corner, t.out.stride, height)):
        for j in range(width):
            (row + j * vector.bytes).store(tile.sums[i, j].get())


def _walk(address: Lanes, stride: Lanes, n_rows: int) -> Iterator[Lanes]:
    """Yield some rows' addresses from one register, or LLVM would keep each on the stack."""
    for _ in range(n_rows):
        yield (address := address.pinned())
        address += stride


def build_transpose(vector: Vector) -> Emitted:
    """Make a `Copy` with ``target[j, i] = source[i, j]``.

    The target is written up to a whole vector of i and of j. The source's last row fills the rest.
    """
    n, size = vector.count, vector.dtype.itemsize

    def transpose(copy: Copy) -> None:
        target, source, rows, columns = copy
        with loop(rows.like(0), rows, n) as top:
            numbers = [select(top + i < rows, top + i, rows - 1) for i in range(n)]
            with loop(rows.like(0), columns, n) as left:
                corner = source.address + left * size
                square = [(corner + i * source.stride).load(vector.type) for i in numbers]
                for j, column in enumerate(_transposed(square)):
                    (target.address + (left + j) * target.stride + top * size).store(column)

    return Emitted(Copy, transpose)


def _transposed(square: list[Lanes]) -> list[Lanes]:
    """Transpose by swapping the off-diagonal quarters of ever smaller squares."""
    n, half = len(square), len(square) // 2
    while half:
        low = [n + j - half if j & half else j for j in range(n)]
        high = [n + j if j & half else j + half for j in range(n)]
        for i in (i for i in range(n) if not i & half):
            a, b = square[i], square[i + half]
            square[i], square[i + half] = a.shuffle(b, low), a.shuffle(b, high)
        half //= 2
    return square
