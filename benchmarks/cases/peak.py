"""The cores' peak rate of float32 multiply-adds, and the share of it that a fit reaches."""

import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numba
import numpy as np

from nbmlp.backends.cpu.kernels.lanes import Lanes, Variable, Vector, loop, vector_code
from nbmlp.backends.cpu.target import host
from nbmlp.benchmark.job import Shape

_CHAINS, _TURNS = 12, 10**8  # enough independent sums to fill two units of any latency


def multiply_adds(shape: Shape) -> int:
    """Count those of a step's products: three for each weight, but two in the first layer."""
    first, *others = (a * b for a, b in pairwise(shape.layers))
    return shape.batch_size * (2 * first + 3 * sum(others))


def peak_rate(threads: int) -> float:
    """Measure the multiply-adds a second, with every operand in a register."""
    vector = Vector(np.dtype(np.float32), host())

    @vector_code
    def spin(address: Lanes, n_turns: Lanes) -> None:
        places = [address + i * vector.bytes for i in range(_CHAINS)]
        factor, sums = address.load(vector.type), [Variable(p.load(vector.type)) for p in places]
        with loop(n_turns.like(0), n_turns):
            for total in sums:
                total.set(factor.call("fmuladd", factor, total.get()))
        for place, total in zip(places, sums, strict=True):
            place.store(total.get())

    kernel = numba.njit(nogil=True)(lambda numbers: spin(numbers.ctypes.data, _TURNS))
    arrays, times = np.zeros((threads, _CHAINS * vector.count), np.float32), []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(4):
            start = time.perf_counter()
            list(pool.map(kernel, arrays))
            times.append(time.perf_counter() - start)
    return arrays.size * _TURNS / min(times)
