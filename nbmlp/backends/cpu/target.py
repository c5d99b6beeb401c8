"""The instruction set to compile for, and the tile sizes that suit it."""

import functools
import os
from typing import NamedTuple

import llvmlite.binding as llvm

CACHE_LINE = 64


class InstructionSet(NamedTuple):
    """A family of vector instructions.

    Attributes
    ----------
    tile_heights : tuple of int
        The rows in a product's register tile that is 1, 2, ... vectors wide. A tile needs a
        register for each sum, one for each vector of its width, and one for a broadcast.
    row_vectors : int
        The widest tile of one row, which skips zeros. It needs a register for each sum, and 64 rows
        of its width must fit the first-level cache.
    """

    name: str
    vector_bytes: int
    tile_heights: tuple[int, ...]
    row_vectors: int

    @property
    def dense_bytes(self) -> int:
        """The size of a dense panel: 128 terms. The left factor shares the cache with it."""
        return 128 * self.panel_bytes

    @property
    def panel_bytes(self) -> int:
        """The width of the widest tile."""
        return self.vector_bytes * len(self.tile_heights)


# By the LLVM feature that marks each, best first.
INSTRUCTION_SETS = {
    "+avx512f": InstructionSet("AVX-512", 64, (8, 8, 8, 6), 8),
    "+avx2": InstructionSet("AVX2", 32, (8, 6), 14),
    "+neon": InstructionSet("NEON", 16, (8, 8, 8, 6), 16),
}
GENERIC = InstructionSet("generic", 16, (8, 4), 12)


class Target(NamedTuple):
    """A processor, in LLVM's terms."""

    triple: str
    cpu: str
    features: str

    @property
    def instruction_set(self) -> InstructionSet:
        return _instruction_set(self)

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))


@functools.cache
def _instruction_set(target: Target) -> InstructionSet:
    features = target.features.split(",") + ["+neon"] * target.is_arm
    return next((isa for name, isa in INSTRUCTION_SETS.items() if name in features), GENERIC)


@functools.cache
def host() -> Target:
    """Describe this processor, or the one in ``NUMBA_CPU_NAME`` and ``NUMBA_CPU_FEATURES``."""
    cpu = os.environ.get("NUMBA_CPU_NAME") or llvm.get_host_cpu_name()
    features = os.environ.get("NUMBA_CPU_FEATURES")
    if features is None:
        features = "" if cpu == "generic" else llvm.get_host_cpu_features().flatten()
    return Target(llvm.get_process_triple(), cpu, features)
