"""What encoders may learn from y, and the folds that keep a row's own target from its features."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbmlp.estimators.scaling import measure

_N_FOLDS = 5


def is_quantity(y: NDArray[Any]) -> bool:
    """Tell a regressor's targets, which are floats, from class numbers."""
    return y.dtype.kind == "f"


def strata_of(y: NDArray[Any]) -> NDArray[np.int64]:
    """Give each row the stratum that folds share evenly: its class, if it has one."""
    return np.zeros(len(y), np.int64) if is_quantity(y) else y


class Supervision(NamedTuple):
    """The training rows' targets, and a fold for each row. The rows of a group share theirs."""

    y: NDArray[Any]  # a quantity, or class numbers
    folds: NDArray[np.int64]

    @classmethod
    def of(cls, y: NDArray[Any], groups: NDArray[np.int64], seed: int) -> "Supervision":
        order = np.random.RandomState(seed).permutation(groups.max() + 1)
        return cls(y, order[groups] % _N_FOLDS)

    def targets(self, most: int) -> NDArray[np.float64]:
        """Standardise the quantity, or a flag for each of the `most` commonest classes."""
        columns = self.y[:, None]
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
