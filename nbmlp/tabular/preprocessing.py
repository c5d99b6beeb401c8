"""From a table's columns to the matrix that the members read."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from nbmlp.tabular import dates
from nbmlp.tabular.categories import NO_FLAG, UNSEEN, CategoryEncoder
from nbmlp.tabular.columns import LARGE_BATCH
from nbmlp.tabular.fields import DATE, TEXT, Column
from nbmlp.tabular.names import MISSING
from nbmlp.tabular.ngrams import NgramEncoder
from nbmlp.tabular.numbers import NumberEncoder
from nbmlp.tabular.recurring import RecurringEncoder
from nbmlp.tabular.supervision import Supervision
from nbmlp.training.warning import warn

Features = NDArray[np.float32]
Array = NDArray[np.float64]

_RARE = 0.02  # of the rows: if so many have no flag of their own, their spelling may tell more


class Layout(NamedTuple):
    """Where the features lie.

    Attributes
    ----------
    flags, code_starts : ndarray
        The feature that each code raises, or `NO_FLAG`, for all the categorical columns; and where
        each column's codes begin there, after its unseen one.
    means, scores, values : list of slice
        The features of each encoder that has target means, of n-grams, and of recurring values.
    numbers : int
        The first feature of the `NumberEncoder`.
    n_smooth, n_features : int
        How many come before the local ones, and in all. A table with no feature gets one of zeros.
    """

    flags: NDArray[np.int64]
    code_starts: NDArray[np.int64]
    means: list[slice]
    scores: list[slice]
    values: list[slice]
    numbers: int
    n_smooth: int
    n_features: int


@dataclass
class Preprocessor:
    """Encodes columns as float32.

    The smooth features come first: flags, target means, n-grams and numbers. Then come the local
    ones, which only some members read: the numbers' hats, and their recurring values.

    Attributes
    ----------
    categories, ngrams : dict
        The encoders of names, by their column's place among those that it is given.
    cycles : dict
        Likewise, the cycles of each column of dates. The time and its place in each are numbers.
    recurring : dict
        Encoders for some of the numbers, by their place among the numbers.
    """

    categories: dict[int, CategoryEncoder]
    ngrams: dict[int, NgramEncoder]
    cycles: dict[int, tuple[str, ...]]
    numbers: NumberEncoder
    recurring: dict[int, RecurringEncoder]

    @classmethod
    def fit(cls, columns: Sequence[Column], supervision: Supervision) -> tuple[Self, Features]:
        """Also return the training rows' features, in which no row's own target has a part."""
        cycles = {
            place: dates.repeating_cycles(numbers)
            for place, (field, numbers, _) in enumerate(columns)
            if field.kind == DATE and numbers is not None
        }
        numbers, n_rows = [values for _, values in _numbers(columns, cycles)], len(supervision.y)
        self = cls({}, {}, cycles, NumberEncoder.fit(numbers), {})
        smooth = functools.cache(lambda: _smooth(self.numbers, numbers, n_rows))
        codes, means, scores, values = [], [], [], []
        for place, (field, _, names) in enumerate(columns):
            if names is None:
                continue
            self.categories[place], own = CategoryEncoder.fit(names, supervision)
            codes.append(self.categories[place].codes(names))
            if own.size:
                means.append(own)
            is_varied = self.categories[place].are_rare(codes[-1]).mean() >= _RARE
            is_text = field.kind == TEXT and is_varied
            if is_text and (ngrams := NgramEncoder.fit(names, supervision, smooth())):
                self.ngrams[place] = ngrams[0]
                scores.append(ngrams[1])
        for place, unit in enumerate(self.numbers.units.tolist()):
            if recurring := RecurringEncoder.fit(numbers[place], unit, supervision):
                self.recurring[place] = recurring[0]
                values.append(recurring[1])
        return self, self._joined(codes, [*means, *scores, *values], numbers, n_rows)

    @functools.cached_property
    def layout(self) -> Layout:
        end, flags = 0, [np.empty(0, np.int64)]
        for encoder in self.categories.values():
            flags.append(
                np.roll(np.where(encoder.flags == NO_FLAG, NO_FLAG, encoder.flags + end), 1)
            )
            end += encoder.n_flags
        code_starts = np.cumsum([len(own) for own in flags])[:-1] + 1
        widths = [e.means.shape[1] for e in self.categories.values() if e.means.size]
        # The means go target by target.
        means = [slice(end + i, end + sum(widths), len(widths)) for i in range(len(widths))]
        end += sum(widths)
        scores = [slice(end, end := end + e.weights.shape[1]) for e in self.ngrams.values()]
        numbers, n_smooth = end, end + self.numbers.n_smooth
        end += len(self.numbers.owners())
        values = [slice(end, end := end + e.means.shape[1]) for e in self.recurring.values()]
        return Layout(
            np.concatenate(flags),
            code_starts,
            means,
            scores,
            values,
            numbers,
            n_smooth or 1,
            end or 1,
        )

    def transform(self, columns: Sequence[Column], n_rows: int) -> Features:
        codes, blocks = [], []
        for place, encoder in self.categories.items():
            codes.append(encoder.codes(np.asarray(columns[place].names)))
            if encoder.means.size:
                blocks.append(encoder.means.take(codes[-1], axis=0))
        blocks += [e.transform(np.asarray(columns[k].names)) for k, e in self.ngrams.items()]
        numbers = [values for _, values in _numbers(columns, self.cycles)]
        blocks += [encoder.transform(numbers[place]) for place, encoder in self.recurring.items()]
        return self._joined(codes, blocks, numbers, n_rows)

    def _joined(
        self, codes: list[Any], blocks: list[Features], numbers: list[Array], n_rows: int
    ) -> Features:
        """Lay out each category's codes, each block of means or scores, and the numbers."""
        layout = self.layout
        features = np.zeros((n_rows, layout.n_features), np.float32)
        self.numbers.write(numbers, features[:, layout.numbers :])
        if codes:
            flags = layout.flags.take(np.array(codes).T + layout.code_starts)
            is_raised = flags != NO_FLAG
            features[is_raised.nonzero()[0], flags[is_raised]] = 1
        for own, block in zip([*layout.means, *layout.scores, *layout.values], blocks, strict=True):
            features[:, own] = block
        return features

    def owners(self, columns: Sequence[Column]) -> NDArray[np.int64]:
        """Give the place of the column that each feature comes from."""
        layout, categories = self.layout, self.categories.items()
        sources = np.array([place for place, _ in _numbers(columns, self.cycles)], np.int64)
        flags = np.repeat(list(self.categories), [e.n_flags for _, e in categories] or 0)
        owners = np.full(layout.n_features, -1)
        owners[: len(flags)] = flags
        numbers = sources[self.numbers.owners()]
        owners[layout.numbers : layout.numbers + len(numbers)] = numbers
        places = [place for place, encoder in categories if encoder.means.size]
        places += [*self.ngrams, *sources[list(self.recurring)]]
        for own, place in zip([*layout.means, *layout.scores, *layout.values], places, strict=True):
            owners[own] = place
        return owners

    def warn_of_unseen(self, columns: Sequence[Column]) -> None:
        """Warn if most of a large batch is new to a column whose categories were few."""
        for place, encoder in self.categories.items():
            field, numbers, names = columns[place]
            if names is None or len(names) < LARGE_BATCH or not encoder.seems_complete:
                continue
            if set(names).issubset(encoder.names):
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


def _smooth(encoder: NumberEncoder, numbers: list[Array], n_rows: int) -> Features:
    features = np.zeros((n_rows, len(encoder.owners())), np.float32)
    encoder.write(numbers, features)
    return features[:, : encoder.n_smooth]


def _numbers(
    columns: Sequence[Column], cycles: dict[int, tuple[str, ...]]
) -> list[tuple[int, Array]]:
    """List the numbers to encode, each with the place of its column."""
    found = []
    for place, (_, numbers, _) in enumerate(columns):
        if numbers is not None:
            found.append((place, numbers))
        if numbers is not None and place in cycles:
            found += [(place, dates.place_in(cycle, numbers)) for cycle in cycles[place]]
    return found
