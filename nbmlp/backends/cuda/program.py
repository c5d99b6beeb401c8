"""A scheduled plan as the words that a kernel reads, and the recipe of that kernel."""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from nbmlp.backends.cuda import records as r
from nbmlp.backends.cuda.lowering import Piece, lower
from nbmlp.backends.cuda.schedule import Assignment, Scheduler, Stage
from nbmlp.graph.calls import Buffer, Plan
from nbmlp.graph.nodes import BATCH

# What a place refers to: a buffer, a data table's name, or the field of the header itself.
Target = Buffer | str | int


class Outline:
    """A plan's pieces for one runner, and their kernel. Neither depends on any size."""

    def __init__(self, plan: Plan, runner: str, precision: str, geometry: r.Geometry) -> None:
        self.plan = plan
        self.pieces = lower(plan, runner == "stage", precision == "bfloat16")
        self.buffers = Plan(tuple(piece.call for piece in self.pieces), plan.sparse).buffers
        self.updated = {
            b.name for c in plan.calls for b in c.operands_of("store") if b.kind == "input"
        }
        own = [piece for piece in self.pieces if not piece.is_for_blas]
        kinds = tuple(kind for kind in r.KINDS if any(piece.kind == kind for piece in own))
        formulas = sorted({piece.call.formula for piece in own if piece.call.formula}, key=repr)
        # A block has at most one task of each piece, and one more to fetch the first batch.
        n_tasks = len(own) + sum(piece.fetches_batch for piece in own)
        longest_agenda = len(self.pieces) + 3 + r.TASK * n_tasks
        shares = r.HEADER + sum(map(_n_words, own)) + longest_agenda <= r.SHARED_WORDS
        dtype = np.dtype(np.float64 if precision == "float64" else np.float32)
        self.recipe = r.Recipe(runner, dtype, geometry, kinds, tuple(formulas), shares)


def _n_words(piece: Piece) -> int:
    return r.OPERANDS + r.PLACE * len(piece.call.operands)


class Program:
    """An outline's tasks for some sizes, as words that lack only their places.

    Parameters
    ----------
    most_blocks : int
        The blocks that a fit has when it is alone on the device. They decide the rounding.
    team_size : int or None
        The blocks that it has in a launch that it shares.

    Attributes
    ----------
    doubled : set of Buffer
        The batches, which have separate rows for odd steps if they are fetched a step ahead.
    """

    def __init__(
        self,
        outline: Outline,
        sizes: tuple[tuple[str, int], ...],
        most_blocks: int,
        team_size: int | None = None,
    ) -> None:
        self.outline, self.sizes, recipe = outline, dict(sizes), outline.recipe
        if max(self.sizes.values()) > r.LONGEST_AXIS:
            raise ValueError(
                f"On a GPU, a batch and a layer can be at most {r.LONGEST_AXIS:,} long, not "
                f"{max(self.sizes.values()):,}. Use device='cpu'."
            )
        self.multiply_adds = outline.plan.multiply_adds(self.sizes)
        self._fetches_ahead = recipe.runner == "steps"
        scheduler = Scheduler(
            self.sizes, recipe.geometry, recipe.dtype.itemsize, self._fetches_ahead
        )
        self.stages = scheduler.arrange(outline.pieces, most_blocks)
        if team_size:
            self.stages = scheduler.arrange(outline.pieces, team_size)
        assignments = [assignment for stage in self.stages for assignment in stage.assignments]
        self.n_blocks = team_size or 1 + max((max(a.blocks) for a in assignments), default=0)
        ahead = [a for a in assignments if self._fetches_ahead and a.piece.fetches_batch]
        self.doubled = {a.piece.call.head.result for a in ahead if a.piece.call.head}

        self._places: dict[int, Target] = {f: f for f in (r.CONTROL, r.STATUS, r.TALLIES)}
        words, calls = [0] * r.HEADER, {}
        for assignment in assignments:
            calls[assignment.piece] = len(words)
            words += self._call(assignment, len(words))
        agendas = self._agendas([*self.stages, Stage([], ahead)], calls)
        words[r.AGENDAS], words[r.AGENDA_SIZE] = len(words), agendas.shape[1]
        words[r.BATCH_SIZE], words[r.N_STAGES] = self.sizes[BATCH], len(self.stages)
        self._words = np.concatenate([words, agendas.ravel()], dtype=np.int32)
        self.n_bytes = self._words.nbytes

    def link(self, locate: Callable[[Target], tuple[int, int]]) -> NDArray[np.int32]:
        """Fill in the places. `locate` gives an address, and the bytes between rows or steps."""
        found = {target: locate(target) for target in set(self._places.values())}
        places = np.array([found[target] for target in self._places.values()], np.int64)
        words, at = self._words.copy(), np.fromiter(self._places, np.intp)
        words[at] = places[:, 0].astype(np.int32)
        words[at + 1] = places[:, 0] >> 32
        words[at + r.STRIDE] = places[:, 1]
        return words

    def _length(self, axis: str) -> int:
        return r.THIS_BATCH if axis == BATCH else self.sizes[axis]

    def _call(self, assignment: Assignment, start: int) -> list[int]:
        """Write a piece's record, which begins at the word `start`, and note its places."""
        piece, tiling, _ = assignment
        call, head, formulas = piece.call, piece.call.head, self.outline.recipe.formulas
        words = [0] * _n_words(piece)
        words[r.KIND] = r.KINDS.index(piece.kind)
        words[r.FORMULA] = formulas.index(call.formula) if call.formula else 0
        words[r.AHEAD] = self._fetches_ahead and piece.fetches_batch
        words[r.ROWS], words[r.COLUMNS] = map(self._length, call.shape)
        words[r.WIDTH_BITS], words[r.HEIGHT_BITS] = tiling.width_bits, tiling.height_bits
        words[r.N_SLICES], words[r.SHARING_BITS] = tiling.n_slices, tiling.sharing_bits
        if head and head.depth_axis:
            words[r.DEPTH] = self._length(head.depth_axis)
        if head and head.op in ("slice", "pad"):
            words[r.START], words[r.STEP] = head.detail
        elif head and head.op == "cumsum":
            words[r.START] = head.detail
        for field, target in _targets(piece):
            self._places[start + field] = target
            words[field + r.ODD_ROWS] = self.sizes[BATCH] * (target in self.doubled)
        return words

    def _agendas(self, stages: Sequence[Stage], calls: Mapping[Piece, int]) -> NDArray[np.int32]:
        """Write each block's agenda as a row."""
        agendas = [[0] * (len(stages) + 1) for _ in range(self.n_blocks)]
        for number, stage in enumerate([*stages, Stage([], [])]):
            for agenda in agendas:
                agenda[number] = len(agenda)
            for piece, tiling, blocks in stage.assignments:
                rows, columns = (self.sizes[axis] for axis in piece.call.shape)
                tops, lefts = range(0, rows, tiling.height), range(0, columns, tiling.span)
                for block, (top, left) in zip(blocks, itertools.product(tops, lefts), strict=True):
                    bottom, right = top + tiling.height, left + tiling.span
                    agendas[block] += calls[piece], top, bottom, left, right
        return np.array(list(itertools.zip_longest(*agendas, fillvalue=0)), np.int32).T


def _targets(piece: Piece) -> Iterator[tuple[int, Target]]:
    """List the places of a piece's record, by their fields."""
    head = piece.call.head
    if head:
        fields = [r.B] if head.op == "sparse_product" else [r.A, r.B]
        yield from zip(fields, head.args, strict=False)
        if head.result:
            yield r.OUT, head.result
        if head.table:
            yield r.OUT if head.op == "emit" else r.A, head.table
    yield from zip(itertools.count(r.OPERANDS, r.PLACE), piece.call.operands)


# Scheduling takes milliseconds, which a small call or each of many models would otherwise repeat.
outline_of: Callable[..., Outline] = functools.lru_cache(maxsize=128)(Outline)
program_of: Callable[..., Program] = functools.lru_cache(maxsize=128)(Program)
