"""How a GPU splits a step: the pieces into stages, and each stage into tasks for the blocks.

A stage ends in a barrier across the grid, which costs about as much as a small product. So narrow
pieces are *chained*: each block keeps the same rows from one piece to the next, and needs only its
own barrier between them. A wider product is cut into 2-D tiles, and its readers wait for a stage.
"""

import heapq
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from nbmlp.backends.cuda.lowering import Piece
from nbmlp.backends.cuda.records import Geometry
from nbmlp.backends.cuda.tiling import BARRIER, Cutter, Tiling

_WORTH_MORE_BLOCKS = 0.97  # of the time


class Split(NamedTuple):
    """One way to run a chain, or a piece alone: the cycles and number of its tasks."""

    cycles: int
    n_tasks: int
    tilings: dict[Piece, Tiling]


class Assignment(NamedTuple):
    """A piece with its tiling, and the block of each task, counting along rows of tasks."""

    piece: Piece
    tiling: Tiling
    blocks: list[int]


class Stage(NamedTuple):
    """Products for cuBLAS and work for the blocks, neither of which needs the other."""

    for_blas: list[Piece]
    assignments: list[Assignment]


class Scheduler:
    """Arranges pieces of some sizes.

    Parameters
    ----------
    fetches_ahead : bool
        Whether a step fetches the next one's batch, which then keeps no other piece waiting.
    """

    def __init__(
        self, sizes: Mapping[str, int], geometry: Geometry, itemsize: int, fetches_ahead: bool
    ) -> None:
        self._machine, self._fetches_ahead = (sizes, geometry, itemsize), fetches_ahead
        self._n_slices: dict[Piece, int] = {}

    def arrange(self, pieces: Sequence[Piece], n_blocks: int) -> list[Stage]:
        """Make the stages. Products keep the slices of any earlier call, and so their rounding."""
        cutters = {
            piece: Cutter(piece, *self._machine, self._n_slices.get(piece))
            for piece in pieces
            if not piece.is_for_blas
        }
        ahead = [piece for piece in pieces if piece.fetches_batch and self._fetches_ahead]
        pieces = [piece for piece in pieces if piece not in ahead]
        chained = {p for p in pieces if p in cutters and _gains_by_chaining(cutters[p], n_blocks)}
        staged = group_into_stages(pieces, chained) or [[]]
        choices = []
        for members in staged:
            groups: dict[object, list[Cutter]] = defaultdict(list)
            for piece in filter(cutters.__contains__, members):
                groups[piece.call.shape[0] if piece in chained else piece].append(cutters[piece])
            choices.append([_splits(g, isinstance(k, str), n_blocks) for k, g in groups.items()])
        shared = [_share_out(stage, n_blocks) for stage in choices]
        if ahead:  # in the stage that they lengthen least
            fetches = [_splits([cutters[piece]], False, n_blocks) for piece in ahead]
            trials = [_share_out(stage + fetches, n_blocks) for stage in choices]
            best = min(range(len(shared)), key=lambda i: trials[i].cycles - shared[i].cycles)
            shared[best] = trials[best]
        stages = [
            Stage([piece for piece in members if piece.is_for_blas], sharing.assignments)
            for members, sharing in zip(staged, shared, strict=True)
        ]
        self._n_slices = {a.piece: a.tiling.n_slices for s in stages for a in s.assignments}
        return stages


def _gains_by_chaining(cutter: Cutter, n_blocks: int) -> bool:
    if not cutter.can_chain:
        return False
    return cutter.in_rows(n_blocks).cycles <= cutter.best(n_blocks).cycles + BARRIER


def _accesses(piece: Piece, is_chained: bool) -> list[tuple[tuple[str, str], bool, str | None]]:
    """List each buffer that a piece uses, whether it writes it, and the axis that it chains on."""
    call, head = piece.call, piece.call.head
    written = call.operands_of("store") + ([head.result] if head and head.result else [])
    whole = head.read_whole() if head else ()
    axis = call.shape[0] if is_chained else None
    return [
        (buffer[:2], writes, axis if buffer.shape[0] == axis and buffer not in whole else None)
        for writes, buffers in ((False, call.reads()), (True, written))
        for buffer in buffers
    ]


def group_into_stages(pieces: Sequence[Piece], chained: Collection[Piece]) -> list[list[Piece]]:
    """Put each piece in the earliest stage that is safe."""
    history: dict[tuple[str, str], list[tuple[int, bool, str | None]]] = defaultdict(list)
    stages: dict[int, list[Piece]] = defaultdict(list)
    for piece in pieces:
        accesses = _accesses(piece, piece in chained)
        earliest = max(
            (
                number + (axis is None or axis != other_axis)
                for key, writes, axis in accesses
                for number, wrote, other_axis in history[key]
                if writes or wrote
            ),
            default=0,
        )
        for key, writes, axis in accesses:
            history[key].append((earliest, writes, axis))
        stages[earliest].append(piece)
    return [stages[number] for number in sorted(stages)]


def _splits(cutters: list[Cutter], is_chain: bool, n_blocks: int) -> list[Split]:
    """List ways to run a group on more and more blocks, each quicker than the last."""
    steps = [m << bits for bits in range(n_blocks.bit_length()) for m in (1, 3, 5, 7)]
    splits: list[Split] = []
    for budget in sorted({min(n, n_blocks) for n in steps}):
        tilings = {c.piece: c.in_rows(budget) if is_chain else c.best(budget) for c in cutters}
        cycles = sum(tiling.cycles for tiling in tilings.values())
        if not splits or cycles < _WORTH_MORE_BLOCKS * splits[-1].cycles:
            splits.append(Split(cycles, cutters[0].n_tasks(tilings[cutters[0].piece]), tilings))
    return splits


class _Sharing(NamedTuple):
    cycles: int  # of the busiest block
    assignments: list[Assignment]


def _share_out(choices: list[list[Split]], n_blocks: int) -> _Sharing:
    """Split the slowest group further and further, and keep the best way that this finds."""
    remaining = [splits[::-1] for splits in choices]
    trials = [[splits[-1] for splits in remaining]]
    while remaining:
        slowest = max(remaining, key=lambda splits: splits[-1].cycles)
        if len(slowest) == 1:
            break
        slowest.pop()
        trial = [splits[-1] for splits in remaining]
        n_tasks = sum(split.n_tasks for split in trial)
        if n_tasks > 2 * n_blocks + len(trial):
            break
        if n_tasks <= n_blocks:  # each task has a block to itself, so this beats all before it
            trials.clear()
        trials.append(trial)
    return min((_deal(trial, n_blocks) for trial in trials), key=lambda sharing: sharing.cycles)


def _deal(splits: list[Split], n_blocks: int) -> _Sharing:
    """Give the longest tasks out first, each to the least busy block that has none of its group."""
    loads, assignments = [0] * n_blocks, []
    for split in sorted(splits, key=lambda split: -split.cycles):
        blocks = heapq.nsmallest(split.n_tasks, range(n_blocks), key=loads.__getitem__)
        for block in blocks:
            loads[block] += split.cycles
        assignments += [Assignment(*item, blocks) for item in split.tilings.items()]
    return _Sharing(max(loads), assignments)
