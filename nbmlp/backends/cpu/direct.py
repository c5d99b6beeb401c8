"""Running a routine on NumPy arrays in one call of a kernel, for calls too small to plan."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbmlp.backends.cpu import records
from nbmlp.backends.cpu.library import kernel_address
from nbmlp.backends.cpu.objects import as_builtin, has_known_layout
from nbmlp.backends.cpu.workspace import CPURoutine
from nbmlp.backends.interface import Routine
from nbmlp.graph.calls import Plan
from nbmlp.graph.nodes import BATCH

ROWS = 0  # in a slot's shape, as many as the first array has


class Slot(NamedTuple):
    """An array that a call passes: one of the plan's inputs or tables."""

    name: str
    shape: tuple[int, ...]
    is_output: bool = False


def can_run(plan: Plan) -> bool:
    """Tell whether a plan needs only arrays. A formula may also read ``z.shape[0]``."""
    return has_known_layout() and all(buffer[:2] != ("size", BATCH) for buffer in plan.buffers)


class Direct:
    """A routine on one thread, and the arrays that each call passes.

    Attributes
    ----------
    run : callable
        Takes a tuple with an array for each slot, and tells whether all were as expected and all
        results are finite. A matrix that is only multiplied is read where it lies, unchecked.
    """

    def __init__(self, routine: Routine, slots: Sequence[Slot], most_rows: int) -> None:
        assert isinstance(routine, CPURoutine)
        self._routine, self._own_calls = routine, routine.calls.copy()
        self._rows = np.arange(most_rows, dtype=np.int64)
        routine.set_scalars(most_rows, {})
        self._job, job = routine.new_job(self._rows, first=0, n_steps=0, n_threads=1)
        self._slots = np.array([self._describe(slot) for slot in slots], records.SLOT)
        fields = records.pack(
            records.PORT,
            job=job,
            runner=kernel_address("runner"),
            slots=self._slots.ctypes.data,
            n_slots=len(slots),
            most_rows=most_rows,
            array_type=id(np.ndarray),
            yes=id(True),  # which are immortal, so that no reference is counted
            no=id(False),
        )
        port = np.array([fields], records.PORT)
        self.run = as_builtin(kernel_address("direct", routine.workspace.dtype), port)

    def set_steps(self, rows: NDArray[np.int64], per_step: NDArray[Any]) -> None:
        """Give the next call's order of `most_rows`, and a row for each of the steps' inputs."""
        self._rows[:] = rows
        self._routine.scalars[1:, : per_step.shape[1]] = per_step

    def detach(self) -> None:
        """Point the routine at its own buffers again, so that it can be run in the usual way."""
        self._routine.calls[:] = self._own_calls

    def _describe(self, slot: Slot) -> tuple[Any, ...]:
        routine, workspace = self._routine, self._routine.workspace
        rows, columns = (1, *slot.shape)[-2:]
        fields = {"ndim": len(slot.shape), "rows": rows, "columns": columns}
        if slot.shape[0] == ROWS:
            fields["mode"] = records.TABLE_OUT if slot.is_output else records.TABLE_IN
            fields["address"] = workspace.record(slot.name).ctypes.data
        elif slot.name in workspace.inputs:
            fields["mode"] = records.COPY_OUT if slot.is_output else records.COPY_IN
            fields["address"], fields["stride"] = workspace.inputs[slot.name][0]
            if (number := _sole_product(routine.plan, slot.name)) is not None:
                fields["mode"], fields["call"] = records.LEND, routine.calls[number:].ctypes.data
        return records.pack(records.SLOT, **fields)


def _sole_product(plan: Plan, name: str) -> int | None:
    """Find the call that has an input as its right factor, if the plan has no other use for it."""
    uses = [
        (number, call.head and call.head[:2] == ("product", "nn") and position == 1)
        for number, call in enumerate(plan.calls)
        for position, buffer in enumerate([*(call.head.args if call.head else ()), *call.operands])
        if buffer[:2] == ("input", name)
    ]
    return uses[0][0] if len(uses) == 1 and uses[0][1] else None
