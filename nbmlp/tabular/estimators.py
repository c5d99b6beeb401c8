"""The tabular classifier and regressor."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import check_array

from nbmlp.estimators import labels
from nbmlp.estimators.classifier import MLPClassifier
from nbmlp.estimators.docstrings import with_shared_docs
from nbmlp.estimators.regressor import MLPRegressor
from nbmlp.estimators.scaling import Scaling, allowed_scaling, is_robust, measure_for
from nbmlp.estimators.targets import check_range
from nbmlp.network.parts import Loss
from nbmlp.registry import bind
from nbmlp.tabular.base import BaseTabularMLP, Weights

_FARTHEST = 1000.0  # scales from the offset, for a target of a robust loss
_SHARED = """\
member_params : dict, default=None
    Parameters of the members, in place of the defaults: for example ``{"dropout": 0.2}``.
max_time : float, default=None
    Seconds for `fit`, which the members divide. Some always train for at least an epoch.
progress : bool, default=False
    Whether `fit` draws a bar that counts the finished members.
random_state : int, RandomState or None, default=None
    Seeds the folds and the members.
n_jobs : int, default=None
    The most cores to use. None and -1 mean the usable ones. The result does not depend on it.
device : str, default="cpu"
    Where to train and predict: "cpu", "cuda", or a GPU by its number, such as "cuda:1".

Attributes
----------
estimators_ : list
    The fitted members, but for any that diverged or that `max_time` left out.
n_features_in_ : int
    The number of columns.
feature_names_in_ : ndarray of str
    Their names, if X had any."""


def _with_shared_docs[T: type](cls: T) -> T:
    return with_shared_docs(cls, _SHARED)


@_with_shared_docs
class TabularMLPClassifier(ClassifierMixin, BaseTabularMLP):
    """A bagged ensemble of MLPs that classifies the rows of a raw table.

    Parameters
    ----------
    n_estimators : int, default=8
        The number of members. Each holds out another eighth of the rows, to stop early.
    loss : str, callable or Loss, default="log_loss"
        What the members minimise, as in `MLPClassifier`.
    class_weight : dict or "balanced", default=None
        Maps labels to factors for their rows' weights. "balanced" gives each class the same total.
    {shared}
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseTabularMLP._parameter_constraints,
        "class_weight": MLPClassifier._parameter_constraints["class_weight"],
    }

    def __init__(
        self,
        n_estimators: int = 8,
        *,
        loss: Any = "log_loss",
        class_weight: Any = None,
        member_params: dict[str, Any] | None = None,
        max_time: float | None = None,
        progress: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self.n_estimators, self.loss, self.class_weight = n_estimators, loss, class_weight
        self.member_params, self.max_time, self.progress = member_params, max_time, progress
        self.random_state, self.n_jobs, self.device = random_state, n_jobs, device

    def _new_member(self) -> MLPClassifier:
        # A few confident mistakes raise the log-loss while the rest is still improving.
        scoring = "brier" if self.loss == "log_loss" else "loss"
        return MLPClassifier(loss=self.loss, class_weight=self.class_weight, scoring=scoring)

    def _read_targets(self, y: NDArray[Any]) -> NDArray[Any]:
        y = check_array(y, dtype=None, ensure_2d=False, input_name="y")
        self.classes_ = labels.find_classes(y)
        return labels.encode(y, self.classes_, np.int64)[:, 0]

    def _read_validation_targets(self, y: NDArray[Any], trained: NDArray[Any]) -> NDArray[Any]:
        known = set(self.classes_[np.unique(trained)].tolist())
        if unknown := [label for label in dict.fromkeys(y.tolist()) if label not in known]:
            raise ValueError(f"it has classes that y lacks: {unknown}.")
        return labels.encode(y, self.classes_, np.int64)[:, 0]

    def _for_members(self, y: NDArray[Any]) -> NDArray[Any]:
        return self.classes_[y]

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Average the members' probabilities.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            A frame's columns are matched by name.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Probabilities, in the order of `classes_`.
        """
        return self._predict(X, "predict_proba", self._for_every_class)

    def _for_every_class(self, mean: NDArray[np.float64]) -> NDArray[np.float64]:
        result = np.zeros((len(mean), len(self.classes_)))  # members lack a class without weight
        columns = np.searchsorted(self.classes_, self.estimators_[0].classes_)
        result[:, columns] = mean / mean.sum(axis=1, keepdims=True)
        return result

    def predict(self, X: Any) -> NDArray[Any]:
        """Predict the most probable class.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            A frame's columns are matched by name.

        Returns
        -------
        ndarray of shape (n_samples,)
            The labels.
        """
        best = self._predict(X, "predict_proba", lambda mean: mean.argmax(axis=1))
        return self.estimators_[0].classes_[best]


@_with_shared_docs
class TabularMLPRegressor(RegressorMixin, BaseTabularMLP):
    """A bagged ensemble of MLPs that predicts a quantity from the rows of a raw table.

    Parameters
    ----------
    n_estimators : int, default=8
        The number of members. Each holds out another eighth of the rows, to stop early.
    loss : str, callable or Loss, default="squared_error"
        What the members minimise, as in `MLPRegressor`. It sees y standardised or, under a log
        link, only scaled.
    {shared}
    target_offset_, target_scale_ : ndarray of shape (1,)
        The members predict y less the offset, in units of the scale.
    """

    def __init__(
        self,
        n_estimators: int = 8,
        *,
        loss: Any = "squared_error",
        member_params: dict[str, Any] | None = None,
        max_time: float | None = None,
        progress: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self.n_estimators, self.loss = n_estimators, loss
        self.member_params, self.max_time, self.progress = member_params, max_time, progress
        self.random_state, self.n_jobs, self.device = random_state, n_jobs, device

    def _new_member(self) -> MLPRegressor:
        return MLPRegressor(self.loss, scoring="loss")

    def _read_targets(self, y: NDArray[Any]) -> NDArray[Any]:
        if y.dtype.kind in "Mm":
            raise ValueError(f"y holds {y.dtype}. Convert it to numbers, in a unit of your choice.")
        return check_array(y, dtype=np.float64, ensure_2d=False, input_name="y")

    def _read_validation_targets(self, y: NDArray[Any], trained: NDArray[Any]) -> NDArray[Any]:
        return self._read_targets(y)

    def _choose_units(self, y: NDArray[Any], weights: Weights) -> None:
        loss, scaling = bind(Loss, self.loss), Scaling(np.zeros(1), np.ones(1))
        check_range(y[:, None], loss)  # while the values are the user's own
        if (allowed := allowed_scaling(loss)) != "none":
            scaling = measure_for(loss, y[:, None], weights)
        self.target_offset_, self.target_scale_ = scaling
        if allowed == "standardize" and y.min() == y.max():  # the members can only add noise
            self.target_scale_ = np.zeros(1)

    def _for_members(self, y: NDArray[Any]) -> NDArray[Any]:
        with np.errstate(over="ignore"):
            scaled = (y - self.target_offset_) / (self.target_scale_ or 1.0)
        if not is_robust(bind(Loss, self.loss)):
            return scaled
        # A farther target has the same slope, and in float32 its loss would drown the others'.
        return np.clip(scaled, -_FARTHEST, _FARTHEST)

    def predict(self, X: Any) -> NDArray[np.float64]:
        """Average the members' predictions.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            A frame's columns are matched by name.

        Returns
        -------
        ndarray of shape (n_samples,)
            The predictions, in the units of y.
        """
        return self._predict(X, "predict", self._in_units_of_y)

    def _in_units_of_y(self, mean: NDArray[np.float64]) -> NDArray[np.float64]:
        return Scaling(self.target_offset_, self.target_scale_).undo(mean)
