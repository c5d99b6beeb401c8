"""Running a routine on the caller's own arrays, in one call and a few microseconds."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbmlp.backends.cpu import records
from nbmlp.backends.cpu.library import kernel_address
from nbmlp.backends.cpu.workspace import CPURoutine
from nbmlp.graph.calls import Plan

PER_STEP = "per_step"  # a link's name for the scalars: a row for each, and a column for each step
ROWS = 0  # in a link's shape, as many as the first array has

# The GIL is kept, so no other thread enters the routine or changes an array's shape.
_KERNEL = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.py_object)


class Link(NamedTuple):
    """An array that a call reads or fills: one of the plan's tables or inputs, or `PER_STEP`."""

    name: str
    shape: tuple[int, ...]
    is_output: bool = False


def kernel(dtype: np.dtype[Any]) -> Callable[..., int]:
    return _KERNEL(kernel_address("direct", dtype))


class Direct:
    """A single-threaded routine, and the arrays that each call passes.

    Attributes
    ----------
    run : callable
        Takes a tuple with an array for each link, and tells whether all were as expected and all
        results are finite. A matrix that is only multiplied is read where it lies, unchecked.
    rows : ndarray
        The order in which the first array's rows are taken, which also limits their number.
    """

    def __init__(self, routine: CPURoutine, links: Sequence[Link], most_rows: int) -> None:
        self._routine, dtype = routine, routine.workspace.dtype
        self.rows: NDArray[np.int64] = np.arange(most_rows, dtype=np.int64)
        self._job, job = routine.new_job(self.rows, first=0, n_steps=0, n_threads=1)
        self._links = np.array([self._describe(link) for link in links], records.LINK)
        fields = records.pack(
            records.PORT,
            job=job,
            runner=kernel_address("runner"),
            links=self._links.ctypes.data,
            n_links=len(links),
            most_rows=most_rows,
            array_type=id(np.ndarray),
        )
        self._port = np.array([fields], records.PORT)
        self.run = functools.partial(kernel(dtype), self._port.ctypes.data)

    def _describe(self, link: Link) -> tuple[Any, ...]:
        routine, workspace = self._routine, self._routine.workspace
        rows, columns = (1, *link.shape)[-2:]
        mode, address, stride, call = records.IGNORE, 0, 0, 0
        if link.name in (name for name, _, _ in routine.plan.tables):
            mode = records.TABLE_OUT if link.is_output else records.TABLE_IN
            address = workspace.record(link.name).ctypes.data
        elif link.name == PER_STEP or link.name in workspace.inputs:
            array = routine.scalars if link.name == PER_STEP else workspace.inputs[link.name][1]
            mode = records.COPY_OUT if link.is_output else records.COPY_IN
            address, stride = array.ctypes.data, array.strides[0]
            if (number := _sole_product(routine.plan, link.name)) is not None:
                mode, call = records.LEND, routine.calls[number:].ctypes.data
        shape = {"ndim": len(link.shape), "rows": rows, "columns": columns}
        fields = {"mode": mode, "address": address, "stride": stride, "call": call}
        return records.pack(records.LINK, **shape, **fields)


def _sole_product(plan: Plan, name: str) -> int | None:
    """Find the call that has an input as its right factor, if the plan has no other use for it."""
    uses = [
        (number, call.head and call.head[:2] == ("product", "nn") and position == 1)
        for number, call in enumerate(plan.calls)
        for position, buffer in enumerate([*(call.head.args if call.head else ()), *call.operands])
        if buffer[:2] == ("input", name)
    ]
    return uses[0][0] if len(uses) == 1 and uses[0][1] else None
