"""The innermost loops of the matrix product: register tiles, and packing a panel."""

from typing import Any

from llvmlite import ir

from nbmlp.backends.cpu.kernels.lanes import (
    INT64,
    Lanes,
    Variable,
    Vector,
    loop,
    select,
    vector_code,
)

_SHORT_HEIGHTS = 4, 2, 1  # for the rows that whole tiles leave


def panel_multiplier(vector: Vector) -> Any:
    """Make ``multiply(n_vectors, rows, depth, a, a_row, a_step, b, b_step, out, out_row, resume)``.

    It computes ``out[i, j] = sum(a[i, k] * b[k, j] for k in range(depth))`` for `n_vectors` whole
    vectors of j, adding to `out` if `resume` is set. The other arguments are addresses and strides
    in bytes. Each sum is one chain of multiply-adds in the order of k, so a result depends neither
    on the tile that it falls in nor on how the depth is cut.
    """

    @vector_code
    def multiply(n_vectors: Lanes, *arguments: Lanes) -> None:
        builder = n_vectors.builder
        for width, height in enumerate(vector.target.instruction_set.tile_heights, 1):
            # A function each keeps LLVM from spilling one tile's registers to hold another's.
            kind = ir.FunctionType(ir.VoidType(), [INT64] * len(arguments))
            function = ir.Function(builder.module, kind, builder.module.get_unique_name("tiles"))
            function.linkage = "internal"
            function.attributes.add("noinline")
            inner = ir.IRBuilder(function.append_basic_block())
            _tiles(vector, height, width, *(Lanes(inner, arg) for arg in function.args))
            inner.ret_void()
            with builder.if_then(n_vectors.equals(width).value):
                builder.call(function, [argument.value for argument in arguments])

    return multiply


def _tiles(vector: Vector, full_height: int, width: int, rows: Lanes, *arguments: Lanes) -> None:
    depth, a, a_row, a_step, b, b_step, out, out_row, resume = arguments
    builder, done = rows.builder, Variable(rows.like(0))
    for height in (full_height, *(h for h in _SHORT_HEIGHTS if h < full_height)):
        with loop(done.get(), rows - (height - 1), height) as top:
            places = {
                (i, j): out + (top + i) * out_row + j * vector.bytes
                for i in range(height)
                for j in range(width)
            }
            sums = {place: Variable(vector.zeros(builder)) for place in places}
            with builder.if_then(resume.differs(0).value):
                for place, address in places.items():
                    sums[place].set(address.load(vector.type))
            with loop(depth.like(0), depth) as k:
                right = [
                    (b + k * b_step + j * vector.bytes).load(vector.type) for j in range(width)
                ]
                column = a + top * a_row + k * a_step
                for i in range(height):
                    left = vector.broadcast(column + a_row * i)
                    for j in range(width):
                        sums[i, j].set(left.call("fmuladd", right[j], sums[i, j].get()))
            for place, address in places.items():
                address.store(sums[place].get())
            done.set(top + height)


def panel_packer(vector: Vector) -> Any:
    """Make ``pack(panel, width, b, b_row, depth)``, which copies rows of `width` bytes."""

    @vector_code
    def pack(panel: Lanes, width: Lanes, b: Lanes, b_row: Lanes, depth: Lanes) -> None:
        with loop(depth.like(0), depth) as k, loop(k.like(0), width, vector.bytes) as offset:
            (panel + k * width + offset).store((b + k * b_row + offset).load(vector.type))

    return pack


def panel_transposer(vector: Vector) -> Any:
    """Make ``transpose(panel, width, b, b_row, depth, columns)``: ``panel[k, j] = b[j, k]``.

    The panel's rows are `width` bytes apart. It is written up to a whole vector of k and of j,
    and the last row of `b` fills the extra columns.
    """
    n, size = vector.count, vector.dtype.itemsize

    @vector_code
    def transpose(
        panel: Lanes, width: Lanes, b: Lanes, b_row: Lanes, depth: Lanes, columns: Lanes
    ) -> None:
        with loop(depth.like(0), columns, n) as j:
            rows = [b + select(j + i < columns, j + i, columns - 1) * b_row for i in range(n)]
            with loop(j.like(0), depth, n) as k:
                square = [(row + k * size).load(vector.type) for row in rows]
                for i, column in enumerate(_transposed(square)):
                    (panel + (k + i) * width + j * size).store(column)

    return transpose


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
