"""The two ways to run a plan on a GPU, and the rule that chooses between them."""

import abc
import contextlib
import functools
import itertools
import os
import time
from collections.abc import Callable, Collection, Mapping
from threading import Event
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nbmlp.backends.cuda import memory
from nbmlp.backends.cuda import records as r
from nbmlp.backends.cuda.convoy import Convoy, Order, Team
from nbmlp.backends.cuda.interface import Device, Gemm, Stream
from nbmlp.backends.cuda.lowering import Piece
from nbmlp.backends.cuda.pool import Pool
from nbmlp.backends.cuda.program import Program, Target, outline_of, program_of
from nbmlp.backends.cuda.throttle import Throttle
from nbmlp.backends.interface import DeviceError, Routine, check_stop
from nbmlp.backends.tables import check_rows
from nbmlp.graph.calls import Buffer, Plan
from nbmlp.graph.nodes import BATCH, SCALAR

# Multiply-adds in a step, for each multiprocessor. Prototypes of the tiled product beat a replayed
# graph at 0.9 million and lost to one at 22 million; their times would cross near here.
_COOPERATIVE_WORK = 3_000_000
_MOST_STEPS, _MOST_ROWS = 4096, 2**20  # that are on the device at a time
_BLOCKS_EACH = 2  # for each multiprocessor, in a graph's launches


class Context(Protocol):
    """What a routine uses of its workspace."""

    device: Device
    pool: Pool
    dtype: np.dtype[Any]
    sizes: Mapping[str, int]
    precision: str
    inputs: memory.Inputs
    tables: dict[str, Any]
    convoy: Convoy | None
    is_repeated: bool
    cleanup: contextlib.ExitStack

    def table(self, name: str) -> memory.Table: ...


def choose_routine(
    context: Context, plan: Plan, batch_size: int, per_step: Collection[str]
) -> Routine:
    """Use one cooperative kernel while launches would cost more than cuBLAS saves."""
    device, convoy, sizes = context.device, context.convoy, {**context.sizes, BATCH: batch_size}
    geometry, lengths = device.geometry(context.dtype), tuple(sizes.items())
    forced = os.environ.get("NBMLP_CUDA_RUNNER")
    if forced not in (None, "", "cooperative", "graph"):
        raise ValueError(f"NBMLP_CUDA_RUNNER must be 'cooperative' or 'graph', not {forced!r}.")
    is_small = plan.multiply_adds(sizes) <= _COOPERATIVE_WORK * device.n_multiprocessors
    if forced == "cooperative" or (is_small and not forced):
        outline = outline_of(plan, "steps", context.dtype.name, geometry)
        # More blocks than multiprocessors would only slow the barrier.
        most = min(device.prepare(outline.recipe), device.n_multiprocessors)
        if convoy and most >= convoy.n_teams:
            program = program_of(outline, lengths, most, most // convoy.n_teams)
            return ConvoyRoutine(context, program, per_step)
        if most and not convoy:
            return CooperativeRoutine(context, program_of(outline, lengths, most), per_step)
        if forced:
            raise DeviceError(f"The {device.name} cannot launch this cooperative kernel.")
    if convoy:
        context.cleanup.enter_context(convoy.going_alone())
    outline = outline_of(plan, "stage", context.precision, geometry)
    most = min(device.prepare(outline.recipe), _BLOCKS_EACH * device.n_multiprocessors)
    if most == 0:
        raise DeviceError(f"The {device.name} cannot run blocks of {geometry.threads} threads.")
    return GraphRoutine(context, program_of(outline, lengths, most), per_step)


class _Routine(abc.ABC):
    """A program and its buffers on the device. A subclass takes the steps."""

    def __init__(self, context: Context, program: Program, per_step: Collection[str]) -> None:
        self._context, self._stream, self._program = context, context.pool.stream, program
        self._plan, self._recipe = program.outline.plan, program.outline.recipe
        self._n_blocks, self._batch_size = program.n_blocks, program.sizes[BATCH]
        self._per_step = {name: i for i, name in enumerate([BATCH, *per_step])}
        self._most_steps = min(_MOST_STEPS, max(1, _MOST_ROWS // self._batch_size))
        self._status = np.zeros(r.SUMS + self._n_blocks * self._recipe.geometry.warps, np.int64)
        self._is_status_current, self._tally = True, 0.0
        make = functools.partial(Throttle, program.multiply_adds // program.n_blocks)
        # The time of a sparse step depends on the data, so an earlier call says nothing of it.
        self._throttle = make() if self._plan.sparse else context.pool.keep(program, make)
        self._allocate()
        self._stream.upload(self._words, program.link(self._locate))

    def _allocate(self) -> None:
        """Lay out the new buffers and the tables in one allocation."""
        program, inputs, dtype = self._program, self._context.inputs, self._context.dtype
        updated, sizes = program.outline.updated, program.sizes
        new = [
            b
            for b in program.outline.buffers
            if b.kind != "tally"
            and not self._is_per_step(b)
            and not (b.kind == "input" and b.name in inputs.matrices)
        ]
        # Those that are copied together lie together.
        new.sort(key=lambda b: (b.kind, b.name not in updated))
        matrices = {}
        for b in new:
            rows = sizes[b.shape[0]] * (2 if b in program.doubled else 1)
            matrices[b] = memory.unplaced(b, rows, sizes[b.shape[1]], dtype)
        # A run is its control, each step's scalars and its samples. Neither takes over 8 bytes.
        n_each_step = len(self._per_step) + self._batch_size
        lengths = [
            program.n_bytes,
            8 * (r.CURSORS + self._n_blocks + self._most_steps * n_each_step),
            self._status.nbytes,
            8 * self._n_blocks * self._recipe.geometry.threads,
            *(matrix.n_bytes for matrix in matrices.values()),
        ]
        offsets = [0, *itertools.accumulate(map(memory.aligned, lengths))]
        base = self._context.pool.allocate(offsets.pop())
        self._words, control, status, tallies, *rest = (base + offset for offset in offsets)
        self._tables = {r.CONTROL: control, r.STATUS: status, r.TALLIES: tallies}
        placed = zip(matrices.items(), rest, strict=True)
        self._matrices = {b: matrix._replace(address=at) for (b, matrix), at in placed}
        inputs.matrices |= {b.name: m for b, m in self._matrices.items() if b.kind == "input"}
        inputs.updated |= updated
        lengths_of_axes = {m: sizes[b.name] for b, m in self._matrices.items() if b.kind == "size"}
        memory.write(self._stream, lengths_of_axes)

    def _is_per_step(self, buffer: Buffer) -> bool:
        return buffer.kind in ("input", "size") and buffer.name in self._per_step

    def _matrix(self, buffer: Buffer) -> memory.Matrix:
        if buffer.kind == "input":
            return self._context.inputs.matrices[buffer.name]
        return self._matrices[buffer]

    def _locate(self, target: Target) -> tuple[int, int]:
        if isinstance(target, int):
            return self._tables[target], 0
        if isinstance(target, str):
            return self._context.table(target).record, 0
        if target.kind == "tally":
            return 0, 0
        if self._is_per_step(target):
            size = self._context.dtype.itemsize
            scalars = self._tables[r.CONTROL] + 8 * (r.CURSORS + self._n_blocks)
            return scalars + size * self._per_step[target.name], size * len(self._per_step)
        matrix = self._matrix(target)
        return matrix.address, 0 if target.shape == SCALAR else matrix.stride

    @abc.abstractmethod
    def _take(
        self,
        send: Callable[[Stream], None],
        batch_sizes: NDArray[Any],
        meanwhile: Callable[[], None] | None,
        stop: Event | None,
    ) -> None:
        """Send some steps, whose batches have these sizes; take them; and fetch the status."""

    def _fetch_status(self, stream: Stream) -> None:
        stream.download(self._status, self._tables[r.STATUS])

    @property
    def n_steps_run(self) -> int:
        if not self._is_status_current:  # a run was interrupted
            self._fetch_status(self._stream)
            self._stream.wait()
        return int(self._status[r.N_STEPS_RUN])

    def take_tally(self) -> float:
        total, self._tally = self._tally, 0.0
        return total

    def run(
        self,
        rows: NDArray[np.int64],
        per_step: Mapping[str, ArrayLike] | None = None,
        meanwhile: Callable[[], None] | None = None,
        stop: Event | None = None,
    ) -> None:
        context, rows = self._context, np.ascontiguousarray(rows, np.int64)
        check_rows(self._plan, context.tables, self._program.sizes, rows)
        for name, op, _ in self._plan.tables:
            table = context.table(name)
            (table.expect if op == "emit" else table.send)(context.tables[name])
        at_once = self._most_steps * self._batch_size
        for start in range(0, len(rows), at_once):
            context.inputs.forget()
            self._is_status_current = False
            steps = self._steps(rows[start : start + at_once], start, per_step or {})
            self._take(*steps, None if start else meanwhile, stop)
            self._is_status_current = True
            self._tally += float(self._status[r.SUMS :].view(np.float64).sum())
        for name, op, _ in self._plan.tables:
            if op == "emit":
                context.table(name).fetch(context.tables[name][: len(rows)])

    def _steps(
        self, rows: NDArray[np.int64], position: int, per_step: Mapping[str, ArrayLike]
    ) -> tuple[Callable[[Stream], None], NDArray[Any]]:
        """Make the function that uploads the steps for some rows, and size their batches."""
        batch_sizes = np.minimum(np.arange(len(rows), 0, -self._batch_size), self._batch_size)
        shape, first = (len(batch_sizes), len(self._per_step)), position // self._batch_size
        n_header = r.CURSORS + self._n_blocks
        control = np.zeros(n_header + shape[0] * shape[1], np.int64)
        scalars = np.ndarray(shape, self._context.dtype, control, 8 * n_header)
        scalars[:, 0] = batch_sizes
        for name, values in per_step.items():
            scalars[:, self._per_step[name]] = np.asarray(values)[first : first + shape[0]]
        address = self._tables[r.CONTROL]
        control[r.SAMPLES], control[r.N_SAMPLES] = address + control.nbytes, len(rows)
        control[r.POSITION] = position

        def send(stream: Stream) -> None:
            stream.upload(address, control)
            stream.upload(address + control.nbytes, rows)

        return send, batch_sizes


class _LoneRoutine(_Routine):
    """Takes its steps on its own stream, a few hundredths of a second at a time."""

    @abc.abstractmethod
    def _queue(self, batch_sizes: NDArray[Any]) -> None:
        """Queue the next steps, whose batches have these sizes."""

    def _take(
        self,
        send: Callable[[Stream], None],
        batch_sizes: NDArray[Any],
        meanwhile: Callable[[], None] | None,
        stop: Event | None,
    ) -> None:
        send(self._stream)
        while len(batch_sizes):
            check_stop(stop)
            n_steps, started = self._throttle.choose(), time.perf_counter()
            now, batch_sizes = batch_sizes[:n_steps], batch_sizes[n_steps:]
            self._queue(now)
            if meanwhile:
                meanwhile()
                meanwhile = None
            if not len(batch_sizes):
                self._fetch_status(self._stream)
                if self._context.is_repeated:  # the weights are wanted next, and share this wait
                    self._context.inputs.request()
            self._stream.wait()
            # Counted as a whole step, a short batch would make the next launch far too long.
            self._throttle.record(int(now.sum()) / self._batch_size, time.perf_counter() - started)


class CooperativeRoutine(_LoneRoutine):
    """Many steps in one launch, with a barrier across the grid between stages."""

    def _queue(self, batch_sizes: NDArray[Any]) -> None:
        self._stream.launch(self._recipe, self._n_blocks, [self._words, len(batch_sizes)])


class ConvoyRoutine(_Routine):
    """The same, in a launch that other models share."""

    def _take(
        self,
        send: Callable[[Stream], None],
        batch_sizes: NDArray[Any],
        meanwhile: Callable[[], None] | None,
        stop: Event | None,
    ) -> None:
        assert self._context.convoy
        self._stream.wait()  # the convoy has other streams
        team = Team(self._recipe, self._n_blocks)
        order = Order(
            team, self._words, len(batch_sizes), self._throttle, send, self._fetch_status, stop
        )
        self._context.convoy.run(order, meanwhile)


class GraphRoutine(_LoneRoutine):
    """A step as a CUDA graph: for each stage, cuBLAS's products and one launch for the rest."""

    def __init__(self, context: Context, program: Program, per_step: Collection[str]) -> None:
        super().__init__(context, program, per_step)
        self._graphs: dict[int, Callable[[], None]] = {}  # cuBLAS bakes the batch's size into each

    def _queue(self, batch_sizes: NDArray[Any]) -> None:
        for size in batch_sizes.tolist():
            if size not in self._graphs:
                self._graphs[size] = self._graph(size)
            self._graphs[size]()

    def _graph(self, batch_size: int) -> Callable[[], None]:
        """Capture a step, unless an earlier call has done so with the very same addresses."""
        sizes, stages = {**self._program.sizes, BATCH: batch_size}, self._program.stages
        work: list[Gemm | int] = []
        for number, stage in enumerate(stages):
            work += [self._gemm(piece, sizes) for piece in stage.for_blas]
            if stage.assignments or number in (0, len(stages) - 1):  # those two keep the counts
                work.append(number)
        # The pool keeps the graph, so the graph must not keep this routine and its data.
        queue = functools.partial(_queue_step, self._stream, self._program, self._words, work)
        key = self._program, self._words, *work
        return self._context.pool.keep(key, lambda: self._stream.capture(queue))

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


def _queue_step(stream: Stream, program: Program, words: int, work: list[Gemm | int]) -> None:
    for item in work:
        if isinstance(item, Gemm):
            stream.multiply(item)
        else:
            stream.launch(program.outline.recipe, program.n_blocks, [words, item])
