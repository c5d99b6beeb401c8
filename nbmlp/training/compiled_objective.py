"""The objective over many rows, and its derivatives, as functions of a flat vector."""

import math
from threading import Event

import numpy as np
from numpy.typing import NDArray

from nbmlp.backends.interface import Routine, Workspace
from nbmlp.graph.calls import Plan
from nbmlp.network.description import Network
from nbmlp.network.objective import PENALTY_SHARE, PER_WEIGHT
from nbmlp.training.flat import FlatLayout, Vector
from nbmlp.training.objective_plans import DIRECTION, curvature_plan, objective_plan
from nbmlp.training.options import Data
from nbmlp.training.plans import TOTAL
from nbmlp.training.selection import is_sparse


class CompiledObjective:
    """Evaluates the objective of some `rows` as one batch, at the weights in a workspace.

    The caller first loads what it will evaluate. It then binds the tables, writes the network's
    values and parameters, and calls `write_scales`.
    """

    _objective: Routine
    _curvature: Routine

    def __init__(
        self,
        workspace: Workspace,
        network: Network,
        data: Data,
        rows: NDArray[np.int64],
        stop: Event | None = None,
    ) -> None:
        self._stop = stop
        self.layout, self._workspace, self._rows = FlatLayout(network), workspace, rows
        self._block_rows = min(len(rows), workspace.block_rows)
        self._sample_weight = data.sample_weight
        self._key = network.formulas, is_sparse(data.X)

    def load(self, with_gradient: bool = True) -> None:
        """Prepare `value`, or else `value_and_gradient`."""
        self._objective = self._load(objective_plan(*self._key, with_gradient))

    def load_curvature(self, gauss_newton: bool) -> None:
        """Prepare `curvature_product`."""
        self._curvature = self._load(curvature_plan(*self._key, gauss_newton))

    def _load(self, plan: Plan) -> Routine:
        return self._workspace.load(plan, self._block_rows)

    def write_scales(self) -> None:
        """Make the blocks add up to one batch."""
        rows, weights = self._rows, self._sample_weight
        weight_sum = len(rows) if weights is None else weights[rows].sum(dtype=float)
        n_blocks = math.ceil(len(rows) / self._block_rows)
        self._workspace.write({PER_WEIGHT: 1 / weight_sum, PENALTY_SHARE: 1 / n_blocks})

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
