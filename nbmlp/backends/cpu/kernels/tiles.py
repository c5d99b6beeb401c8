"""The innermost loops of the matrix product: register tiles, and transposing a panel."""

from collections.abc import Callable

from llvmlite import ir

from nbmlp.backends.cpu import records
from nbmlp.backends.cpu.kernels.lanes import (
    INT64,
    Lanes,
    Variable,
    Vector,
    loop,
    select,
    vector_code,
)
from nbmlp.backends.cpu.target import CACHE_LINE

_SHORT_HEIGHTS = 4, 2, 1  # for the rows that whole tiles leave


def build_multiply(vector: Vector) -> Callable[..., None]:
    """Make ``multiply(n_vectors, rows, depth, resume, a, b, out, wanted, step)``.

    It computes ``out[i, j] = sum(a[i, k] * b[k, j] for k in range(depth))`` for `n_vectors` whole
    vectors of j, adding to `out` if `resume` is set. Each matrix is an address and the bytes
    between its rows. `a` also has the bytes between its columns, and `b` the bytes to the panel
    that will follow it, or 0. Each sum is one chain of multiply-adds in the order of k, so a result
    depends neither on the tile that it falls in nor on how the depth is cut.

    Unless its address is 0, `wanted` is a matrix of the shape of `out` that is about to be written.
    Other cores hold copies of it, and taking those back stalls a store for longer than reading
    their results stalls a load. So each tile requests its lines while it multiplies.

    Unless `step` is 0, each tile also fetches one of the rows of data that that STEP has upcoming.
    Otherwise it fetches the next columns of `a`.
    """

    @vector_code
    def tiles(n_vectors: Lanes, *arguments: Lanes) -> None:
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

    def multiply(
        n_vectors: int, rows: int, depth: int, resume: int,
        a: int, a_row: int, a_step: int,
        b: int, b_row: int, b_next: int,
        out: int, out_row: int,
        wanted: int, wanted_row: int, step: int,
    ) -> None:  # fmt: skip
        factors = depth, resume, a, a_row, a_step, b, b_row, b_next, out, out_row, step
        tiles(n_vectors, rows, factors, wanted, wanted_row)

    return multiply


def _tiles(vector: Vector, full_height: int, width: int, rows: Lanes, *arguments: Lanes) -> None:
    """Cover the rows with tiles of the full height, and then with shorter ones."""
    *factors, wanted, wanted_row = arguments
    done, nothing = Variable(rows.like(0)), rows.like(0)
    with loop(nothing, select(wanted.differs(0), rows - (full_height - 1), 0), full_height) as top:
        _tile(vector, full_height, width, top, factors, (wanted + top * wanted_row, wanted_row))
        done.set(top + full_height)
    for height in (full_height, *(h for h in _SHORT_HEIGHTS if h < full_height)):
        with loop(done.get(), rows - (height - 1), height) as top:
            _tile(vector, height, width, top, factors, None)
            done.set(top + height)


def _tile(
    vector: Vector,
    height: int,
    width: int,
    top: Lanes,
    factors: list[Lanes],
    wanted: tuple[Lanes, Lanes] | None,
) -> None:
    depth, resume, a, a_row, a_step, b, b_step, b_next, out, out_row, step = factors
    builder, zero = top.builder, top.like(0)
    places = {
        (i, j): out + (top + i) * out_row + j * vector.bytes
        for i in range(height)
        for j in range(width)
    }
    sums = {place: Variable(vector.zeros(builder)) for place in places}
    with builder.if_then(resume.differs(0).value):
        for place, address in places.items():
            sums[place].set(address.load(vector.type))

    line = top // height * CACHE_LINE  # the first tiles each fetch a line of the next panel's rows
    ahead = select((line < width * vector.bytes) & b_next.differs(0), b_next + line, 0)
    fetches = height > _SHORT_HEIGHTS[0] and width > 1  # other tiles have no load to spare
    if fetches:
        stream, pace = _stream(step, depth, (a + top * a_row + CACHE_LINE, a_step))

    def accumulate(start: Lanes, stop: Lanes) -> None:
        with loop(start, stop) as k:
            right = [(b + k * b_step + j * vector.bytes).load(vector.type) for j in range(width)]
            if fetches:
                (stream + k * pace).prefetch()
                (b + k * b_step + ahead).prefetch()
            for i in range(height):
                left = vector.broadcast(a + top * a_row + k * a_step + a_row * i)
                for j in range(width):
                    sums[i, j].set(left.call("fmuladd", right[j], sums[i, j].get()))

    if wanted is None:
        accumulate(zero, depth)
    else:  # a row at a time, because the processor drops requests that come in a burst
        stretch = (depth + (height - 1)) // height
        with loop(zero, top.like(height)) as i:
            for offset in range(0, width * vector.bytes, CACHE_LINE):
                (wanted[0] + i * wanted[1] + offset).prefetch(for_writing=True)
            stop = (i + 1) * stretch
            accumulate(i * stretch, select(stop < depth, stop, depth))
    for place, address in places.items():
        address.store(sums[place].get())


def _stream(step: Lanes, depth: Lanes, otherwise: tuple[Lanes, Lanes]) -> tuple[Lanes, Lanes]:
    """Choose an address and a stride for a tile to prefetch along: an upcoming row, if any."""

    def field(name: str) -> Lanes:
        return step + records.offset(records.STEP, name)

    start, pace = map(Variable, otherwise)
    with step.builder.if_then(step.differs(0).value):
        upcoming = field("upcoming").load(INT64)
        with step.builder.if_then((upcoming < field("upcoming_end").load(INT64)).value):
            field("upcoming").store(upcoming + 8)
            table, stride, n_bytes = (
                field(n).load(INT64) for n in ("table", "table_stride", "row_bytes")
            )
            start.set(table + upcoming.load(INT64) * stride)
            pace.set(select(n_bytes < depth * CACHE_LINE, n_bytes // depth + 1, CACHE_LINE))
    return start.get(), pace.get()


def build_transpose(vector: Vector) -> Callable[..., None]:
    """Make ``transpose(panel, b, depth, columns)``: ``panel[k, j] = b[j, k]``.

    Each matrix is an address and the bytes between its rows. The panel is written up to a whole
    vector of k and of j, and the last row of `b` fills the extra columns.
    """
    n, size = vector.count, vector.dtype.itemsize

    @vector_code
    def squares(
        panel: Lanes, width: Lanes, b: Lanes, b_row: Lanes, depth: Lanes, columns: Lanes
    ) -> None:
        with loop(depth.like(0), columns, n) as j:
            rows = [b + select(j + i < columns, j + i, columns - 1) * b_row for i in range(n)]
            with loop(j.like(0), depth, n) as k:
                square = [(row + k * size).load(vector.type) for row in rows]
                for i, column in enumerate(_transposed(square)):
                    (panel + (k + i) * width + j * size).store(column)

    def transpose(panel: int, width: int, b: int, b_row: int, depth: int, columns: int) -> None:
        squares(panel, width, b, b_row, depth, columns)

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
