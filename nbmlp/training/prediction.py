"""The forward pass over many rows, in blocks."""

import contextlib
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from nbmlp.backends.cpu.workspace import CPUWorkspace
from nbmlp.backends.interface import Workspace
from nbmlp.network.description import Network
from nbmlp.network.initialization import Parameters
from nbmlp.training.plans import output_plan
from nbmlp.training.tables import as_table

_BLOCK_ROWS = 480  # whole register tiles for any small number of threads
_AT_ONCE = 2**21  # elements of X, which bounds the copy if it has another type or order


def block_size(n_rows: int) -> int:
    """Choose the rows per step of a pass in which that is free."""
    return min(n_rows, _BLOCK_ROWS)


class Forward:
    """One of a network's outputs, for rows of whichever table is bound as ``X``."""

    def __init__(
        self, workspace: Workspace, network: Network, output: str, X: Any, with_loss: bool = False
    ) -> None:
        task, self._workspace = network["task"], workspace
        plan = output_plan(network["graph"], task, output, sparse.issparse(X), with_loss)
        self.routine = workspace.load(plan, block_size(X.shape[0]))
        self.width = 1 if (output, task) == ("decision", "multiclass") else network["n_targets"]

    def __call__(self, rows: NDArray[np.int64], result: NDArray[Any]) -> None:
        self._workspace.bind("result", result)
        self.routine.run(rows)


def predict(
    network: Network, parameters: Parameters, X: Any, output: str, dtype: Any, n_jobs: int | None
) -> NDArray[Any]:
    """Compute one of `plans.OUTPUTS` for each row of `X`."""
    n_rows = X.shape[0]
    with contextlib.closing(CPUWorkspace(dtype, network["sizes"], n_jobs)) as workspace:
        forward = Forward(workspace, network, output, X)
        workspace.write(network["values"] | parameters)
        result = np.empty((n_rows, forward.width), dtype)
        n_block_rows = n_rows if sparse.issparse(X) else max(_BLOCK_ROWS, _AT_ONCE // X.shape[1])
        for start in range(0, n_rows, n_block_rows):
            block = as_table(
                X if n_block_rows >= n_rows else X[start : start + n_block_rows], dtype
            )
            workspace.bind("X", block)
            forward(np.arange(block.shape[0]), result[start : start + n_block_rows])
    # An undecided class shows as infinity. One reduction finds either without a mask of the result.
    top = result.max()
    if np.isnan(top) or (
        top == np.inf and output == "decision" and network["task"] != "regression"
    ):
        raise ValueError(
            f"The network's output is NaN for some rows: X holds values too large for {dtype}, "
            "or outside the domain of the activation or the link."
        )
    return result
