"""What the tabular classifier and regressor share: preparing a table, and bagging."""

import abc
import time
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, is_regressor
from sklearn.utils import check_random_state, column_or_1d
from sklearn.utils.validation import check_is_fitted

from nbmlp.estimators import parameters
from nbmlp.estimators.many import fit_many
from nbmlp.estimators.state import is_fitted_attribute
from nbmlp.sklearn_private import InvalidParameterError
from nbmlp.tabular import recipe
from nbmlp.tabular.columns import Column, Table, is_missing, unmasked
from nbmlp.tabular.preprocessing import Preprocessor
from nbmlp.training.tables import as_weights

_SHARED = "loss", "device", "n_jobs", "max_time", "progress", "random_state"
_AT_ONCE = 2**15  # rows of a prediction
Weights = NDArray[np.float64] | None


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
    def _for_members(self, y: NDArray[Any], weights: Weights) -> NDArray[Any]:
        """Turn those into the members' y."""

    def _has_weight(self, y: NDArray[Any]) -> Any:
        """Tell which rows the loss counts."""
        return True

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

    # ---- Training

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the preprocessing and the members. If that fails, the previous model stays whole.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            A pandas or Polars frame, or an array. Values may be missing.
        y : array-like of shape (n_samples,)
            The targets, none of which may be missing.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of at least zero for each row. A row with none is left out.

        Returns
        -------
        self
        """
        started, before = time.monotonic(), dict(vars(self))
        self._validate_params()
        self.__dict__ = {k: v for k, v in before.items() if not is_fitted_attribute(k)}
        try:
            self._fit(*self._read(X, y, sample_weight), started)
        except BaseException:
            self.__dict__ = before
            raise
        return self

    def _read(self, X: Any, y: Any, sample_weight: Any) -> tuple[list[Column], Any, Weights]:
        table, y = Table(X), _as_vector(y, type(self).__name__)
        if len(y) != table.n_rows:
            raise ValueError(
                f"Found input variables with inconsistent numbers of samples: X has "
                f"{table.n_rows} rows, and y has {len(y)}."
            )
        weights = as_weights(sample_weight, np.empty(len(y)))
        columns, y = table.columns(), self._read_targets(y)
        self.n_features_in_, self._by_name = len(columns), table.has_names
        self._fields = [column.field for column in columns]
        if all(isinstance(name, str) for name in table.names):
            self.feature_names_in_ = np.array(table.names, object)
        if weights is None:
            return columns, y, None
        rows = np.flatnonzero(weights)
        return _take(columns, rows), y[rows], weights[rows]

    def _fit(self, columns: list[Column], y: Any, weights: Weights, started: float) -> None:
        random_state, n_members = check_random_state(self.random_state), self.n_estimators
        seed, *seeds = random_state.randint(np.iinfo(np.int32).max, size=1 + n_members).tolist()
        strata = np.zeros(len(y), np.int64) if is_regressor(self) else y
        held_out = recipe.held_out_rows(
            strata, self._has_weight(y), n_members, np.random.RandomState(seed)
        )
        if len(y) <= recipe.TINY:
            columns, y, weights = _merge_equal_rows(columns, y, weights)
        validates = len(strata) > recipe.TINY and all(mask.any() for mask in held_out)
        self.preprocessor_ = Preprocessor(is_regressor(self), seed)
        features = self.preprocessor_.fit_transform(columns, y)
        members = [
            self._member(number, seed, features.shape, validates)
            for number, seed in enumerate(seeds)
        ]
        # Without early stopping, a member has no use for held-out rows.
        validates &= bool(members[0].early_stopping)
        fit_many(
            members,
            features,
            self._for_members(y, weights),
            [~mask for mask in held_out] if validates else None,
            sample_weight=None if weights is None else weights / weights.mean(),
            validation_rows=held_out if validates else None,
            n_jobs=self.n_jobs,
            max_time=self.max_time and max(self.max_time - (time.monotonic() - started), 1e-9),
            progress=self.progress,
        )
        self.estimators_ = [member for member in members if member.__sklearn_is_fitted__()]
        for member in self.estimators_:
            member._forget_optimizer()

    def _member(self, number: int, seed: int, shape: tuple[int, ...], validates: bool) -> Any:
        member, own = self._new_member(), dict(self.member_params or {})
        if taken := [name for name in own if name in self.get_params(deep=False)]:
            raise InvalidParameterError(
                f"{taken[0]} is a parameter of {type(self).__name__}, not for member_params."
            )
        member.set_params(**recipe.default_params(shape[0], validates)).set_params(**own)
        member.set_params(random_state=seed, device=self.device, n_jobs=self.n_jobs)
        try:
            member._validate_params()
            parameters.training_options(member, incremental=False)
        except InvalidParameterError as error:
            error.add_note("The members have defaults of their own, which member_params replaces.")
            raise
        if "dropout" not in own and not parameters.hidden_widths(member.hidden_layer_sizes):
            member.dropout = 0.0
        if number % 2 and (n_bins := self.preprocessor_.n_bins_) and not member.connectivity:
            member.connectivity = recipe.without_bins(member, shape[1], n_bins)
        return member

    # ---- Prediction

    def _average(self, X: Any, method: str) -> NDArray[np.float64]:
        """Average what a method of the members returns, for a block of rows at a time."""
        check_is_fitted(self, "estimators_")
        table = Table(X)
        columns = table.matching(self._fields, self._by_name, type(self).__name__)
        members, means = [self._placed(member) for member in self.estimators_], []
        for start in range(0, table.n_rows, _AT_ONCE):
            features = self.preprocessor_.transform(_take(columns, slice(start, start + _AT_ONCE)))
            total = sum(getattr(member, method)(features).astype(float) for member in members)
            means.append(total / len(members))
        return np.concatenate(means)

    def _placed(self, member: Any) -> Any:
        """Make a member follow this estimator's `device` and `n_jobs`, which may have changed."""
        if (member.device, member.n_jobs) == (self.device, self.n_jobs):
            return member
        return member._view(device=self.device, n_jobs=self.n_jobs)


def _as_vector(y: Any, reader: str) -> NDArray[Any]:
    if y is None:
        raise ValueError(f"{reader} requires y to be passed, but the target y is None.")
    y = np.asarray(unmasked(y))
    if n_missing := int(is_missing(y).sum()):
        raise ValueError(
            f"Input y contains NaN or other missing values: {n_missing} of its {y.size} targets. "
            "Drop those rows."
        )
    if y.dtype == object and not any(isinstance(value, str) for value in y.flat):
        y = np.array(y.tolist())
    return column_or_1d(y, warn=True)


def _take(columns: list[Column], rows: Any) -> list[Column]:
    return [Column(field, values[rows]) for field, values in columns]


def _merge_equal_rows(
    columns: list[Column], y: NDArray[Any], weights: Weights
) -> tuple[list[Column], NDArray[Any], Weights]:
    """Keep one of each distinct row, in a fixed order, with their total weight.

    In a single batch, a row's weight and its repeats then give the very same model.
    """
    arrays = [*(column.values for column in columns), y]
    keys = [np.unique(values, return_inverse=True)[1] for values in arrays]
    _, rows, groups = np.unique(np.array(keys).T, axis=0, return_index=True, return_inverse=True)
    return _take(columns, rows), y[rows], np.bincount(groups.ravel(), weights).astype(float)
