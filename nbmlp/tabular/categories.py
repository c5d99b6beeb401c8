"""Categories as features: a flag for each common one and, where there are many, target means."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.preprocessing import OneHotEncoder, TargetEncoder

from nbmlp.estimators.scaling import measure
from nbmlp.sklearn_private import target_encoder_folds
from nbmlp.tabular.numbers import soft_clip

_MOST_FLAGS = 33  # for a column, with the one that its other categories share
_ROWS_PER_FLAG = 2000  # of the table, for each row that a category needs; from 2 to 5 in all
_MOST_TARGETS = 16  # the commonest classes, whose shares are encoded
_N_FOLDS = 5
_PRIOR_ROWS = 5.0  # scikit-learn's own choice would trust a category of one row completely
_IDENTIFIER = 0.95  # with more categories for each row, training would see almost no mean


class CategoryEncoder(BaseEstimator):
    """Encodes columns of `str` objects as float32. An unseen category counts as a rare one.

    Parameters
    ----------
    is_regression : bool
        Whether y is a quantity, or else class numbers.
    random_state : int
        Seeds the folds that keep each row's own target out of its features.
    """

    def __init__(self, is_regression: bool, random_state: int) -> None:
        self.is_regression, self.random_state = is_regression, random_state

    def fit_transform(self, X: NDArray[Any], y: NDArray[Any]) -> NDArray[np.float32]:
        self.vocabularies_ = [{name: i for i, name in enumerate(sorted(set(c)))} for c in X.T]
        codes = self._codes(X)
        self.flags_ = OneHotEncoder(
            sparse_output=False,
            dtype=np.float32,
            handle_unknown="infrequent_if_exist",
            min_frequency=int(np.clip(len(X) // _ROWS_PER_FLAG, 2, 5)),
            max_categories=_MOST_FLAGS,
        )
        features = [self.flags_.fit_transform(codes)]
        counts = np.array([len(names) for names in self.vocabularies_])
        self.large_ = (counts >= _MOST_FLAGS) & (counts <= _IDENTIFIER * len(X))
        self.means_ = []
        for target in self._targets(y) if self.large_.any() else ():
            folds = target_encoder_folds(_N_FOLDS, self.random_state)
            encoder = TargetEncoder(target_type="continuous", smooth=_PRIOR_ROWS, **folds)
            self.means_.append(encoder)
            features.append(soft_clip(encoder.fit_transform(codes[:, self.large_], target)))
        return np.hstack(features, dtype=np.float32)

    def transform(self, X: NDArray[Any]) -> NDArray[np.float32]:
        codes = self._codes(X)
        means = [soft_clip(encoder.transform(codes[:, self.large_])) for encoder in self.means_]
        return np.hstack([self.flags_.transform(codes), *means], dtype=np.float32)

    def _codes(self, X: NDArray[Any]) -> NDArray[np.int64]:
        """Number the categories, or scikit-learn would index all their names on every call."""
        pairs = zip(self.vocabularies_, X.T, strict=True)
        return np.column_stack([[known.get(name, -1) for name in names] for known, names in pairs])

    def _targets(self, y: NDArray[Any]) -> list[NDArray[np.float64]]:
        """Standardise the quantity, or the flag of each common class."""
        targets = [y]
        if not self.is_regression:
            counts = np.bincount(y)
            common = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
            targets = [y == label for label in common[: _MOST_TARGETS if len(common) > 2 else 1]]
        columns = np.column_stack(targets).astype(float)
        return list(measure(columns, None, centre=True).apply(columns).T)
