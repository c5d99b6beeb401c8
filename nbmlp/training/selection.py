"""Training on some rows of a table as if they were all of it, without copying them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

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

    def spread(self, values: NDArray[Any]) -> NDArray[Any]:
        """Put a value for each selected row at that row's place in the table."""
        result = np.zeros((self.table.shape[0], *values.shape[1:]), values.dtype)
        result[self.rows] = values
        return result


def is_sparse(X: Any) -> bool:
    return bool(sparse.issparse(X.table if isinstance(X, Selection) else X))


def locate(X: Any, rows: Rows) -> tuple[Any, Rows]:
    """Find the table that holds some rows of X, and their numbers there."""
    return (X.table, X.rows[rows]) if isinstance(X, Selection) else (X, rows)


def table_rows(X: Any, rows: Rows) -> Rows:
    """Number some rows of X as a routine must, once `bind_data` has bound X."""
    return locate(X, rows)[1]
