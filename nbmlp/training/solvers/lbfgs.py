"""SciPy's L-BFGS, on the compiled objective."""

from typing import Any

import scipy.optimize

from nbmlp.sklearn_private import check_optimize_result
from nbmlp.training.solvers.full_batch import FullBatch

_LINE_SEARCH_FAILED = 2  # SciPy's status


class LBFGS(FullBatch):
    """Estimates the curvature from recent gradients."""

    _has_stopped = False

    def _after_step(self, intermediate_result: Any) -> None:
        if self.end_iteration(intermediate_result.x.copy(), float(intermediate_result.fun)):
            self._has_stopped = True
            raise StopIteration

    def minimize(self) -> None:
        options = self.options
        result = scipy.optimize.minimize(
            self.evaluate,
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
        # Without a tolerance, a fit ends when rounding defeats the line search.
        is_at_floor = not options.tol and result.status == _LINE_SEARCH_FAILED and result.nit > 0
        if not (self._has_stopped or is_at_floor):
            check_optimize_result("lbfgs", result, options.max_iter)
