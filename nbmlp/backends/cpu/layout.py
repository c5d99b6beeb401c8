"""Where a plan's buffers lie in memory, and its calls as the records that kernels read."""

import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbmlp.backends.cpu import records
from nbmlp.backends.cpu.library import kernel_address
from nbmlp.backends.cpu.target import CACHE_LINE, host
from nbmlp.graph.nodes import BATCH, ONE
from nbmlp.graph.planning import PRODUCTS, Buffer, Call

_PANEL_BYTES = int(os.environ.get("PB", 32768))
_BLOCK_ROWS = int(os.environ.get("BR", 264))
_PACK = int(os.environ.get("PK", 0))
_WIDE_BLOCK_BYTES = 2**18  # a block of whole rows should stay in the second-level cache


class Place(NamedTuple):
    """A buffer's address, and the bytes between its rows or, for a scalar, between steps."""

    address: int
    stride: int


def round_up(n: int, multiple: int) -> int:
    return -(-n // multiple) * multiple


def row_stride(n_bytes: int) -> int:
    """Pad a row to whole vectors. A long one gets an odd number of cache lines.

    Otherwise the elements of a column would compete for a few of the cache's sets.
    """
    isa = host().instruction_set
    if n_bytes <= isa.panel_bytes:
        return round_up(n_bytes, isa.vector_bytes)
    return round_up(n_bytes, CACHE_LINE) | CACHE_LINE


def allocate(n_bytes: int) -> tuple[NDArray[np.uint8], int]:
    """Return zeroed memory that starts on a pair of cache lines, and its address."""
    memory = np.zeros(n_bytes + 2 * CACHE_LINE, np.uint8)
    address = memory.ctypes.data
    skip = -address % (2 * CACHE_LINE)
    return memory[skip : skip + n_bytes], address + skip


def extent(buffer: Buffer, sizes: Mapping[str, int], itemsize: int) -> tuple[int, int]:
    """Find a buffer's row stride and its size in bytes. A column is stored contiguously."""
    rows, columns = sizes[buffer.shape[0]], sizes[buffer.shape[1]]
    if buffer.kind == "tally":
        return 0, round_up(8 * max(rows, columns), CACHE_LINE)
    if buffer.shape[1] == ONE:
        stride = 0 if buffer.shape[0] == ONE else itemsize
        return stride, round_up(rows * itemsize + CACHE_LINE, CACHE_LINE)  # vectors read past it
    stride = row_stride(columns * itemsize)
    return stride, round_up(rows * stride, CACHE_LINE)


def describe_call(
    call: Call,
    sizes: Mapping[str, int],
    dtype: np.dtype[Any],
    place: Callable[[Buffer], Place],
    table: Callable[[str], tuple[int, bool]],
) -> dict[str, int]:
    """Fill in the fields of a CALL, but for its operands.

    `table` gives the address of a data table's record, and whether the table is sparse.
    """

    def length(axis: str) -> int:
        return records.THIS_BATCH if axis == BATCH else sizes[axis]

    rows, columns = map(length, call.shape)
    fields = {"by_columns": call.outer, "rows": rows, "columns": columns}
    if call.formula:
        fields["formula"] = kernel_address(call.formula, dtype)
    if call.head is None:
        return fields
    op, detail, args, result = call.head
    for name, buffer in zip("b" if op == "sparse_product" else "ab", args, strict=False):
        fields[name], fields[f"{name}_stride"] = place(buffer)
    if result:
        fields["out"], fields["out_stride"] = place(result)
    if op in PRODUCTS:
        fields |= _blocks(call, sizes, dtype.itemsize)
    match op:
        case "product":
            fields["variant"] = records.FORMS[detail]
            fields["depth"] = length(args[0].shape[detail != "tn"])
        case "sparse_product":
            fields["a"], fields["variant"] = table(detail[0])[0], records.FORMS[detail[1]]
        case "batch":
            fields["a"], is_sparse = table(detail)
            op = "sparse_batch" if is_sparse else op
        case "emit":
            fields["out"] = table(detail)[0]
        case "gather" | "scatter":
            fields["depth"] = length(args[0].shape[0])
        case "slice" | "pad":
            fields["depth"], (fields["start"], fields["step"]) = length(args[0].shape[1]), detail
        case "cumsum":
            fields["variant"] = int(detail)
    fields["head"] = kernel_address(op, dtype)
    return fields


def _blocks(call: Call, sizes: Mapping[str, int], itemsize: int) -> dict[str, int]:
    """Choose the blocks of a product. They depend on its shape, never on the number of threads."""
    assert call.head
    assert call.formula
    rows, columns = (sizes[axis] for axis in call.shape)
    panel = host().instruction_set.panel_bytes
    block_columns, block_rows = min(columns, panel // itemsize), _BLOCK_ROWS
    if call.formula.folds or call.head.op == "sparse_product":
        block_columns = columns
        block_rows = min(block_rows, max(24, _WIDE_BLOCK_BYTES // (columns * itemsize) // 24 * 24))
    stride = row_stride(block_columns * itemsize)
    return {
        "block_rows": min(rows, block_rows),
        "block_columns": block_columns,
        "block_depth": _PANEL_BYTES // min(stride, panel) // 16 * 16,
        "out_stride": stride,
        "step": _PACK,
    }


def work(call: Call, sizes: Mapping[str, int]) -> int:
    """Estimate a call's cost, in multiply-adds."""
    per_element = 16 + (2 * len(call.formula.instructions) if call.formula else 0)
    if call.head and call.head.op == "product":
        per_element += sizes[call.head.args[0].shape[call.head.detail != "tn"]]
    return sizes[call.shape[0]] * sizes[call.shape[1]] * per_element


def private_memory(calls: NDArray[np.void], batch_size: int) -> tuple[dict[str, int], int]:
    """Lay out one part's memory: the offsets of the STEP's rooms, and the size of it all."""
    panel = round_up(records.STEP.itemsize, CACHE_LINE)
    block = panel + _PANEL_BYTES
    cursors = block + round_up(int((calls["block_rows"] * calls["out_stride"]).max()), CACHE_LINE)
    size = round_up(cursors + 8 * batch_size, 2 * CACHE_LINE)
    return {"panel": panel, "block": block, "cursors": cursors}, size
