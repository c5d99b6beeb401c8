"""Hessian-free optimisation: damped Gauss-Newton steps, from curvature-vector products alone.

The Gauss-Newton matrix, unlike the Hessian, has no negative curvature if the loss is convex in the
raw output. It also needs no second derivative of an activation.
"""

import math

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from nbmlp.training.flat import Vector
from nbmlp.training.solvers.base import DivergenceError
from nbmlp.training.solvers.full_batch import FullBatch
from nbmlp.training.solvers.krylov import Proposal, dot, propose_step
from nbmlp.training.warning import warn

_SUFFICIENT_FALL = 1e-4  # Armijo's share of what the slope promises
_LEAST_DAMPING = 1e-12  # keeps steps finite along directions without curvature


class HessianFree(FullBatch):
    """Takes truncated Newton steps, with Levenberg-Marquardt damping and backtracking."""

    needs_curvature = True

    def minimize(self) -> None:
        if exhausted := self._iterate():
            warn(
                f"hessian_free failed to converge after {self.n_iterations} iteration(s). Increase "
                f"{exhausted}, which is {getattr(self.options, exhausted)}, or scale the data.",
                ConvergenceWarning,
            )

    def _iterate(self) -> str | None:
        """Iterate. If a limit comes before convergence, return the name of its parameter."""
        options, (loss, gradient) = self.options, self.evaluate(self.position)
        damping = math.sqrt(dot(gradient, gradient))  # so the first step is no longer than 1
        if not math.isfinite(loss + damping):
            raise DivergenceError
        while np.abs(gradient).max() > options.tol:
            if self.n_iterations >= options.max_iter:
                return "max_iter"
            if self.n_evaluations >= options.max_fun:
                return "max_fun"
            proposal = propose_step(self.objective.curvature_product, gradient, damping)
            if (found := self._backtrack(proposal, loss)) is None:
                return "max_fun" if self.n_evaluations >= options.max_fun else None
            previous, (length, loss, gradient) = loss, found
            has_stopped = self.end_iteration(self.position + length * proposal.step, loss)
            if has_stopped or previous - loss <= self._resolution(loss):
                break
            damping = _adapted(damping, length, previous - loss, proposal.predicted_fall(length))
        return None

    def _backtrack(self, proposal: Proposal, start: float) -> tuple[float, float, Vector] | None:
        """Halve a step until the objective falls. Return its length, and the objective there.

        None means that the evaluations ran out, or that no step gains anything worth having.
        """
        length = 1.0
        while self.n_evaluations < self.options.max_fun:
            loss, gradient = self.evaluate(self.position + length * proposal.step)
            promised = -length * proposal.slope
            is_finite = math.isfinite(loss + dot(gradient, gradient))
            if is_finite and start - loss > _SUFFICIENT_FALL * promised > 0:
                return length, loss, gradient
            if not self._resolution(start) < promised < math.inf:
                break
            length /= 2
        return None

    def _resolution(self, loss: float) -> float:
        """Find the largest fall of the objective that counts as none."""
        return max(self.least_fall * max(abs(loss), 1), math.ulp(loss))


def _adapted(damping: float, length: float, fall: float, predicted: float) -> float:
    """Trust the quadratic model more or less, by how well it predicted the last step."""
    if length < 1 or fall < 0.25 * predicted:
        return 2 * damping
    return max(damping / 3, _LEAST_DAMPING) if fall > 0.75 * predicted else damping
