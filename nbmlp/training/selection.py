"""Training on some rows of a table as if they were all of it, without copying them."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from threading import Event
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from nbmlp.backends.interface import Routine, Workspace
from nbmlp.graph.calls import Plan

Rows = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Selection:
    """Stands for ``table[rows]``. A row that repeats has the same target and weight each time."""

    table: Any
    rows: Rows

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), self.table.shape[1]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.table.dtype


def is_sparse(X: Any) -> bool:
    return bool(sparse.issparse(X.table if isinstance(X, Selection) else X))


def locate(X: Any, rows: Rows) -> tuple[Any, Rows]:
    """Find the table that holds some rows of X, and their numbers there."""
    return (X.table, X.rows[rows]) if isinstance(X, Selection) else (X, rows)


def reading(X: Any, workspace: Workspace) -> Workspace:
    """Make a workspace count rows as X does."""
    return _SelectingWorkspace(workspace, X) if isinstance(X, Selection) else workspace


class _SelectingWorkspace:
    """Kernels read every table at the same row, so y and the weights are spread out to match X."""

    def __init__(self, workspace: Workspace, selection: Selection) -> None:
        self._workspace, self._selection = workspace, selection
        self.dtype, self.block_rows = workspace.dtype, workspace.block_rows

    def load(self, plan: Plan, batch_size: int, per_step: Collection[str] = ()) -> Routine:
        routine = self._workspace.load(plan, batch_size, per_step)
        return _SelectingRoutine(routine, self._selection.rows)

    def bind(self, name: str, table: Any) -> None:
        if name == "X":
            table = self._selection.table
        elif name in ("y", "sample_weight"):
            spread = np.zeros((self._selection.table.shape[0], table.shape[1]), table.dtype)
            spread[self._selection.rows] = table
            table = spread
        self._workspace.bind(name, table)

    def write(self, values: Mapping[str, ArrayLike]) -> None:
        self._workspace.write(values)

    def read(self, name: str, copy: bool = True) -> NDArray[Any]:
        return self._workspace.read(name, copy)

    def close(self) -> None:
        self._workspace.close()


class _SelectingRoutine:
    def __init__(self, routine: Routine, rows: Rows) -> None:
        self._routine, self._rows = routine, rows

    @property
    def n_steps_run(self) -> int:
        return self._routine.n_steps_run

    def run(
        self,
        rows: Rows,
        per_step: Mapping[str, ArrayLike] | None = None,
        meanwhile: Callable[[], None] | None = None,
        stop: Event | None = None,
    ) -> None:
        self._routine.run(self._rows[rows], per_step, meanwhile, stop)

    def take_tally(self) -> float:
        return self._routine.take_tally()
