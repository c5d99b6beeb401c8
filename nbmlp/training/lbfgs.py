"""SciPy's L-BFGS, on the compiled objective."""

import math
from typing import Any

import numpy as np
import scipy.optimize
from numpy.typing import NDArray

from nbmlp.network.initialization import Parameters, shape_of
from nbmlp.network.objective import PENALTY_SHARE, PER_WEIGHT
from nbmlp.sklearn_private import check_optimize_result
from nbmlp.training.plans import gradient_plan
from nbmlp.training.trainer import Trainer


class LBFGSTrainer(Trainer):
    """Minimises the objective over all training rows. An iteration counts as an epoch."""

    def _load(self) -> None:
        plan = gradient_plan(self.network["graph"], self.shapes, self.is_sparse)
        self._block_rows = min(self.n_rows, self.workspace.block_rows)
        self._routine = self.workspace.load(plan, self._block_rows)
        self._rows = np.arange(self.n_rows) if self.rows is None else np.sort(self.rows)
        self._position = np.concatenate(
            [self.parameters[name] for name, _ in self.shapes],
            axis=None,
            dtype=self.workspace.dtype,
        ).astype(float)
        self._has_stopped = False

    def _unpack(self, position: NDArray[np.float64]) -> Parameters:
        parameters, start = {}, 0
        for name, _ in self.shapes:
            shape = shape_of(self.network, name)
            parameters[name] = position[start : (start := start + math.prod(shape))].reshape(shape)
        return parameters

    def _current_state(self, is_final: bool = False) -> tuple[Parameters, Parameters, int]:
        unpacked = self._unpack(self._position)
        return {name: value.astype(self.workspace.dtype) for name, value in unpacked.items()}, {}, 0

    def _objective(self, position: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        totals = [f"total/{name}" for name, _ in self.shapes]
        self.workspace.write(self._unpack(position) | dict.fromkeys(totals, 0.0))
        self._routine.run(self._rows)
        gradient = np.concatenate(
            [self.workspace.read(name) for name in totals], axis=None, dtype=float
        )
        return self._routine.take_tally(), gradient

    def _end_iteration(self, intermediate_result: Any) -> None:
        self._position = intermediate_result.x.copy()
        if self.options.early_stopping:
            self.workspace.write(self._unpack(self._position))
        reason = self._end_epoch(float(intermediate_result.fun))
        # Without validation, `tol` bounds the gradient, as it does in scikit-learn.
        if reason and self.options.early_stopping:
            self.log(f"{reason} Stopping.")
            self._has_stopped = True
            raise StopIteration

    def _train(self) -> None:
        options, weights = self.options, self.data.sample_weight
        weight_sum = self.n_rows if weights is None else weights[self._rows].sum(dtype=float)
        n_steps = math.ceil(self.n_rows / self._block_rows)
        self.workspace.write({PER_WEIGHT: 1 / weight_sum, PENALTY_SHARE: 1 / n_steps})
        result = scipy.optimize.minimize(
            self._objective,
            self._position,
            method="L-BFGS-B",
            jac=True,
            callback=self._end_iteration,
            options={"maxfun": options.max_fun, "maxiter": options.max_iter, "gtol": options.tol},
        )
        if not self.losses:  # it stopped where it began, which still leaves a loss to report
            self._end_epoch(self._objective(self._position)[0])
        if not self._has_stopped:
            check_optimize_result("lbfgs", result, options.max_iter)
