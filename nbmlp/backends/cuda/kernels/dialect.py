"""The few operations in which kernels are written. A GPU and the simulator each supply them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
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
    quotient : callable
        Divides integers that fit 32 bits without a sign, which is far quicker than with 64.
    pointer : callable
        ``pointer(dtype)`` makes the function from an address to something to index.
    load4 : callable
        Reads four reals from an address that is aligned to all four.
    shared : callable
        ``shared(dtype, n)`` makes the function that returns a block's array of that size.
    block, n_blocks, team : callable
        A block's number in its team, the size of that, and the team's number in the launch.
    sync : callable
        Waits for the block's threads.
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
    quotient: Function
    pointer: Callable[[Any], Function]
    load4: Function
    shared: Callable[[Any, int], Function]
    thread: Function
    block: Function
    n_blocks: Function
    team: Function
    sync: Function
    arrive: Function
    count: Function
    bits: Function
    library: Mapping[str, Function]
