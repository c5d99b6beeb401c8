"""The kernel of a user's own scalar function, which formulas call by name."""

import math
from collections.abc import Callable

from nbmlp.backends.cpu.kernels.lanes import Vector
from nbmlp.backends.cpu.kernels.memory import pointer_to, subroutine
from nbmlp.graph.scalars import Scalar


def build(function: Scalar, vector: Vector) -> Callable[[int], None]:
    """Overwrite each number of the vector at an address with the function's value there."""
    compiled, numbers_at, n_lanes = subroutine(function), pointer_to(vector.dtype), vector.count

    @subroutine
    def value(x: float) -> float:
        try:
            return compiled(x)
        except Exception:  # a kernel has nobody to raise it to
            return math.nan

    def kernel(address: int) -> None:
        numbers = numbers_at(address)
        for lane in range(n_lanes):
            numbers[lane] = value(numbers[lane])

    return kernel
