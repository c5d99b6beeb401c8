"""The objective over many rows, and its derivatives, as functions of a flat vector."""

import math
from threading import Event

import numpy as np
from numpy.typing import NDArray

from nbmlp.backends.interface import Routine, Workspace
from nbmlp.network.description import Network
from nbmlp.network.objective import PENALTY_SHARE, PER_WEIGHT
from nbmlp.network.parameters import Weights
from nbmlp.training.flat import FlatLayout, Vector
from nbmlp.training.objective_plans import DIRECTION, curvature_plan, objective_plan
from nbmlp.training.options import Data
from nbmlp.training.plans import TOTAL
from nbmlp.training.selection import is_sparse, table_rows
from nbmlp.training.tables import bind_data


class CompiledObjective:
    """Evaluates the objective of some `rows` as one batch, at the weights in a workspace.

    Parameters
    ----------
    weights : dict
        The weights to start from.
    with_gradient : bool or None
        Prepares `value_and_gradient` if true, `value` if false, and neither if None.
    gauss_newton : bool or None
        Prepares `curvature_product`, with that approximation or without, unless it is None.
    """

    def __init__(
        self,
        workspace: Workspace,
        network: Network,
        weights: Weights,
        data: Data,
        rows: NDArray[np.int64],
        *,
        with_gradient: bool | None = None,
        gauss_newton: bool | None = None,
        stop: Event | None = None,
    ) -> None:
        self.layout, self._workspace = FlatLayout(network), workspace
        self._rows, self._stop = table_rows(data.X, rows), stop
        block_rows = min(len(rows), workspace.block_rows)
        kind = network.formulas, is_sparse(data.X)
        if with_gradient is not None:
            self._objective = workspace.load(objective_plan(*kind, with_gradient), block_rows)
        if gauss_newton is not None:
            self._curvature = workspace.load(curvature_plan(*kind, gauss_newton), block_rows)
        bind_data(workspace, data)
        given = data.sample_weight
        weight_sum = len(rows) if given is None else given[rows].sum(dtype=float)
        n_blocks = math.ceil(len(rows) / block_rows)  # which add up to one batch
        scales = {PER_WEIGHT: 1 / weight_sum, PENALTY_SHARE: 1 / n_blocks}
        workspace.write(network.values | weights | scales)

    def move_to(self, position: Vector) -> None:
        self._workspace.write(self.layout.unpack(position))

    def value(self) -> float:
        self._objective.run(self._rows)
        return self._objective.take_tally()

    def value_and_gradient(self) -> tuple[float, Vector]:
        gradient = self._total(self._objective)
        return self._objective.take_tally(), gradient

    def curvature_product(self, direction: Vector) -> Vector:
        write_direction(self._workspace, self.layout, direction)
        return self._total(self._curvature)

    def _total(self, routine: Routine) -> Vector:
        workspace, parameters = self._workspace, self.layout.shapes
        workspace.write({p.key(TOTAL): 0.0 for p in parameters})
        routine.run(self._rows, stop=self._stop)
        totals = {p.name: workspace.read(p.key(TOTAL), copy=False) for p in parameters}
        return self.layout.pack(totals)


def write_direction(workspace: Workspace, layout: FlatLayout, direction: Vector) -> None:
    """Say along what the weights move."""
    parts = layout.unpack(direction)
    workspace.write({p.key(DIRECTION): parts[p.name] for p in layout.shapes})
