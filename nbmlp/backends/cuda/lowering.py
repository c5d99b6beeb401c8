"""Turning a plan's calls into the pieces that a GPU runs."""

from dataclasses import dataclass, replace

from nbmlp.backends.cuda.records import DENSE_PRODUCTS
from nbmlp.graph.calls import Buffer, Call, Head, Plan
from nbmlp.graph.formulas import Formula, Instruction


@dataclass(frozen=True, eq=False)
class Piece:
    """A call, or half of one.

    Attributes
    ----------
    kind : str
        One of `records.KINDS`.
    """

    kind: str
    call: Call

    @property
    def is_for_blas(self) -> bool:
        return self.kind in DENSE_PRODUCTS and self.call.formula is None

    @property
    def fetches_batch(self) -> bool:
        return self.kind in ("batch", "sparse_batch")


_STORE = Formula(
    0, (Instruction("head", (), (True, True)), Instruction("store", (0,), (True, True), 0))
)


def lower(plan: Plan, uses_blas: bool, in_bfloat16: bool = False) -> list[Piece]:
    """List a plan's pieces, in an order that is right if they run one at a time."""
    pieces: list[Piece] = []
    narrowed: set[Buffer] = set()
    for number, call in enumerate(plan.calls):
        head, formula, kind = call.head, call.formula, _kind(call, plan)
        is_for_blas = uses_blas and kind in DENSE_PRODUCTS
        if head is None or formula is None or (formula.is_elementwise and not is_for_blas):
            pieces.append(Piece(kind, call))
            continue
        # A fold needs whole rows, which no tile has, and cuBLAS applies no formula.
        between = Buffer("temporary", f"product {number}", call.shape)
        if is_for_blas and in_bfloat16:
            pieces += [_narrowing(arg) for arg in dict.fromkeys(head.args) if arg not in narrowed]
            narrowed.update(head.args)  # a step overwrites a buffer only after its last reader
            head = head._replace(args=tuple(map(_narrow, head.args)))
        if is_for_blas:
            product = replace(call, head=head._replace(result=between), formula=None, operands=())
        else:
            product = replace(call, formula=_STORE, operands=(between,))
        pieces += [Piece(kind, product), Piece("formula", _reading(call, formula, between))]
    return pieces


def _reading(call: Call, formula: Formula, product: Buffer) -> Call:
    """Make a call's formula load its product from a buffer."""
    number = len(call.operands)
    instructions = tuple(
        Instruction("load", (), i.varies, number) if i.op == "head" else i
        for i in formula.instructions
    )
    formula = formula._replace(instructions=instructions)
    return replace(call, head=None, formula=formula, operands=(*call.operands, product))


def _kind(call: Call, plan: Plan) -> str:
    if call.head is None:
        return "formula"
    op, detail = call.head[:2]
    if op == "batch" and detail in plan.sparse:
        return "sparse_batch"
    return detail if op == "product" else f"sparse_{detail[1]}" if op == "sparse_product" else op


def _narrow(buffer: Buffer) -> Buffer:
    return Buffer("bfloat16", f"{buffer.kind} {buffer.name}", buffer.shape)


def _narrowing(buffer: Buffer) -> Piece:
    head = Head("to_bfloat16", None, (buffer,), _narrow(buffer))
    return Piece("to_bfloat16", Call(0, 0, buffer.shape, head, None))
