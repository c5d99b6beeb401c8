"""Cutting a piece into tasks for blocks, by a rough estimate of the cycles that a task takes."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from nbmlp.backends.cuda import records as r
from nbmlp.backends.cuda.lowering import Piece
from nbmlp.graph.nodes import BATCH

# Cycles, as on an H100. Only their proportions matter.
BARRIER = 2200
_OVERHEAD = 400  # of a task, a tile or a round of a formula's outer loop
_LATENCY = 450  # of loads from the second-level cache, and using them
_BYTES_PER_CYCLE = 40  # from that cache, to one block
_LOADS = 2  # for each thread, of a round's terms from the first-level cache
_OPERATIONS_PER_CYCLE = 64  # of a formula
_TERMS = 8  # of a dense product, in each round of a thread's loads
_ENTRIES_PER_ROW = 128  # a guess, since the tasks are chosen before the data are known


class Tiling(NamedTuple):
    """The size of a piece's tasks, and how a block's threads cover one.

    Attributes
    ----------
    height, span : int
        The rows and columns of a task.
    width_bits, height_bits, n_slices, sharing_bits : int
        The fields of a call that `records` describes.
    """

    cycles: int
    height: int
    span: int
    width_bits: int
    height_bits: int = 0
    n_slices: int = 1
    sharing_bits: int = 0


def _bits(n: int) -> int:
    """Give the exponent of the least power of two that reaches `n`."""
    return (n - 1).bit_length()


def _parts(total: int, size: int) -> int:
    return -(-total // size)


def _share(total: int, n_parts: int) -> int:
    """Divide rows or columns evenly, in whole patches."""
    return 4 * _parts(total, 4 * n_parts)


class Cutter:
    """Offers the tilings of one piece.

    Parameters
    ----------
    n_slices : int, optional
        For a product, the number of slices to keep, which decides its rounding.
    """

    def __init__(
        self,
        piece: Piece,
        sizes: Mapping[str, int],
        geometry: r.Geometry,
        itemsize: int,
        n_slices: int | None = None,
    ) -> None:
        self.piece, self._geometry, self._itemsize = piece, geometry, itemsize
        self.rows, self.columns = (sizes[axis] for axis in piece.call.shape)
        head, formula = piece.call.head, piece.call.formula
        self._n_slices = n_slices
        self._n_operations = 8 + sum(all(i.varies) for i in formula.instructions) if formula else 8
        # The axis that a task must cover whole, if any.
        self._inner = None if formula is None or formula.is_elementwise else 1 - formula.outer
        self._depth = sizes[head.depth_axis] if head and head.depth_axis else sizes[BATCH]
        if piece.kind == "sparse_nn":
            self._n_rounds = _ENTRIES_PER_ROW
        else:  # of loads, if one thread took all of a product's terms
            self._n_rounds = _parts(self._depth, 4 if piece.kind == "sparse_tn" else _TERMS)

    @property
    def can_chain(self) -> bool:
        """Whether a block can take whole rows, from the same rows of the piece's arguments."""
        return self._inner != 0 and not self.piece.kind.endswith("tn")

    def n_tasks(self, tiling: Tiling) -> int:
        return _parts(self.rows, tiling.height) * _parts(self.columns, tiling.span)

    def in_rows(self, n_blocks: int) -> Tiling:
        """Give each block whole rows."""
        return self._cover(_share(self.rows, n_blocks), self.columns)

    def best(self, n_blocks: int) -> Tiling:
        """Find the quickest tiling that has at most a task for each block."""
        if self._inner == 1:
            return self.in_rows(n_blocks)
        narrowest = self._geometry.lanes if self._inner == 0 else 8
        spans = [1 << bits for bits in range(_bits(narrowest), _bits(self.columns))]
        tilings = []
        for span in [*spans, self.columns]:
            if n_down := n_blocks // _parts(self.columns, span):
                height = self.rows if self._inner == 0 else _share(self.rows, n_down)
                tilings.append(self._cover(height, span))
        return min(tilings)

    def _cover(self, height: int, span: int) -> Tiling:
        if self.piece.kind in r.PRODUCTS:
            return min(self._product_tilings(height, span))
        threads, formula = self._geometry.threads, self.piece.call.formula
        if formula is None:  # a thread keeps a row, and each row gets a few sectors at a time
            width = max(threads >> _bits(height), 8 if span <= 128 else self._geometry.lanes)
        elif formula.folds:  # this decides the order of their terms, so no task's size may enter
            width = self._geometry.lanes
        else:
            width = threads
        width_bits = min(_bits(width), _bits(span), _bits(threads))
        return Tiling(self._sweep_cycles(height, span, width_bits), height, span, width_bits)

    def _sweep_cycles(self, height: int, span: int, width_bits: int) -> int:
        """Estimate the time of a formula, or of a head other than a product."""
        formula = self.piece.call.formula
        down, across = (
            _parts(height, self._geometry.threads >> width_bits),
            _parts(span, 1 << width_bits),
        )
        outer, inner = (down, across) if formula is None or self._inner == 1 else (across, down)
        n_sweeps = len(formula.sweeps()) if formula and formula.folds else 1
        waiting = outer * (_OVERHEAD + n_sweeps * _parts(inner, r.look_ahead(formula)) * _LATENCY)
        return waiting + height * span * self._n_operations // _OPERATIONS_PER_CYCLE

    def _product_tilings(self, height: int, span: int) -> Iterator[Tiling]:
        if self._n_slices is None:
            # The threads that the patches leave over share the depth.
            n_elements = 1 << _bits(height) + _bits(max(span, 4))
            most = min(max(self._geometry.tile // n_elements, 1), r.MOST_SLICES)
            n_slices = _parts(self._n_rounds, _parts(self._n_rounds, most))
            yield self._product_tiling(height, span, n_slices, _bits(n_slices))
            return
        yield self._product_tiling(height, span, self._n_slices, _bits(self._n_slices))
        if self.piece.kind != "sparse_tn":
            yield self._product_tiling(height, span, self._n_slices, 0)

    def _product_tiling(self, height: int, span: int, n_slices: int, sharing_bits: int) -> Tiling:
        tile_bits = _bits(self._geometry.tile) - sharing_bits
        square = (tile_bits + 1) // 2
        widest = min(max(square, tile_bits - _bits(height)), _bits(self._geometry.threads))
        width_bits = min(_bits(max(span, 4)), widest)
        height_bits = min(_bits(height), tile_bits - width_bits)
        rows, columns = min(height, 1 << height_bits), min(span, 1 << width_bits)
        n_partials = min(n_slices, 1 << sharing_bits)
        n_tiles = _parts(height, rows) * _parts(span, columns)
        tile = self._multiplying_cycles(rows, columns, n_partials)
        tile += self._sweep_cycles(rows, columns, width_bits) + 12 * n_partials
        fields = width_bits, height_bits, n_slices, sharing_bits
        return Tiling(n_tiles * tile, height, span, *fields)

    def _multiplying_cycles(self, rows: int, columns: int, n_partials: int) -> int:
        kind, n_patches = self.piece.kind, _parts(rows, 4) * _parts(columns, 4)
        waiting = _OVERHEAD + _parts(self._n_rounds, n_partials) * _LATENCY
        if kind == "sparse_nn":  # a feature's number, and then its weights
            n_bytes = rows * columns * self._n_rounds * self._itemsize
            return 2 * waiting + n_bytes // _BYTES_PER_CYCLE
        loading = n_patches * self._n_rounds * _LOADS * self._itemsize // 4
        if kind == "sparse_tn":  # each filling of shared memory searches the samples
            n_fillings = _parts(rows * self._depth, self._geometry.tile)
            return waiting // 2 + loading // 2 + n_fillings * 8 * _LATENCY
        # Each line of the cache that a warp reads at once costs a cycle, if there are over four.
        if kind == "nt":
            loading = loading * (4 + max(4, min(32 // n_partials, columns // 4))) // 8
        elif kind == "nn":
            loading = loading * (4 + max(4, min(128 // columns, rows // 4))) // 8
        fetching = (rows + columns) * self._depth * self._itemsize // _BYTES_PER_CYCLE
        return waiting + max(loading, fetching)
