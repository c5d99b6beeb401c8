"""The regressor."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import RegressorMixin
from sklearn.utils import check_consistent_length, check_random_state, check_scalar
from sklearn.utils.metaestimators import available_if

from nbmlp.estimators import parameters, session
from nbmlp.estimators.base import BaseMLP, has_stochastic_solver
from nbmlp.estimators.docstrings import with_shared_docs
from nbmlp.estimators.model import kept_model
from nbmlp.estimators.predicting import predict
from nbmlp.estimators.predictive import Predictive
from nbmlp.estimators.targets import PLAIN, as_columns, like_y
from nbmlp.sklearn_private import InvalidParameterError
from nbmlp.training.device_input import to_host
from nbmlp.training.residuals import r2_of_present
from nbmlp.training.tables import as_float


@with_shared_docs
class MLPRegressor(RegressorMixin, BaseMLP):
    """A multi-layer perceptron for one or several numeric targets.

    With the same arguments and seed, it gives the model of scikit-learn's class of this name.

    Parameters
    ----------
    loss : str, callable or Loss, default="squared_error"
        What to minimise: "squared_error", "absolute_error", "huber", "quantile", "poisson",
        "gamma", "tweedie", "gaussian", "gaussian_mixture", a plugin's name, or a function
        ``f(y, z)``.
    scale_target : bool, default=False
        Whether to train on standardised targets, and undo that in every prediction, in float64.
        Under a log link they are only divided by their mean. The loss, its settings and `coefs_`
        are in the scaled units, which the first fit fixes, or the first 32 rows of a stream.
    {shared}
    target_offset_, target_scale_ : ndarray of shape (n_targets,)
        Only with `scale_target`: the network was trained on ``(y - offset) / scale``.

    Examples
    --------
    >>> from nbmlp import MLPRegressor
    >>> model = MLPRegressor(hidden_layer_sizes=(), solver="lbfgs", random_state=0)
    >>> model.fit([[0], [1], [2]], [1, 3, 5]).predict([[3]]).round(1)
    array([7.])
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **parameters.CONSTRAINTS,
        "scale_target": ["boolean"],
    }
    # Asking for an output is unambiguous, so a Pipeline may route these without being told to.
    __metadata_request__predict: ClassVar[dict[str, bool]] = {"quantiles": True, "return_std": True}
    loss: Any

    def __init__(
        self,
        loss: Any = "squared_error",
        hidden_layer_sizes: Any = (100,),
        activation: Any = "relu",
        *,
        solver: Any = "adam",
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
        scale_target: bool = False,
        weight_init: Any = None,
        bias_init: float | None = None,
        normalization: str | None = None,
        skip_connections: bool = False,
        connectivity: Any = None,
        input_scale_rate: float = 0.0,
        frozen_layers: Any = None,
        replacement: bool = False,
        average: float = False,
        warmup_steps: int = 0,
        max_grad_norm: float | None = None,
        dropout: Any = 0.0,
        regularizers: Mapping[Any, Any] | None = None,
        missing_targets: str = "error",
        scoring: Any = None,
        max_time: float | None = None,
        progress: bool = False,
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
        """Train for one epoch on these rows. Not with a full-batch solver.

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
        session.partial_fit(self, (X, y, sample_weight))
        return self

    def predict(self, X: Any, *, quantiles: Any = None, return_std: bool = False) -> Any:
        """Predict the targets, or their quantiles.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The inputs.
        quantiles : list of float, default=None
            Levels between 0 and 1, to predict instead. The loss must offer them.
        return_std : bool, default=False
            Whether to return standard deviations too. The loss must offer them.

        Returns
        -------
        prediction : ndarray of shape (n_samples,) or (n_samples, n_targets)
            With `quantiles`, it has one more axis, last, for the levels.
        std : ndarray of the same shape
            Only with `return_std`.
        """
        if quantiles is not None:
            if return_std:
                raise ValueError("Ask predict for either quantiles or return_std, not both.")
            return like_y(Predictive(self, *predict(self, X, "raw")).quantiles(quantiles))
        if not return_std:
            return self._decode(*predict(self, X, "prediction"))
        prediction, raw = predict(self, X, "prediction", "raw")
        return self._decode(prediction), like_y(Predictive(self, raw).std())

    def _decode(self, prediction: NDArray[Any]) -> NDArray[Any]:
        return kept_model(self).targets.as_edited(vars(self)).decode(prediction)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute R², as the mean over the targets.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The inputs.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The targets. Any that are missing, and columns that are not predicted, are left out.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight for each sample.

        Returns
        -------
        float
        """
        targets = kept_model(self).targets
        if targets.form == PLAIN:
            return super().score(X, y, sample_weight)
        y = as_columns(y, targets.form)
        if y.shape[1] == targets.n_targets + targets.form.n_extra:
            y = y[:, : targets.n_targets]
        predictions = self.predict(X).reshape(-1, targets.n_targets)
        check_consistent_length(y, predictions, sample_weight)
        if y.shape != predictions.shape:
            raise ValueError(f"y has {y.shape[1]} targets, but the model {targets.n_targets}.")
        return r2_of_present(y, predictions, sample_weight)

    def sample(self, X: Any, n_draws: int = 1, random_state: Any = None) -> NDArray[Any]:
        """Draw targets from each row's distribution. The loss must offer that.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The inputs.
        n_draws : int, default=1
            How many to draw for each row.
        random_state : int, RandomState or None, default=None
            Seeds the draws. The estimator's own `random_state` is not used.

        Returns
        -------
        ndarray of shape (n_samples, n_draws) or (n_samples, n_targets, n_draws)
            The draws.
        """
        check_scalar(n_draws, "n_draws", Integral, min_val=1)
        predictive = Predictive(self, *predict(self, X, "raw"))
        return like_y(predictive.sample(int(n_draws), check_random_state(random_state)))

    def log_density(self, X: Any, y: Any) -> NDArray[Any]:
        """Compute the logarithm of each row's density at `y`. The loss must offer that.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The inputs.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The targets.

        Returns
        -------
        ndarray of shape (n_samples,)
            The joint log-density of each row's targets.
        """
        predictive = Predictive(self, *predict(self, X, "raw"))
        y = as_columns(to_host(y, "y", parameters.placement(self)))
        return predictive.log_density(as_float(y, np.float64, "y"))
