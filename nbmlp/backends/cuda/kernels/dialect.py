"""The few operations in which kernels are written. A GPU and the simulator each supply them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from nbmlp.backends.cuda.records import Recipe

Function = Callable[..., Any]

# The basic operations that CUDA's own library has, by its names for them. Its product is never
# fused with a sum, so a value that is recomputed, and compared with its own maximum, is the same.
LIBRARY = {
    "multiply": "mul_rn",
    "power": "pow",
    "absolute": "fabs",
    "arctan": "atan",
    "gammaln": "lgamma",
    **{
        name: name
        for name in [
            "sqrt",
            "exp",
            "expm1",
            "log",
            "log1p",
            "tanh",
            "sin",
            "cos",
            "erf",
            "erfc",
            "floor",
            "rint",
        ]
    },
}


@dataclass(frozen=True)
class Dialect:
    """What a kernel can do besides arithmetic.

    Attributes
    ----------
    jit : callable
        Turns a Python function into a device function.
    real : type
        The recipe's float type. Every constant is cast to it, or it would widen a float32.
    index, wide : callable
        Cast an integer to 32 bits, and to 64. Arithmetic on indices and literals stays in 32 bits,
        so a product that may not fit, such as an offset in bytes, needs a wide factor.
    advance : callable
        ``advance(address, n, stride)`` is ``address + wide(n) * stride``, in one instruction.
    pointer : callable
        ``pointer(dtype)`` makes the function from an address to something to index.
    load4, store4 : callable
        Read or write ``pointer[i : i + 4]`` as a tuple. Its address is a multiple of 16.
    shared : callable
        ``shared(dtype, n)`` makes the function that returns a block's array of that size.
    block, n_blocks, team : callable
        A block's number in its team, the size of that, and the team's number in the launch.
    sync : callable
        Waits for the block's threads.
    shuffle : callable
        ``shuffle(value, offset)`` gives the value of lane ``lane ^ offset``. A whole warp calls it.
    arrive, count : callable
        Add 1 to the integer at an address, and read it. Whatever a block wrote before one arrived
        is visible to a block that has counted that arrival.
    bits : callable
        Gives the bits of a float32.
    library : mapping
        The functions named in `LIBRARY`.
    """

    recipe: Recipe
    jit: Callable[[Function], Function]
    real: Any
    index: Function
    wide: Function
    advance: Function
    pointer: Callable[[Any], Function]
    load4: Function
    store4: Function
    shared: Callable[[Any, int], Function]
    thread: Function
    block: Function
    n_blocks: Function
    team: Function
    sync: Function
    shuffle: Function
    arrive: Function
    count: Function
    bits: Function
    library: Mapping[str, Function]

    @cached_property
    def place(self) -> Function:
        """``place(words, at, step)`` gives the address and stride that a program has `at`."""
        load4, wide, advance = self.load4, self.wide, self.advance

        def place(words: Any, at: int, step: int) -> tuple[int, int]:
            low, high, stride, odd_rows = load4(words, at)
            address = wide(high) << 32 | wide(low) & 0xFFFFFFFF
            return advance(address, (step & 1) * odd_rows, stride), stride

        return self.jit(place)

    @cached_property
    def address(self) -> Function:
        """``address(words, at)`` gives the address of a place that is the same in every step."""
        place, index = self.place, self.index
        return self.jit(lambda words, at: place(words, index(at), index(0))[0])

    @cached_property
    def row_of(self) -> Function:
        """``row_of(place, row)`` gives a pointer to that row of reals."""
        reals_at, advance = self.pointer(self.recipe.dtype), self.advance
        return self.jit(lambda place, row: reals_at(advance(place[0], row, place[1])))
