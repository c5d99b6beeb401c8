"""The regressor."""

from collections.abc import Callable, Mapping
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import RegressorMixin
from sklearn.utils import check_array, check_random_state, check_scalar
from sklearn.utils.metaestimators import available_if

from nbmlp.estimators import parameters, shortcuts
from nbmlp.estimators.base import BaseMLP, has_stochastic_solver
from nbmlp.estimators.docstrings import with_shared_docs
from nbmlp.estimators.predictive import Predictive
from nbmlp.estimators.scaling import Scaling, may_centre, measure_for, revise
from nbmlp.network.bound import Bound
from nbmlp.network.description import Network, Task
from nbmlp.network.parts import Loss
from nbmlp.registry import bind, is_available, name_of
from nbmlp.sklearn_private import InvalidParameterError
from nbmlp.training.device_input import to_host
from nbmlp.training.tables import as_float, as_weights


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

    _estimator_task = "regression"
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **parameters.CONSTRAINTS,
        "scale_target": ["boolean"],
    }
    # Asking for an output is unambiguous, so a Pipeline may route these without being told to.
    __metadata_request__predict: ClassVar[dict[str, bool]] = {"quantiles": True, "return_std": True}
    loss: Any
    scale_target: bool
    _first_targets: NDArray[Any]  # the rows that `revise` needs, until the units are final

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
        scale_target: bool = False,
        weight_init: Any = None,
        bias_init: float | None = None,
        normalization: str | None = None,
        skip_connections: bool = False,
        connectivity: Any = None,
        input_scale_rate: float = 0.0,
        replacement: bool = False,
        average: float = False,
        warmup_steps: int = 0,
        max_grad_norm: float | None = None,
        dropout: Any = 0.0,
        regularizers: Mapping[Any, Any] | None = None,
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
        """Train for one epoch on these rows. Only with the solvers "adam" and "sgd".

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
        if shortcuts.partial_fit(self, X, y, sample_weight):
            return self
        self._fit(X, y, sample_weight, incremental=True)
        shortcuts.note_partial_fit(self, X, y, sample_weight)
        return self

    def _quick_encoder(self, y: NDArray[Any]) -> Callable[..., None] | None:
        if "_first_targets" in vars(self):
            return None
        is_scaled = self._scaling() is not None

        def encode(attributes: dict[str, Any], y: Any, classes: None, out: NDArray[Any]) -> None:
            if y.dtype.kind not in "iuf":
                raise LookupError
            y = y.reshape(out.shape)
            with np.errstate(over="ignore", invalid="ignore"):  # the kernel then declines
                out[...] = y
                if is_scaled and np.isfinite(out).all():
                    scaling = Scaling(attributes["target_offset_"], attributes["target_scale_"])
                    out[...] = scaling.apply(y)

        takes_any = is_available(Loss, self.loss) and not bind(Loss, self.loss).part.valid_targets
        return encode if takes_any and y.shape[1:] != (1,) else None  # a column is warned of

    def _as_columns(self, y: Any) -> NDArray[Any]:
        # The first check lets through strings, and a None that then became NaN.
        y = check_array(y, ensure_2d=False, input_name="y", estimator=self)
        return y.reshape(len(y), -1)

    def _scaling(self) -> Scaling | None:
        """Return the units that the model was fitted in, unless they are those of y."""
        if "target_scale_" not in vars(self):
            return None
        return Scaling(self.target_offset_, self.target_scale_)

    def _choose_units(self, y: Any, sample_weight: Any, resuming: bool) -> None:
        if resuming:
            self._check_units_still_suit()
        elif self.scale_target:
            loss, y = bind(Loss, self.loss), as_float(self._as_columns(y), np.float64, "y")
            self._check_targets(y, loss)  # before scaling, so that an error quotes the user's value
            scaling = measure_for(loss, y, as_weights(sample_weight, y))
            self.target_offset_, self.target_scale_ = scaling

    def _revise_units(self, y: Any, sample_weight: Any, begins_stream: bool) -> None:
        if not (begins_stream or "_first_targets" in vars(self)):
            return
        if not (scaling := self._scaling()) or not is_available(Loss, self.loss):
            return
        loss, y = bind(Loss, self.loss), as_float(self._as_columns(y), np.float64, "y")
        if y.shape[1] != len(scaling.scale):  # which the caller refuses
            return
        self._check_targets(y, loss)
        weights = as_weights(sample_weight, y)
        rows = np.column_stack([y, np.ones(len(y)) if weights is None else weights])
        earlier = self.__dict__.pop("_first_targets", rows[:0])
        scaling, kept = revise(scaling, earlier, rows[rows[:, -1] > 0], loss)
        self.target_offset_, self.target_scale_ = scaling
        if kept is not None:
            self._first_targets = kept

    def _check_units_still_suit(self) -> None:
        scaling, remedy = self._scaling(), "Call fit with warm_start=False."
        if bool(self.scale_target) != (scaling is not None):
            raise ValueError(
                f"The model was fitted with scale_target={not self.scale_target}, which "
                f"partial_fit and warm_start cannot change. {remedy}"
            )
        if scaling and is_available(Loss, self.loss):
            loss = bind(Loss, self.loss)
            if not may_centre(loss) and scaling.offset.any():
                raise ValueError(
                    f"scale_target has centred y, which the {loss.label} does not allow. {remedy}"
                )

    def _encode(
        self, y: Any, dtype: Any, previous: Network | None
    ) -> tuple[Task, int, NDArray[Any]]:
        y, scaling = self._as_columns(y), self._scaling()
        encoded = as_float(y, dtype, "y")  # also refuses what the type could not hold
        if scaling and y.shape[1] == len(scaling.scale):  # the caller refuses any other width
            encoded = as_float(scaling.apply(y), dtype, "y")
        return "regression", y.shape[1], encoded

    def _check_targets(self, y: NDArray[Any], loss: Bound[Loss]) -> None:
        if loss.part.valid_targets is None:
            return
        invalid = ~np.broadcast_to(np.asarray(loss.call(loss.part.valid_targets, y), bool), y.shape)
        if invalid.any():
            raise ValueError(
                f"{invalid.sum()} values of y, such as {y[invalid][0]}, are outside the range of "
                f"the {loss.label} ({name_of(loss.part.valid_targets).replace('_', ' ').strip()})."
            )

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
            return _like_y(self._predictive(*self._run(X, "raw")).quantiles(quantiles))
        if not return_std:
            return self._in_units_of_y(self._output(X, "prediction"))
        prediction, raw = self._run(X, "prediction", "raw")
        return self._in_units_of_y(prediction), _like_y(self._predictive(raw).std())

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
        predictive = self._predictive(*self._run(X, "raw"))
        return _like_y(predictive.sample(int(n_draws), check_random_state(random_state)))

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
        predictive = self._predictive(*self._run(X, "raw"))
        y = self._as_columns(to_host(y, "y", parameters.placement(self)))
        return predictive.log_density(as_float(y, np.float64, "y"))

    def _in_units_of_y(self, prediction: NDArray[Any]) -> NDArray[Any]:
        if scaling := self._scaling():
            prediction = scaling.undo(prediction)  # in float64, or a large offset would swamp it
        return _like_y(prediction)

    def _predictive(self, raw: NDArray[Any]) -> Predictive:
        loss = bind(Loss, self._state["traced_from"]["loss"])
        n_targets = self._state["network"]["n_targets"]
        scaling = self._scaling() or Scaling(np.zeros(n_targets), np.ones(n_targets))
        return Predictive(loss, raw, vars(self).get("learned_params_", {}), scaling)


def _like_y(values: NDArray[Any]) -> NDArray[Any]:
    """Drop the axis of targets, if there is only one."""
    return values[:, 0] if values.shape[1] == 1 else values
