"""Arithmetic on a *patch*: four tuples of four numbers, which stay in a thread's registers."""

from typing import Any

from nbmlp.backends.cuda.kernels.dialect import Dialect

Four = tuple[Any, Any, Any, Any]
Patch = tuple[Four, Four, Four, Four]


class Patches:
    """The device functions for patches, in one dialect."""

    def __init__(self, dialect: Dialect) -> None:
        jit, load4, row_of = dialect.jit, dialect.load4, dialect.row_of
        advance, index, size = dialect.advance, dialect.index, dialect.recipe.dtype.itemsize
        zero = dialect.recipe.dtype.type(0)
        nothing = zero, zero, zero, zero

        @jit
        def read(place: Any, row: int, n_rows: int, column: int) -> Patch:
            """Read a patch of a padded matrix. Its last row stands in for any beyond."""
            corner, last = (advance(place[0], column, index(size)), place[1]), n_rows - 1
            return (
                load4(row_of(corner, min(row, last)), 0),
                load4(row_of(corner, min(row + 1, last)), 0),
                load4(row_of(corner, min(row + 2, last)), 0),
                load4(row_of(corner, min(row + 3, last)), 0),
            )

        @jit
        def transpose(patch: Patch) -> Patch:
            p, q, s, t = patch
            return (
                (p[0], q[0], s[0], t[0]),
                (p[1], q[1], s[1], t[1]),
                (p[2], q[2], s[2], t[2]),
                (p[3], q[3], s[3], t[3]),
            )

        @jit
        def keep_rows(patch: Patch, n_rows: int) -> Patch:
            """Replace the other rows with zeros."""
            return (
                patch[0] if n_rows > 0 else nothing,
                patch[1] if n_rows > 1 else nothing,
                patch[2] if n_rows > 2 else nothing,
                patch[3] if n_rows > 3 else nothing,
            )

        @jit
        def add_scaled(sums: Four, x: float, y: Four) -> Four:
            return sums[0] + x * y[0], sums[1] + x * y[1], sums[2] + x * y[2], sums[3] + x * y[3]

        @jit
        def add_outer(sums: Patch, x: Four, y: Four) -> Patch:
            first, second = add_scaled(sums[0], x[0], y), add_scaled(sums[1], x[1], y)
            return first, second, add_scaled(sums[2], x[2], y), add_scaled(sums[3], x[3], y)

        @jit
        def add_product(sums: Patch, x: Patch, y: Patch) -> Patch:
            """``sums + x.T @ y``."""
            sums = add_outer(add_outer(sums, x[0], y[0]), x[1], y[1])
            return add_outer(add_outer(sums, x[2], y[2]), x[3], y[3])

        plus = jit(lambda x, y: (x[0] + y[0], x[1] + y[1], x[2] + y[2], x[3] + y[3]))

        @jit
        def add(x: Patch, y: Patch) -> Patch:
            return plus(x[0], y[0]), plus(x[1], y[1]), plus(x[2], y[2]), plus(x[3], y[3])

        self.zeros = nothing, nothing, nothing, nothing
        self.read, self.transpose, self.keep_rows = read, transpose, keep_rows
        self.add, self.add_scaled, self.add_product = add, add_scaled, add_product
