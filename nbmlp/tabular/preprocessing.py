"""From a table's columns to the matrix that the members read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from nbmlp.tabular import dates
from nbmlp.tabular.categories import UNSEEN, CategoryEncoder
from nbmlp.tabular.columns import LARGE_BATCH
from nbmlp.tabular.fields import DATE, TEXT, Column
from nbmlp.tabular.names import MISSING
from nbmlp.tabular.ngrams import NgramEncoder
from nbmlp.tabular.numbers import NumberEncoder
from nbmlp.tabular.supervision import Supervision
from nbmlp.training.warning import warn

Features = NDArray[np.float32]

_AT_ONCE = 2**17  # features, which stay in the cache
_RARE = 0.02  # of the rows: if so many have no flag of their own, their spelling may tell more


@dataclass
class Preprocessor:
    """Encodes columns as float32: flags, target means, n-grams, smooth numbers, and then bins.

    Each dict's key is a column's place among those that it is given.

    Attributes
    ----------
    cycles : dict
        The cycles of each column of dates. The time and its place in each are numbers.
    """

    categories: dict[int, CategoryEncoder]
    ngrams: dict[int, NgramEncoder]
    cycles: dict[int, tuple[str, ...]]
    numbers: NumberEncoder

    @classmethod
    def fit(cls, columns: Sequence[Column], supervision: Supervision) -> tuple[Self, Features]:
        """Also return the training rows' features, in which no row's own target has a part."""
        cycles = {
            place: dates.repeating_cycles(numbers)
            for place, (field, numbers, _) in enumerate(columns)
            if field.kind == DATE and numbers is not None
        }
        numbers = [values for _, values in _numbers(columns, cycles)]
        self = cls({}, {}, cycles, NumberEncoder.fit(numbers))
        encoded = self._encode_numbers(numbers, len(supervision.y))
        smooth, flags, means, scores = encoded[:, : encoded.shape[1] - self.n_bins], [], [], []
        for place, (field, _, names) in enumerate(columns):
            if names is None:
                continue
            encoder, own = CategoryEncoder.fit(names, supervision)
            self.categories[place], codes = encoder, encoder.codes(names)
            flags.append(encoder.raised(codes))
            means.append(own)
            is_varied = field.kind == TEXT and encoder.are_rare(codes).mean() >= _RARE
            if is_varied and (fitted := NgramEncoder.fit(names, supervision, smooth)):
                self.ngrams[place] = fitted[0]
                scores.append(fitted[1])
        return self, _join(flags, means, scores, encoded)

    @property
    def n_bins(self) -> int:
        """Count the last features, which are bins."""
        return len(self.numbers.binned)

    def transform(self, columns: Sequence[Column], n_rows: int) -> Features:
        flags, means = [], []
        for place, encoder in self.categories.items():
            codes = encoder.codes(np.asarray(columns[place].names))
            flags.append(encoder.raised(codes))
            means.append(encoder.means[codes])
        scores = [
            encoder.transform(np.asarray(columns[place].names))
            for place, encoder in self.ngrams.items()
        ]
        numbers = [values for _, values in _numbers(columns, self.cycles)]
        return _join(flags, means, scores, self._encode_numbers(numbers, n_rows))

    def owners(self, columns: Sequence[Column]) -> NDArray[np.int64]:
        """Give the place of the column that each feature comes from."""
        categories = self.categories.items()
        flags = [np.full((1, encoder.n_flags), place) for place, encoder in categories]
        means = [np.full((1, encoder.means.shape[1]), place) for place, encoder in categories]
        scores = [np.full((1, e.weights.shape[1]), place) for place, e in self.ngrams.items()]
        places = np.array([place for place, _ in _numbers(columns, self.cycles)], np.int64)
        return _in_order(flags, means, scores, places[None, self.numbers.owners()], np.int64)[0]

    def warn_of_unseen(self, columns: Sequence[Column]) -> None:
        """Warn if most of a large batch is new to a column whose categories were few."""
        for place, encoder in self.categories.items():
            field, numbers, names = columns[place]
            if names is None or len(names) < LARGE_BATCH or not encoder.seems_complete:
                continue
            is_unseen = (encoder.codes(names) == UNSEEN) & (names != MISSING)
            if numbers is not None:
                is_unseen &= np.isnan(numbers)
            if is_unseen.mean() > 0.5:
                warn(
                    f"{is_unseen.mean():.0%} of the column {field.label!r} holds categories that "
                    f"fit never saw, such as {names[is_unseen][0]!r}. It saw ones such as "
                    f"{encoder.names[0]!r}.",
                )

    def _encode_numbers(self, numbers: list[NDArray[np.float64]], n_rows: int) -> Features:
        X = np.array(numbers).reshape(len(numbers), n_rows)
        result = np.empty((n_rows, len(self.numbers.owners())), np.float32)
        step = max(256, _AT_ONCE // max(1, result.shape[1]))
        for start in range(0, n_rows, step):
            result[start : start + step] = self.numbers.transform(X[:, start : start + step])
        return result


def _numbers(
    columns: Sequence[Column], cycles: dict[int, tuple[str, ...]]
) -> list[tuple[int, NDArray[np.float64]]]:
    """List the numbers to encode, each with the place of its column."""
    found = []
    for place, (_, numbers, _) in enumerate(columns):
        if numbers is not None:
            found.append((place, numbers))
        if numbers is not None and place in cycles:
            found += [(place, dates.place_in(cycle, numbers)) for cycle in cycles[place]]
    return found


def _in_order(
    flags: list[Any], means: list[Any], scores: list[Any], numbers: Any, dtype: Any
) -> Any:
    """Lay blocks of features side by side. The means go target by target."""
    means = [block for block in means if block.size]
    by_target = [np.stack(means, axis=2).reshape(len(numbers), -1)] if means else []
    return np.hstack([*flags, *by_target, *scores, numbers], dtype=dtype)


def _join(flags: list[Any], means: list[Any], scores: list[Any], numbers: Features) -> Features:
    features = _in_order(flags, means, scores, numbers, np.float32) if flags else numbers
    return features if features.size else np.zeros((len(numbers), 1), np.float32)  # some input
