"""What the tabular classifier and regressor share: preparing a table, and bagging."""

import abc
import math
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state, column_or_1d
from sklearn.utils.validation import check_is_fitted

from nbmlp.estimators import parameters
from nbmlp.estimators.inputs import blaming_validation_data
from nbmlp.estimators.model import copy_with, unfitted_copy, without_optimizer
from nbmlp.estimators.saving import from_saved, to_saved
from nbmlp.sklearn_private import InvalidParameterError
from nbmlp.tabular import columns, names, storage
from nbmlp.tabular.bagging import Bagging
from nbmlp.tabular.cases import Cases
from nbmlp.tabular.description import describe
from nbmlp.tabular.ensemble import average
from nbmlp.tabular.fields import Column, Field, split_exposure, take
from nbmlp.tabular.folds import Mask
from nbmlp.tabular.importances import permutation_importances
from nbmlp.tabular.intervals import Spread
from nbmlp.tabular.preparation import Observed, Prepared, Rows, known_cases, prepare
from nbmlp.tabular.preprocessing import Features
from nbmlp.tabular.shrinking import Shrinkage
from nbmlp.tabular.table import Table, unmasked
from nbmlp.training.tables import as_weights

_SHARED = "loss", "device", "n_jobs", "max_time", "progress", "random_state"
_MOST_ROWS, _MOST_VALUES = 2**15, 2**22  # in a block of a prediction: features, or probabilities
Weights = NDArray[np.float64]
Outputs = NDArray[np.float64]  # the members' mean, with a column for each class, label or target


class Parts(NamedTuple):
    """What a fitted model predicts with, besides its public attributes."""

    fields: list[Field]
    shrinkage: Shrinkage
    cases: Cases | None


def parts_of(model: "BaseTabularMLP") -> Parts:
    check_is_fitted(model, "estimators_")
    return Parts(model._fields, model._shrinkage, model._cases)


class BaseTabularMLP(BaseEstimator, abc.ABC):
    """An ensemble for a raw table. Subclasses declare the parameters and read the targets."""

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "n_estimators": [parameters.COUNT],
        "member_params": [Mapping, None],
        "oob_score": ["boolean"],
        **{name: parameters.CONSTRAINTS[name] for name in _SHARED},
    }
    n_estimators: int
    member_params: Mapping[str, Any] | None
    loss: Any
    oob_score: bool
    max_time: float | None
    progress: bool
    random_state: Any
    n_jobs: int | None
    device: str

    @abc.abstractmethod
    def _new_member(self) -> Any:
        """Make an estimator with the settings that belong to the task."""

    @abc.abstractmethod
    def _read_targets(self, y: NDArray[Any]) -> NDArray[Any]:
        """Check y, and return class numbers, or floats for each target or label."""

    @abc.abstractmethod
    def _read_validation_targets(self, y: NDArray[Any], trained: NDArray[Any]) -> NDArray[Any]:
        """Do the same for `y_val`, given what that returned for the training rows."""

    def _mark_exposure(self, read: list[Column]) -> list[Column]:
        """Say in its field which column is the exposure, if any is."""
        return read

    def _choose_units(self, y: NDArray[Any], weights: Weights) -> None:
        """Decide how `_for_members` scales the targets."""

    @abc.abstractmethod
    def _for_members(self, y: NDArray[Any]) -> NDArray[Any]:
        """Turn what `_read_targets` gives into the members' y."""

    @abc.abstractmethod
    def _record_out_of_fold(self, outputs: Outputs, seen: Observed, is_given: Mask) -> None:
        """Set `oob_score_` and its predictions, from outputs for the rows of X that `is_given`."""

    def _learn_spread(
        self, outputs: Outputs, seen: Observed, data: Prepared, deadline: float, seed: int
    ) -> Spread | None:
        """Learn how large the errors are, from the outputs for some held-out rows."""
        return None

    def set_params(self, **params: Any) -> Self:
        """Set parameters. ``member_params__dropout`` and ``loss__delta`` reach inside those."""
        changes = {name: value for name, value in params.items() if "__" not in name}
        for name in (name for name in params if "__" in name):
            owner, _, path = name.partition("__")
            current = changes.get(owner, getattr(self, owner, None))
            if owner == "member_params":
                changes[owner] = {**(current or {}), path: params[name]}
            elif owner == "loss":
                changes[owner] = parameters.with_nested(owner, current, path, params[name])
            else:
                changes[name] = params[name]
        return super().set_params(**changes)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return storage.pack(to_saved(super().__getstate__()))

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        super().__setstate__(from_saved(type(self), storage.unpack(attributes)))

    def describe_columns(self) -> Any:
        """Say how each column is read, and why any is not used.

        Returns
        -------
        pandas.DataFrame
            A row for each column of X, with ``read_as``, ``used`` and a ``note``.
        """
        check_is_fitted(self, "estimators_")
        return describe(self._fields, self.preprocessor_)

    # ---- Training

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Fit the preprocessing and the members. If that fails, the previous model stays whole.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            A pandas, Polars or Arrow frame, or an array. Values may be missing.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The targets, or a 0 or 1 for each of several labels. None may be missing.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of at least zero for each row. A row with none is left out.
        groups : array-like of shape (n_samples,), default=None
            A label for each row, such as its patient. Only whole groups are held out.
        X_val, y_val, sample_weight_val : default=None
            Raw rows, such as later ones, on which the members stop. No row of `X` is held out.

        Returns
        -------
        self
        """
        if (X_val is None) != (y_val is None) or (X_val is None and sample_weight_val is not None):
            raise ValueError("Validation data need both X_val and y_val.")
        started = time.monotonic()
        self._validate_params()
        draft = unfitted_copy(self)
        validation = None if X_val is None else (X_val, y_val, sample_weight_val)
        draft._fit(*draft._read(X, y, sample_weight, groups), validation, started)
        self.__dict__ = draft.__dict__
        return self

    def _read(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> tuple[Rows, Mask]:
        """Read the rows that have weight, and tell which those are."""
        table = Table(X)
        y = self._read_targets(_as_targets(y, table, type(self).__name__))
        weights = _as_weights(sample_weight, y)
        rows = slice(None) if weights.all() else np.flatnonzero(weights)
        if groups is not None:
            groups = _as_groups(groups, table, rows)
        self.n_features_in_, self._by_label = len(table.labels), table.has_labels
        if table.has_text_labels:
            self.feature_names_in_ = np.array(table.labels, object)
        read = self._mark_exposure(columns.read_afresh(table, rows))
        return Rows(read, y[rows], weights[rows], groups), weights > 0

    def _fit(self, given: Rows, is_given: Mask, validation: Any, started: float) -> None:
        own = dict(self.member_params or {})
        if taken := [name for name in own if name in self.get_params(deep=False)]:
            raise InvalidParameterError(
                f"{taken[0]} is a parameter of {type(self).__name__}, not for member_params."
            )
        seed = check_random_state(self.random_state).randint(np.iinfo(np.int32).max)
        seconds, place = self.max_time or math.inf, {"device": self.device, "n_jobs": self.n_jobs}
        exposure = split_exposure(given.columns)[1]
        seen = Observed(np.arange(len(given.y)), given.y, given.weights, exposure)
        given = Rows(given.columns, *seen.as_rates(), given.groups)
        self._choose_units(given.y, given.weights)
        data = prepare(given, place | {"random_state": seed}, deadline=started + seconds / 2)
        self._fields, self.preprocessor_, n_rows = data.fields, data.preprocessor, len(data.y)
        seen = seen._replace(sources=data.sources)
        if validation:
            data, seen = self._with_validation(data, *validation)
        bagging = Bagging(
            new_member=lambda: self._new_member().set_params(**place),
            own_params=own,
            data=data,
            y=self._for_members(data.y),
            deadline=started + seconds,
            progress=self.progress,
        )
        team, scouts = bagging.train(self.n_estimators, len(data.y) - n_rows, seed)
        self.estimators_ = [without_optimizer(member) for member in team.members]
        self.estimator_weights_, self._shrinkage = team.weights, scouts.shrinkage
        self._cases = known_cases(data, bagging.goals, bagging.row_weights, self.loss)
        self.feature_importances_ = permutation_importances(scouts, data, bagging.goals, seed)
        outputs = scouts.shrinkage.apply(scouts.predictions[seen.sources])
        if self.oob_score and not validation and scouts.is_predicted.any():
            self._record_out_of_fold(outputs, seen, is_given)
        # Validation rows have been predicted by all the members, as new rows will be.
        disagreement = 0 if validation or self.n_estimators <= 2 else scouts.disagreement
        spread = self._learn_spread(outputs, seen, data, bagging.deadline, seed)
        self._spread = spread and spread.narrowed(disagreement)

    def _with_validation(
        self, data: Prepared, X: Any, y: Any, sample_weight: Any
    ) -> tuple[Prepared, Observed]:
        """Encode the validation rows as `predict` would, and put them after the training rows."""
        with blaming_validation_data():
            table = Table(X)
            y = self._read_validation_targets(_as_targets(y, table, type(self).__name__), data.y)
            if y.shape[1:] != data.y.shape[1:]:
                raise ValueError(f"y_val has shape {y.shape}, but y had {data.y.shape}.")
            blocks, exposure = self._encoded(table)
            rows = np.arange(len(y)) + len(data.y)
            seen = Observed(rows, y, _as_weights(sample_weight, y), exposure)
            y, weights = seen.as_rates()
            features = np.concatenate([data.features, *blocks])
        return data._replace(
            features=features,
            y=np.concatenate([data.y, y]),
            weights=np.append(data.weights, weights * (data.weights.mean() / weights.mean())),
            groups=np.append(data.groups, rows - len(data.y) + data.groups.max() + 1),
        ), seen

    # ---- Prediction

    def _encoded(self, table: Table) -> tuple[Iterator[Features], Weights | None]:
        """Read a table. Give its features a block of rows at a time, and any exposure."""
        read = columns.read_as(self._fields, table, self._by_label, type(self).__name__)
        read, exposure = split_exposure(read)
        self.preprocessor_.warn_of_unseen(read)
        width = max(2 * len(getattr(self, "classes_", ())), len(read), 1)
        step, n_rows = min(_MOST_VALUES // width + 1, _MOST_ROWS), table.n_rows

        def encode(start: int) -> Features:
            block = read if n_rows <= step else take(read, slice(start, start + step))
            return self.preprocessor_.transform(block, min(step, n_rows - start))

        return map(encode, range(0, n_rows, step)), exposure

    def _predict(self, X: Any, finish: Callable[[Features, Outputs], Any]) -> tuple[Any, Any]:
        """Average the members, and `finish` each block of rows. Also give any exposure."""
        if "estimators_" not in vars(self):
            check_is_fitted(self, "estimators_")
        members, table = [self._placed(member) for member in self.estimators_], Table(X)
        blocks, exposure = self._encoded(table)
        start, result = 0, np.empty(0)
        for features in blocks:
            block = finish(features, self._outputs(members, features))
            if len(block) == table.n_rows:
                return block, exposure
            if not start:
                result = np.empty((table.n_rows, *block.shape[1:]), block.dtype)
            result[start : start + len(block)] = block
            start += len(block)
        return result, exposure

    def _outputs(self, members: list[Any], features: Features) -> Outputs:
        outputs = self._shrinkage.apply(average(members, self.estimator_weights_, features))
        return outputs if self._cases is None else self._cases.apply(features, outputs)

    def _placed(self, member: Any) -> Any:
        """Make a member follow this estimator's `device` and `n_jobs`, which may have changed."""
        if (member.device, member.n_jobs) == (self.device, self.n_jobs):
            return member
        return copy_with(member, device=self.device, n_jobs=self.n_jobs)


def _as_targets(y: Any, table: Table, reader: str) -> NDArray[Any]:
    if y is None:
        raise ValueError(f"{reader} requires y to be passed, but the target y is None.")
    y = y.toarray() if sparse.issparse(y) else np.asarray(unmasked(y))
    if n_missing := int(names.is_missing(y).sum()):
        raise ValueError(
            f"Input y contains NaN or other missing values: {n_missing} of its {y.size} targets. "
            "Drop those rows."
        )
    if y.dtype == object and not any(isinstance(value, str) for value in y.flat):
        y = np.array(y.tolist())
    if y.ndim != 2 or y.shape[1] < 2:
        y = column_or_1d(y, warn=True)
    _check_length(y, "y", table)
    return y


def _as_groups(groups: Any, table: Table, rows: Any) -> NDArray[np.int64]:
    """Number the groups of some rows. With several columns, a row's label is all of its values."""
    labels = np.asarray(groups, object)
    _check_length(np.atleast_1d(labels), "groups", table)
    if names.is_missing(labels).any():
        raise ValueError("groups contains NaN or other missing values. Give those rows a label.")
    labels = labels if labels.ndim == 1 else np.fromiter(map(tuple, labels), object)
    found, numbers = np.unique(names.names_of(labels[rows]), return_inverse=True)
    if len(found) < 2:
        raise ValueError("groups holds only one group, so none can be held out.")
    return numbers


def _check_length(values: NDArray[Any], name: str, table: Table) -> None:
    if len(values) != table.n_rows:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: X has {table.n_rows} "
            f"rows, and {name} has {len(values)}."
        )


def _as_weights(sample_weight: Any, y: NDArray[Any]) -> Weights:
    weights = as_weights(sample_weight, np.empty(len(y)))
    return np.ones(len(y)) if weights is None else weights
