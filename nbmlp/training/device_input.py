"""Input that is already on a GPU: anything with ``__cuda_array_interface__``."""

import contextlib
import dataclasses
import functools
from typing import Any

import numpy as np

from nbmlp.backends import crew
from nbmlp.backends.cuda.arrays import DeviceArray
from nbmlp.backends.cuda.device import get_device
from nbmlp.backends.placement import Placement
from nbmlp.graph.calls import Plan
from nbmlp.graph.nodes import BATCH, Graph
from nbmlp.graph.planning import plan
from nbmlp.graph.symbols import Symbol
from nbmlp.training.selection import Rows, locate


def on_device(values: Any, name: str, placement: Placement) -> DeviceArray | None:
    """Describe an array that is on a GPU. Any other input gives None."""
    if not hasattr(values, "__cuda_array_interface__"):
        return None
    if placement.gpu is None:
        raise ValueError(
            f"{name} is on a GPU, but device='cpu'. Set device='cuda', or copy it over."
        )
    return DeviceArray.of(values)


def to_host(values: Any, name: str, placement: Placement) -> Any:
    """Copy targets or weights from a GPU, because the host checks, encodes and splits them."""
    array = on_device(values, name, placement)
    return array.to_host(get_device(placement.gpu or 0)) if array else values


def stand_in(X: DeviceArray) -> Any:
    """Make a host array of the same shape that takes no memory, for scikit-learn to check."""
    return np.broadcast_to(np.float32(0), X.shape)


@functools.cache
def _plan(copies: bool) -> Plan:
    """Plan copying X to the table ``copy``, or else counting its elements that are not finite."""
    graph = Graph()
    x = Symbol(graph, graph.node("batch", (), (BATCH, "features"), "X"))
    if copies:
        return plan(graph, {}, outputs={"copy": x.node})
    is_bad: Any = np.logical_not(np.isfinite(x))
    return plan(graph, {}, tallies=[is_bad.node])


def _run(X: DeviceArray, rows: Rows, placement: Placement, copy: Any = None) -> float:
    sizes = Graph().sizes | {"features": X.shape[1]}
    with crew.alone(), contextlib.closing(placement.open(X.dtype, sizes)) as workspace:
        routine = workspace.load(_plan(copy is not None), min(len(rows), workspace.block_rows))
        workspace.bind("X", X)
        if copy is not None:
            workspace.bind("copy", copy)
        routine.run(rows)
        return routine.take_tally()


def checked(X: DeviceArray, dtype: Any, placement: Placement) -> DeviceArray:
    """Make sure, where it lies, that every element of `X` is finite as `dtype`."""
    X = X.read_as(dtype)
    if _run(X, np.arange(X.shape[0]), placement):
        raise ValueError(f"Input X contains NaN, infinity or a value too large for {X.dtype}.")
    return dataclasses.replace(X, is_ready=True)


def rows_on_host(X: Any, rows: Rows, placement: Placement) -> Any:
    """Copy some rows of training data, wherever those lie."""
    table, rows = locate(X, rows)
    if not isinstance(table, DeviceArray):
        return table[rows]
    result = np.empty((len(rows), table.shape[1]), table.dtype)
    _run(table, rows, placement, copy=result)
    return result
