"""The shuffle of NumPy's RandomState, draw for draw."""

from collections.abc import Callable

from llvmlite import ir

from nbmlp.backends.cpu.kernels.lanes import INT32, INT64, Lanes, Vector, vector_code
from nbmlp.backends.cpu.kernels.memory import int64_at, subroutine
from nbmlp.backends.cpu.records import DRAWS_AT_ONCE


def _next_word(function: Lanes, state: Lanes) -> Lanes:
    builder, kind = function.builder, ir.FunctionType(INT32, [INT64])
    word = builder.call(builder.inttoptr(function.value, kind.as_pointer()), [state.value])
    return function.wrap(builder.zext(word, INT64))


next_word = vector_code(_next_word, returns=True)


@subroutine
def _swap_down(order: int, top: int, partners: int, n: int) -> None:
    rows = int64_at(order)
    for i in range(n):
        partner = int64_at(partners)[i]
        rows[top - i], rows[partner] = rows[partner], rows[top - i]


def build(vector: Vector) -> Callable[[int, int, int, int, int], None]:
    """Shuffle `n` int64, fewer than 2**32, with a bit generator's ``next_uint32`` and its state.

    Each position, from the last, swaps with one that is drawn under a mask until it is in range. A
    rejected draw is overwritten, because a branch on it would be mispredicted. `partners` is room
    for `DRAWS_AT_ONCE` numbers.
    """

    def shuffle(order: int, n: int, function: int, state: int, partners: int) -> None:
        top, mask = n - 1, 0xFFFFFFFF
        while top > 0:
            while mask >> 1 >= top:
                mask >>= 1
            count, wanted = 0, min(DRAWS_AT_ONCE, top - (mask >> 1))
            while count < wanted:
                int64_at(partners)[count] = partner = next_word(function, state) & mask
                count += partner <= top - count
            _swap_down(order, top, partners, count)
            top -= count

    return shuffle
