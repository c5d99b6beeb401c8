"""What the tabular classifier and regressor share: preparing a table, and bagging."""

import abc
import math
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state, column_or_1d
from sklearn.utils.validation import check_is_fitted

from nbmlp.estimators import parameters
from nbmlp.estimators.model import copy_with, unfitted_copy, without_optimizer
from nbmlp.estimators.saving import from_saved, to_saved
from nbmlp.sklearn_private import InvalidParameterError
from nbmlp.tabular import columns, names, storage
from nbmlp.tabular.bagging import Bagging
from nbmlp.tabular.description import describe
from nbmlp.tabular.fields import take
from nbmlp.tabular.preparation import Prepared, Rows, known_cases, prepare
from nbmlp.tabular.table import Table, unmasked
from nbmlp.training.tables import as_weights

_SHARED = "loss", "device", "n_jobs", "max_time", "progress", "random_state"
_MOST_ROWS, _MOST_VALUES = 2**15, 2**22  # in a block of a prediction: features, or probabilities
Weights = NDArray[np.float64]


class BaseTabularMLP(BaseEstimator, abc.ABC):
    """A bagged ensemble for a raw table. Subclasses declare the parameters and read the targets."""

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "n_estimators": [parameters.COUNT],
        "member_params": [Mapping, None],
        **{name: parameters.CONSTRAINTS[name] for name in _SHARED},
    }
    n_estimators: int
    member_params: Mapping[str, Any] | None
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
        """Check y, and return class numbers or a quantity."""

    @abc.abstractmethod
    def _read_validation_targets(self, y: NDArray[Any], trained: NDArray[Any]) -> NDArray[Any]:
        """Do the same for `y_val`, given what that returned for the training rows."""

    def _choose_units(self, y: NDArray[Any], weights: Weights) -> None:
        """Decide how `_for_members` scales the targets."""

    @abc.abstractmethod
    def _for_members(self, y: NDArray[Any]) -> NDArray[Any]:
        """Turn class numbers or a quantity into the members' y."""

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
        y : array-like of shape (n_samples,)
            The targets, none of which may be missing.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of at least zero for each row. A row with none is left out.
        groups : array-like of shape (n_samples,), default=None
            A label for each row, such as its patient. Members hold out whole groups.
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
        draft._fit(draft._read(X, y, sample_weight, groups), validation, started)
        self.__dict__ = draft.__dict__
        return self

    def _read(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> Rows:
        table = Table(X)
        y = self._read_targets(_as_vector(y, table, type(self).__name__))
        weights = _as_weights(sample_weight, y)
        rows = slice(None) if weights.all() else np.flatnonzero(weights)
        if groups is not None:
            groups = _as_groups(groups, table, rows)
        self.n_features_in_, self._by_label = len(table.labels), table.has_labels
        if table.has_text_labels:
            self.feature_names_in_ = np.array(table.labels, object)
        return Rows(columns.read_afresh(table, rows), y[rows], weights[rows], groups)

    def _fit(self, given: Rows, validation: tuple[Any, Any, Any] | None, started: float) -> None:
        own = dict(self.member_params or {})
        if taken := [name for name in own if name in self.get_params(deep=False)]:
            raise InvalidParameterError(
                f"{taken[0]} is a parameter of {type(self).__name__}, not for member_params."
            )
        seed = check_random_state(self.random_state).randint(np.iinfo(np.int32).max)
        seconds, place = self.max_time or math.inf, {"device": self.device, "n_jobs": self.n_jobs}
        self._choose_units(given.y, given.weights)
        data = prepare(given, place | {"random_state": seed}, deadline=started + seconds / 2)
        self._fields, self.preprocessor_, n_rows = data.fields, data.preprocessor, len(data.y)
        self._cases = known_cases(data, self._for_members(data.y))
        if validation:
            data = self._with_validation(data, *validation)
        bagging = Bagging(
            new_member=lambda: self._new_member().set_params(**place),
            own_params=own,
            data=data,
            y=self._for_members(data.y),
            deadline=started + seconds,
            progress=self.progress,
        )
        members, self._shrinkage = bagging.train(self.n_estimators, len(data.y) - n_rows, seed)
        self.estimators_ = [without_optimizer(member) for member in members]

    def _with_validation(self, data: Prepared, X: Any, y: Any, sample_weight: Any) -> Prepared:
        """Encode the validation rows as `predict` would, and put them after the training rows."""
        try:
            table = Table(X)
            y = _as_vector(y, table, type(self).__name__)
            y, weights = self._read_validation_targets(y, data.y), _as_weights(sample_weight, y)
            features = np.concatenate([data.features, *self._encoded(table)])
        except ValueError as error:
            raise ValueError(f"In the validation data (X_val, y_val): {error}") from error
        weights = weights * (data.weights.mean() / weights.mean())
        y, weights = np.concatenate([data.y, y]), np.concatenate([data.weights, weights])
        return data._replace(features=features, y=y, weights=weights)

    # ---- Prediction

    def _encoded(self, table: Table) -> Iterator[NDArray[np.float32]]:
        """Read a table, and encode a block of its rows at a time."""
        read = columns.read_as(self._fields, table, self._by_label, type(self).__name__)
        self.preprocessor_.warn_of_unseen(read)
        width = max(len(getattr(self, "classes_", ())), len(read), 1)
        step = int(np.clip(_MOST_VALUES // width, 1, _MOST_ROWS))
        for start in range(0, table.n_rows, step):
            block = read if table.n_rows <= step else take(read, slice(start, start + step))
            yield self.preprocessor_.transform(block, min(step, table.n_rows - start))

    def _predict(self, X: Any, method: str, finish: Callable[[Any], Any]) -> NDArray[Any]:
        """Average what a method of the members returns, and `finish` each block of rows."""
        check_is_fitted(self, "estimators_")
        members, table = [self._placed(member) for member in self.estimators_], Table(X)
        start, result = 0, np.empty(0)
        for features in self._encoded(table):
            block = finish(self._mean(members, method, features))
            if not start:
                result = np.empty((table.n_rows, *block.shape[1:]), block.dtype)
            result[start : start + len(block)] = block
            start += len(block)
        return result

    def _mean(self, members: list[Any], method: str, features: NDArray[Any]) -> NDArray[Any]:
        total = getattr(members[0], method)(features).astype(float)
        for member in members[1:]:
            total += getattr(member, method)(features)
        mean = self._shrinkage.apply(total / len(members))
        if self._cases is None:
            return mean
        return self._cases.apply(features, mean.reshape(len(mean), -1)).reshape(mean.shape)

    def _placed(self, member: Any) -> Any:
        """Make a member follow this estimator's `device` and `n_jobs`, which may have changed."""
        if (member.device, member.n_jobs) == (self.device, self.n_jobs):
            return member
        return copy_with(member, device=self.device, n_jobs=self.n_jobs)


def _as_vector(y: Any, table: Table, reader: str) -> NDArray[Any]:
    if y is None:
        raise ValueError(f"{reader} requires y to be passed, but the target y is None.")
    y = np.asarray(unmasked(y))
    if n_missing := int(names.is_missing(y).sum()):
        raise ValueError(
            f"Input y contains NaN or other missing values: {n_missing} of its {y.size} targets. "
            "Drop those rows."
        )
    if y.dtype == object and not any(isinstance(value, str) for value in y.flat):
        y = np.array(y.tolist())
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
