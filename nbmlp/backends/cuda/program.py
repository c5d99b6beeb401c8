"""A scheduled plan as the words that a kernel reads, and the recipe of that kernel."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbmlp.backends.cuda import records as r
from nbmlp.backends.cuda.schedule import Piece
from nbmlp.graph.calls import Buffer
from nbmlp.graph.nodes import BATCH

Place = Callable[[Buffer], tuple[int, int]]  # an address, and the bytes between rows or steps


def n_words(pieces: Sequence[Piece]) -> int:
    return r.HEADER + sum(r.CALL + 2 * len(piece.call.operands) for piece in pieces)


def recipe(
    runner: str, pieces: Sequence[Piece], dtype: np.dtype[Any], geometry: r.Geometry
) -> r.Recipe:
    """Describe the kernel that can run some pieces. It depends on no size, nor on their order."""
    kinds = tuple(kind for kind in r.KINDS if any(piece.kind == kind for piece in pieces))
    formulas = sorted({piece.call.formula for piece in pieces if piece.call.formula}, key=repr)
    shares = runner == "steps" and n_words(pieces) <= r.SHARED_WORDS
    return r.Recipe(runner, dtype, geometry, kinds, tuple(formulas), shares)


def encode(
    pieces: Sequence[Piece],
    kernel: r.Recipe,
    header: Mapping[int, int],
    sizes: Mapping[str, int],
    n_blocks: int,
    place: Place,
    table: Callable[[str], int],
) -> NDArray[np.int64]:
    """Write a program. `table` gives the address of a data table's record."""
    words = np.zeros(n_words(pieces), np.int64)
    operands = r.HEADER + r.CALL * len(pieces)
    for field, value in {**header, r.N_WORDS: len(words), r.CALLS_END: operands}.items():
        words[field] = value
    for number, piece in enumerate(pieces):
        call, following = piece.call, pieces[number + 1 : number + 2]
        fields = {
            r.KIND: r.KINDS.index(piece.kind),
            r.FORMULA: kernel.formulas.index(call.formula) if call.formula else 0,
            r.OPERANDS: operands,
            r.ROWS: _length(call.shape[0], sizes),
            r.COLUMNS: _length(call.shape[1], sizes),
            r.HEIGHT: piece.height,
            r.SPAN: piece.span,
            r.FIRST_BLOCK: piece.first_block % n_blocks,
            r.ENDS_STAGE: not following or following[0].stage != piece.stage,
            r.HAS_TALLY: bool(call.operands_of("tally")),
        }
        for field, value in (fields | _head(piece, sizes, place, table)).items():
            words[r.HEADER + r.CALL * number + field] = value
        for buffer in call.operands:
            words[operands : (operands := operands + 2)] = place(buffer)
    return words


def _length(axis: str, sizes: Mapping[str, int]) -> int:
    return r.THIS_BATCH if axis == BATCH else sizes[axis]


def _head(
    piece: Piece, sizes: Mapping[str, int], place: Place, table: Callable[[str], int]
) -> dict[int, int]:
    head, fields = piece.call.head, {}
    if head is None:
        return {}
    factors = [r.B] if head.op == "sparse_product" else [r.A, r.B]
    for field, buffer in zip(factors, head.args, strict=False):
        fields[field], fields[field + 1] = place(buffer)
    if head.result:
        fields[r.OUT], fields[r.OUT_STRIDE] = place(head.result)
    if head.table:
        fields[r.OUT if head.op == "emit" else r.A] = table(head.table)
    if head.depth_axis:
        fields[r.DEPTH] = _length(head.depth_axis, sizes)
    if head.op in ("slice", "pad"):
        fields[r.START], fields[r.STEP] = head.detail
    elif head.op == "cumsum":
        fields[r.START] = head.detail
    return fields
