"""A product whose result equals its transpose: about half is computed, and the rest is copied.

Each row takes half of the columns from its diagonal on, around the end. So each element or its
mirror image is computed, and all rows have the same work. Where two parts write one element, they
write the same bits.
"""

from typing import Any

from nbmlp.backends.cpu.kernels.arguments import Area
from nbmlp.backends.cpu.kernels.blocks import WHOLE_TILES
from nbmlp.backends.cpu.kernels.lanes import Vector
from nbmlp.backends.cpu.kernels.memory import call_at, call_kernel, inlined, pointer_to, step_at
from nbmlp.backends.cpu.kernels.moves import Head


def build(vector: Vector) -> Head:
    """``formula(a @ b)`` in any form, for the rows ``start:stop`` and the STEP's columns."""
    lanes, reals_at = vector.count, pointer_to(vector.dtype)

    @inlined
    def whole_vectors(n_columns: int) -> int:
        return (n_columns + lanes - 1) // lanes * lanes

    @inlined
    def mirror(call: Any, area: Area) -> None:
        for column in range(area.left, area.right):
            target = reals_at(call.mirrored + column * call.mirrored_stride)
            for row in range(area.top, area.bottom):
                target[row] = reals_at(call.mirrored + row * call.mirrored_stride)[column]

    def product(call_address: int, step_address: int, start: int, stop: int) -> None:
        call, step = call_at(call_address), step_at(step_address)
        left, right = step.left, step.right
        for top in range(start, stop, WHOLE_TILES):  # more rows would compute more elements twice
            bottom, diagonal = min(top + WHOLE_TILES, stop), top // lanes * lanes
            end = whole_vectors(bottom + call.columns // 2)
            wrapped = min(whole_vectors(end - call.columns), diagonal)
            for first, last in (0, wrapped), (diagonal, end):
                step.left, step.right = max(first, left), min(last, right)
                if step.left < step.right:
                    call_kernel(call.dense, call_address, step_address, top, bottom)
                    mirror(call, Area(top, bottom, step.left, step.right))
        step.left, step.right = left, right

    return product
