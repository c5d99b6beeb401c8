"""A small product with its simple formula, applied while the sums are still in their registers."""

from nbmlp.backends.cpu.kernels.arguments import Factor, Fusion, Matrix
from nbmlp.backends.cpu.kernels.emitting import Emitted
from nbmlp.backends.cpu.kernels.formula import Emitter
from nbmlp.backends.cpu.kernels.lanes import Lanes, Variable, Vector, loop, select
from nbmlp.backends.cpu.kernels.tiles import Tile
from nbmlp.backends.cpu.kernels.upcoming import Upcoming
from nbmlp.backends.cpu.target import CACHE_LINE
from nbmlp.graph.formulas import Formula


def build(formula: Formula, vector: Vector) -> Emitted:
    """Make the kernel of a `Fusion`, which goes along one strip of rows after another."""
    heights = vector.target.instruction_set.tile_heights
    height, lanes, size = heights[-1], vector.count, vector.dtype.itemsize
    head = formula.head
    assert head is not None

    def fuse(given: Fusion) -> None:
        emitter, area = Emitter(formula, vector, given.application), given.application.area
        last = area.bottom - height

        def finish_tile(width: int, top: Lanes, left: Lanes) -> None:
            a = Factor(given.a.address + (top - area.top) * given.a.row, *given.a[1:])
            b = Matrix(given.b.address + (left - area.left) * size, given.b.stride)
            Upcoming(given.step).fetch(2)
            with top.builder.if_then(given.wanted.address.differs(0).value):
                below = select(top + height < last, top + height, last) - area.top
                corner = given.wanted.address + (left - area.left) * size
                for i in range(height):
                    for line in range(0, width * vector.bytes, CACHE_LINE):
                        (corner + (below + i) * given.wanted.stride + line).prefetch(
                            for_writing=True
                        )
            tile = Tile(vector, height, width, top.builder)
            with loop(top.like(0), given.depth) as k:
                tile.add_term(a, b, k)
            for (i, j), total in tile.sums.items():
                values = emitter.uniform | {head: total.get()}
                emitter.visit(formula.writes(), values, {}, [top + i], left + j * lanes)

        with loop(area.top, area.bottom, height) as row:
            top = select(row < last, row, last)  # the last strip overlaps the one before
            done = Variable(area.left)
            for width in range(len(heights), 0, -1):
                with loop(done.get(), area.right - (width - 1) * lanes, width * lanes) as left:
                    finish_tile(width, top, left)
                    done.set(left + width * lanes)

    return Emitted(Fusion, fuse)
