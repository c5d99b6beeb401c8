"""The two ways to run a plan on a GPU, and the rule that chooses between them."""

import abc
import contextlib
import functools
import os
import time
from collections.abc import Callable, Collection, Mapping
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nbmlp.backends.cuda import memory, program, schedule
from nbmlp.backends.cuda import records as r
from nbmlp.backends.cuda.convoy import Convoy, Team
from nbmlp.backends.cuda.device import Device, Gemm, Stream
from nbmlp.backends.cuda.schedule import Piece
from nbmlp.backends.interface import DeviceError, Routine
from nbmlp.backends.pace import Pace
from nbmlp.backends.tables import check_rows
from nbmlp.graph.calls import Buffer, Plan
from nbmlp.graph.nodes import BATCH, SCALAR

# Multiply-adds in a step, for each multiprocessor. Prototypes of the tiled product beat a replayed
# graph at 0.9 million and lost to one at 22 million; their times would cross near here.
_COOPERATIVE_WORK = 3_000_000
_MOST_STEPS, _MOST_ROWS = 4096, 2**20  # that are on the device at a time
_SPEEDUP = 50  # over a slow CPU, assumed until a run has been timed
_LATENCY = 250_000  # a slow CPU's multiply-adds in the time that the quickest step takes


class Context(Protocol):
    """What a routine uses of its workspace."""

    device: Device
    stream: Stream
    dtype: np.dtype[Any]
    sizes: Mapping[str, int]
    precision: str
    inputs: dict[str, memory.Matrix]
    tables: dict[str, Any]
    convoy: Convoy | None
    cleanup: contextlib.ExitStack

    def table(self, name: str) -> memory.Table: ...


def choose_routine(
    context: Context, plan: Plan, batch_size: int, per_step: Collection[str]
) -> Routine:
    """Use one cooperative kernel while launches would cost more than cuBLAS saves."""
    device, sizes = context.device, {**context.sizes, BATCH: batch_size}
    forced = os.environ.get("NBMLP_CUDA_RUNNER")
    if forced not in (None, "", "cooperative", "graph"):
        raise ValueError(f"NBMLP_CUDA_RUNNER must be 'cooperative' or 'graph', not {forced!r}.")
    is_small = plan.multiply_adds(sizes) <= _COOPERATIVE_WORK * device.n_multiprocessors
    if forced == "cooperative" or (is_small and not forced):
        geometry = device.geometry(context.dtype)
        pieces = schedule.stage(
            [schedule.cut(p, sizes, geometry) for p in schedule.lower(plan, False)]
        )
        recipe = program.recipe("steps", pieces, context.dtype, geometry)
        if resident := device.prepare(recipe):
            # More blocks than multiprocessors would only slow the barrier.
            wanted = max(piece.first_block + piece.n_tasks for piece in pieces)
            n_teams = context.convoy.n_teams if context.convoy else 1
            if n_blocks := min(wanted, min(resident, device.n_multiprocessors) // n_teams):
                kind = ConvoyRoutine if context.convoy else CooperativeRoutine
                return kind(context, plan, sizes, per_step, pieces, recipe, n_blocks)
        if forced:
            raise DeviceError(f"The {device.name} cannot launch this cooperative kernel.")
    if context.convoy:
        context.cleanup.enter_context(context.convoy.going_alone())
    return GraphRoutine(context, plan, sizes, per_step)


class _Routine(abc.ABC):
    """A program and its buffers on the device. A subclass queues the steps."""

    def __init__(
        self,
        context: Context,
        plan: Plan,
        sizes: Mapping[str, int],
        per_step: Collection[str],
        pieces: list[Piece],
        recipe: r.Recipe,
        n_blocks: int,
    ) -> None:
        self._context, self._stream, self._plan, self._sizes = context, context.stream, plan, sizes
        self._recipe, self._n_blocks, self._batch_size = recipe, n_blocks, sizes[BATCH]
        self._per_step = {name: i for i, name in enumerate([BATCH, *per_step])}
        self._most_steps = min(_MOST_STEPS, max(1, _MOST_ROWS // self._batch_size))
        self._work = plan.multiply_adds(sizes) // _SPEEDUP + _LATENCY
        self._pace = Pace(1, self._work)

        allocate, geometry = self._stream.allocate, recipe.geometry
        self._control = allocate(8 * r.CONTROL_SIZE)
        self._samples = allocate(8 * self._most_steps * self._batch_size)
        self._scalars = allocate(self._most_steps * len(self._per_step) * context.dtype.itemsize)
        # Each thread has a tally, and each warp a sum of those for the host to read.
        self._n_summaries = n_blocks * geometry.warps
        self._tally_bytes = 8 * (self._n_summaries + n_blocks * geometry.threads)
        self._summaries = allocate(self._tally_bytes)
        self._allocate_buffers(pieces)

        header = {
            r.BATCH_SIZE: self._batch_size,
            r.N_STAGES: pieces[-1].stage + 1,
            r.CONTROL: self._control,
            r.SUMMARIES: self._summaries,
            r.TALLIES: self._summaries + 8 * self._n_summaries,
        }
        own = [piece for piece in pieces if piece.kind in recipe.kinds]
        words = program.encode(
            own, recipe, header, sizes, n_blocks, self._place, self._table_record
        )
        self._program = allocate(words.nbytes)
        self._stream.upload(self._program, words)

    def _allocate_buffers(self, pieces: list[Piece]) -> None:
        context = self._context
        buffers = Plan(tuple(piece.call for piece in pieces), self._plan.sparse).buffers
        new = [
            b
            for b in buffers
            if b.kind != "tally"
            and not self._is_per_step(b)
            and not (b.kind == "input" and b.name in context.inputs)
        ]
        self._matrices = memory.allocate(self._stream, new, self._sizes, context.dtype)
        for buffer, matrix in self._matrices.items():
            if buffer.kind == "input":
                context.inputs[buffer.name] = matrix
            elif buffer.kind == "size":
                matrix.write(self._stream, self._sizes[buffer.name])

    def _is_per_step(self, buffer: Buffer) -> bool:
        return buffer.kind in ("input", "size") and buffer.name in self._per_step

    def _matrix(self, buffer: Buffer) -> memory.Matrix:
        if buffer.kind == "input":
            return self._context.inputs[buffer.name]
        return self._matrices[buffer]

    def _place(self, buffer: Buffer) -> tuple[int, int]:
        size = self._context.dtype.itemsize
        if buffer.kind == "tally":
            return 0, 0
        if self._is_per_step(buffer):
            return self._scalars + size * self._per_step[buffer.name], size * len(self._per_step)
        matrix = self._matrix(buffer)
        return matrix.address, 0 if buffer.shape == SCALAR else matrix.stride

    def _table_record(self, name: str) -> int:
        return self._context.table(name).record

    @abc.abstractmethod
    def _queue(self, batch_sizes: NDArray[Any]) -> None:
        """Queue the next steps, whose batches have these sizes."""

    @property
    def n_steps_run(self) -> int:
        count = np.empty(1, np.int64)
        self._stream.download(count, self._control + 8 * r.N_STEPS_RUN)
        return int(count[0])

    def take_tally(self) -> float:
        summaries = np.empty(self._n_summaries)
        self._stream.download(summaries, self._summaries)
        self._stream.clear(self._summaries, self._tally_bytes)
        return float(summaries.sum())

    def run(
        self,
        rows: NDArray[np.int64],
        per_step: Mapping[str, ArrayLike] | None = None,
        meanwhile: Callable[[], None] | None = None,
    ) -> None:
        context, rows = self._context, np.ascontiguousarray(rows, np.int64)
        check_rows(self._plan, context.tables, self._sizes, rows)
        for name, op, _ in self._plan.tables:
            table = context.table(name)
            (table.expect if op == "emit" else table.send)(context.tables[name])
        for start in range(0, len(rows), self._most_steps * self._batch_size):
            self._take(self._send_steps(rows, start, per_step or {}), None if start else meanwhile)
        for name, op, _ in self._plan.tables:
            if op == "emit":
                context.table(name).fetch(context.tables[name][: len(rows)])

    def _take(self, batch_sizes: NDArray[Any], meanwhile: Callable[[], None] | None) -> None:
        """Take the steps that have been sent."""
        while len(batch_sizes):
            n_steps, started = self._pace.choose()[1], time.perf_counter()
            now, batch_sizes = batch_sizes[:n_steps], batch_sizes[n_steps:]
            self._queue(now)
            if meanwhile:
                meanwhile()
                meanwhile = None
            self._stream.wait()
            # Counted as a whole step, a short batch would make the next run far too long.
            self._pace.record(int(now.sum()) / self._batch_size, time.perf_counter() - started)

    def _send_steps(
        self, rows: NDArray[np.int64], start: int, per_step: Mapping[str, ArrayLike]
    ) -> NDArray[Any]:
        """Upload as many steps as there is room for, and return the sizes of their batches."""
        rows = rows[start : start + self._most_steps * self._batch_size]
        first = start // self._batch_size
        batch_sizes = np.minimum(np.arange(len(rows), 0, -self._batch_size), self._batch_size)
        scalars = np.zeros((len(batch_sizes), len(self._per_step)), self._context.dtype)
        scalars[:, 0] = batch_sizes
        for name, values in per_step.items():
            scalars[:, self._per_step[name]] = np.asarray(values)[first : first + len(scalars)]
        control = np.zeros(r.N_STEPS_RUN, np.int64)
        control[[r.SAMPLES, r.N_SAMPLES, r.POSITION]] = self._samples, len(rows), start
        self._stream.upload(self._samples, rows)
        self._stream.upload(self._scalars, scalars)
        self._stream.upload(self._control, control)
        return batch_sizes


class CooperativeRoutine(_Routine):
    """Many steps in one launch, with a barrier across the grid between stages."""

    def _queue(self, batch_sizes: NDArray[Any]) -> None:
        self._stream.launch(self._recipe, self._n_blocks, [self._program, len(batch_sizes)])


class ConvoyRoutine(CooperativeRoutine):
    """The same, in a launch that other models share."""

    def _take(self, batch_sizes: NDArray[Any], meanwhile: Callable[[], None] | None) -> None:
        assert self._context.convoy
        self._stream.wait()  # the convoy has another stream
        team = Team(self._recipe, self._n_blocks)
        self._context.convoy.run(team, self._program, len(batch_sizes), self._work)


class GraphRoutine(_Routine):
    """A step as a CUDA graph of cuBLAS products and one launch for each other call."""

    def __init__(
        self, context: Context, plan: Plan, sizes: Mapping[str, int], per_step: Collection[str]
    ) -> None:
        geometry = context.device.geometry(context.dtype)
        lowered = schedule.lower(plan, True, context.precision == "bfloat16")
        self._pieces = [schedule.cut(piece, sizes, geometry) for piece in lowered]
        own = [piece for piece in self._pieces if piece.kind not in r.PRODUCTS]
        recipe = program.recipe("call", own, context.dtype, geometry)
        n_blocks = min(context.device.prepare(recipe), max(piece.n_tasks for piece in own))
        if n_blocks == 0:
            raise DeviceError(
                f"The {context.device.name} cannot run blocks of {geometry.threads} threads."
            )
        super().__init__(context, plan, sizes, per_step, self._pieces, recipe, n_blocks)
        self._graphs: dict[int, Callable[[], None]] = {}  # cuBLAS bakes the batch's size into each

    def _queue(self, batch_sizes: NDArray[Any]) -> None:
        for size in batch_sizes.tolist():
            if size not in self._graphs:
                self._graphs[size] = self._stream.capture(functools.partial(self._queue_step, size))
            self._graphs[size]()

    def _queue_step(self, batch_size: int) -> None:
        sizes, call = {**self._sizes, BATCH: batch_size}, r.HEADER
        for piece in self._pieces:
            if piece.kind in r.PRODUCTS:
                self._stream.multiply(self._gemm(piece, sizes))
            else:
                n_blocks = min(piece.n_tasks, self._n_blocks)
                self._stream.launch(self._recipe, n_blocks, [self._program, call])
                call += r.CALL
        self._stream.launch(self._recipe, 1, [self._program, call])  # past the last: count the step

    def _gemm(self, piece: Piece, sizes: Mapping[str, int]) -> Gemm:
        """Describe a row-major product to BLAS, as the product of the transposes in reverse."""
        head = piece.call.head
        assert head
        assert head.result
        a, b, c = map(self._matrix, (*head.args, head.result))
        rows, columns = (sizes[axis] for axis in piece.call.shape)
        return Gemm(
            transpose_a=piece.kind[1] == "t",
            transpose_b=piece.kind[0] == "t",
            m=columns,
            n=rows,
            k=sizes[head.depth_axis],
            a=b.address,
            lda=b.pitch,
            b=a.address,
            ldb=a.pitch,
            c=c.address,
            ldc=c.pitch,
            precision=self._context.precision,
        )
