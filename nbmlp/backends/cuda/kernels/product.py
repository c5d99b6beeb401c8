"""One tile of a dense product. Each lane sums a 4 x 4 patch, over its warp's share of the depth.

A patch is four tuples of four numbers, which stay in registers.
"""

from typing import Any

from nbmlp.backends.cuda import records as r
from nbmlp.backends.cuda.kernels.dialect import Dialect, Function

_STRETCH = 8  # terms that a warp takes at a time: a whole 32-byte sector of float32
_SKEW = 8  # keeps the threads that add up partial sums on different banks of shared memory

Patch = tuple[Any, Any, Any, Any]


def scratch_size(geometry: r.Geometry) -> int:
    """The reals of shared memory that a tile's partial sums need."""
    return geometry.warps * 16 * (geometry.lanes + _SKEW)


def _build_reader(dialect: Dialect, depth_is_rows: bool) -> Function:
    """Make ``read(address, stride, index, limit, k, depth)``, giving ``patch[k][index]``.

    Reads stay within a factor's padded rows. What lies beyond `limit` or `depth` is arbitrary.
    """
    load4, size = dialect.load4, dialect.recipe.dtype.itemsize

    @dialect.jit
    def rows(address: int, stride: int, row: int, n_rows: int, column: int) -> Patch:
        start, last = address + column * size, n_rows - 1
        return (
            load4(start + min(row, last) * stride),
            load4(start + min(row + 1, last) * stride),
            load4(start + min(row + 2, last) * stride),
            load4(start + min(row + 3, last) * stride),
        )

    def down(address: int, stride: int, index: int, limit: int, k: int, depth: int) -> Patch:
        return rows(address, stride, k, depth, min(index, (limit - 1) & -4))

    def across(address: int, stride: int, index: int, limit: int, k: int, depth: int) -> Patch:
        p, q, s, t = rows(address, stride, index, limit, k)
        return (
            (p[0], q[0], s[0], t[0]),
            (p[1], q[1], s[1], t[1]),
            (p[2], q[2], s[2], t[2]),
            (p[3], q[3], s[3], t[3]),
        )

    return dialect.jit(down if depth_is_rows else across)


def _build_patch(dialect: Dialect, form: str) -> Function:
    """Make the function that sums one lane's patch, for one of the forms nn, nt and tn."""
    jit, zero, warps = dialect.jit, dialect.recipe.dtype.type(0), dialect.recipe.geometry.warps
    read_a, read_b = _build_reader(dialect, form[0] == "t"), _build_reader(dialect, form[1] == "n")

    @jit
    def scaled(sums: Patch, x: float, y: Patch) -> Patch:
        return sums[0] + x * y[0], sums[1] + x * y[1], sums[2] + x * y[2], sums[3] + x * y[3]

    @jit
    def outer(sums: Patch, x: Patch, y: Patch) -> Patch:
        first, second = scaled(sums[0], x[0], y), scaled(sums[1], x[1], y)
        return first, second, scaled(sums[2], x[2], y), scaled(sums[3], x[3], y)

    @jit
    def accumulate(sums: Patch, x: Patch, y: Patch, n_terms: int) -> Patch:
        if n_terms > 0:
            sums = outer(sums, x[0], y[0])
        if n_terms > 1:
            sums = outer(sums, x[1], y[1])
        if n_terms > 2:
            sums = outer(sums, x[2], y[2])
        if n_terms > 3:
            sums = outer(sums, x[3], y[3])
        return sums

    @jit
    def patch(words: Any, call: int, shape: Any, row: int, column: int, warp: int) -> Patch:
        a, a_stride = words[call + r.A], words[call + r.A_STRIDE]
        b, b_stride = words[call + r.B], words[call + r.B_STRIDE]
        rows, columns, depth = shape
        nothing = zero, zero, zero, zero
        sums = nothing, nothing, nothing, nothing
        for k in range(_STRETCH * warp, depth, _STRETCH * warps):
            # All sixteen loads come first, so that their latencies overlap.
            x, y = (
                read_a(a, a_stride, row, rows, k, depth),
                read_b(b, b_stride, column, columns, k, depth),
            )
            u, v = (
                read_a(a, a_stride, row, rows, k + 4, depth),
                read_b(b, b_stride, column, columns, k + 4, depth),
            )
            sums = accumulate(accumulate(sums, x, y, depth - k), u, v, depth - k - 4)
        return sums

    return patch


def build(dialect: Dialect, apply: Function) -> Function:
    """Make ``product(words, call, step, scratch, shape, top, left, right)``, for one task.

    It passes each element of the tiles at row `top`, from column `left` to `right`, to `apply`, and
    returns what those add to the tally. Partial sums are added in the order of the warps.
    """
    jit, thread, sync, quotient = dialect.jit, dialect.thread, dialect.sync, dialect.quotient
    geometry, zero = dialect.recipe.geometry, dialect.recipe.dtype.type(0)
    (lanes, warps), threads, tile = geometry, geometry.threads, geometry.tile
    pitch, (nn, nt, tn) = lanes + _SKEW, (_build_patch(dialect, form) for form in r.PRODUCTS)
    has_nt, has_tn = (form in dialect.recipe.kinds for form in r.PRODUCTS[1:])

    @jit
    def set_aside(scratch: Any, at: int, sums: Patch) -> None:
        scratch[at], scratch[at + pitch] = sums[0], sums[1]
        scratch[at + 2 * pitch], scratch[at + 3 * pitch] = sums[2], sums[3]

    @jit
    def multiply(
        words: Any, call: int, scratch: Any, shape: Any, top: int, left: int, width: int
    ) -> None:
        lane, warp, across = thread() % lanes, thread() // lanes, width >> 2
        row, column = (
            top + 4 * quotient(lane, across),
            left + 4 * (lane & (across - 1)),
        )
        if row < shape[0] and column < shape[1] and _STRETCH * warp < shape[2]:
            if has_tn and words[call + r.KIND] == _TN:
                sums = tn(words, call, shape, row, column, warp)
            elif has_nt and words[call + r.KIND] == _NT:
                sums = nt(words, call, shape, row, column, warp)
            else:
                sums = nn(words, call, shape, row, column, warp)
            at = 16 * pitch * warp + lane
            set_aside(scratch, at, sums[0])
            set_aside(scratch, at + 4 * pitch, sums[1])
            set_aside(scratch, at + 8 * pitch, sums[2])
            set_aside(scratch, at + 12 * pitch, sums[3])

    @jit
    def product(
        words: Any, call: int, step: Any, scratch: Any, shape: Any, top: int, left: int, right: int
    ) -> float:
        width = quotient(tile, words[call + r.HEIGHT])
        total, n_partials = 0.0, min(warps, (shape[2] + _STRETCH - 1) // _STRETCH)
        for corner in range(left, right, width):
            multiply(words, call, scratch, shape, top, corner, width)
            sync()
            for element in range(thread(), tile, threads):
                i, j = (
                    quotient(element, width),
                    element & (width - 1),
                )
                if top + i < shape[0] and corner + j < right:
                    value, at = (
                        zero,
                        (4 * (i & 3) + (j & 3)) * pitch + (i >> 2) * (width >> 2) + (j >> 2),
                    )
                    for warp in range(n_partials):
                        value += scratch[at + 16 * pitch * warp]
                    group = top + i, True, corner + j, corner + j + 1, 1, 0, 0, 0
                    formula, operands = words[call + r.FORMULA], words[call + r.OPERANDS]
                    total += apply(formula, words, operands, step[0], value, scratch, group)
            sync()
        return total

    return product


_NT, _TN = r.KINDS.index("nt"), r.KINDS.index("tn")
