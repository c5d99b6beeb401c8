"""The forward pass over many rows, in blocks."""

import contextlib
import functools
import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from nbmlp.backends.cpu.threads import thread_limit
from nbmlp.backends.cpu.workspace import CPUWorkspace
from nbmlp.backends.cuda.arrays import DeviceArray
from nbmlp.backends.interface import Workspace
from nbmlp.backends.placement import Placement
from nbmlp.graph.calls import Plan
from nbmlp.network.description import Network
from nbmlp.network.initialization import Parameters
from nbmlp.registry import catalogue
from nbmlp.training import device_input
from nbmlp.training.plans import PAIR, output_plan
from nbmlp.training.tables import as_table, check_finite

_AT_ONCE = 2**21  # elements of X, which bounds the copy if it has another type or order
_FEW = 2**12  # elements, which are checked at once; the kernels check more as they read them
_NARROW = 256  # units in all, of which two blocks fit a core's second-level cache
_SMALL_WORK, _SMALL_MEMORY = 2**26, 2**19  # multiply-adds, and numbers in a workspace


class Output(NamedTuple):
    """The plan of one of a network's outputs, the lengths of its axes, and the result's width."""

    plan: Plan
    sizes: dict[str, int]
    width: int

    @classmethod
    def of(cls, network: Network, name: str, is_sparse: bool, checks_input: bool) -> "Output":
        load_scalars(network)
        tally = "input" if checks_input and not is_sparse else None
        plan = output_plan(network["graph"], network["task"], name, is_sparse, tally)
        sizes = network["sizes"] | {PAIR: 2}
        return cls(plan, sizes, next(sizes[axis] for _, op, axis in plan.tables if op == "emit"))


class Forward:
    """A plan that fills ``result``, for rows of whichever table is bound as ``X``."""

    def __init__(self, workspace: Workspace, plan: Plan, n_rows: int, n_blocks: int = 1) -> None:
        self.workspace = workspace
        self.routine = workspace.load(plan, min(n_rows, n_blocks * workspace.block_rows))

    def __call__(self, rows: NDArray[np.int64], result: NDArray[Any]) -> None:
        self.workspace.bind("result", result)
        self.routine.run(rows)


@functools.lru_cache(maxsize=8)
def _idle(plan: Plan, sizes: tuple[tuple[str, int], ...], dtype: Any, n_rows: int) -> list[Forward]:
    """Hold the `Forward` objects of one kind that no thread is using."""
    return []


def _is_small(widths: tuple[int, ...], n_rows: int) -> bool:
    n_weights = sum(a * b for a, b in pairwise(widths))
    memory = n_weights + min(n_rows, CPUWorkspace.block_rows) * sum(widths)
    return n_rows * n_weights < _SMALL_WORK and memory < _SMALL_MEMORY


@contextlib.contextmanager
def _open(
    output: Output, widths: tuple[int, ...], dtype: Any, n_rows: int, placement: Placement
) -> Iterator[Forward]:
    """Lend a `Forward`. Laying one out takes longer than a small prediction, so those reuse it."""
    forward, idle, n_blocks = None, [], 1
    if placement.gpu is None and _is_small(widths, n_rows):  # a GPU's workspace cannot reopen
        n_rows = min(1 << (n_rows - 1).bit_length(), CPUWorkspace.block_rows)
        idle = _idle(output.plan, tuple(output.sizes.items()), dtype, n_rows)
        placement = Placement(n_jobs=1)
    elif placement.gpu is None and sum(widths) <= _NARROW:
        n_blocks = 2 * thread_limit(placement.n_jobs)  # or threads would mostly wait for each other
    elif placement.gpu is not None:  # calls of similar sizes share a schedule, and their memory
        n_rows = 1 << (n_rows - 1).bit_length()
    with contextlib.suppress(IndexError):
        forward = idle.pop()
    workspace = forward.workspace if forward else placement.open(dtype, output.sizes)
    with contextlib.closing(workspace):
        yield (forward := forward or Forward(workspace, output.plan, n_rows, n_blocks))
    idle.append(forward)


def load_scalars(network: Network) -> None:
    """Import the plugins, if a network calls scalar functions that one of them may define."""
    if network["has_scalars"]:
        catalogue()


def has_own_probabilities(network: Network) -> bool:
    """Tell whether a classifier's come from its loss's link, and so must be checked."""
    return network["task"] != "regression" and "prediction" in dict(network["graph"][1])


def predict(
    network: Network,
    parameters: Parameters,
    X: Any,
    name: str,
    dtype: Any,
    placement: Placement,
    rows: NDArray[np.int64] | None = None,
    reader: str | None = None,
) -> NDArray[Any]:
    """Compute an output of `output_plan` for each row of `X`, or for the given `rows`."""
    n_rows, is_sparse = X.shape[0] if rows is None else len(rows), sparse.issparse(X)
    output = Output.of(network, name, is_sparse, checks_input=True)
    result = np.empty((n_rows, output.width), dtype)
    with _open(output, network["widths"], dtype, n_rows, placement) as forward:
        at_once = max(forward.workspace.block_rows, _AT_ONCE // X.shape[1])
        if is_sparse or isinstance(X, DeviceArray) or rows is not None:
            at_once = n_rows
        elif placement.gpu is None and _is_table(X, dtype):
            at_once = max(at_once, _AT_ONCE // 8)
        forward.workspace.write(network["values"] | parameters)
        for start in range(0, n_rows, at_once):
            block = as_table(X if at_once >= n_rows else X[start : start + at_once], dtype)
            # A user's scalar function might never return from NaN.
            is_few = isinstance(block, np.ndarray) and block.size < _FEW
            if is_few or network["has_scalars"]:
                _check_input(block, dtype, placement, reader)
            forward.workspace.bind("X", block)
            chosen = np.arange(block.shape[0]) if rows is None else rows
            forward(chosen, result[start : start + at_once])
            if forward.routine.take_tally():
                _check_input(block, dtype, placement, reader)
    _check_result(result, network, name)
    return result


def _is_table(X: Any, dtype: Any) -> bool:
    """Tell whether kernels can read `X` where it lies, so that only row numbers take memory."""
    return (
        isinstance(X, np.ndarray) and X.dtype == dtype and X.flags.c_contiguous and X.flags.aligned
    )


def _check_input(X: Any, dtype: Any, placement: Placement, reader: str | None) -> None:
    if isinstance(X, DeviceArray):
        device_input.checked(X, dtype, placement)
    elif isinstance(X, np.ndarray):  # other tables were checked as they were made
        check_finite(X, dtype, reader)


def _check_result(result: NDArray[Any], network: Network, name: str) -> None:
    # An undecided class shows as infinity. One reduction finds either without a mask of the result.
    top = result.max()
    if math.isnan(top) or (
        top == np.inf and name == "decision" and network["task"] != "regression"
    ):
        raise ValueError(
            f"The network's output is NaN for some rows: X holds values too large for "
            f"{result.dtype}, or the activation or the loss's link is not defined there."
        )
    is_doubtful = name in ("prediction", "both_probabilities") and has_own_probabilities(network)
    if is_doubtful and not (result.min() > -1e-5 and top < 1 + 1e-5):  # a difference may round
        raise ValueError("The loss's link must give probabilities, but some are not in [0, 1].")
