"""What the solvers that see every training row at once have in common."""

from contextlib import AbstractContextManager

import numpy as np

from nbmlp.network.initialization import Parameters
from nbmlp.training.blas import single_threaded_blas
from nbmlp.training.compiled_objective import CompiledObjective
from nbmlp.training.flat import Vector
from nbmlp.training.local import LocalTrainer

_NEGLIGIBLE = 1e7 * float(np.finfo(float).eps)  # SciPy's default, and so scikit-learn's


class FullBatchTrainer(LocalTrainer):
    """Minimises the objective over all training rows. An iteration counts as an epoch.

    Attributes
    ----------
    position : ndarray
        The weights after the last finished iteration.
    n_evaluations : int
        How often the objective has been evaluated.
    """

    def _surroundings(self) -> AbstractContextManager[None]:
        return single_threaded_blas()

    @property
    def least_fall(self) -> float:
        """The share of the objective, or of 1 if that is more, that an iteration must gain."""
        return _NEGLIGIBLE if self.options.tol else 0.0

    def _load(self) -> None:
        rows = np.arange(self.n_rows) if self.rows is None else np.sort(self.rows)
        self.objective = CompiledObjective(self.workspace, self.network, self.data, rows)
        self.objective.load()
        start = self.objective.layout.pack(self.parameters)
        self.position, self.n_evaluations = start.astype(self.workspace.dtype).astype(float), 0

    def _current_state(self, is_final: bool = False) -> tuple[Parameters, Parameters, int]:
        unpacked = self.objective.layout.unpack(self.position)
        return {name: value.astype(self.workspace.dtype) for name, value in unpacked.items()}, {}, 0

    def _evaluate(self, position: Vector) -> tuple[float, Vector]:
        """Move the workspace to `position`, and return the objective and its gradient."""
        self.n_evaluations += 1
        self.objective.move_to(position)
        return self.objective.value_and_gradient()

    def _end_iteration(self, position: Vector, loss: float) -> bool:
        """Record an iteration, and tell whether early stopping or a watcher ends the fit."""
        self.position = position
        self._tell_epoch_begins()
        if self.validates:
            self.objective.move_to(position)
        reason = self._end_epoch(loss)
        is_told = self._is_told_to_stop()
        # Without validation, `tol` bounds the gradient, as it does in scikit-learn.
        if reason and self.options.early_stopping:
            self.log(f"{reason} Stopping.")
            return True
        return is_told

    def _ensure_history(self) -> None:
        """Report the loss of a solver that stopped where it began."""
        if not self.losses:
            self._end_epoch(self._evaluate(self.position)[0])
