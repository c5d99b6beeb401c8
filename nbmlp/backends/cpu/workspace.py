"""The CPU's workspace and routines: see `nbmlp.backends.interface` for their contract."""

import contextlib
import contextvars
import ctypes
import functools
import time
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from nbmlp.backends.cpu import layout, records
from nbmlp.backends.cpu.layout import Place
from nbmlp.backends.cpu.library import GIVE_WAY, kernel_address
from nbmlp.backends.cpu.target import CACHE_LINE
from nbmlp.backends.cpu.threads import give_up_share, share_of_cores, thread_limit
from nbmlp.backends.crew import CREW
from nbmlp.backends.interface import check_stop
from nbmlp.backends.pace import Pace
from nbmlp.backends.tables import Converted, check_rows, check_table
from nbmlp.graph.calls import Buffer, Plan
from nbmlp.graph.nodes import BATCH

# In multiply-adds. With less in a step, a thread costs more in waiting than it saves; with less in
# a run, it is over before a thread has woken.
_WORK_PER_THREAD, _WORK_PER_RUN = 1_000_000, 20_000_000
_WORK_FOR_TWO = 600_000  # two cores that share a cache gain from less
_BYTES_PER_COPIER = 2**21
_MOST_STEPS = 4096  # in one run, which bounds the table of per-step scalars
_RUNNER = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)  # a call releases the GIL


class CPUWorkspace:
    """Inputs in padded buffers, data tables where they lie, and a team of threads.

    Parameters
    ----------
    dtype : dtype
        float32 or float64.
    sizes : mapping
        The length of each axis but the batch's.
    n_jobs : int or None
        The most threads to use, in joblib's convention, except that None takes the usable cores.
    """

    block_rows = 480  # whole register tiles for any small number of threads

    def __init__(self, dtype: Any, sizes: Mapping[str, int], n_jobs: int | None = None) -> None:
        self.dtype, self.sizes, self._n_jobs = np.dtype(dtype), sizes, n_jobs
        self.inputs: dict[str, tuple[Place, NDArray[Any]]] = {}
        self.tables: dict[str, Any] = {}
        self._records: dict[str, NDArray[np.void]] = {}
        self._pool: ThreadPoolExecutor | None = None

    @functools.cached_property
    def n_threads(self) -> int:
        return thread_limit(self._n_jobs)

    def threads_now(self) -> int:
        """Return the most threads to use next, given the work of this process's other threads."""
        if crew := CREW.get():
            return min(self.n_threads, crew.cores_each())
        share = share_of_cores(self, self.n_threads)
        return share if self._n_jobs is None else self.n_threads

    @property
    def pool(self) -> ThreadPoolExecutor:
        """The helper threads. They last no longer than the workspace, so forking is safe."""
        self._pool = self._pool or ThreadPoolExecutor(self.n_threads - 1, "nbmlp")
        return self._pool

    def load(self, plan: Plan, batch_size: int, per_step: Collection[str] = ()) -> "CPURoutine":
        return CPURoutine(self, plan, batch_size, per_step)

    def bind(self, name: str, table: Any) -> None:
        fields = self._describe(name, table)
        self.tables[name] = table
        self.record(name)[0] = fields

    def _describe(self, name: str, table: Any) -> tuple[int, ...]:
        """Check a table, and give the fields of its record."""
        if isinstance(table, Converted):
            stored = table.stored
            convert = kernel_address(f"convert_{stored.dtype.name}", self.dtype)
            return stored.ctypes.data, stored.strides[0], 0, 0, 0, convert, stored.strides[1]
        check_table(name, table, self.dtype)
        if not sparse.issparse(table):
            return table.ctypes.data, table.strides[0], 0, 0, 0, 0, 0
        data, indptr, indices = (a.ctypes.data for a in (table.data, table.indptr, table.indices))
        return data, 0, indptr, indices, table.indices.itemsize, 0, 0

    def record(self, name: str) -> NDArray[np.void]:
        """Return a table's record, which stays where it is when the table is bound again."""
        if name not in self._records:
            self._records[name] = np.zeros(1, records.TABLE)
        return self._records[name]

    def write(self, values: Mapping[str, ArrayLike]) -> None:
        for name, value in values.items():
            if name in self.inputs:
                self._copy(self.inputs[name][1], value)

    def read(self, name: str, copy: bool = True) -> NDArray[Any]:
        buffer = self.inputs[name][1]
        return self._copy(np.empty(buffer.shape, self.dtype), buffer) if copy else buffer

    def _copy(self, target: NDArray[Any], source: Any) -> NDArray[Any]:
        """Fill a matrix. Threads share a large one, which is quicker most of all in new memory."""
        n_parts = min(target.nbytes // _BYTES_PER_COPIER, len(target))
        if n_parts < 2 or (n_parts := min(n_parts, self.threads_now())) < 2:
            target[...] = source
            return target
        pieces = (
            np.array_split(x, n_parts) for x in (target, np.broadcast_to(source, target.shape))
        )
        own, *others = zip(*pieces, strict=True)
        copy, helpers = functools.partial(np.copyto, casting="unsafe"), []
        with contextlib.suppress(RuntimeError):  # no thread starts at a process limit, or at exit
            while others:
                run: Any = contextvars.copy_context().run
                helpers.append(self.pool.submit(run, copy, *others[-1]))
                others.pop()
        for piece in own, *others:
            copy(*piece)
        for helper in helpers:
            helper.result()
        return target

    def close(self) -> None:
        give_up_share(self)
        if self._pool:
            self._pool.shutdown(cancel_futures=True)
            self._pool = None
        self.tables.clear()


class CPURoutine:
    """A plan as a table of calls, with its temporary buffers."""

    def __init__(
        self, workspace: CPUWorkspace, plan: Plan, batch_size: int, per_step: Collection[str]
    ) -> None:
        self.workspace, self._batch_size = workspace, batch_size
        self._sizes = {**workspace.sizes, BATCH: batch_size}
        self._per_step = {name: i for i, name in enumerate([BATCH, *per_step])}
        self.scalars = np.empty((len(self._per_step), _MOST_STEPS), workspace.dtype)
        self._memory: list[NDArray[np.uint8]] = []
        # The inputs lie apart, so that a view of one does not keep the rest alive.
        self._places = self._allocate([b for b in plan.buffers if b.kind == "input"])
        self._places |= self._allocate([b for b in plan.buffers if b.kind in ("temporary", "size")])
        self._places |= self._allocate([b for b in plan.buffers if b.kind == "tally"])
        self._tallies = self._memory[-1].view(np.float64)
        self.plan = plan
        self._describe(plan)

        self._work = plan.multiply_adds(self._sizes)
        worthwhile = max(self._work // _WORK_PER_THREAD, min(2, 1 + self._work // _WORK_FOR_TWO))
        worthwhile = min(worthwhile, batch_size + self._work // _WORK_PER_RUN)
        most = min(worthwhile, workspace.n_threads) if worthwhile > 1 else 1
        self._pace = Pace(most, self._work)
        self._counter = np.zeros(1, np.int64)
        self._prepare_job(most)
        self._runner = _RUNNER(kernel_address("runner"))

    def _allocate(self, buffers: Collection[Buffer]) -> dict[Buffer, Place]:
        workspace, itemsize = self.workspace, self.workspace.dtype.itemsize
        places, offsets, total = {}, {}, 0
        scalars = self.scalars.ctypes.data
        for buffer in buffers:
            if buffer.kind in ("input", "size") and buffer.name in self._per_step:
                row = self._per_step[buffer.name]
                places[buffer] = Place(scalars + row * self.scalars.strides[0], itemsize)
            elif buffer.kind != "input" or buffer.name not in workspace.inputs:
                stride, size = layout.extent(buffer, self._sizes, itemsize)
                offsets[buffer], total = (total, stride), total + size
        memory, base = layout.allocate(total)
        self._memory.append(memory)
        for buffer, (offset, stride) in offsets.items():
            places[buffer] = Place(base + offset, stride)
            if buffer.kind in ("input", "size"):
                shape = self._sizes[buffer.shape[0]], self._sizes[buffer.shape[1]]
                view = np.ndarray(shape, workspace.dtype, memory, offset, (stride, itemsize))
                if buffer.kind == "size":
                    view[...] = self._sizes[buffer.name]
                else:
                    workspace.inputs[buffer.name] = places[buffer], view
        inputs = (b for b in buffers if b.kind == "input" and b.name not in self._per_step)
        return places | {buffer: workspace.inputs[buffer.name][0] for buffer in inputs}

    def _describe(self, plan: Plan) -> None:
        workspace = self.workspace

        def table(name: str) -> int:
            return workspace.record(name).ctypes.data

        operands = [n for call in plan.calls for b in call.operands for n in self._places[b]]
        self._operands = np.array(operands, np.int64)
        address, rows = self._operands.ctypes.data, []
        for call in plan.calls:
            place = self._places.__getitem__
            fields = layout.describe_call(plan, call, self._sizes, workspace.dtype, place, table)
            rows.append(records.pack(records.CALL, **fields, operands=address))
            address += 16 * len(call.operands)
        self.calls = np.array(rows, records.CALL)
        self._phases = np.array(plan.phase_starts, np.int64)

    def _prepare_job(self, n_parts: int) -> None:
        rooms, size = layout.private_memory(self.calls, self._batch_size)
        self._private, base = layout.allocate(n_parts * size)
        steps = np.ndarray(n_parts, records.STEP, self._private, 0, (size,))
        for part in range(n_parts):
            addresses = {name: base + part * size + offset for name, offset in rooms.items()}
            steps[part] = records.pack(records.STEP, address=base + part * size, **addresses)
        self._job = {
            "calls": self.calls.ctypes.data,
            "phases": self._phases.ctypes.data,
            "n_phases": len(self._phases) - 1,
            "batch_size": self._batch_size,
            "parts": base,
            "part_stride": size,
            "grain": CACHE_LINE // self.workspace.dtype.itemsize,
            "give_way": GIVE_WAY,
            "counter": self._counter.ctypes.data,
        }

    @property
    def n_steps_run(self) -> int:
        return int(self._counter[0])

    def take_tally(self) -> float:
        total = float(np.add.reduce(self._tallies))
        self._tallies.fill(0)
        return total

    def run(
        self,
        rows: NDArray[np.int64],
        per_step: Mapping[str, ArrayLike] | None = None,
        meanwhile: Callable[[], None] | None = None,
        stop: Event | None = None,
    ) -> None:
        rows = np.ascontiguousarray(rows, np.int64)
        check_rows(self.plan, self.workspace.tables, self._sizes, rows)
        done, n_steps = 0, -(-len(rows) // self._batch_size)
        while done < n_steps:
            check_stop(stop)
            n_threads, most = self._pace.choose()
            limit = self.workspace.threads_now() if n_threads > 1 or meanwhile else 1
            n = min(most, _MOST_STEPS, n_steps - done)
            n_rows = min(n * self._batch_size, len(rows) - done * self._batch_size)
            self.set_scalars(
                n_rows, {k: np.asarray(x)[done : done + n] for k, x in (per_step or {}).items()}
            )
            started = time.perf_counter()
            self._run_steps(
                rows,
                done,
                n,
                min(n_threads, limit) if n_steps * self._work > _WORK_PER_RUN else 1,
                None if done or limit == 1 else meanwhile,
            )
            self._pace.record(n, time.perf_counter() - started)
            done += n

    def set_scalars(self, n_rows: int, per_step: Mapping[str, ArrayLike]) -> None:
        """Write the inputs of the steps that will take so many rows."""
        last, rest = divmod(n_rows - 1, self._batch_size)
        if last:
            self.scalars[0, :last] = self._batch_size
        self.scalars[0, last] = rest + 1
        for name, values in per_step.items():
            self.scalars[self._per_step[name], : last + 1] = values

    def _help(self, job: int, thread: int, memory: NDArray[np.uint8]) -> None:
        """Join a job. Passing its `memory` keeps that alive until this thread has left."""
        self._runner(job, thread)

    def new_job(
        self, rows: NDArray[np.int64], first: int, n_steps: int, n_threads: int
    ) -> tuple[NDArray[np.uint8], int]:
        """Describe some steps, and return the memory of that JOB and its address."""
        n_flag_bytes = 2 * n_threads * records.FLAG_STRIDE
        memory, flags = layout.allocate(n_flag_bytes + records.JOB.itemsize)
        memory[n_flag_bytes:].view(records.JOB)[0] = records.pack(
            records.JOB,
            **self._job,
            samples=rows.ctypes.data,
            n_samples=len(rows),
            first_step=first,
            n_steps=n_steps,
            n_parts=n_threads,
            flags=flags,
            counted=self.n_steps_run + n_steps,
        )
        return memory, flags + n_flag_bytes

    def _run_steps(
        self,
        rows: NDArray[np.int64],
        first: int,
        n_steps: int,
        n_threads: int,
        meanwhile: Callable[[], None] | None,
    ) -> None:
        # Each job has its own memory: a helper may wake only when the job is over.
        runner, (memory, job) = self._runner, self.new_job(rows, first, n_steps, n_threads)
        try:
            # Threads are refused at a process limit and at exit. The job does not need them.
            with contextlib.suppress(RuntimeError):
                # Only now, or it would hold the GIL that this thread needs to begin.
                if meanwhile:
                    self.workspace.pool.submit(meanwhile)
                for thread in range(1, n_threads):
                    self.workspace.pool.submit(self._help, job, thread, memory)
        finally:  # once a helper may have begun, the job must be finished and counted
            runner(job, 0)
