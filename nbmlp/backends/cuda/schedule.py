"""How a GPU splits a plan: each call into tasks for blocks, and the calls into stages.

A stage ends in a barrier across the grid, which costs about as much as a small product. So narrow
calls are *chained*: each block keeps the same few rows from one call to the next, and needs only
its own barrier between them. A wider product is cut into 2-D tiles, and takes a stage of its own.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from nbmlp.backends.cuda.records import PRODUCTS, Geometry
from nbmlp.graph.calls import Buffer, Call, Head, Plan
from nbmlp.graph.formulas import Formula, Instruction

CHAIN_HEIGHT, TILE_HEIGHT = 4, 16
# In tiles of the chain's height. Every block of a chain reads all of a product's right factor, and
# beyond these sizes that takes longer than a barrier.
_CHAINED_FACTOR, _CHAINED_TILES = 64, 2
_ELEMENTS_PER_THREAD = 16  # in one task of a call that has no product


@dataclass(frozen=True)
class Piece:
    """A call, or half of one, as the kernel runs it.

    Attributes
    ----------
    kind : str
        One of `records.KINDS`.
    height, span : int
        The rows and columns of a task.
    """

    kind: str
    call: Call
    height: int = 0
    span: int = 0
    n_tasks: int = 0
    is_chained: bool = False
    first_block: int = 0
    stage: int = 0


def _unfuse(call: Call, between: Buffer) -> tuple[Call, Call]:
    """Split a product from its formula, with a temporary buffer between them."""
    assert call.head
    assert call.formula
    number = len(call.operands)
    instructions = tuple(
        Instruction("load", (), i.varies, number) if i.op == "head" else i
        for i in call.formula.instructions
    )
    product = replace(call, head=call.head._replace(result=between), formula=None, operands=())
    formula = call.formula._replace(instructions=instructions)
    return product, replace(call, head=None, formula=formula, operands=(*call.operands, between))


_STORE = Formula(
    0, (Instruction("head", (), (True, True)), Instruction("store", (0,), (True, True), 0))
)


def lower(plan: Plan, uses_blas: bool, in_bfloat16: bool = False) -> list[Piece]:
    """Turn a plan's calls into those that a GPU runs, in an order that is right one at a time."""
    pieces: list[Piece] = []
    narrowed: set[Buffer] = set()
    for number, call in enumerate(plan.calls):
        head, formula = call.head, call.formula
        if head is None or formula is None:
            pieces.append(Piece(_kind(call, plan), call))
        elif head.op == "product" and not (uses_blas or formula.folds):
            pieces.append(Piece(head.detail, call))
        else:  # a fold needs whole rows, which no tile has
            between = Buffer("temporary", f"product {number}", call.shape)
            product, rest = _unfuse(call, between)
            if head.op == "product" and not uses_blas:
                product = replace(product, formula=_STORE, operands=(between,))
            elif head.op == "product" and in_bfloat16:
                pieces += [
                    _narrowing(arg) for arg in dict.fromkeys(head.args) if arg not in narrowed
                ]
                narrowed.update(head.args)  # a step overwrites a buffer only after its last reader
                args = tuple(map(_narrow, head.args))
                product = replace(product, head=head._replace(args=args, result=between))
            pieces += [Piece(_kind(product, plan), product), Piece("by_rows", rest)]
    return pieces


def _kind(call: Call, plan: Plan) -> str:
    if call.head is None:
        return "by_columns" if call.outer else "by_rows"
    op, detail = call.head[:2]
    if op == "batch" and detail in plan.sparse:
        return "sparse_batch"
    return detail if op == "product" else f"sparse_{detail[1]}" if op == "sparse_product" else op


def _narrow(buffer: Buffer) -> Buffer:
    return Buffer("bfloat16", f"{buffer.kind} {buffer.name}", buffer.shape)


def _narrowing(buffer: Buffer) -> Piece:
    head = Head("to_bfloat16", None, (buffer,), _narrow(buffer))
    return Piece("to_bfloat16", Call(0, 0, buffer.shape, head, None))


def cut(piece: Piece, sizes: Mapping[str, int], geometry: Geometry) -> Piece:
    """Choose the size of a piece's tasks."""
    call, (rows, columns) = piece.call, (sizes[axis] for axis in piece.call.shape)
    height, span = CHAIN_HEIGHT, columns
    if piece.kind in PRODUCTS:
        assert call.head
        factor = sizes[call.head.args[1].shape[0]] * sizes[call.head.args[1].shape[1]]
        is_narrow = columns * CHAIN_HEIGHT <= _CHAINED_TILES * geometry.tile
        if piece.kind == "tn" or not is_narrow or factor > _CHAINED_FACTOR * geometry.tile:
            height, span = TILE_HEIGHT, geometry.tile // TILE_HEIGHT
    elif piece.kind == "by_columns":
        height, span = rows, geometry.lanes
    elif piece.kind == "sparse_tn":  # each task searches every sample for its features
        height = geometry.threads // 2
    elif not (call.formula and call.formula.folds):
        span = min(columns, _ELEMENTS_PER_THREAD * geometry.threads // CHAIN_HEIGHT)
    is_chained = (height, span) == (CHAIN_HEIGHT, columns) and piece.kind != "by_columns"
    n_tasks = -(-rows // height) * -(-columns // span)
    return replace(piece, height=height, span=span, n_tasks=n_tasks, is_chained=is_chained)


def _accesses(piece: Piece) -> list[tuple[tuple[str, str], bool, str | None]]:
    """List each buffer that a piece uses, whether it writes it, and the axis that it chains on."""
    call, head = piece.call, piece.call.head
    written = call.operands_of("store") + ([head.result] if head and head.result else [])
    whole = head.read_whole() if head else ()
    axis = call.shape[0] if piece.is_chained else None
    return [
        (buffer[:2], writes, axis if buffer.shape[0] == axis and buffer not in whole else None)
        for writes, buffers in ((False, call.reads()), (True, written))
        for buffer in buffers
    ]


def stage(pieces: list[Piece]) -> list[Piece]:
    """Put each piece in the earliest stage that is safe, and spread a stage's tasks over blocks."""
    history: dict[tuple[str, str], list[tuple[int, bool, str | None]]] = {}
    staged = []
    for piece in pieces:
        accesses = _accesses(piece)
        earliest = max(
            (
                number + (axis is None or axis != other_axis)
                for key, writes, axis in accesses
                for number, wrote, other_axis in history.get(key, ())
                if writes or wrote
            ),
            default=0,
        )
        for key, writes, axis in accesses:
            history.setdefault(key, []).append((earliest, writes, axis))
        staged.append(replace(piece, stage=earliest))
    return _spread(sorted(staged, key=lambda piece: piece.stage))


def _spread(pieces: list[Piece]) -> list[Piece]:
    """Start each piece at the first idle block, but a chain's pieces all at the same one."""
    starts: dict[tuple[int, str | int], int] = {}
    used: dict[int, int] = {}
    spread = []
    for number, piece in enumerate(pieces):
        key = piece.stage, piece.call.shape[0] if piece.is_chained else number
        if key not in starts:
            starts[key] = used.get(piece.stage, 0)
            used[piece.stage] = starts[key] + piece.n_tasks
        spread.append(replace(piece, first_block=starts[key]))
    return spread
