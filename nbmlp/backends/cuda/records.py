"""The tables that Python fills in and kernels read, as the index of each field."""

from typing import Any, NamedTuple

import numpy as np

from nbmlp.graph.formulas import Formula

THIS_BATCH = -1  # stands for the length of the batch axis, which changes from step to step
LONGEST_AXIS = 2**27  # so that the bytes of a row fit a word

# ---- A program is made of 32-bit words: a header, the calls, and an agenda for each block.

# A place is an address in two words; the bytes between rows, or between a scalar's steps; and how
# many rows further on the matrix lies in odd steps.
STRIDE, ODD_ROWS, PLACE = 2, 3, 4

AGENDAS, AGENDA_SIZE, BATCH_SIZE, N_STAGES = range(4)
CONTROL, STATUS, TALLIES, HEADER = range(4, 20, PLACE)

(
    KIND,  # a position in KINDS
    FORMULA,  # a position among the kernel's formulas
    AHEAD,  # 1 if the call works for the next step
    ROWS,
    COLUMNS,
    DEPTH,  # a product's inner length; for other heads, the relevant length of A
    WIDTH_BITS,  # a block's threads stand in rows of 2**WIDTH_BITS, which is a tile's width too
    HEIGHT_BITS,  # a tile has 2**HEIGHT_BITS rows
    N_SLICES,  # the sums that a product's depth is dealt into
    SHARING_BITS,  # 2**SHARING_BITS threads share a patch: one in all, or one for each slice
    START,  # a slice's first column, or whether a cumulative sum runs from the right
    STEP,
) = range(12)
# The head's arguments and result, any of which may be a table. The formula's operands come last.
A, B, OUT, OPERANDS = range(12, 28, PLACE)

# An agenda says where each stage's tasks begin and where the last end, and then lists the tasks.
CALL, TOP, BOTTOM, LEFT, RIGHT, TASK = range(6)

# With the 33 KiB of a product's partial sums, this fills the 48 KiB that every GPU gives a block.
SHARED_WORDS = 3800

# ---- The other tables are made of 64-bit words.

# The control of a run, which the host writes. A count of steps for each block starts at CURSORS.
ARRIVALS, SAMPLES, N_SAMPLES, POSITION, CURSORS = range(5)

# The status, which the host reads. A float64 sum of tallies for each warp starts at SUMS.
N_STEPS_RUN, SUMS = range(2)

# A dense array with any strides in bytes, or a CSR matrix with sorted indices.
DATA, ROW_STRIDE, COLUMN_STRIDE, ITEM_SIZE, INDPTR, INDICES, INDEX_SIZE, TABLE_SIZE = range(8)

DENSE_PRODUCTS = "nn", "nt", "tn"
PRODUCTS = (*DENSE_PRODUCTS, "sparse_nn", "sparse_tn")
KINDS = (
    *PRODUCTS,
    "formula",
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

MOST_SLICES = 32


def look_ahead(formula: Formula | None) -> int:
    """Count the elements of each matrix that a thread reads at once, in a formula or a copy."""
    if formula is None or not formula.folds or formula.outer == 0:
        return 4
    # A fold down the columns is long, and has few threads.
    n_loads = sum(op == "load" and varies[0] for op, _, varies, _ in formula.instructions)
    return 16 if n_loads == 1 else 8


class Geometry(NamedTuple):
    """A block of threads. Both numbers are powers of two."""

    lanes: int
    warps: int

    @property
    def threads(self) -> int:
        return self.lanes * self.warps

    @property
    def tile(self) -> int:
        """The elements of the largest tile, in which each thread has a 4 x 4 patch."""
        return 16 * self.threads


class Recipe(NamedTuple):
    """All that a kernel's code depends on.

    Attributes
    ----------
    runner : str
        ``steps`` runs whole steps in one cooperative launch; ``stage`` runs one stage of a step.
    shares_program : bool
        Whether the program is short enough to be copied into shared memory.
    """

    runner: str
    dtype: np.dtype[Any]
    geometry: Geometry
    kinds: tuple[str, ...]
    formulas: tuple[Formula, ...]
    shares_program: bool
