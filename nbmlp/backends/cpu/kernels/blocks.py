"""What the heads of products share: finding the parts of their operands that a block uses."""

from typing import Any

from nbmlp.backends.cpu.kernels.arguments import Area, Factor, Matrix
from nbmlp.backends.cpu.kernels.memory import subroutine
from nbmlp.backends.cpu.records import FORMS

NN, NT, TN = FORMS["nn"], FORMS["nt"], FORMS["tn"]
WHOLE_TILES = 24  # rows, for tiles of any height


@subroutine
def even_step(n: int, most: int, multiple: int) -> int:
    """Cut `n` into the fewest pieces of at most `most`, as evenly as a `multiple` allows."""
    n_pieces = (n + most - 1) // most
    return min(most, ((n + n_pieces - 1) // n_pieces + multiple - 1) // multiple * multiple)


@subroutine
def left_factor(call: Any, size: int, top: int, k: int) -> Factor:
    """Find term `k` of the product's row `top`, among numbers of `size` bytes."""
    row, term = (size, call.a_stride) if call.variant == TN else (call.a_stride, size)
    return Factor(call.a + top * row + k * term, row, term)


@subroutine
def wanted_for(call: Any, step: Any, size: int, area: Area) -> Matrix:
    """Find an area of the formula's output if other threads have read it, or give address 0."""
    corner = call.shared + area.top * call.shared_stride + area.left * size
    return Matrix(corner if call.shared and step.n_parts > 1 else 0, call.shared_stride)
