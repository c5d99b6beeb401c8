"""The matrix product without the terms that are zero.

A sample of each block's factors chooses the quickest of three ways: without the zeros of the left
factor; transposed, and without those of the right; or with every term. All add the same terms in
the same order, and apply the formula to the same blocks of columns.
"""

from typing import Any

from nbmlp.backends.cpu.kernels.arguments import Area, Copy, Factor, Marks, Matrix, Skips, Tiles
from nbmlp.backends.cpu.kernels.blocks import (
    NT,
    TN,
    WHOLE_TILES,
    even_step,
    left_factor,
    wanted_for,
)
from nbmlp.backends.cpu.kernels.lanes import Vector, vector_code
from nbmlp.backends.cpu.kernels.masks import mask_at
from nbmlp.backends.cpu.kernels.memory import (
    apply_formula,
    call_at,
    call_kernel,
    inlined,
    length,
    step_at,
    subroutine,
)
from nbmlp.backends.cpu.kernels.moves import Head
from nbmlp.backends.cpu.records import MASK_BITS

_DENSE, _SKIP_LEFT, _SKIP_RIGHT = range(3)
_N_SAMPLES = 8  # masks, from which a block's share of zeros is estimated
_CHAINS = 8  # the sums that keep a core's multipliers busy
# Costs, in units of the dense tiles' time for one term of one result:
_OVERHEAD = 0.15  # for each term, of marking it and of resuming the sums
_PACKING = 2  # for each term, shared among the rows
_TRANSPOSING = 10  # for each result of a transposed product


def build(vector: Vector) -> Head:
    """Do what the head in `product` does, and call that for the blocks that have too few zeros."""
    size, lanes = vector.dtype.itemsize, vector.count
    widest = vector.target.instruction_set.row_vectors * lanes
    count_terms = vector_code(lambda *at: mask_at(vector, *at).call("ctpop"), returns=True)

    @subroutine
    def mark(call: Any, step: Any, a: Factor, rows: int, depth: int) -> Marks:
        marks = Marks(Matrix(step.masks, (rows + 15) // 16 * 16 * 8), a, rows, depth)
        call_kernel(call.mark, marks)
        return marks

    @subroutine
    def multiply(
        call: Any, step: Any, marks: Marks, b: Matrix, columns: int, out: Matrix, wanted: Matrix
    ) -> None:
        """Multiply a marked factor by some columns of `b` or, in the form nt, some rows."""
        masks, a, rows, depth = marks
        width, left = even_step(columns, widest, lanes), 0
        while left < columns:
            n_columns, k = min(width, columns - left), 0
            n_vectors = (n_columns + lanes - 1) // lanes
            packed = Matrix(step.panel, n_vectors * lanes * size)
            while k < depth:
                n_terms = min(MASK_BITS, depth - k)
                is_last = k + n_terms == depth
                source = Matrix(b.address + k * b.stride + left * size, b.stride)
                ahead = source.address + MASK_BITS * b.stride
                if is_last:
                    ahead = b.address + (left + n_columns) * size
                if call.variant == NT:
                    source = Matrix(b.address + left * b.stride + k * size, b.stride)
                    call_kernel(call.transpose, Copy(packed, source, n_columns, n_terms))
                    ahead, source = source.address + MASK_BITS * size, packed
                is_unsafe = call_kernel(call.pack, Copy(packed, source, n_terms, n_columns))
                is_wanted = is_last and wanted.address
                tiles = Tiles(
                    n_vectors=n_vectors,
                    rows=rows,
                    depth=n_terms,
                    resume=k,
                    a=Factor(a.address + k * a.term, a.row, a.term),
                    b=packed,
                    out=Matrix(out.address + left * size, out.stride),
                    ahead=Matrix(ahead, b.stride),
                    wanted=Matrix(wanted.address + left * size if is_wanted else 0, wanted.stride),
                    step=step.address,
                )
                forced = ~(-2 << (n_terms - 1)) if is_unsafe else 0
                own_masks = masks.address + k // MASK_BITS * masks.stride
                call_kernel(call.skip, Skips(tiles, own_masks, forced))
                k += n_terms
            left += width

    @inlined
    def skip_left(call: Any, step: Any, area: Area, depth: int) -> None:
        """Compute ``a @ b`` without the zeros of `a`."""
        marks = mark(
            call, step, left_factor(call, size, area.top, 0), area.bottom - area.top, depth
        )
        block, left = Matrix(step.block, call.out_stride), area.left
        while left < area.right:
            piece = Area(area.top, area.bottom, left, min(left + call.block_columns, area.right))
            b = Matrix(
                call.b + left * (call.b_stride if call.variant == NT else size), call.b_stride
            )
            wanted = wanted_for(call, step, size, piece)
            multiply(call, step, marks, b, piece.right - left, block, wanted)
            apply_formula(call, step, block, piece)
            left = piece.right

    @inlined
    def skip_right(call: Any, step: Any, area: Area, depth: int) -> None:
        """Compute ``(b.T @ a).T`` without the zeros of `b`."""
        block, first = Matrix(step.block, call.out_stride), area.left
        height = even_step(area.bottom - area.top, widest, lanes)
        sideways = Matrix(step.sideways, height * size)
        while first < area.right:
            last, top = min(first + call.swapped_columns, area.right), area.top
            marks = mark(
                call, step, Factor(call.b + first * size, size, call.b_stride), last - first, depth
            )
            while top < area.bottom:
                n_rows, left = min(height, area.bottom - top), first
                a = Matrix(call.a + top * size, call.a_stride)
                multiply(call, step, marks, a, n_rows, sideways, Matrix(0, 0))
                while left < last:
                    right = min(left + call.block_columns, last)
                    source = Matrix(
                        sideways.address + (left - first) * sideways.stride, sideways.stride
                    )
                    call_kernel(call.transpose, Copy(block, source, right - left, n_rows))
                    apply_formula(call, step, block, Area(top, top + n_rows, left, right))
                    left = right
                top += n_rows
            first = last

    @subroutine
    def share_of_terms(address: int, stride: int, rows: int, columns: int) -> float:
        """Estimate the share of a matrix that is not zero, from masks along its diagonal."""
        n_columns, n_terms = min(columns, MASK_BITS), 0
        for i in range(_N_SAMPLES):
            row, column = rows * i // _N_SAMPLES, (columns - n_columns) * i // (_N_SAMPLES - 1)
            n_terms += count_terms(address + row * stride + column * size, n_columns)
        return n_terms / (_N_SAMPLES * n_columns)

    @subroutine
    def skipping_cost(share: float, rows: int, columns: int) -> float:
        """Estimate the time of skipping, as a fraction of the dense tiles'."""
        n_vectors = (even_step(columns, widest, lanes) + lanes - 1) // lanes
        return share * max(n_vectors + 1, _CHAINS) / n_vectors + _OVERHEAD + _PACKING / rows

    @inlined
    def quickest_way(call: Any, area: Area, depth: int) -> int:
        rows, columns = area.bottom - area.top, area.right - area.left
        if rows <= _PACKING and not call.swapped_columns:  # as when one row is predicted
            return _DENSE
        shape = (depth, rows) if call.variant == TN else (rows, depth)
        share = share_of_terms(left_factor(call, size, area.top, 0).address, call.a_stride, *shape)
        cost = skipping_cost(share, rows, min(columns, call.block_columns))
        if call.swapped_columns:
            share = share_of_terms(call.b + area.left * size, call.b_stride, depth, columns)
            if skipping_cost(share, columns, rows) + _TRANSPOSING / depth < min(cost, 1):
                return _SKIP_RIGHT
        return _SKIP_LEFT if cost < 1 else _DENSE

    def product(call_address: int, step_address: int, start: int, stop: int) -> None:
        call, step = call_at(call_address), step_at(step_address)
        depth, top = length(call.depth, step.size), start
        height = even_step(stop - start, call.block_rows, WHOLE_TILES)
        while top < stop:
            area = Area(top, min(top + height, stop), step.left, step.right)
            way = quickest_way(call, area, depth)
            if way == _SKIP_LEFT:
                skip_left(call, step, area, depth)
            elif way == _SKIP_RIGHT:
                skip_right(call, step, area, depth)
            else:
                call_kernel(call.dense, call_address, step_address, area.top, area.bottom)
            top = area.bottom

    return product
