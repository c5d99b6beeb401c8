"""The tables of 64-bit words that Python fills in and kernels read, as the index of each field.

Addresses and strides are in bytes.
"""

from typing import Any, NamedTuple

import numpy as np

from nbmlp.graph.formulas import Formula

THIS_BATCH = -1  # stands for the length of the batch axis, which changes from step to step

# A program is a header, then its calls, then an address and a stride for each formula's operands.
N_WORDS, CALLS_END, BATCH_SIZE, N_STAGES, CONTROL, TALLIES, SUMMARIES, HEADER = range(8)
(
    KIND,  # a position in KINDS
    FORMULA,  # a position among the kernel's formulas
    OPERANDS,  # where those start in the program
    ROWS,
    COLUMNS,
    DEPTH,  # a product's inner length; for other heads, the relevant length of A
    HEIGHT,  # a task is this many rows,
    SPAN,  # by this many columns
    FIRST_BLOCK,  # the block that takes task 0
    ENDS_STAGE,  # whether every block must finish this call before any goes on
    HAS_TALLY,
    A,  # the first argument, or a table
    A_STRIDE,
    B,
    B_STRIDE,
    OUT,  # the result, or a table
    OUT_STRIDE,
    START,  # a slice's first column, or whether a cumulative sum runs from the right
    STEP,
    CALL,  # the size of a call
) = range(20)

# Where a run stands. The host writes all but the last before each run.
CURSOR, ARRIVALS, SAMPLES, N_SAMPLES, POSITION, N_STEPS_RUN, CONTROL_SIZE = range(7)

# A dense array with any strides, or a CSR matrix with sorted indices.
DATA, ROW_STRIDE, COLUMN_STRIDE, ITEM_SIZE, INDPTR, INDICES, INDEX_SIZE, TABLE_SIZE = range(8)

PRODUCTS = "nn", "nt", "tn"
KINDS = (
    *PRODUCTS,
    "by_rows",
    "by_columns",
    "sparse_tn",
    "sparse_nn",
    "sparse_batch",
    "batch",
    "emit",
    "gather",
    "scatter",
    "slice",
    "pad",
    "cumsum",
    "to_bfloat16",
)

# With the 40 KiB of a product's partial sums, this fills the 48 KiB that every GPU gives a block.
SHARED_WORDS = 1000


class Geometry(NamedTuple):
    """A block of threads. Each lane of a warp sums a 4 x 4 patch, and the warps split the depth.

    Both numbers are powers of two.
    """

    lanes: int
    warps: int

    @property
    def threads(self) -> int:
        return self.lanes * self.warps

    @property
    def tile(self) -> int:
        """The elements of a product's tile."""
        return 16 * self.lanes


class Recipe(NamedTuple):
    """All that a kernel's code depends on.

    Attributes
    ----------
    runner : str
        ``steps`` runs whole steps in one cooperative launch; ``call`` runs one call of a step.
    shares_program : bool
        Whether the program is short enough to be copied into shared memory.
    """

    runner: str
    dtype: np.dtype[Any]
    geometry: Geometry
    kinds: tuple[str, ...]
    formulas: tuple[Formula, ...]
    shares_program: bool
