"""Where a plan's buffers lie in memory, and its calls as the records that kernels read."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbmlp.backends.cpu import records
from nbmlp.backends.cpu.library import kernel_address
from nbmlp.backends.cpu.target import CACHE_LINE, host
from nbmlp.graph.calls import PRODUCTS, Buffer, Call, Plan
from nbmlp.graph.nodes import BATCH, ONE

_BLOCK_ROWS = 288  # whole tiles of every height
# A product of so few terms mostly stores: it gains nothing sideways, and its block should stay in
# the first-level cache.
_SHALLOW, _SHALLOW_BLOCK_ROWS = 16, 48
_LONG_ROW = 128  # bytes; shorter rows of data are gathered quickly enough without warning
_MOST_LANES = 16
_PRODUCT_KERNELS = "product", "multiply", "transpose", "skipping_product", "skip", "mark", "pack"
_FEWEST_TERMS, _FEWEST_VECTORS, _FEWEST_ROWS = 24, 4, 8  # of a product that may skip zeros
_FEWEST_MIRRORED = 128  # rows of a symmetric product, from which half is worth copying
_WIDE_BLOCK_BYTES = 2**18  # a block of whole rows should stay in the second-level cache
_FUSED_BYTES = 28 * 2**10  # of a right factor's block, which must stay in the first-level cache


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
    """Return zeroed memory that starts on a pair of cache lines, and its address.

    A mask's worth of numbers that starts inside it may be read, even if it ends outside.
    """
    memory = np.zeros(n_bytes + 2 * CACHE_LINE + 8 * records.MASK_BITS, np.uint8)
    address = memory.ctypes.data
    skip = -address % (2 * CACHE_LINE)
    return memory[skip : skip + n_bytes], address + skip


def extent(buffer: Buffer, sizes: Mapping[str, int], itemsize: int) -> tuple[int, int]:
    """Find a buffer's row stride and its size in bytes. A column is stored contiguously."""
    rows, columns = sizes[buffer.shape[0]], sizes[buffer.shape[1]]
    if buffer.kind == "tally":
        # Each block of columns has sums of its own, since another part may take it.
        width = columns if BATCH in buffer.shape else _block_columns(columns, itemsize)
        stride = 8 * -(-rows // width) if width < columns else 0
        return stride, round_up(8 * max(rows, columns) + stride * columns, CACHE_LINE)
    if buffer.shape[1] == ONE:
        stride = 0 if buffer.shape[0] == ONE else itemsize
        return stride, round_up(rows * itemsize + CACHE_LINE, CACHE_LINE)  # vectors read past it
    stride = row_stride(columns * itemsize)
    return stride, round_up(rows * stride, CACHE_LINE)


def describe_call(
    plan: Plan,
    call: Call,
    sizes: Mapping[str, int],
    dtype: np.dtype[Any],
    place: Callable[[Buffer], Place],
    table: Callable[[str], int],
) -> dict[str, int]:
    """Fill in the fields of a CALL, but for its operands.

    `table` gives the address of a data table's record.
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
    if call.head.depth_axis:
        fields["depth"] = length(call.head.depth_axis)
    if op in PRODUCTS:
        fields |= _blocks(call, sizes, dtype.itemsize)
    match op:
        case "product":
            fields["variant"] = records.FORMS[detail]
            fields |= _tiling(call, sizes, dtype.itemsize)
            # All are loaded for any shape, so that no other width ever compiles anything.
            kernels = {name: kernel_address(name, dtype) for name in _PRODUCT_KERNELS}
            fields |= kernels | {"dense": kernels["product"]}
            if call.formula and call.formula.is_simple:
                fused = kernel_address(records.Fused(call.formula), dtype)
                depth = round_up(sizes[call.head.depth_axis], _MOST_LANES)  # as it is transposed
                fields["fused"] = fused if depth * fields["out_stride"] <= _FUSED_BYTES else 0
            if symmetric := plan.symmetric_products.get(call):
                kernel_address("symmetric_product", dtype)  # likewise
            if symmetric and rows >= _FEWEST_MIRRORED:
                fields["mirrored"], fields["mirrored_stride"] = place(symmetric)
                op = "symmetric_product"
            elif skipping := _skipping(call, sizes, dtype):
                fields, op = fields | skipping, "skipping_product"
            fields["stands_alone"] = call in plan.free_products
            for buffer in call.operands_of("store"):
                if buffer.shape == call.shape and buffer in plan.factors:
                    fields["shared"], fields["shared_stride"] = place(buffer)
        case "sparse_product":
            fields["a"], fields["variant"] = table(detail[0]), records.FORMS[detail[1]]
        case "batch":
            fields["a"], op = table(detail), "sparse_batch" if detail in plan.sparse else op
            fields["variant"] = int(columns * dtype.itemsize >= _LONG_ROW)
        case "emit":
            fields["out"] = table(detail)
        case "slice" | "pad":
            fields["start"], fields["step"] = detail
        case "cumsum":
            fields["variant"] = int(detail)
    fields["head"] = kernel_address(op, dtype)
    return fields


def _block_columns(columns: int, itemsize: int) -> int:
    """Cut a product's columns evenly, into blocks that one tile of a row can span."""
    isa, n_bytes = host().instruction_set, columns * itemsize
    n_blocks = -(-n_bytes // (isa.row_vectors * isa.vector_bytes))
    return min(columns, round_up(-(-n_bytes // n_blocks), isa.panel_bytes) // itemsize)


def _blocks(call: Call, sizes: Mapping[str, int], itemsize: int) -> dict[str, int]:
    """Choose the blocks of a product. They depend on its shape, never on the number of threads."""
    assert call.head
    assert call.formula
    rows, columns = (sizes[axis] for axis in call.shape)
    block_columns, block_rows = _block_columns(columns, itemsize), _BLOCK_ROWS
    if call.head.op == "product" and sizes[call.head.depth_axis] <= _SHALLOW:
        block_rows = _SHALLOW_BLOCK_ROWS
    if call.formula.folds or call.head.op == "sparse_product":
        block_columns = columns
        block_rows = min(block_rows, max(24, _WIDE_BLOCK_BYTES // (columns * itemsize) // 24 * 24))
    return {
        "block_rows": min(rows, block_rows),
        "block_columns": block_columns,
        "out_stride": row_stride(block_columns * itemsize),
    }


def _skipping(call: Call, sizes: Mapping[str, int], dtype: np.dtype[Any]) -> dict[str, int]:
    """Let a product skip zeros, if it is large enough to gain from those of either factor."""
    assert call.head
    assert call.formula
    rows, columns = (sizes[axis] for axis in call.shape)
    wide = _FEWEST_VECTORS * host().instruction_set.vector_bytes // dtype.itemsize
    skips_left = columns >= wide and rows >= _FEWEST_ROWS
    skips_right = rows >= wide and columns >= _FEWEST_ROWS
    skips_right &= call.head.detail == "tn" and not call.formula.folds
    if sizes[call.head.depth_axis] < _FEWEST_TERMS or not (skips_left or skips_right):
        return {}
    width = _block_columns(columns, dtype.itemsize)
    return {"swapped_columns": skips_right * width * max(1, _BLOCK_ROWS // width)}


def _tiling(call: Call, sizes: Mapping[str, int], itemsize: int) -> dict[str, int]:
    """Cut a dense product's depth into even stretches, and decide about its last columns."""
    assert call.head
    isa, form, columns = host().instruction_set, call.head.detail, sizes[call.shape[1]]
    lanes, depth = isa.vector_bytes // itemsize, sizes[call.head.depth_axis]
    longest = isa.dense_bytes // min(row_stride(columns * itemsize), isa.panel_bytes)
    n_stretches = -(-depth // (longest // lanes * lanes))
    # The form nn pays for transposing its left factor, and nt would transpose both.
    most = {"nn": lanes // 2, "tn": lanes * 3 // 4, "nt": 0}[form]
    is_narrow = depth > _SHALLOW and columns % lanes <= most and call.shape[1] != BATCH
    return {
        "block_depth": round_up(-(-depth // n_stretches), lanes),
        "narrow": columns % lanes if is_narrow else 0,
    }


def private_memory(calls: NDArray[np.void], batch_size: int) -> tuple[dict[str, int], int]:
    """Lay out one part's memory: the offsets of the STEP's rooms, and the size of it all."""
    isa, skipping = (
        host().instruction_set,
        calls[(calls["dense"] != 0) & (calls["dense"] != calls["head"])],
    )
    depths = np.where(skipping["depth"] == records.THIS_BATCH, batch_size, skipping["depth"])
    marked = np.maximum(skipping["block_rows"], skipping["swapped_columns"]) + _MOST_LANES
    sideways = int(calls["swapped_columns"].max()) + _MOST_LANES
    rooms = {
        "panel": records.PANEL_BYTES,
        "sideways": sideways * isa.row_vectors * isa.vector_bytes,
        "masks": int((8 * marked * -(-depths // records.MASK_BITS)).max(initial=0)),
        # A transposed product comes back in whole squares.
        "block": int(((calls["block_rows"] + _MOST_LANES) * calls["out_stride"]).max()),
        "cursors": 8 * batch_size,
    }
    offsets, size = {}, records.STEP.itemsize
    for name, n_bytes in rooms.items():
        offsets[name] = round_up(size, CACHE_LINE)
        size = offsets[name] + n_bytes
    return offsets, round_up(size, 2 * CACHE_LINE)
