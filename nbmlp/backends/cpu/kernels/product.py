"""The matrix product with every term, in blocks that its formula finds still in the cache."""

from typing import Any

from nbmlp.backends.cpu.kernels.arguments import (
    Application,
    Area,
    Copy,
    Factor,
    Fusion,
    Matrix,
    Tiles,
)
from nbmlp.backends.cpu.kernels.blocks import (
    NN,
    NT,
    WHOLE_TILES,
    even_step,
    left_factor,
    wanted_for,
)
from nbmlp.backends.cpu.kernels.lanes import Vector
from nbmlp.backends.cpu.kernels.memory import (
    apply_formula,
    call_at,
    call_kernel,
    inlined,
    length,
    step_at,
)
from nbmlp.backends.cpu.kernels.moves import Head
from nbmlp.backends.cpu.records import PANEL_BYTES


def build(vector: Vector) -> Head:
    """``formula(a @ b)``, ``formula(a @ b.T)`` or ``formula(a.T @ b)``, for one part's share.

    That is the rows ``start:stop``, and the STEP's columns. Both operands are row-major, with rows
    padded to whole vectors. The product goes no further than the part's `block`, and only the
    formula writes anything else.

    The inner kernels are called by address, or Numba would compile them again at each use.
    """
    size, lanes = vector.dtype.itemsize, vector.count
    tile_rows = vector.target.instruction_set.tile_heights[-1]
    panel = len(vector.target.instruction_set.tile_heights) * lanes

    @inlined
    def columns_in_lanes(call: Any, step: Any, area: Area, depth: int) -> None:
        """Multiply a panel of columns at a time."""
        k, wanted = 0, wanted_for(call, step, size, area)
        while k < depth:
            n_terms, left = min(call.block_depth, depth - k), area.left
            a, rows = left_factor(call, size, area.top, k), area.bottom - area.top
            while left < area.right:
                n_columns, offset = min(panel, area.right - left), (left - area.left) * size
                n_vectors = (n_columns + lanes - 1) // lanes
                b = Matrix(call.b + k * call.b_stride + left * size, call.b_stride)
                ahead = b.address + panel * size
                if left + panel >= area.right and k + n_terms < depth:
                    ahead = b.address - offset + n_terms * b.stride
                if call.variant == NT:
                    b, ahead = Matrix(step.panel, n_vectors * lanes * size), step.panel
                    source = Matrix(call.b + left * call.b_stride + k * size, call.b_stride)
                    call_kernel(call.transpose, Copy(b, source, n_columns, n_terms))
                is_last = wanted.address and k + n_terms == depth
                tiles = Tiles(
                    n_vectors=n_vectors,
                    rows=rows,
                    depth=n_terms,
                    resume=k,
                    a=a,
                    b=b,
                    out=Matrix(step.block + offset, call.out_stride),
                    ahead=Matrix(ahead, b.stride),
                    wanted=Matrix(wanted.address + offset if is_last else 0, wanted.stride),
                    step=step.address,
                )
                call_kernel(call.multiply, tiles)
                left += panel
            k += n_terms

    @inlined
    def rows_in_lanes(call: Any, step: Any, area: Area, depth: int, out: Matrix) -> None:
        """Multiply a few columns, which would leave most lanes idle, as the transposed product."""
        sideways, top = Matrix(step.sideways, panel * size), area.top
        while top < area.bottom:
            n_rows, k = min(panel, area.bottom - top), 0
            n_vectors = (n_rows + lanes - 1) // lanes
            while k < depth:
                n_terms = min(PANEL_BYTES // (panel * size), depth - k)
                b = Matrix(left_factor(call, size, top, k).address, call.a_stride)
                if call.variant == NN:
                    source, b = b, Matrix(step.panel, n_vectors * lanes * size)
                    call_kernel(call.transpose, Copy(b, source, n_rows, n_terms))
                tiles = Tiles(
                    n_vectors=n_vectors,
                    rows=area.right - area.left,
                    depth=n_terms,
                    resume=k,
                    a=Factor(call.b + k * call.b_stride + area.left * size, size, call.b_stride),
                    b=b,
                    out=sideways,
                    ahead=b,
                    wanted=Matrix(0, 0),
                    step=step.address,
                )
                call_kernel(call.multiply, tiles)
                k += n_terms
            target = Matrix(out.address + (top - area.top) * out.stride, out.stride)
            call_kernel(call.transpose, Copy(target, sideways, area.right - area.left, n_rows))
            top += panel

    @inlined
    def through_block(call: Any, step: Any, area: Area, depth: int, wide: int) -> None:
        """Multiply, and then apply the formula. The columns from `wide` on are taken sideways."""
        top, bottom, left, right = area
        middle = max(left, min(right, wide))
        columns_in_lanes(call, step, Area(top, bottom, left, middle), depth)
        if middle < right:
            out = Matrix(step.block + (middle - left) * size, call.out_stride)
            rows_in_lanes(call, step, Area(top, bottom, middle, right), depth, out)
        apply_formula(call, step, Matrix(step.block, call.out_stride), area)

    @inlined
    def in_registers(call: Any, step: Any, area: Area, depth: int) -> None:
        """Multiply and apply the formula at once."""
        b = Matrix(call.b + area.left * size, call.b_stride)
        if call.variant == NT:
            source = Matrix(call.b + area.left * call.b_stride, call.b_stride)
            b = Matrix(step.panel, call.out_stride)
            call_kernel(call.transpose, Copy(b, source, area.right - area.left, depth))
        application = Application(call.operands, step.number, Matrix(0, 0), area)
        a, wanted = left_factor(call, size, area.top, 0), wanted_for(call, step, size, area)
        call_kernel(call.fused, Fusion(application, depth, a, b, wanted, step.address))

    def product(call_address: int, step_address: int, start: int, stop: int) -> None:
        call, step = call_at(call_address), step_at(step_address)
        depth, wide = length(call.depth, step.size), length(call.columns, step.size)
        wide -= call.narrow if stop - start >= lanes else 0
        height, top = even_step(stop - start, call.block_rows, WHOLE_TILES), start
        while top < stop:
            bottom, left = min(top + height, stop), step.left
            while left < step.right:
                right = min(left + call.block_columns, step.right)
                if call.fused and bottom - top >= tile_rows:
                    in_registers(call, step, Area(top, bottom, left, right), depth)
                else:
                    through_block(call, step, Area(top, bottom, left, right), depth, wide)
                left = right
            top = bottom

    return product
