"""The objective as a function of the weights, with its gradient and its Hessian."""

import contextlib
import threading
import weakref
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from scipy.sparse.linalg import LinearOperator

from nbmlp.inspection.fitted import Fitted
from nbmlp.training.compiled_objective import CompiledObjective
from nbmlp.training.flat import Vector
from nbmlp.training.options import Data


@contextlib.contextmanager
def _compiled(
    fitted: Fitted, data: Data, vector: Any, **wanted: Any
) -> Iterator[CompiledObjective]:
    weights, rows = fitted.weights(data.X.dtype, vector), np.arange(len(data.y))
    with contextlib.closing(fitted.open(data.X.dtype)) as workspace:
        yield CompiledObjective(workspace, fitted.network, weights, data, rows, **wanted)


def objective(
    model: Any, X: Any, y: Any, *, weights: Any = None, sample_weight: Any = None
) -> float:
    """Compute the weighted mean loss plus the penalties, with all the rows as one batch.

    Parameters
    ----------
    model : MLPClassifier or MLPRegressor
        A fitted estimator.
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        The inputs.
    y : array-like of shape (n_samples,) or (n_samples, n_targets)
        The targets, as `fit` takes them.
    weights : array-like of shape (n_weights,), default=None
        Where to evaluate it, if not at the model's weights. Absent connections count as zero.
    sample_weight : array-like of shape (n_samples,), default=None
        A weight of at least zero for each sample.

    Returns
    -------
    float
        The objective.
    """
    fitted = Fitted(model)
    data = fitted.data(X, y, sample_weight)
    with _compiled(fitted, data, weights, with_gradient=False) as compiled:
        return compiled.value()


def objective_and_gradient(
    model: Any, X: Any, y: Any, *, weights: Any = None, sample_weight: Any = None
) -> tuple[float, Vector]:
    """Compute `objective` and its gradient with respect to the weights.

    Parameters
    ----------
    model, X, y, weights, sample_weight
        As for `objective`.

    Returns
    -------
    value : float
        The objective.
    gradient : ndarray of shape (n_weights,)
        Its gradient, as float64. That of an absent connection is zero.
    """
    fitted = Fitted(model)
    data = fitted.data(X, y, sample_weight)
    with _compiled(fitted, data, weights, with_gradient=True) as compiled:
        return compiled.value_and_gradient()


class Hessian(LinearOperator):
    """The Hessian of `objective` in the weights, as a SciPy operator. It is never formed.

    It keeps a copy of the weights, and one workspace for all its products. `close`, the end of a
    ``with`` block or garbage collection frees that. Until then, do not edit the data in place.

    Parameters
    ----------
    model, X, y, weights, sample_weight
        As for `objective`.
    gauss_newton : bool, default=False
        Take the raw output to be linear in the weights. The matrix then has no negative
        eigenvalue if the loss and the penalties are convex, and its products cost less.
    """

    def __init__(
        self,
        model: Any,
        X: Any,
        y: Any,
        *,
        weights: Any = None,
        sample_weight: Any = None,
        gauss_newton: bool = False,
    ) -> None:
        if not isinstance(gauss_newton, bool | np.bool_):
            raise TypeError(f"gauss_newton must be True or False, not {gauss_newton!r}.")
        self._fitted = fitted = Fitted(model)
        super().__init__(np.dtype(float), (fitted.layout.size,) * 2)
        data, stack = fitted.data(X, y, sample_weight), contextlib.ExitStack()
        self._free, self._lock = weakref.finalize(self, stack.close), threading.Lock()
        self._working_dtype = data.X.dtype
        self._compiled: CompiledObjective | None = stack.enter_context(
            _compiled(fitted, data, weights, gauss_newton=bool(gauss_newton))
        )

    def _matvec(self, x: Any) -> Vector:
        direction = self._fitted.vector(np.asarray(x).ravel(), "The vector", self._working_dtype)
        with self._lock:  # products share the workspace, and run without the GIL
            if self._compiled is None:
                raise ValueError("This Hessian is closed. Make a new one.")
            return self._compiled.curvature_product(direction)

    def _adjoint(self) -> Self:
        return self

    def close(self) -> None:
        """Free the workspace, and let go of the data."""
        with self._lock:
            self._compiled = None
            self._free()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
