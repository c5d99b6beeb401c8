"""The regressor."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import RegressorMixin
from sklearn.utils import check_array
from sklearn.utils.metaestimators import available_if

from nbmlp.estimators.base import BaseMLP, has_stochastic_solver
from nbmlp.estimators.docstrings import with_shared_docs
from nbmlp.network.bound import Bound
from nbmlp.network.description import Network, Task
from nbmlp.network.parts import Loss
from nbmlp.registry import name_of
from nbmlp.sklearn_private import InvalidParameterError
from nbmlp.training.tables import as_float


@with_shared_docs
class MLPRegressor(RegressorMixin, BaseMLP):
    """A multi-layer perceptron for one or several numeric targets.

    With the same arguments and seed, it gives the model of scikit-learn's class of this name.

    Parameters
    ----------
    loss : str, callable or Loss, default="squared_error"
        What to minimise: "squared_error", "poisson", a plugin's name, or a function ``f(y, z)``.
    {shared}

    Examples
    --------
    >>> from nbmlp import MLPRegressor
    >>> model = MLPRegressor(hidden_layer_sizes=(), solver="lbfgs", random_state=0)
    >>> model.fit([[0], [1], [2]], [1, 3, 5]).predict([[3]]).round(1)
    array([7.])
    """

    _estimator_task = "regression"
    loss: Any

    def __init__(
        self,
        loss: Any = "squared_error",
        hidden_layer_sizes: Any = (100,),
        activation: Any = "relu",
        *,
        solver: str = "adam",
        alpha: float = 0.0001,
        batch_size: int | str = "auto",
        learning_rate: str = "constant",
        learning_rate_init: float = 0.001,
        power_t: float = 0.5,
        max_iter: int = 200,
        shuffle: bool = True,
        random_state: Any = None,
        tol: float = 1e-4,
        verbose: int = False,
        warm_start: bool = False,
        momentum: float = 0.9,
        nesterovs_momentum: bool = True,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        n_iter_no_change: float = 10,
        max_fun: int = 15000,
        weight_init: Any = None,
        bias_init: float | None = None,
        normalization: str | None = None,
        skip_connections: bool = False,
        connectivity: Any = None,
        replacement: bool = False,
        average: int = False,
        warmup_steps: int = 0,
        max_grad_norm: float | None = None,
        dropout: Any = 0.0,
        regularizers: Mapping[Any, Any] | None = None,
        dtype: Any = "auto",
        n_jobs: int | None = None,
        device: str = "cpu",
        precision: str = "full",
    ) -> None:
        self._store(locals())

    def _validate_params(self) -> None:
        if isinstance(self.loss, tuple | list | Integral | np.ndarray):
            raise InvalidParameterError(
                f"The first argument of MLPRegressor is `loss`, but got {self.loss!r}. "
                f"Write MLPRegressor(hidden_layer_sizes={self.loss!r})."
            )
        super()._validate_params()

    @available_if(has_stochastic_solver)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train for one epoch on these rows. Not available with ``solver="lbfgs"``.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The inputs.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The targets.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of at least zero for each sample.

        Returns
        -------
        self
        """
        return self._fit(X, y, sample_weight, incremental=True)

    def _encode(
        self, y: Any, dtype: Any, previous: Network | None
    ) -> tuple[Task, int, NDArray[Any]]:
        # The first check lets through strings, and a None that then became NaN.
        y = check_array(y, ensure_2d=False, input_name="y", estimator=self)
        y = as_float(y.reshape(len(y), -1), dtype, "y")
        return "regression", y.shape[1], y

    def _check_targets(self, y: NDArray[Any], loss: Bound[Loss]) -> None:
        if loss.part.valid_targets is None:
            return
        invalid = ~np.broadcast_to(np.asarray(loss.call(loss.part.valid_targets, y), bool), y.shape)
        if invalid.any():
            raise ValueError(
                f"{invalid.sum()} values of y, such as {y[invalid][0]}, are outside the range of "
                f"the {loss.label} ({name_of(loss.part.valid_targets).replace('_', ' ').strip()})."
            )

    def predict(self, X: Any) -> NDArray[Any]:
        """Predict the targets.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The inputs.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_targets)
            The predictions.
        """
        (prediction,) = self._run(X, "prediction")
        return prediction[:, 0] if prediction.shape[1] == 1 else prediction
