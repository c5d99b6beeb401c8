"""The statistics that batch normalisation predicts with.

A running mean describes the weights of ten steps ago, and a feature far from 0 magnifies the
difference without bound. So `fit` measures the statistics of the weights that it keeps.
`partial_fit` never has all the rows: it keeps running statistics, and moves them with the weights.
"""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbmlp.backends.interface import Workspace
from nbmlp.graph.calls import Plan
from nbmlp.graph.nodes import BATCH, ONE, Graph, Node
from nbmlp.graph.planning import plan
from nbmlp.graph.random import SEED, STEP
from nbmlp.graph.symbols import Symbol, scalar
from nbmlp.network.description import Formulas, Network
from nbmlp.network.normalization import EPSILON, MOMENTUM
from nbmlp.network.objective import PER_WEIGHT
from nbmlp.network.parameters import STATISTIC, Parameter
from nbmlp.training.averaging import ITERATE
from nbmlp.training.options import Data
from nbmlp.training.selection import Rows, is_sparse, table_rows

BATCH_SHARE = "statistics/share"  # the input that holds a batch's share of the statistics
_MEASURED = "measured"  # the `Parameter.key` of the input that sums a statistic
_MOST_ROWS = 8192  # which give a mean to about 1% of a standard deviation
_BATCH_ROWS = 1024


def running_shares(steps: NDArray[np.int64]) -> NDArray[np.float64]:
    """Weigh steps, counted from 0. The first ten count equally, so the starting values do not."""
    return np.maximum(1 / (steps + 1), MOMENTUM)


def moved_with_weights(statistic: Parameter, old: Symbol, before: Symbol, after: Symbol) -> Node:
    """Update a running statistic, and add the change that a step makes to the batch's own.

    `before` and `after` are the network's `STATISTIC` at the weights before and after it.
    """
    own, moved = (old + (value - old) * (1 / MOMENTUM) for value in (before, after))
    share = scalar(old.graph, BATCH_SHARE)
    if statistic.role == "mean":
        return (old + share * (own - old) + (moved - own)).node
    own, moved = np.maximum(own, 0), np.maximum(moved, 0)  # rounding may have passed 0
    floor = MOMENTUM * old + EPSILON  # a small batch can have next to no variance
    return ((old + share * (own - old)) * ((moved + floor) / (own + floor))).node


def cannot_follow(graph: Graph, variance: Node) -> Node:
    """Tell whether a batch has only one row, which cannot show how a step moves the statistics.

    Statistics that still have their starting values describe no weights, so they need not follow.
    """
    weights: Any = Symbol(graph, graph.node("batch", (), (BATCH, ONE), "sample_weight"))
    has_begun: Any = Symbol(graph, variance) != 1
    return ((np.sum(weights > 0) < 2) & np.max(has_begun)).node


@functools.lru_cache(maxsize=128)
def _measuring_plan(formulas: Formulas, sparse: bool, of_iterates: bool) -> Plan:
    """Plan adding a share of each of a batch's statistics to its `_MEASURED` sum."""
    graph = Graph()
    inputs = {p.name: graph.input(_input_of(p, of_iterates), p.shape) for p in formulas.trained}
    # From a running value of 0, the next is `MOMENTUM` times the batch's own.
    inputs |= {statistic.name: graph.constant(0) for statistic in formulas.statistics}
    outputs = graph.thaw(formulas.graph, inputs)
    share, updates = scalar(graph, BATCH_SHARE) * (1 / MOMENTUM), {}
    for statistic in formulas.statistics:
        value = outputs[statistic.key(STATISTIC)]
        total = graph.input(statistic.key(_MEASURED), value.shape)
        updates[total.detail] = (Symbol(graph, total) + share * Symbol(graph, value)).node
    return plan(graph, updates, sparse=["X"] * sparse)


def _input_of(parameter: Parameter, of_iterates: bool) -> str:
    return parameter.key(ITERATE) if of_iterates else parameter.name


class Measurer:
    """Sets the statistics in a workspace to those of its weights, on a fixed sample of `rows`.

    The rows pass through the network as in training, because the later layers have learned to
    expect statistics that include dropout and noise. There must be two or more, all with weight.
    If the weights are averaged, the optimiser's own get their statistics too, for `partial_fit`.
    """

    def __init__(
        self,
        workspace: Workspace,
        network: Network,
        data: Data,
        rows: Rows,
        seed: int,
        averages: bool,
    ) -> None:
        self._workspace, self._statistics = workspace, network.formulas.statistics
        n_rows = min(len(rows), _MOST_ROWS)
        rows = np.random.default_rng(seed).choice(rows, n_rows, replace=False)
        self._rows = table_rows(data.X, rows)
        batch_size = math.ceil(n_rows / math.ceil(n_rows / _BATCH_ROWS))  # so the last is not short
        weights = np.ones(n_rows) if data.sample_weight is None else data.sample_weight[rows]
        sums = np.add.reduceat(weights, np.arange(0, n_rows, batch_size), dtype=float)
        self._per_step = {
            BATCH_SHARE: sums / sums.sum(),
            PER_WEIGHT: 1 / sums,
            SEED: np.full(len(sums), seed),
            STEP: np.arange(len(sums)),
        }
        self._routines = {}
        for of_iterates in {False, averages}:
            measuring = _measuring_plan(network.formulas, is_sparse(data.X), of_iterates)
            self._routines[of_iterates] = workspace.load(measuring, batch_size, [*self._per_step])

    def measure(self) -> None:
        workspace = self._workspace
        for of_iterates, routine in self._routines.items():
            workspace.write({statistic.key(_MEASURED): 0.0 for statistic in self._statistics})
            routine.run(self._rows, self._per_step)
            for statistic in self._statistics:
                value = workspace.read(statistic.key(_MEASURED))
                if statistic.role == "variance":  # training divides by the plain one, not unbiased
                    value *= 1 - 1 / len(self._rows)
                workspace.write({_input_of(statistic, of_iterates): value})
