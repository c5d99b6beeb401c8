"""The records that Python fills in and kernels read. Addresses and strides are in bytes."""

from typing import Any, NamedTuple

import numpy as np

from nbmlp.graph.formulas import Formula

THIS_BATCH = -1  # stands for the length of the batch axis, which changes from step to step
PANEL_BYTES = 2**15  # the largest panel of a right factor, which stays in the first-level cache
MASK_BITS = 64  # the terms that one mask marks as zero or not
DRAWS_AT_ONCE = 256  # of a shuffle, so that their swaps can wait for memory together
SCALAR_PREFIX = "nbmlp_scalar_"


class Fused(NamedTuple):
    """Names the kernel that computes a small product together with this formula."""

    formula: Formula


Kernel = str | Formula | Fused  # a string names a hand-written one


def _record(*fields: str) -> np.dtype[np.void]:
    return np.dtype([(name, np.int64) for name in fields], align=True)


# One call of a plan.
CALL = _record(
    "head",  # the address of the head's kernel, or 0
    "formula",  # the address of the formula's kernel, or 0
    "operands",  # the formula's operands: an address and a stride each
    "by_columns",
    "stands_alone",  # whether the parts may divide a product's columns as well as its rows
    "rows",
    "columns",
    "depth",  # a product's inner length; for other heads, the relevant length of `a`
    "a",  # the first argument, or a TABLE
    "a_stride",
    "b",
    "b_stride",
    "out",  # the result, or a TABLE
    "out_stride",
    "variant",  # a product's form, or a flag that says which of two opposite moves to make
    "start",  # a slice's first column
    "step",
    "block_rows",  # a product hands its formula blocks of at most this size
    "block_columns",
    "block_depth",
    "multiply",  # the addresses of a dense product's inner kernels
    "transpose",
    "fused",  # that of one that multiplies and applies the formula at once, or 0
    "skip",  # those of one that skips zeros
    "mark",
    "pack",
    "dense",  # the head that it leaves a block with few zeros to
    "swapped_columns",  # how many to take at once if the right factor's zeros are skipped, or 0
    "narrow",  # the last columns, if they are so few that their transposed product is cheaper
    "shared",  # the formula's output that other parts will read, or 0
    "shared_stride",
    "mirrored",  # a symmetric output, of which about half is computed and the rest copied, or 0
    "mirrored_stride",
)
FORMS = {"nn": 0, "nt": 1, "tn": 2}

# The caller's own memory: a dense array, or a CSR matrix with sorted indices.
TABLE = _record(
    "data",
    "stride",
    "indptr",
    "indices",
    "index_size",
    "convert",  # the address of the kernel that reads a dense row of another type or order, or 0
    "column_stride",
)

# What one part is doing, at the start of that part's private memory.
STEP = _record(
    "address",  # its own
    "number",  # counted from the start of the job
    "n_parts",
    "left",  # the columns of the present call that this part takes
    "right",
    "size",  # the rows in this batch
    "position",  # the rows in the batches before it
    "samples",  # the address of this batch's row numbers
    "remaining",  # the row numbers from there to the end
    "panel",  # room for a packed panel
    "sideways",  # room for the transposed product of some columns
    "masks",  # room for the masks of a block of a factor
    "block",  # room for a block of a product
    "cursors",  # room for an integer per row of the batch
    "upcoming",  # the address of the first of the next batch's row numbers that is not yet fetched
    "upcoming_end",
    "fetched",  # the bytes of that row that are
    "table",  # the data that those number: an address, a stride, and the length of a row
    "table_stride",
    "row_bytes",
)

# A run of steps for a team of threads.
JOB = _record(
    "calls",
    "phases",  # where each phase starts among the calls, and where the last one ends
    "n_phases",
    "samples",
    "n_samples",
    "batch_size",
    "first_step",
    "n_steps",
    "n_parts",
    "parts",  # the STEP of part 0
    "part_stride",
    "flags",  # for each part, the phases claimed and the phases finished
    "grain",  # columns are split at multiples of this
    "give_way",  # the address of the system's function for yielding a core
    "counter",  # where to record the steps run
    "counted",  # what to record there
)
FLAG_STRIDE = 128  # processors fetch cache lines in pairs

# A job for one thread, to which each call brings its own arrays.
PORT = _record("job", "runner", "slots", "n_slots", "most_rows", "array_type", "yes", "no")

# What to do with one of those arrays.
SLOT = _record(
    "mode",
    "ndim",
    "rows",  # or 0, for as many as the first array has
    "columns",
    "address",  # of a buffer, or of a TABLE
    "stride",
    "call",  # the CALL that may take the array itself as `b`
)
IGNORE, COPY_IN, COPY_OUT, TABLE_IN, TABLE_OUT, LEND = range(6)

# How to encode one column of a table, as `tabular.numbers.NumberEncoder` describes.
ENCODING = np.dtype(
    [
        *((name, np.float64) for name in ("unit", "median", "spread")),
        *((name, np.int64) for name in ("first_knot", "n_knots", "n_bins", "has_ramps")),
        # The places of its features, or ABSENT.
        *((name, np.int64) for name in ("distance", "score", "flag", "local")),
    ]
)
ABSENT = -1
ENCODED_AT_ONCE = 64  # rows, whose features stay in the cache while the columns pass
# Small, so that these features count only as far as their learned scales grow.
HAT_HEIGHT, RAMP_HEIGHT = 0.1, 0.05


def scalar_symbol(key: str, dtype: np.dtype[Any]) -> str:
    """Name the kernel of a user's scalar function, for the linker."""
    return f"{SCALAR_PREFIX}{key}_{dtype.name}"


def scalar_key(kernel: object) -> str | None:
    """Undo `scalar_symbol`. Any other kernel has no key."""
    if isinstance(kernel, str) and kernel.startswith(SCALAR_PREFIX):
        return kernel.removeprefix(SCALAR_PREFIX).partition("_")[0]
    return None


def offset(record: np.dtype[np.void], field: str) -> int:
    return 8 * (record.names or ()).index(field)


def pack(record: np.dtype[np.void], **fields: int | None) -> tuple[int | None, ...]:
    """Put fields in a record's order, with 0 for those not given."""
    return tuple([fields.get(name, 0) for name in record.names or ()])
