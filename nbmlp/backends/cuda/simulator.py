"""A small GPU in Python, which runs the kernels' own source with a thread for each of theirs.

Numba's simulator cannot serve: it has no intrinsics, and runs one block after another, so a barrier
across the grid is wrong there. This one also checks every address, and finds races.
"""

import itertools
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbmlp.backends.cuda.interface import Gemm
from nbmlp.backends.cuda.kernels import runner
from nbmlp.backends.cuda.kernels.dialect import LIBRARY, Dialect, Function
from nbmlp.backends.cuda.records import Geometry, Recipe
from nbmlp.backends.interface import DeviceError, DeviceMemoryError
from nbmlp.graph.operations import OPERATIONS

_running = threading.local()  # in a simulated thread: its `block`, its `number`, and counts


class KernelFault(AssertionError):
    """A kernel has done something that a GPU's sanitizer would report."""


class _Block:
    def __init__(self, team: int, number: int, n_blocks: int, geometry: Geometry) -> None:
        self.team, self.number, self.n_blocks, self.n_arrivals = team, number, n_blocks, 0
        self.barrier = threading.Barrier(geometry.threads, timeout=600)
        self.lanes = geometry.lanes
        self.warps = [threading.Barrier(self.lanes, timeout=600) for _ in range(geometry.warps)]
        self.shuffled: dict[tuple[int, int], Any] = {}  # by thread, and by the parity of its count
        self.shared: dict[Any, _Pointer] = {}


class _Use(NamedTuple):
    """A thread's read or write, and the waits of each kind that it has been through."""

    block: _Block
    thread: int
    n_shuffles: int
    n_syncs: int
    n_arrivals: int

    def follows(self, other: "_Use") -> bool:
        if other.block is not self.block:
            return other.block.team == self.block.team and other.n_arrivals != self.n_arrivals
        if other.thread == self.thread or other.n_syncs != self.n_syncs:
            return True
        is_same_warp = other.thread // self.block.lanes == self.thread // self.block.lanes
        return is_same_warp and other.n_shuffles != self.n_shuffles


class _Memory:
    """An array, with the last write to each element and the reads since."""

    def __init__(self, array: NDArray[np.uint8], address: int = 0) -> None:
        self.array, self.address = array, address
        self.uses: dict[int, tuple[Any, dict[Any, Any]]] = {}

    def touch(self, offset: int, writes: bool) -> None:
        """Note a use. It races with another thread's unless a shared barrier lies between."""
        block, thread = _running.block, _running.number
        now = _Use(block, thread, _running.n_shuffles, _running.n_syncs, block.n_arrivals)
        write, reads = self.uses.setdefault(offset, (None, {}))
        for other in [write, *list(reads.values())] if writes else [write]:
            if other is not None and not now.follows(other):
                raise KernelFault(f"threads race on the address {self.address + offset:#x}")
        if writes:
            self.uses[offset] = now, {}
        else:
            reads[now[:2]] = now


class _Pointer:
    def __init__(self, memory: _Memory, offset: int, dtype: Any) -> None:
        self._memory, self._offset, self._dtype = memory, offset, np.dtype(dtype)

    def element(self, i: int, writes: bool | None) -> NDArray[Any]:
        offset, size = self._offset + i * self._dtype.itemsize, self._dtype.itemsize
        if offset % size or not 0 <= offset <= len(self._memory.array) - size:
            raise KernelFault(f"a bad access at the address {self._memory.address + offset:#x}")
        if writes is not None:
            self._memory.touch(offset, writes)
        return np.ndarray((), self._dtype, self._memory.array, offset)

    def four_from(self, i: int) -> range:
        if (offset := self._offset + i * self._dtype.itemsize) % 16:
            raise KernelFault(f"a bad access at the address {self._memory.address + offset:#x}")
        return range(i, i + 4)

    def __getitem__(self, i: int) -> Any:
        value = self.element(i, False)[()]
        return value if self._dtype.kind == "f" else int(value)

    def __setitem__(self, i: int, value: Any) -> None:
        if self._dtype == np.float32 and not isinstance(value, np.float32):
            raise KernelFault(f"a {type(value).__name__} has crept into float32 arithmetic")
        self.element(i, True)[()] = value


class SimulatedDevice:
    """See `interface.Device`. It is tiny, so that small networks already span blocks and tiles."""

    name, compute_capability, n_multiprocessors, n_bytes = "simulated GPU", (9, 0), 3, 2**28
    block = Geometry(lanes=8, warps=2)

    def __init__(self, number: int = 0) -> None:
        if number:
            raise DeviceError(f"There is no device 'cuda:{number}'. The choices are 'cuda:0'.")
        self.memories: dict[int, _Memory] = {}  # by address, which only ever rises
        self._next = itertools.count(2**32, 2**32)
        self._kernels: dict[Recipe, Function] = {}
        self._lock, self._atomic = threading.RLock(), threading.Lock()

    def geometry(self, dtype: np.dtype[Any]) -> Geometry:
        return self.block

    def prepare(self, recipe: Recipe) -> int:
        if recipe not in self._kernels:
            self._kernels[recipe] = runner.build(self._dialect(recipe))
        return self.n_multiprocessors

    def adopt(self, address: int, stream: int | None) -> None:
        if address >> 32 << 32 not in self.memories:
            raise ValueError(
                "The array's __cuda_array_interface__ does not point at a GPU's memory."
            )

    def open_stream(self) -> "SimulatedStream":
        return SimulatedStream(self)

    def allocate(self, n_bytes: int) -> int:
        with self._lock:
            n_used = sum(len(memory.array) for memory in list(self.memories.values()))
            if n_bytes + n_used > self.n_bytes:
                raise DeviceMemoryError
            address = next(self._next)
            self.memories[address] = _Memory(np.zeros(n_bytes, np.uint8), address)
        return address

    def free(self, address: int) -> None:
        del self.memories[address]  # with no lock, as the garbage collector may call this

    def find(self, address: int) -> tuple[_Memory, int]:
        memory = self.memories.get(address >> 32 << 32)
        if memory is None:
            raise KernelFault(f"a bad access at the address {address:#x}")
        return memory, address - memory.address

    def view(self, address: int, shape: Any, dtype: Any, strides: Any = None) -> NDArray[Any]:
        memory, offset = self.find(address)
        return np.ndarray(shape, dtype, memory.array, offset, strides)

    def launch(
        self, recipe: Recipe, n_blocks: int, arguments: Sequence[int], n_teams: int = 1
    ) -> None:
        n_threads = recipe.geometry.threads
        if recipe.runner == "steps" and n_blocks * n_teams > self.n_multiprocessors:
            raise KernelFault("a cooperative launch has more blocks than can run at once")
        places = itertools.product(range(n_teams), range(n_blocks))
        blocks = [_Block(team, number, n_blocks, recipe.geometry) for team, number in places]

        def run(block: _Block, number: int) -> None:
            _running.block, _running.number = block, number
            _running.n_syncs = _running.n_shuffles = 0
            try:
                with np.errstate(all="ignore"):
                    self._kernels[recipe](*arguments)
            except BaseException:
                for other in blocks:
                    for barrier in other.barrier, *other.warps:
                        barrier.abort()
                raise

        with self._lock, ThreadPoolExecutor(len(blocks) * n_threads) as pool:
            for memory in list(self.memories.values()):
                memory.uses.clear()
            threads = [pool.submit(run, block, i) for block in blocks for i in range(n_threads)]
        errors = [error for thread in threads if (error := thread.exception())]
        if errors:
            raise min(errors, key=lambda error: isinstance(error, threading.BrokenBarrierError))

    def _dialect(self, recipe: Recipe) -> Dialect:
        real = recipe.dtype.type

        def pointer(dtype: Any) -> Function:
            return lambda address: _Pointer(*self.find(address), dtype)

        def load4(array: _Pointer, i: int) -> tuple[Any, ...]:
            return tuple(array[n] for n in array.four_from(i))

        def store4(array: _Pointer, i: int, values: tuple[Any, ...]) -> None:
            for n, value in zip(array.four_from(i), values, strict=True):
                array[n] = value

        def shuffle(value: Any, offset: int) -> Any:
            block, thread, parity = _running.block, _running.number, _running.n_shuffles % 2
            block.shuffled[thread, parity] = value
            block.warps[thread // block.lanes].wait()
            _running.n_shuffles += 1
            return block.shuffled[thread ^ offset, parity]

        def shared(dtype: Any, size: int) -> Function:
            def array() -> _Pointer:
                unset = np.full(size * np.dtype(dtype).itemsize, 0xFF, np.uint8)
                return _running.block.shared.setdefault(dtype, _Pointer(_Memory(unset), 0, dtype))

            return array

        def sync() -> None:
            _running.block.barrier.wait()
            _running.n_syncs += 1

        def arrive(address: int) -> None:
            with self._atomic:
                pointer(np.int64)(address).element(0, None)[()] += 1
            _running.block.n_arrivals += 1

        def count(address: int) -> int:
            if _running.block.barrier.broken:
                raise threading.BrokenBarrierError
            time.sleep(2e-4)
            return int(pointer(np.int64)(address).element(0, None))

        def in_real(function: Function) -> Function:
            # On pairs, because NumPy takes a lone exponent of 0.5 for a root, unlike C at -inf.
            return lambda *values: real(function(*np.array([values, values]).T)[0])

        return Dialect(
            recipe=recipe,
            jit=lambda function: function,
            real=real,
            index=lambda value: (int(value) + 2**31) % 2**32 - 2**31,
            wide=int,
            advance=lambda address, n, stride: address + n * stride,
            pointer=pointer,
            load4=load4,
            store4=store4,
            shared=shared,
            thread=lambda: _running.number,
            block=lambda: _running.block.number,
            n_blocks=lambda: _running.block.n_blocks,
            team=lambda: _running.block.team,
            sync=sync,
            shuffle=shuffle,
            arrive=arrive,
            count=count,
            bits=lambda value: int(value.view(np.uint32)),
            library={op: in_real(OPERATIONS[op].evaluate) for op in LIBRARY},
        )


class SimulatedStream:
    """See `interface.Stream`. It does each thing at once."""

    is_idle = True

    def __init__(self, device: SimulatedDevice) -> None:
        self._device, self.launch = device, device.launch
        self._allocations: set[int] = set()

    def allocate(self, n_bytes: int) -> int:
        self._allocations.add(address := self._device.allocate(n_bytes))
        return address

    def free(self, address: int) -> None:
        self._allocations.remove(address)
        self._device.free(address)

    def clear(self, address: int, n_bytes: int) -> None:
        self._device.view(address, n_bytes, np.uint8)[...] = 0

    def upload(self, address: int, array: NDArray[Any]) -> None:
        self._device.view(address, array.shape, array.dtype)[...] = array

    def download(self, array: NDArray[Any], address: int) -> None:
        array[...] = self._device.view(address, array.shape, array.dtype)

    def multiply(self, gemm: Gemm) -> None:
        result = np.dtype("float64" if gemm.precision == "float64" else "float32")
        stored = np.dtype(np.uint16) if gemm.precision == "bfloat16" else result

        def matrix(address: int, shape: tuple[int, int], leading: int, dtype: Any) -> NDArray[Any]:
            if leading < shape[0]:
                raise KernelFault("a matrix's leading size is less than its height")
            return self._device.view(
                address, shape, dtype, (dtype.itemsize, leading * dtype.itemsize)
            )

        def factor(address: int, shape: tuple[int, int], leading: int, transpose: bool) -> Any:
            values = matrix(address, shape[::-1] if transpose else shape, leading, stored)
            if gemm.precision == "bfloat16":
                values = (values.astype(np.uint32) << 16).view(np.float32)
            return values.T if transpose else values

        a = factor(gemm.a, (gemm.m, gemm.k), gemm.lda, gemm.transpose_a)
        b = factor(gemm.b, (gemm.k, gemm.n), gemm.ldb, gemm.transpose_b)
        with np.errstate(all="ignore"):
            matrix(gemm.c, (gemm.m, gemm.n), gemm.ldc, result)[...] = a @ b

    def capture(self, queue_work: Callable[[], None]) -> Callable[[], None]:
        return queue_work

    def wait(self) -> None:
        """Nothing is ever pending."""

    def close(self) -> None:
        for address in list(self._allocations):
            self.free(address)
