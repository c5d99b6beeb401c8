"""The dense matrix product, in blocks that its formula finds still in the cache."""

from typing import Any

from nbmlp.backends.cpu.kernels.lanes import Vector
from nbmlp.backends.cpu.kernels.memory import call_at, call_kernel, length, step_at, subroutine
from nbmlp.backends.cpu.kernels.moves import Head
from nbmlp.backends.cpu.records import FORMS, PANEL_BYTES

_NN, _NT, _TN = FORMS["nn"], FORMS["nt"], FORMS["tn"]


def build(vector: Vector) -> Head:
    """``formula(a @ b)``, ``formula(a @ b.T)`` or ``formula(a.T @ b)``, for rows ``start:stop``.

    Both operands are row-major, with rows padded to whole vectors. The product is written to the
    part's `block`, and only the formula writes anything else. In the subroutines, `origin` is where
    row 0 and column 0 of the product would lie.

    The kernels of `tiles` are called by address, or Numba would compile them again at each use.
    """
    size, lanes = vector.dtype.itemsize, vector.count
    panel = len(vector.target.instruction_set.tile_heights) * lanes

    @subroutine
    def columns_in_lanes(
        call: Any, step: Any, origin: int, top: int, bottom: int, left: int, right: int, claim: int
    ) -> None:
        """Multiply one panel of columns. With `claim`, also take over the formula's output."""
        depth, n_vectors = length(call.depth, step.size), (right - left + lanes - 1) // lanes
        a_row, a_step = (size, call.a_stride) if call.variant == _TN else (call.a_stride, size)
        fetch = 0 if call.variant == _TN else step.address
        out, k = (origin + top * call.out_stride + left * size, call.out_stride), 0
        while k < depth:
            n_terms = min(call.block_depth, depth - k)
            a = call.a + top * a_row + k * a_step, a_row, a_step
            b_next = n_terms * call.b_stride
            if k + n_terms == depth:
                b_next = panel * size - k * call.b_stride
            b = call.b + k * call.b_stride + left * size, call.b_stride, b_next
            if call.variant == _NT:
                b = step.panel, n_vectors * lanes * size, 0
                source = call.b + left * call.b_stride + k * size, call.b_stride
                call_kernel(call.transpose, b[:2], source, n_terms, right - left)
            shared = call.shared + top * call.shared_stride + left * size
            wanted = shared if claim and k + n_terms == depth else 0, call.shared_stride
            call_kernel(
                call.multiply, n_vectors, bottom - top, n_terms, k, a, b, out, wanted, fetch
            )
            k += n_terms

    @subroutine
    def rows_in_lanes(
        call: Any, step: Any, origin: int, top: int, bottom: int, left: int, right: int
    ) -> None:
        """Multiply a few columns, which would leave most lanes idle, as the transposed product."""
        depth, n_vectors = length(call.depth, step.size), (bottom - top + lanes - 1) // lanes
        out, k = (step.sideways, panel * size), 0
        while k < depth:
            n_terms = min(PANEL_BYTES // (panel * size), depth - k)
            a = call.b + k * call.b_stride + left * size, size, call.b_stride
            b = call.a + k * call.a_stride + top * size, call.a_stride
            if call.variant == _NN:
                b = step.panel, n_vectors * lanes * size
                source = call.a + top * call.a_stride + k * size, call.a_stride
                call_kernel(call.transpose, b, source, n_terms, bottom - top)
            call_kernel(call.multiply, n_vectors, right - left, n_terms, k, a, b, 0, out, (0, 0), 0)
            k += n_terms
        corner = origin + top * call.out_stride + left * size, call.out_stride
        call_kernel(call.transpose, corner, out, bottom - top, right - left)

    def product(call_address: int, step_address: int, start: int, stop: int) -> None:
        call, step = call_at(call_address), step_at(step_address)
        columns, stride = length(call.columns, step.size), call.out_stride
        claim = call.shared if stop - start < length(call.rows, step.size) else 0
        wide = columns - call.narrow if stop - start >= lanes else columns
        top = start
        while top < stop:
            bottom, left, column = min(top + call.block_rows, stop), 0, 0
            while column < columns:
                right = min(column + panel, columns)
                origin = step.block - top * stride - left * size
                if column < wide:
                    columns_in_lanes(
                        call, step, origin, top, bottom, column, min(right, wide), claim
                    )
                row = top
                while right > wide and row < bottom:
                    rows_in_lanes(call, step, origin, row, min(row + panel, bottom), wide, right)
                    row += panel
                if right - left >= call.block_columns or right == columns:
                    block = origin, stride, top, bottom, left, right
                    call_kernel(call.formula, call.operands, step.number, block)
                    left = right
                column = right
            top = bottom

    return product
