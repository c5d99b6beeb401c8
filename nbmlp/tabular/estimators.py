"""The tabular classifier and regressor."""

import functools
import time
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import check_array

from nbmlp.estimators import class_weights, labels
from nbmlp.estimators.classifier import MLPClassifier
from nbmlp.estimators.docstrings import with_shared_docs
from nbmlp.estimators.model import kept_model
from nbmlp.estimators.predictive import as_levels
from nbmlp.estimators.regressor import MLPRegressor
from nbmlp.estimators.scaling import Scaling, allowed_scaling, is_robust, measure_for
from nbmlp.estimators.targets import check_range, like_y
from nbmlp.network.bound import n_extra_columns
from nbmlp.network.parts import Loss
from nbmlp.registry import bind
from nbmlp.sklearn_private import InvalidParameterError
from nbmlp.tabular import intervals
from nbmlp.tabular.base import BaseTabularMLP, Outputs, Weights
from nbmlp.tabular.fields import BOTH, DURATION, EXPOSURE, NUMBER, Column
from nbmlp.tabular.folds import Mask
from nbmlp.tabular.intervals import Spread
from nbmlp.tabular.preparation import Observed, Prepared
from nbmlp.tabular.preprocessing import Features
from nbmlp.training.residuals import r2_of_present

_FARTHEST = 1000.0  # scales from the offset, for a target of a robust loss
_HURRIED_EPOCHS = 5  # for the size of the errors, once `max_time` has run out
_SHARED = """\
member_params : dict, default=None
    Parameters of the members, in place of the defaults: for example ``{"dropout": 0.2}``.
oob_score : bool, default=True
    Whether to keep the out-of-fold predictions, whose size grows with the rows, and their score.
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
estimator_weights_ : ndarray of shape (n_members,)
    Their shares of the average.
feature_importances_ : ndarray of shape (n_features_in_,)
    Each column's share of the rise in held-out error when its values are shuffled. Without early
    stopping, that is the training error.
oob_score_ : float
    The `score` of the out-of-fold predictions. With fewer than eight members, some rows have none.
    With `X_val`, or without early stopping, there are no such attributes.
n_features_in_ : int
    The number of columns.
feature_names_in_ : ndarray of str
    Their names, if X had any."""


def _with_shared_docs[T: type](cls: T) -> T:
    return with_shared_docs(cls, _SHARED)


@_with_shared_docs
class TabularMLPClassifier(ClassifierMixin, BaseTabularMLP):
    """An ensemble of MLPs that classifies the rows of a raw table.

    Parameters
    ----------
    n_estimators : int, default=8
        The number of members, which are of two kinds by turns.
    loss : str, callable or Loss, default="log_loss"
        What the members minimise, as in `MLPClassifier`.
    class_weight : dict or "balanced", default=None
        Maps labels to factors for their rows' weights. "balanced" gives each class the same total.
    {shared}
    classes_ : ndarray of shape (n_classes,)
        The sorted labels, or the column numbers of a multilabel y.
    oob_decision_function_ : ndarray of shape (n_samples, n_classes)
        Each training row's probabilities, from networks that held it out. NaN if none did.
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
        oob_score: bool = True,
        max_time: float | None = None,
        progress: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self.n_estimators, self.loss, self.class_weight = n_estimators, loss, class_weight
        self.member_params, self.max_time, self.progress = member_params, max_time, progress
        self.random_state, self.n_jobs, self.device = random_state, n_jobs, device
        self.oob_score = oob_score

    def _new_member(self) -> MLPClassifier:
        # A few confident mistakes raise the log-loss while the rest is still improving.
        scoring = "brier" if self.loss == "log_loss" else "loss"
        return MLPClassifier(loss=self.loss, class_weight=self.class_weight, scoring=scoring)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _read_targets(self, y: NDArray[Any]) -> NDArray[Any]:
        y = check_array(y, dtype=None, ensure_2d=False, input_name="y")
        self.classes_ = labels.find_classes(y)
        if y.ndim == 1:
            return labels.encode(y, self.classes_, np.int64)[:, 0]
        if self.class_weight is not None:
            raise ValueError(class_weights.NEEDS_ONE_CLASS)
        return y.astype(float)

    def _read_validation_targets(self, y: NDArray[Any], trained: NDArray[Any]) -> NDArray[Any]:
        if y.ndim == 2:
            labels.find_classes(y)  # for its checks
        if y.ndim == 2 or trained.ndim == 2:
            return y.astype(float) if y.ndim == 2 else y
        known = set(self.classes_[np.unique(trained)].tolist())
        if unknown := [label for label in dict.fromkeys(y.tolist()) if label not in known]:
            raise ValueError(f"it has classes that y lacks: {unknown}.")
        return labels.encode(y, self.classes_, np.int64)[:, 0]

    def _for_members(self, y: NDArray[Any]) -> NDArray[Any]:
        return self.classes_[y] if y.ndim == 1 else y.astype(np.int8)

    @property
    def _is_multilabel(self) -> bool:
        return kept_model(self.estimators_[0]).network.task == "multilabel"

    def _record_out_of_fold(self, outputs: Outputs, seen: Observed, is_given: Mask) -> None:
        proba, known = self._for_every_class(outputs), ~np.isnan(outputs[:, 0])
        self.oob_decision_function_ = _for_every_row(proba, is_given, np.float32)
        self.oob_decision_function_[np.flatnonzero(is_given)[~known]] = np.nan
        y, decisions = self._for_members(seen.y[known]), self._decide(outputs[known])
        is_right = (y == decisions).reshape(len(y), -1).all(axis=1)
        self.oob_score_ = float(np.average(is_right, weights=seen.weights[known]))

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Average the members' probabilities.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            A frame's columns are matched by name.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Probabilities, in the order of `classes_`. Those of several labels need not sum to 1.
        """
        return self._predict(X, lambda _, outputs: self._for_every_class(outputs))[0]

    def _for_every_class(self, outputs: Outputs) -> NDArray[np.float64]:
        if self._is_multilabel:
            return np.clip(outputs, 0, 1)  # which a sum of weights may pass by rounding
        outputs = outputs / outputs.sum(axis=1, keepdims=True)
        if outputs.shape[1] == len(self.classes_):
            return outputs
        result = np.zeros((len(outputs), len(self.classes_)))  # members lack a class without weight
        result[:, np.searchsorted(self.classes_, self.estimators_[0].classes_)] = outputs
        return result

    def _decide(self, outputs: Outputs) -> NDArray[Any]:
        if self._is_multilabel:
            return (outputs > 0.5).astype(int)
        return self.estimators_[0].classes_[outputs.argmax(axis=1)]

    def predict(self, X: Any) -> NDArray[Any]:
        """Predict the most probable class, or each label whose probability is above one half.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            A frame's columns are matched by name.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_labels)
            The labels.
        """
        return self._predict(X, lambda _, outputs: self._decide(outputs))[0]


@_with_shared_docs
class TabularMLPRegressor(RegressorMixin, BaseTabularMLP):
    """An ensemble of MLPs that predicts one or several quantities from the rows of a raw table.

    Parameters
    ----------
    n_estimators : int, default=8
        The number of members, which are of two kinds by turns.
    loss : str, callable or Loss, default="squared_error"
        What the members minimise, as in `MLPRegressor`. It sees y standardised or, under a log
        link, only scaled.
    exposure : str or int, default=None
        The label or position of the column of X that y is proportional to, such as the years in
        which claims were counted. It needs a loss with a log link, such as "poisson".
    {shared}
    target_offset_, target_scale_ : ndarray of shape (n_targets,)
        The members predict y less the offset, in units of the scale.
    oob_prediction_ : ndarray of shape (n_samples,) or (n_samples, n_targets)
        Each training row's prediction, from networks that held it out. NaN if none did.
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseTabularMLP._parameter_constraints,
        "exposure": [str, Integral, None],
    }
    __metadata_request__predict: ClassVar[dict[str, bool]] = {"quantiles": True, "return_std": True}

    def __init__(
        self,
        n_estimators: int = 8,
        *,
        loss: Any = "squared_error",
        exposure: str | int | None = None,
        member_params: dict[str, Any] | None = None,
        oob_score: bool = True,
        max_time: float | None = None,
        progress: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self.n_estimators, self.loss, self.exposure = n_estimators, loss, exposure
        self.member_params, self.max_time, self.progress = member_params, max_time, progress
        self.random_state, self.n_jobs, self.device = random_state, n_jobs, device
        self.oob_score = oob_score

    def _new_member(self) -> MLPRegressor:
        return MLPRegressor(self.loss, scoring="loss")

    def _read_targets(self, y: NDArray[Any]) -> NDArray[Any]:
        if y.dtype.kind in "Mm":
            raise ValueError(f"y holds {y.dtype}. Convert it to numbers, in a unit of your choice.")
        return check_array(y, dtype=np.float64, ensure_2d=False, input_name="y")

    def _read_validation_targets(self, y: NDArray[Any], trained: NDArray[Any]) -> NDArray[Any]:
        return self._read_targets(y)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _mark_exposure(self, read: list[Column]) -> list[Column]:
        if self.exposure is None:
            return read
        if allowed_scaling(loss := bind(Loss, self.loss)) != "scale":
            raise InvalidParameterError(
                f"exposure needs a loss with a log link, such as 'poisson', not the {loss.label}."
            )
        places = [i for i, column in enumerate(read) if column.field.label == self.exposure]
        places = places or [i for i in range(len(read)) if i == self.exposure]
        if not places:
            raise ValueError(f"X has no column {self.exposure!r}, which is named as the exposure.")
        column = read[places[0]]
        if column.field.kind not in (NUMBER, BOTH, DURATION):
            raise ValueError(f"The exposure {self.exposure!r} holds {column.field.kind}.")
        read[places[0]] = column._replace(field=column.field._replace(dropped=EXPOSURE))
        return read

    def _choose_units(self, y: NDArray[Any], weights: Weights) -> None:
        loss, y = bind(Loss, self.loss), y.reshape(len(y), -1)
        if n_extra_columns(loss):
            raise InvalidParameterError(
                f"The {loss.label} takes columns of y that it does not predict, which "
                f"{type(self).__name__} cannot give it. For an exposure, set `exposure`."
            )
        check_range(y, loss)  # while the values are the user's own
        scaling = Scaling(np.zeros(y.shape[1]), np.ones(y.shape[1]))
        if (allowed := allowed_scaling(loss)) != "none":
            scaling = measure_for(loss, y, weights)
        # The members could only add noise to a constant.
        is_constant = (allowed == "standardize") & (y == y[0]).all(axis=0)
        self.target_offset_ = scaling.offset
        self.target_scale_ = np.where(is_constant, 0, scaling.scale)

    @property
    def _unit(self) -> NDArray[np.float64]:
        return np.where(self.target_scale_, self.target_scale_, 1)

    def _for_members(self, y: NDArray[Any]) -> NDArray[Any]:
        with np.errstate(over="ignore"):
            scaled = (y - self.target_offset_) / self._unit
        if not is_robust(bind(Loss, self.loss)):
            return scaled
        # A farther target has the same slope, and in float32 its loss would drown the others'.
        return np.clip(scaled, -_FARTHEST, _FARTHEST)

    def _in_units_of_y(self, outputs: Outputs, exposure: Weights | None) -> NDArray[np.float64]:
        values = Scaling(self.target_offset_, self.target_scale_).undo(outputs)
        return values if exposure is None else values * exposure[:, None]

    def _record_out_of_fold(self, outputs: Outputs, seen: Observed, is_given: Mask) -> None:
        predictions, known = self._in_units_of_y(outputs, seen.exposure), ~np.isnan(outputs[:, 0])
        self.oob_prediction_ = like_y(_for_every_row(predictions, is_given, np.float64))
        unit = self._unit  # or squares could overflow
        y, weights = seen.y[known].reshape(-1, len(unit)), seen.weights[known]
        with np.errstate(over="ignore"):
            self.oob_score_ = r2_of_present(y / unit, predictions[known] / unit, weights)

    def _learn_spread(
        self, outputs: Outputs, seen: Observed, data: Prepared, deadline: float, seed: int
    ) -> Spread | None:
        rows, loss = (
            np.flatnonzero(~np.isnan(outputs[:, 0]) & (seen.weights > 0)),
            bind(Loss, self.loss),
        )
        if len(rows) < intervals.FEWEST_ROWS or (loss.part.distribution and seen.exposure is None):
            return None
        rows = rows[np.argsort(seen.sources[rows], kind="stable")]  # whatever the file's order
        rows = np.random.RandomState(seed).permutation(rows)[: intervals.MOST_ROWS]
        seen, outputs = seen.take(rows), outputs[rows].astype(float)
        errors = self._for_members(seen.as_rates()[0]).reshape(outputs.shape) - outputs
        if seen.exposure is not None:  # a count's variance grows in proportion to it
            errors *= np.sqrt(seen.exposure)[:, None]
        groups = data.groups[seen.sources]
        held_out = intervals.Errors(
            features=data.features[seen.sources, : data.preprocessor.layout.n_smooth],
            predictions=outputs,
            errors=errors,
            y=seen.y.reshape(outputs.shape),
            weights=seen.weights,
            groups=groups,
            n_independent=len(np.unique(groups if data.are_copies else seen.sources)),
        )
        settings = {"device": self.device, "n_jobs": self.n_jobs, "random_state": seed}
        if time.monotonic() > deadline:
            settings["max_iter"] = _HURRIED_EPOCHS
        return Spread.fit(held_out, loss, settings)

    def predict(self, X: Any, *, quantiles: Any = None, return_std: bool = False) -> Any:
        """Average the members' predictions, or give the quantiles of y.

        Under a loss that has a distribution, the uncertainty is that of the members' mixture. Under
        any other, it is calibrated on the out-of-fold predictions.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            A frame's columns are matched by name.
        quantiles : list of float, default=None
            Levels between 0 and 1, to predict instead: ``[0.05, 0.95]`` gives a 90% interval.
        return_std : bool, default=False
            Whether to return the standard deviation of y too.

        Returns
        -------
        prediction : ndarray of shape (n_samples,) or (n_samples, n_targets)
            In the units of y. With `quantiles`, it has one more axis, last, for the levels.
        std : ndarray of the same shape
            Only with `return_std`.
        """
        if quantiles is None and not return_std:
            return like_y(self._in_units_of_y(*self._predict(X, lambda _, outputs: outputs)))
        if quantiles is not None and return_std:
            raise ValueError("Ask predict for either quantiles or return_std, not both.")
        levels = None if return_std else as_levels(quantiles)
        both, exposure = self._predict(X, functools.partial(self._with_deviations, levels))
        prediction = self._in_units_of_y(both[..., 0], exposure)
        deviations = both[..., 1:] * self.target_scale_[:, None]
        if exposure is not None:
            deviations *= np.sqrt(exposure)[:, None, None]
        if return_std:
            return like_y(prediction), like_y(deviations[..., 0])
        bounds = prediction[..., None] + deviations
        if spread := self._spread:
            bounds = np.where(bounds < spread.reach[:, None], spread.least[:, None], bounds)
        return like_y(bounds)

    def _with_deviations(self, levels: Any, features: Features, outputs: Outputs) -> Any:
        """Follow each output, on a last axis, by its quantiles' deviations or by its own."""
        if self._spread:
            spread = self._spread._replace(networks=list(map(self._placed, self._spread.networks)))
            deviations = np.atleast_3d(spread.deviations(features, outputs, levels))
            if self._cases:
                deviations *= self._cases.narrowing(features)[:, None, None]
            return np.dstack([outputs, deviations])
        members = list(map(self._placed, self.estimators_))
        if not bind(Loss, members[0].loss).part.distribution:
            raise ValueError(
                "This model has no held-out errors to calibrate its uncertainty on. Fit it again, "
                "with early stopping and more rows, or with a loss such as 'gaussian'."
            )
        mixed = intervals.mixture_deviations(members, self.estimator_weights_, features, levels)
        return np.dstack([outputs, mixed])


def _for_every_row(values: NDArray[Any], is_given: Mask, dtype: Any) -> NDArray[Any]:
    """Put NaN for the rows that had no weight."""
    result = np.full((len(is_given), values.shape[1]), np.nan, dtype)
    result[is_given] = values
    return result
