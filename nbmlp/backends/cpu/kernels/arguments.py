"""The arguments of the kernels that a head calls, by name.

Each is a 64-bit integer, and addresses and strides are in bytes. A head builds one of these tuples,
`call_kernel` spreads it, and the kernel's emitter receives it again with `Lanes` in every place.
"""

from typing import Any, NamedTuple

Word = Any  # an integer in Numba's code, and `Lanes` in an emitter


class Matrix(NamedTuple):
    """Row `i` begins at ``address + i * stride``."""

    address: Word
    stride: Word


class Factor(NamedTuple):
    """A product's left factor: term `k` of row `i` is at ``address + i * row + k * term``."""

    address: Word
    row: Word
    term: Word


class Area(NamedTuple):
    """The rows ``top:bottom`` and the columns ``left:right`` of a matrix."""

    top: Word
    bottom: Word
    left: Word
    right: Word


class Application(NamedTuple):
    """A formula, applied to an area.

    `operands` points at an address and a stride for each operand: between rows for a matrix, and
    between steps for a scalar. `head` holds the area of the product, if there is one.
    """

    operands: Word
    step_number: Word
    head: Matrix
    area: Area


class Copy(NamedTuple):
    """`source` has so many `rows` and `columns`, and goes to `target`."""

    target: Matrix
    source: Matrix
    rows: Word
    columns: Word


class Tiles(NamedTuple):
    """``out[i, j] = sum(a[i, k] * b[k, j] for k in range(depth))``, for whole vectors of j.

    Attributes
    ----------
    resume : int
        Unless it is 0, the sums start from `out`.
    ahead : Matrix
        Rows as wide as those of `b`, to fetch meanwhile: the panel that comes next.
    wanted : Matrix
        Unless its address is 0, a matrix of the shape of `out` that is about to be written. Other
        cores hold copies of it, and taking those back would stall the stores.
    step : int
        The address of the STEP, whose upcoming rows of data are fetched meanwhile.
    """

    n_vectors: Word
    rows: Word
    depth: Word
    resume: Word
    a: Factor
    b: Matrix
    out: Matrix
    ahead: Matrix
    wanted: Matrix
    step: Word


class Fusion(NamedTuple):
    """The `Application` of a formula to ``a @ b``, which is never stored.

    The area has at least a tile's rows. `wanted` and `step` are as in `Tiles`.
    """

    application: Application
    depth: Word
    a: Factor
    b: Matrix
    wanted: Matrix
    step: Word


class Skips(NamedTuple):
    """`Tiles` of up to 64 terms, of which row `i` takes those in the mask ``masks[i] | forced``."""

    tiles: Tiles
    masks: Word
    forced: Word


class Marks(NamedTuple):
    """Bit ``k % 64`` of ``masks[k // 64, i]`` tells whether term `k` of row `i` of `a` is not 0."""

    masks: Matrix
    a: Factor
    rows: Word
    depth: Word
