"""The statistics that batch normalisation predicts with.

A running mean describes the weights of ten steps ago, and a feature far from 0 magnifies the
difference without bound. So `fit` measures the statistics of the weights that it keeps.
`partial_fit` never has all the rows: it keeps running statistics, and moves them with the weights.
"""

import contextlib
import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbmlp.backends.crew import CREW, alone
from nbmlp.backends.interface import Workspace
from nbmlp.graph.calls import Plan
from nbmlp.graph.nodes import BATCH, ONE, Frozen, Graph, Node
from nbmlp.graph.planning import plan
from nbmlp.graph.random import SEED, STEP
from nbmlp.graph.symbols import Symbol, scalar
from nbmlp.network.description import Network
from nbmlp.network.normalization import EPSILON, MOMENTUM, is_variance
from nbmlp.network.objective import PER_WEIGHT
from nbmlp.training.selection import Rows

BATCH_SHARE = "statistics/share"  # the input that holds a batch's share of the statistics
_MEASURED = "measured"  # a prefix to the name of a statistic, for the input that sums it
_MOST_ROWS = 8192  # which give a mean to about 1% of a standard deviation
_BATCH_ROWS = 1024


def statistic_names(frozen: Frozen) -> list[str]:
    """List the parameters that are not trained."""
    names = (name.partition("/") for name, _ in frozen[1])
    return [parameter for kind, _, parameter in names if kind == "statistic"]


def running_shares(steps: NDArray[np.int64]) -> NDArray[np.float64]:
    """Weigh steps, counted from 0. The first ten count equally, so the starting values do not."""
    return np.maximum(1 / (steps + 1), MOMENTUM)


def moved_with_weights(name: str, old: Symbol, before: Symbol, after: Symbol) -> Node:
    """Update a running statistic, and add the change that a step makes to the batch's own.

    `before` and `after` are the network's ``statistic/name`` at the weights before and after it.
    """
    own, moved = (old + (value - old) * (1 / MOMENTUM) for value in (before, after))
    share = scalar(old.graph, BATCH_SHARE)
    if not is_variance(name):
        return (old + share * (own - old) + (moved - own)).node
    own, moved = np.maximum(own, 0), np.maximum(moved, 0)  # rounding may have passed 0
    floor = MOMENTUM * old + EPSILON  # a small batch can have next to no variance
    return ((old + share * (own - old)) * ((moved + floor) / (own + floor))).node


def cannot_follow(graph: Graph, statistics: dict[str, Node]) -> Node:
    """Tell whether a batch has only one row, which cannot show how a step moves the statistics.

    Statistics that still have their starting values describe no weights, so they need not follow.
    """
    weights: Any = Symbol(graph, graph.node("batch", (), (BATCH, ONE), "sample_weight"))
    variance: Any = Symbol(graph, next(x for name, x in statistics.items() if is_variance(name)))
    return ((np.sum(weights > 0) < 2) & np.max(variance != 1)).node


@functools.lru_cache(maxsize=128)
def _measuring_plan(frozen: Frozen, sparse: bool, shapes: tuple[Any, ...], prefix: str) -> Plan:
    """Plan adding a share of each of a batch's statistics to the input ``measured/name``."""
    graph, names = Graph(), statistic_names(frozen)
    weights = {name: graph.input(prefix + name, shape) for name, shape in shapes}
    # From a running value of 0, the next is `MOMENTUM` times the batch's own.
    outputs = graph.thaw(frozen, weights | dict.fromkeys(names, graph.constant(0)))
    share, updates = scalar(graph, BATCH_SHARE) * (1 / MOMENTUM), {}
    for name in names:
        value = outputs[f"statistic/{name}"]
        total = graph.input(f"{_MEASURED}/{name}", value.shape)
        updates[total.detail] = (Symbol(graph, total) + share * Symbol(graph, value)).node
    return plan(graph, updates, sparse=["X"] * sparse)


class Measurer:
    """Sets the statistics in a workspace to those of its weights, on a fixed sample of `rows`.

    The rows pass through the network as in training, because the later layers have learned to
    expect statistics that include dropout and noise. There must be two or more, all with weight.
    `prefix` begins the name of each weight and statistic in the workspace.
    """

    def __init__(
        self,
        workspace: Workspace,
        network: Network,
        is_sparse: bool,
        rows: Rows,
        sample_weight: NDArray[Any] | None,
        seed: int,
        prefix: str,
    ) -> None:
        self._prefix, shapes = prefix, tuple(network["parameters"].items())
        self._workspace, self._names = workspace, statistic_names(network["graph"])
        n_rows = min(len(rows), _MOST_ROWS)
        self._rows = np.random.default_rng(seed).choice(rows, n_rows, replace=False)
        batch_size = math.ceil(n_rows / math.ceil(n_rows / _BATCH_ROWS))  # so the last is not short
        weights = np.ones(n_rows) if sample_weight is None else sample_weight[self._rows]
        sums = np.add.reduceat(weights, np.arange(0, n_rows, batch_size), dtype=float)
        self._per_step = {
            BATCH_SHARE: sums / sums.sum(),
            PER_WEIGHT: 1 / sums,
            SEED: np.full(len(sums), seed),
            STEP: np.arange(len(sums)),
        }
        measuring = _measuring_plan(network["graph"], is_sparse, shapes, prefix)
        self._routine = workspace.load(measuring, batch_size, list(self._per_step))

    def measure(self) -> None:
        workspace, n_rows = self._workspace, len(self._rows)
        workspace.write({f"{_MEASURED}/{name}": 0.0 for name in self._names})
        self._run()
        for name in self._names:
            value = workspace.read(f"{_MEASURED}/{name}")
            # The batches' variances are unbiased, and training divides by the plain one.
            value = value * (1 - 1 / n_rows) if is_variance(name) else value
            workspace.write({self._prefix + name: value})

    def _run(self) -> None:
        # A crew that is stopping interrupts every run, but its fits still need their statistics.
        crew = CREW.get()
        with alone() if crew and crew.is_stopping else contextlib.nullcontext():
            self._routine.run(self._rows, self._per_step)
