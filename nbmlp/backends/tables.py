"""Kernels use raw addresses, so every back end makes sure of each one that they will compute."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from nbmlp.graph.calls import Plan

CONVERTIBLE = frozenset(np.dtype(code) for code in "?bhiqBHIQefd")


@dataclass(frozen=True, eq=False)
class Converted:
    """A matrix that the CPU's kernels read as `dtype`, a row at a time, so that it is not copied.

    `stored` is aligned, has any strides, and is of a `CONVERTIBLE` type.
    """

    stored: NDArray[Any]
    dtype: np.dtype[Any]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stored.shape

    def __len__(self) -> int:
        return len(self.stored)

    def __getitem__(self, rows: Any) -> NDArray[Any]:
        return np.array(self.stored[rows], self.dtype, order="C")


def check_table(name: str, table: Any, dtype: np.dtype[Any]) -> None:
    """Refuse a host array that is not in the form that kernels read."""
    if table.ndim != 2 or table.dtype != dtype or not _is_row_major(table):
        raise ValueError(f"table {name} must be row-major or sorted CSR, of type {dtype}")


def _is_row_major(table: Any) -> bool:
    if not sparse.issparse(table):
        return table.strides[1] == table.itemsize or table.shape[1] == 1
    return (
        table.format == "csr"
        and all(array.flags.c_contiguous for array in (table.data, table.indptr, table.indices))
        and table.indptr.dtype == table.indices.dtype
        and table.has_sorted_indices
    )


def check_rows(
    plan: Plan, tables: Mapping[str, Any], sizes: Mapping[str, int], rows: NDArray[np.int64]
) -> None:
    """Refuse tables that do not suit a plan, or that lack some of the rows."""
    last = int(rows.view(np.uint64).max(initial=0))  # a negative row shows as a huge one
    for name, op, axis in plan.tables:
        if sparse.issparse(tables[name]) != (name in plan.sparse):
            raise ValueError(f"table {name} must be sparse if, and only if, the plan says so")
        n_rows, n_columns = tables[name].shape
        if n_columns != sizes[axis] or n_rows < (len(rows) if op == "emit" else last + 1):
            raise ValueError(f"table {name} has the wrong shape, {(n_rows, n_columns)}")
