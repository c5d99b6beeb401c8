"""What the classifier and the regressor share: their parameters, and `fit`."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

from nbmlp.estimators import fitting, parameters
from nbmlp.estimators.model import KEPT
from nbmlp.estimators.optimizing import is_full_batch
from nbmlp.estimators.saving import SavedEstimator
from nbmlp.sklearn_private import CallbackSupportMixin


def has_stochastic_solver(estimator: Any) -> bool:
    """Decide whether `partial_fit` exists."""
    if is_full_batch(estimator.solver):
        raise AttributeError(
            f"partial_fit is only available for stochastic optimizers, not {estimator.solver}."
        )
    return True


class BaseMLP(CallbackSupportMixin, SavedEstimator):
    """A multi-layer perceptron. Subclasses declare the parameters."""

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = parameters.CONSTRAINTS

    def _store(self, arguments: dict[str, Any]) -> None:
        self.__dict__.update((name, value) for name, value in arguments.items() if name != "self")

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters and, with `deep`, the settings that were given to their parts."""
        params = super().get_params(deep)
        if deep:
            params |= parameters.nested_regularizer_params(params["regularizers"])
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters, and the settings of their parts, however those were given.

        ``activation__frequency``, ``loss__delta``, ``solver__beta``, ``regularizers__l1`` and
        ``regularizers__dropout__rate`` each replace the parameter with a changed copy.
        """
        changes = {name: value for name, value in params.items() if "__" not in name}
        for name in sorted(params.keys() - changes.keys(), key=lambda name: name.count("__")):
            owner, _, path = name.partition("__")
            current = changes.get(owner, getattr(self, owner, None))
            changes[owner] = parameters.with_nested(owner, current, path, params[name])
        return super().set_params(**changes)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return KEPT in vars(self)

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
        fitting.fit(self, (X, y, sample_weight), (X_val, y_val, sample_weight_val), callback)
        return self
