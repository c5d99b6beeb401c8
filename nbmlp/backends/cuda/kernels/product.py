"""A product, tile by tile. Each thread sums a patch of the tile.

The terms are dealt in fours to `N_SLICES` sums, which are then added in order. Either each slice
has a thread of its own, or one thread takes them all. The bits are the same, so a result does not
depend on how many blocks compute it.
"""

from typing import Any

from nbmlp.backends.cuda import records as r
from nbmlp.backends.cuda.kernels import sparse
from nbmlp.backends.cuda.kernels.dialect import Dialect, Function
from nbmlp.backends.cuda.kernels.patches import Patch, Patches

_SKEW = 4  # between slices in shared memory, so that neighbouring threads write to different banks
_NT, _SPARSE_TN = r.KINDS.index("nt"), r.KINDS.index("sparse_tn")


def scratch_size(geometry: r.Geometry) -> int:
    """The reals of shared memory that a tile's partial sums need."""
    return geometry.tile + _SKEW * r.MOST_SLICES


def _build_reader(dialect: Dialect, patches: Patches, depth_is_rows: bool) -> Function:
    """Make ``read(place, index, limit, k, depth)``, giving ``patch[k][index]``.

    Reads stay within a factor's padded rows. What lies beyond `limit` or `depth` is arbitrary.
    """
    read, transpose = patches.read, patches.transpose

    def down(place: Any, index: int, limit: int, k: int, depth: int) -> Patch:
        return read(place, k, depth, index)

    def across(place: Any, index: int, limit: int, k: int, depth: int) -> Patch:
        return transpose(read(place, index, limit, k))

    return dialect.jit(down if depth_is_rows else across)


def _build_dense_slice(dialect: Dialect, patches: Patches, form: str) -> Function:
    """Make the function that sums one slice of a patch, for one of the forms nn, nt and tn."""
    read_a = _build_reader(dialect, patches, form[0] == "t")
    read_b = _build_reader(dialect, patches, form[1] == "n")
    zeros, keep_rows, add_product = patches.zeros, patches.keep_rows, patches.add_product
    place = dialect.place

    @dialect.jit
    def dense_slice(words: Any, call: int, step: Any, depth: int, box: Any, number: int) -> Patch:
        a, b = place(words, call + r.A, step[0]), place(words, call + r.B, step[0])
        row, bottom, column, right = box
        sums, k, gap = zeros, 4 * number, 4 * words[call + r.N_SLICES]
        while k < depth:
            later = k + gap if k + gap < depth else k
            # All sixteen loads come first, so that their latencies overlap.
            x, y = read_a(a, row, bottom, k, depth), read_b(b, column, right, k, depth)
            u, v = read_a(a, row, bottom, later, depth), read_b(b, column, right, later, depth)
            if k + gap + 4 > depth:
                x, y = keep_rows(x, depth - k), keep_rows(y, depth - k)
                u, v = keep_rows(u, depth - k - gap), keep_rows(v, depth - k - gap)
            sums = add_product(add_product(sums, x, y), u, v)
            k += 2 * gap
        return sums

    return dense_slice


def _build_patch(dialect: Dialect, patches: Patches) -> Function:
    """Make the function that adds up ``range(first, stop)`` of a patch's slices, for any form."""
    zeros, add = patches.zeros, patches.add

    def either(kind: int, sum_slice: Function, otherwise: Function) -> Function:
        @dialect.jit
        def patch(words: Any, call: int, step: Any, depth: int, box: Any, slices: Any) -> Patch:
            if words[call + r.KIND] != kind:
                return otherwise(words, call, step, depth, box, slices)
            sums, (number, stop) = zeros, slices
            while number < stop:
                sums = add(sums, sum_slice(words, call, step, depth, box, number))
                number += 1
            return sums

        return patch

    forms = {form: _build_dense_slice(dialect, patches, form) for form in r.DENSE_PRODUCTS}
    forms["sparse_nn"] = sparse.build_forward(dialect, patches)
    patch = dialect.jit(lambda words, call, step, depth, box, slices: zeros)
    for form, sum_slice in forms.items():
        if form in dialect.recipe.kinds:
            patch = either(r.KINDS.index(form), sum_slice, patch)
    return patch


def build(dialect: Dialect, apply: Function) -> Function:
    """Make ``product(words, call, step, scratch, depth, box, total)``, for one task.

    It passes each tile of the box to `apply`, and adds their tallies to `total`.
    """
    jit, thread, sync, store4 = dialect.jit, dialect.thread, dialect.sync, dialect.store4
    patches = Patches(dialect)
    patch, zeros = _build_patch(dialect, patches), patches.zeros
    backward = jit(lambda words, call, step, scratch, tile, box, number: zeros)
    if has_backward := "sparse_tn" in dialect.recipe.kinds:
        backward = sparse.build_backward(dialect, patches)

    @jit
    def find_share(words: Any, call: int) -> tuple[int, int, int]:
        """Give the row and column of this thread's patch in a tile, and which partial it sums."""
        across_bits, sharing_bits = words[call + r.WIDTH_BITS] - 2, words[call + r.SHARING_BITS]
        if words[call + r.KIND] == _NT:  # neighbours read neighbouring terms
            number, partial = thread() >> sharing_bits, thread() & ((1 << sharing_bits) - 1)
        else:  # neighbours read neighbouring columns
            patch_bits = across_bits + words[call + r.HEIGHT_BITS] - 2
            number, partial = thread() & ((1 << patch_bits) - 1), thread() >> patch_bits
        return 4 * (number >> across_bits), 4 * (number & ((1 << across_bits) - 1)), partial

    @jit
    def multiply(words: Any, call: int, step: Any, scratch: Any, depth: int, tile: Any) -> Any:
        """Leave a tile's partial sums in `scratch`. Return their number and their distance."""
        top, bottom, left, right = tile
        row, column, partial = find_share(words, call)
        n_slices, width_bits = words[call + r.N_SLICES], words[call + r.WIDTH_BITS]
        n_partials = min(n_slices, 1 << words[call + r.SHARING_BITS])
        distance = (1 << (width_bits + words[call + r.HEIGHT_BITS])) + _SKEW
        is_active = top + row < bottom and left + column < right and partial < n_partials
        sums, box = zeros, (top + row, bottom, left + column, right)
        if has_backward and words[call + r.KIND] == _SPARSE_TN:
            number = partial if is_active else step[1]
            sums = backward(words, call, step, scratch, tile, box, number)
        elif is_active:
            stop = partial + 1 if n_partials > 1 else n_slices
            sums = patch(words, call, step, depth, box, (partial, stop))
        if is_active:
            at = partial * distance + (row << width_bits) + column
            store4(scratch, at, sums[0])
            store4(scratch, at + (1 << width_bits), sums[1])
            store4(scratch, at + (2 << width_bits), sums[2])
            store4(scratch, at + (3 << width_bits), sums[3])
        return n_partials, distance

    @jit
    def product(
        words: Any, call: int, step: Any, scratch: Any, depth: int, box: Any, total: float
    ) -> float:
        top, bottom, left, right = box
        while top < bottom:
            height, width = 1 << words[call + r.HEIGHT_BITS], 1 << words[call + r.WIDTH_BITS]
            tile = top, min(top + height, bottom), left, min(left + width, right)
            partials = multiply(words, call, step, scratch, depth, tile)
            sync()
            number, width_bits = words[call + r.FORMULA], words[call + r.WIDTH_BITS]
            operands = call + r.OPERANDS
            total += apply(number, words, operands, step[0], scratch, tile, width_bits, partials)
            sync()
            left += width
            if left >= right:
                top, left = top + height, box[2]
        return total

    return product
