"""What encoders may learn from y, and the folds that keep a row's own target from its features."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbmlp.estimators.scaling import measure, tamed

_N_FOLDS = 5
_SIGNIFICANT = 3.5  # standard errors of a correlation


def is_quantity(y: NDArray[Any]) -> bool:
    """Tell floats from class numbers. Several targets, or several labels, are columns of floats."""
    return y.dtype.kind == "f"


def as_one(y: NDArray[Any]) -> NDArray[Any]:
    """Stand for several targets by a number, which is near where all of them are."""
    if y.ndim == 1:
        return y
    factors = np.random.RandomState(0).uniform(1, 2, y.shape[1])
    return (measure(y, None, centre=True).apply(y) * factors).sum(axis=1)


def without_wild(y: NDArray[Any]) -> NDArray[Any]:
    """Bring each quantity's wild values in to the bounds of the usual ones."""
    return np.apply_along_axis(tamed, 0, y) if is_quantity(y) else y


def is_significant(predictions: NDArray[Any], targets: NDArray[Any]) -> bool:
    """Tell whether predictions for held-out rows go with centred targets, beyond chance."""
    products = (predictions * targets).sum(axis=1)
    return bool(products.sum() > _SIGNIFICANT * np.linalg.norm(products))


def strata_of(y: NDArray[Any]) -> NDArray[np.int64]:
    """Give each row the stratum that folds share evenly: its class, if it has one."""
    return np.zeros(len(y), np.int64) if is_quantity(y) else y


class Supervision(NamedTuple):
    """The training rows' targets, and a fold for each row. The rows of a group share theirs."""

    y: NDArray[Any]  # quantities, or class numbers
    folds: NDArray[np.int64]

    @classmethod
    def of(cls, y: NDArray[Any], groups: NDArray[np.int64], seed: int) -> "Supervision":
        order = np.random.RandomState(seed).permutation(groups.max() + 1)
        return cls(y, order[groups] % _N_FOLDS)

    def targets(self, most: int | None) -> NDArray[np.float64]:
        """Standardise the `most` first quantities, or a flag for each of the commonest classes."""
        columns = self.y.reshape(len(self.y), -1)[:, :most]
        if not is_quantity(self.y):
            counts = np.bincount(self.y)
            common = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
            columns = (columns == common[: most if len(common) > 2 else 1]).astype(float)
        return measure(columns, None, centre=True).apply(columns)

    def splits(self) -> Iterator[tuple[NDArray[np.bool_], NDArray[np.bool_]]]:
        """Yield the rows to learn from, and those to encode with what was learned."""
        for fold in np.unique(self.folds):
            if (others := self.folds != fold).any():
                yield others, ~others
