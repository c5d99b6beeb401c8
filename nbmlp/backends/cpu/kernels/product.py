"""The dense matrix product, in blocks that its formula finds still in the cache."""

from nbmlp.backends.cpu.kernels.lanes import Vector
from nbmlp.backends.cpu.kernels.memory import call_at, call_kernel, length, step_at
from nbmlp.backends.cpu.kernels.moves import Head
from nbmlp.backends.cpu.kernels.tiles import panel_multiplier, panel_packer, panel_transposer
from nbmlp.backends.cpu.records import FORMS

_NT, _TN = FORMS["nt"], FORMS["tn"]


def build(vector: Vector) -> Head:
    """``formula(a @ b)``, ``formula(a @ b.T)`` or ``formula(a.T @ b)``, for rows ``start:stop``.

    Both operands are row-major, with rows padded to whole vectors. The product is written to the
    part's `block`, and only the formula writes anything else.
    """
    multiply, pack = panel_multiplier(vector), panel_packer(vector)
    transpose = panel_transposer(vector)
    size, lanes = vector.dtype.itemsize, vector.count
    panel_columns = vector.target.instruction_set.panel_bytes // size

    def product(call_address: int, step_address: int, start: int, stop: int) -> None:
        call, step = call_at(call_address), step_at(step_address)
        columns, depth = length(call.columns, step.size), length(call.depth, step.size)
        a_row, a_step = (size, call.a_stride) if call.variant == _TN else (call.a_stride, size)
        top = start
        while top < stop:
            bottom, left, done = min(top + call.block_rows, stop), 0, 0
            while done < columns:
                n_columns = min(panel_columns, columns - done)
                n_vectors = (n_columns + lanes - 1) // lanes
                out, k = step.block + (done - left) * size, 0
                while k < depth:
                    n_terms = min(call.block_depth, depth - k)
                    b, b_step = step.panel, n_vectors * lanes * size
                    if call.variant == _NT:
                        source = call.b + done * call.b_stride + k * size
                        transpose(b, b_step, source, call.b_stride, n_terms, n_columns)
                    elif call.step:
                        pack(
                            b,
                            b_step,
                            call.b + k * call.b_stride + done * size,
                            call.b_stride,
                            n_terms,
                        )
                    else:
                        b, b_step = call.b + k * call.b_stride + done * size, call.b_stride
                    a = call.a + top * a_row + k * a_step
                    multiply(
                        n_vectors,
                        bottom - top,
                        n_terms,
                        a,
                        a_row,
                        a_step,
                        b,
                        b_step,
                        out,
                        call.out_stride,
                        k,
                    )
                    k += n_terms
                done += n_columns
                if done - left >= call.block_columns or done == columns:
                    origin = step.block - top * call.out_stride - left * size
                    call_kernel(
                        call.formula,
                        call.operands,
                        step.number,
                        origin,
                        call.out_stride,
                        top,
                        bottom,
                        left,
                        done,
                    )
                    left = done
            top = bottom

    return product
