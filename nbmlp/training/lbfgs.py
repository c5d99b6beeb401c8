"""SciPy's L-BFGS, on the compiled objective."""

from typing import Any

import scipy.optimize

from nbmlp.sklearn_private import check_optimize_result
from nbmlp.training.full_batch import FullBatchTrainer

_LINE_SEARCH_FAILED = 2  # SciPy's status


class LBFGSTrainer(FullBatchTrainer):
    """Estimates the curvature from recent gradients."""

    _has_stopped = False

    def _after_step(self, intermediate_result: Any) -> None:
        if self._end_iteration(intermediate_result.x.copy(), float(intermediate_result.fun)):
            self._has_stopped = True
            raise StopIteration

    def _train(self) -> None:
        options = self.options
        self.objective.write_scales()
        result = scipy.optimize.minimize(
            self._evaluate,
            self.position,
            method="L-BFGS-B",
            jac=True,
            callback=self._after_step,
            options={
                "maxfun": options.max_fun,
                "maxiter": options.max_iter,
                "gtol": options.tol,
                "ftol": self.least_fall,
            },
        )
        self._ensure_history()
        # Without a tolerance, a fit ends when rounding defeats the line search.
        is_at_floor = not options.tol and result.status == _LINE_SEARCH_FAILED and result.nit > 0
        if not (self._has_stopped or is_at_floor):
            check_optimize_result("lbfgs", result, options.max_iter)
