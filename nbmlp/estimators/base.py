"""What the classifier and the regressor share: fitting, carrying on, and running the network."""

import abc
import contextlib
import functools
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from nbmlp.estimators import inputs, parameters, shortcuts, weights
from nbmlp.estimators.class_weights import weigh
from nbmlp.estimators.design import bind_activations, can_change_unseen, read_source
from nbmlp.estimators.history import History
from nbmlp.estimators.mismatch import check_same_scale
from nbmlp.estimators.saving import SavedEstimator
from nbmlp.estimators.scoring import read_scoring
from nbmlp.estimators.state import State, bookmark, is_fitted_attribute, new_state
from nbmlp.estimators.tracing import trace
from nbmlp.estimators.watching import announcing_compilation, watchers_of
from nbmlp.network.bound import Bound
from nbmlp.network.description import Network, Task
from nbmlp.network.initialization import Parameters, without_absent
from nbmlp.network.layers import Design
from nbmlp.network.parts import Loss, same
from nbmlp.registry import bind, is_available, name_of
from nbmlp.sklearn_private import CallbackSupportMixin, with_callbacks
from nbmlp.training import device_input, tables
from nbmlp.training.blas import single_threaded_blas
from nbmlp.training.options import Data, Options, Progress, new_progress
from nbmlp.training.prediction import predict
from nbmlp.training.selection import is_sparse
from nbmlp.training.solvers import FULL_BATCH_TRAINERS, TRAINERS
from nbmlp.training.starting import initial_weights
from nbmlp.training.stochastic import IncrementalTrainer
from nbmlp.training.trainer import Trainer
from nbmlp.training.validation import Validation

Given = tuple[Any, Any, Any]  # X, y and the sample weights, as the user holds them
_DEFAULT_LINKS = {"multiclass": "softmax", "regression": "identity"}


def has_stochastic_solver(estimator: Any) -> bool:
    """Decide whether `partial_fit` exists."""
    if estimator.solver in tuple(FULL_BATCH_TRAINERS):
        raise AttributeError(
            f"partial_fit is only available for stochastic optimizers, not {estimator.solver}."
        )
    return True


class BaseMLP(CallbackSupportMixin, SavedEstimator, abc.ABC):
    """A multi-layer perceptron. Subclasses declare the parameters and read the targets."""

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = parameters.CONSTRAINTS
    _estimator_task: ClassVar[str]
    _state: State
    hidden_layer_sizes: Any
    random_state: Any
    dtype: Any
    verbose: int
    progress: bool

    def _store(self, arguments: dict[str, Any]) -> None:
        self.__dict__.update((name, value) for name, value in arguments.items() if name != "self")

    @abc.abstractmethod
    def _encode(
        self, y: Any, dtype: Any, previous: Network | None
    ) -> tuple[Task, int, NDArray[Any]]:
        """Return the task, the number of targets that the loss sees, and `Data.y`."""

    def _encode_validation(self, y: Any, dtype: Any, network: Network) -> NDArray[Any]:
        """Encode further targets as those of training were."""
        return self._encode(y, dtype, network)[2]

    @abc.abstractmethod
    def _quick_encoder(self, y: NDArray[Any]) -> Callable[..., None] | None:
        """Make ``encode(attributes, y, classes, out)`` for more such targets, if that is easy.

        It does what `_encode` would, or raises a LookupError or ValueError.
        """

    def _class_factors(self, task: Task, data: Data) -> NDArray[Any] | None:
        """Give the factor for the weights of each class's rows, if there is one."""
        return None

    def _choose_units(self, y: Any, sample_weight: Any, resuming: bool) -> None:
        """Decide how `_encode` scales the targets."""

    def _revise_units(self, y: Any, sample_weight: Any, begins_stream: bool) -> None:
        """Correct that scaling, if the first calls of `partial_fit` had too little to fix it."""

    def _summarize(self, network: Network, data: Data) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return targets as the loss sees them, and weights, that stand for the training data."""
        return data.y, np.ones(len(data.y)) if data.sample_weight is None else data.sample_weight

    def _check_targets(self, y: NDArray[Any], loss: Bound[Loss]) -> None:
        """Refuse targets that the loss cannot take."""

    def _check_targets_if_able(self, y: NDArray[Any], loss: Any) -> None:
        if is_available(Loss, loss):  # the stored formulas need no plugin
            self._check_targets(y, bind(Loss, loss))

    # ---- Parameters

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters and, with `deep`, the settings that were given to their parts."""
        params = super().get_params(deep)
        if deep:
            params |= parameters.nested_regularizer_params(params["regularizers"])
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters, and the settings of their parts, however those were given.

        ``activation__frequency``, ``loss__delta``, ``regularizers__l1`` and
        ``regularizers__dropout__rate`` each replace the parameter with a changed copy.
        """
        changes = {name: value for name, value in params.items() if "__" not in name}
        for name in sorted(params.keys() - changes.keys(), key=lambda name: name.count("__")):
            owner, _, path = name.partition("__")
            current = changes.get(owner, getattr(self, owner, None))
            changes[owner] = parameters.with_nested(owner, current, path, params[name])
        shortcuts.drop(self)
        return super().set_params(**changes)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "_state" in vars(self)

    # ---- Training

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        callback: Callable[[Any], object] | None = None,
    ) -> Self:
        """Train the network, from scratch unless `warm_start` is set.

        If the fit fails, the previous model stays whole. After Ctrl-C or an exception in a
        callback, the model keeps the last finished step, or with early stopping the best epoch,
        and the exception is raised again.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The inputs.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The targets.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of at least zero for each sample.
        X_val, y_val, sample_weight_val : array-like, default=None
            Data to score each epoch on. Early stopping then holds out no rows of `X`. Rows that
            are plainly on another scale than `X` are refused.
        callback : callable, default=None
            Called after each epoch with a copy of the model so far. A true result stops training.

        Returns
        -------
        self
        """
        if (X_val is None) != (y_val is None) or (X_val is None and sample_weight_val is not None):
            raise ValueError("Validation data need both X_val and y_val.")
        held_out = None if X_val is None else (X_val, y_val, sample_weight_val)
        shortcuts.drop(self)
        return self._fit(X, y, sample_weight, False, held_out, callback)

    @with_callbacks
    def _fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        incremental: bool,
        held_out: Given | None = None,
        callback: Callable[[Any], object] | None = None,
        **options: Any,
    ) -> Self:
        self._validate_params()
        inherited = dict(vars(self)) if incremental or vars(self)["warm_start"] else {}
        history, given, trainer = History(inherited), (X, y, sample_weight), None
        snapshot = functools.partial(self._snapshot, history)
        watching = watchers_of(self, snapshot, callback, given, held_out)
        with (
            contextlib.nullcontext(()) if incremental else watching as watchers,
            announcing_compilation(bool(self.verbose or self.progress)),
        ):
            before, rewind = dict(vars(self)), bookmark(vars(self).get("_state"))
            try:
                if "_state" not in inherited:
                    self._forget_fit()
                trainer = self._prepare(given, held_out, inherited, incremental, options)
                trainer.run("coefs_" in inherited, watchers)
                self._publish(trainer, history)
            except BaseException as error:
                # A second Ctrl-C can come before the trainer has taken its weights back.
                is_kept = isinstance(error, KeyboardInterrupt) and trainer and trainer.parameters
                if trainer and (trainer.is_interrupted or (is_kept and trainer.has_begun)):
                    self._publish(trainer, history)
                else:
                    self.__dict__ = before
                    rewind()
                raise
        return self

    def _prepare(
        self,
        given: Given,
        held_out: Given | None,
        inherited: dict[str, Any],
        incremental: bool,
        target_options: dict[str, Any],
    ) -> Trainer:
        """Check everything, and find what to train, carrying on from the `inherited` attributes."""
        previous, (X, y, sample_weight) = inherited.get("_state"), given
        options = parameters.training_options(self, incremental)
        hidden = parameters.hidden_widths(self.hidden_layer_sizes)
        dtype = parameters.training_dtype(self, previous, options.placement)
        X, y = inputs.for_training(self, X, y, dtype, options.placement, reset=previous is None)
        sample_weight = device_input.to_host(sample_weight, "sample_weight", options.placement)
        known = previous["network"] if previous else None
        self._choose_units(y, sample_weight, resuming=previous is not None)
        self._revise_units(y, sample_weight, begins_stream=incremental and previous is None)
        task, n_targets, encoded = self._encode(y, X.dtype, known, **target_options)
        data = Data(X, encoded, tables.as_weights(sample_weight, encoded))
        scored, factors = (given[0], y, data.sample_weight), self._class_factors(task, data)
        data = weigh(data, factors)

        source, widths = read_source(self, is_sparse(X)), (X.shape[1], *hidden, n_targets)
        if previous is None:
            network, values, progress = self._start(source, task, widths, data, options)
            values = weights.with_assigned(values, inherited, network, X.dtype)
        else:
            network, values, progress = self._resume(previous, source, widths, data, incremental)
        self._state = new_state(X.dtype, network, source, progress)
        separate = None
        if held_out:
            separate, y_val = self._read_validation(held_out, data, options)
            check_same_scale(data, separate, network, options.placement)
            scored = held_out[0], y_val, separate.sample_weight
            separate = weigh(separate, factors)
        validation = Validation(read_scoring(self, self._copy_with, *scored), separate)
        kind = IncrementalTrainer if incremental else TRAINERS[options.solver]
        return kind(network, without_absent(values, network), progress, data, options, validation)

    def _read_validation(self, given: Given, data: Data, options: Options) -> tuple[Data, Any]:
        """Check validation data against the training `data`. Also return y, not yet encoded."""
        (X, y, sample_weight), dtype, state = given, data.X.dtype, self._state
        try:
            X, y = inputs.for_training(self, X, y, dtype, options.placement, reset=False)
            encoded = self._encode_validation(y, dtype, state["network"])
            if encoded.shape[1] != data.y.shape[1]:
                raise ValueError(f"it has {encoded.shape[1]} targets, but y has {data.y.shape[1]}.")
            self._check_targets_if_able(encoded, state["traced_from"]["loss"])
            sample_weight = device_input.to_host(sample_weight, "sample_weight", options.placement)
            return Data(X, encoded, tables.as_weights(sample_weight, encoded)), y
        except ValueError as error:
            raise ValueError(f"In the validation data (X_val, y_val): {error}") from error

    def _trace(
        self, source: dict[str, Any], task: Task, widths: tuple[int, ...], data: Data
    ) -> tuple[Design, Network]:
        design, network = trace(source, task, widths)
        self._check_targets(data.y, design.loss)
        link = design.loss.part.link
        self.out_activation_ = name_of(link) if link else _DEFAULT_LINKS.get(task, "logistic")
        self.n_layers_, self.n_outputs_ = len(widths), widths[-1]
        return design, network

    def _start(
        self,
        source: dict[str, Any],
        task: Task,
        widths: tuple[int, ...],
        data: Data,
        options: Options,
    ) -> tuple[Network, Parameters, Progress]:
        design, network = self._trace(source, task, widths, data)
        loss, activations = design.loss, design.activations or bind_activations(source, 0)
        random_state = check_random_state(self.random_state)
        values = initial_weights(network, activations, data, options, random_state)
        if loss.part.initial_bias:
            y, sample_weight = self._summarize(network, data)
            multiclass = task == "multiclass"
            with single_threaded_blas():
                bias = loss.call(loss.part.initial_bias, y, sample_weight, multiclass=multiclass)
            shape = 1, network["widths"][-1]
            values[f"intercept/{len(widths) - 2}"] = np.full(shape, bias, float)
        return network, values, new_progress(random_state, options)

    def _resume(
        self,
        previous: State,
        source: dict[str, Any],
        widths: tuple[int, ...],
        data: Data,
        incremental: bool,
    ) -> tuple[Network, Parameters, Progress]:
        network, progress = previous["network"], previous["progress"].copy()
        fitted = (*network["widths"][:-1], network["n_targets"])
        if widths != fitted:
            raise ValueError(
                f"The model was fitted with layer sizes {fitted}, but hidden_layer_sizes and y now "
                f"call for {widths}. To change them, call fit with warm_start=False."
            )
        values = weights.from_attributes(vars(self), network, data.X.dtype)
        if not same(source, previous["traced_from"]) or can_change_unseen(source):
            network = self._trace(source, network["task"], widths, data)[1]
            values = weights.carry_over(values, network)
        else:
            self._check_targets_if_able(data.y, source["loss"])
        if not incremental:
            progress["best_loss"], progress["n_bad_epochs"], progress["n_rate_cuts"] = np.inf, 0, 0
        return network, values, progress

    def _publish(self, trainer: Trainer, history: History) -> None:
        """Set the fitted attributes from what the trainer has kept."""
        self._set_fitted(trainer.parameters, trainer.progress, history.after(trainer, True))

    def _set_fitted(self, values: Parameters, progress: Progress, record: dict[str, Any]) -> None:
        self._state = {**self._state, "progress": progress}
        self.__dict__ |= weights.to_attributes(values) | record

    def _snapshot(self, history: History, trainer: Trainer) -> Self:
        """Set the fitted attributes between epochs, and return a copy that will not change."""
        values, progress = trainer.checkpoint()
        self._set_fitted(values, progress, history.after(trainer, False))
        model = self._copy_with(values)
        model.__dict__ |= {k: v.copy() for k, v in vars(self).items() if isinstance(v, np.ndarray)}
        if self.random_state is trainer.progress["random_state"]:
            model.random_state = progress["random_state"]
        return model

    def _copy_with(self, values: Parameters) -> Self:
        return self._view(**weights.to_attributes(values))

    def _view(self, **attributes: Any) -> Self:
        """Make a shallow copy with some other attributes."""
        model = object.__new__(type(self))  # `copy.copy` would check the state as it does a file's
        model.__dict__ |= vars(self) | attributes
        return model

    def _forget_fit(self) -> None:
        self.__dict__ = {k: v for k, v in vars(self).items() if not is_fitted_attribute(k)}

    def _forget_optimizer(self) -> None:
        """Drop what only further training needs, which is most of a saved model."""
        self._state["progress"].update({"moments": {}, "n_steps": 0, "order": None})
        self._state["progress"].pop("best", None)

    # ---- Prediction

    def _output(self, X: Any, output: str) -> NDArray[Any]:
        """Compute one of the network's outputs, by a shortcut if there is one."""
        if (result := shortcuts.predict(self, X, output)) is None:
            (result,) = self._run(X, output)
            shortcuts.note_prediction(self, X, output)
        return result

    def _run(self, X: Any, *outputs: str) -> list[NDArray[Any]]:
        """Check `X`, and compute some of the network's outputs for it."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        network, placement = self._state["network"], parameters.placement(self, is_repeated=True)
        explicit = parameters.explicit_dtype(self.dtype)
        dtype = explicit or np.dtype(self._state["dtype"])
        X = inputs.for_prediction(self, X, dtype, placement)
        if X.shape[1] != network["widths"][0]:  # `n_features_in_` was edited
            raise ValueError(f"X has {X.shape[1]} features, but needs {network['widths'][0]}.")
        if not explicit and placement.gpu is None and np.result_type(dtype, X.dtype) != np.float32:
            dtype = np.dtype(np.float64)
        values = weights.from_attributes(vars(self), network, dtype)
        name = type(self).__name__
        return [predict(network, values, X, k, dtype, placement, reader=name) for k in outputs]
