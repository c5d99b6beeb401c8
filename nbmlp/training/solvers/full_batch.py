"""What the solvers that see every training row at once have in common."""

import abc

import numpy as np

from nbmlp.backends.interface import Workspace
from nbmlp.network.parameters import Weights
from nbmlp.training.blas import single_threaded_blas
from nbmlp.training.compiled_objective import CompiledObjective
from nbmlp.training.flat import Vector
from nbmlp.training.options import Progress, Snapshot
from nbmlp.training.solvers.base import Listener, Problem, Solver

_NEGLIGIBLE = 1e7 * float(np.finfo(float).eps)  # SciPy's default, and so scikit-learn's


class FullBatch(Solver):
    """Minimises the objective over all training rows. An iteration counts as an epoch.

    Attributes
    ----------
    position : ndarray
        The weights after the last finished iteration.
    least_fall : float
        The share of the objective, or of 1 if that is more, that an iteration must gain.
    """

    needs_curvature = False

    def __init__(
        self, workspace: Workspace, problem: Problem, weights: Weights, progress: Progress
    ) -> None:
        network, self.options, data, rows, self._is_scored = problem
        self.progress, self._dtype = progress.copy(), workspace.dtype
        self.least_fall = _NEGLIGIBLE if self.options.tol else 0.0
        self.n_iterations = self.n_evaluations = 0
        rows = np.arange(problem.n_rows) if rows is None else np.sort(rows)
        self.objective = CompiledObjective(
            workspace,
            network,
            weights,
            data,
            rows,
            with_gradient=True,
            gauss_newton=self.needs_curvature or None,
            stop=self.options.stop,
        )
        self._frozen = {p.name: weights[p.name] for p in network.frozen}
        self.position = self.objective.layout.pack(weights).astype(self._dtype).astype(float)

    @abc.abstractmethod
    def minimize(self) -> None:
        """Call `end_iteration` after each iteration, and warn if a limit comes first."""

    def run(self, monitor: Listener) -> None:
        self._monitor = monitor
        with single_threaded_blas():
            self.minimize()
        if not self.n_iterations:  # it stopped where it began, and still has a loss to report
            self.end_iteration(self.position, self.evaluate(self.position)[0])

    def snapshot(self, is_final: bool = False) -> Snapshot:
        unpacked = self._frozen | self.objective.layout.unpack(self.position)
        return Snapshot({name: x.astype(self._dtype) for name, x in unpacked.items()}, {}, 0)

    def evaluate(self, position: Vector) -> tuple[float, Vector]:
        """Move the workspace to `position`, and return the objective and its gradient."""
        self.n_evaluations += 1
        self.objective.move_to(position)
        return self.objective.value_and_gradient()

    def end_iteration(self, position: Vector, loss: float) -> bool:
        """Report an iteration, and tell whether early stopping or a watcher ends the fit."""
        self.position = position
        self.n_iterations += 1
        self._monitor.begin_epoch()  # only now is it certain that there is one
        if self._is_scored:
            self.objective.move_to(position)
        return self._monitor.end_epoch(loss)
