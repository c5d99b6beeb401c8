"""Categories as features: a flag for each common one and, where there are many, target means."""

import functools
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from nbmlp.graph.curves import soft_clip
from nbmlp.tabular.fields import FEW
from nbmlp.tabular.names import loosened, mapped
from nbmlp.tabular.supervision import Supervision

Codes = NDArray[np.intp]

UNSEEN = -1  # a code, which picks the last entry of `flags` and of `means`
NO_FLAG = -1
_ROWS_PER_FLAG = 2000  # of the table, for each row that a category needs; from 2 to 5 in all
_MOST_TARGETS = 16  # the commonest classes, whose shares are encoded
_PRIOR_ROWS = 5.0  # how many rows the overall mean counts for, in each category's own
_IDENTIFIER = 0.95  # with more categories for each row, training would see almost no mean
_OWN_SPELLING = 5, 0.1  # the rows, and the share of its kin, that make "Aa" differ from "aa"


@dataclass
class CategoryEncoder:
    """Encodes one column of names. An unseen category counts as a rare one.

    Attributes
    ----------
    names : list of str
        The categories, commonest first. A category's code is its place here.
    flags : ndarray of shape (n_categories + 1,)
        The flag that each code raises, or `NO_FLAG`. Rare categories share one.
    means : ndarray of shape (n_categories + 1, n_targets)
        Each code's mean targets, as features. A column with few categories has no such targets.
    is_loose : bool
        Whether an unknown name matches a category that is spelled in another case or form.
    """

    names: list[str]
    flags: NDArray[np.int64]
    means: NDArray[np.float32]
    is_loose: bool = True

    @classmethod
    def fit(cls, names: NDArray[Any], supervision: Supervision) -> tuple[Self, NDArray[np.float32]]:
        """Also return the rows' means, each from the other folds."""
        categories = _categories(names)
        n_codes, n_rows = len(categories) + 1, len(names)
        encoder = cls(categories, np.full(n_codes, NO_FLAG), np.empty((n_codes, 0), np.float32))
        codes = encoder.codes(names)
        counts = np.bincount(codes)
        common = np.argsort(-counts, kind="stable")[:FEW]
        common = common[counts[common] >= np.clip(n_rows // _ROWS_PER_FLAG, 2, 5)]
        if 0 < len(common) < len(categories):
            encoder.flags[:] = len(common)
        encoder.flags[common] = np.arange(len(common))
        if not FEW < len(categories) <= _IDENTIFIER * n_rows:
            return encoder, np.empty((n_rows, 0), np.float32)
        targets = supervision.targets(_MOST_TARGETS)
        encoder.means, own = cross_fitted_means(codes, targets, n_codes, supervision)
        return encoder, own

    @property
    def n_flags(self) -> int:
        return int(self.flags.max()) + 1

    @property
    def n_features(self) -> int:
        return self.n_flags + self.means.shape[1]

    @property
    def seems_complete(self) -> bool:
        """Tell whether the categories are few, and most of them common: new ones are a surprise."""
        return len(self.names) <= min(2 * FEW, 2 * self.n_flags)

    def are_rare(self, codes: Codes) -> NDArray[np.bool_]:
        return self.flags[codes] == self.flags[UNSEEN]

    @functools.cached_property
    def _exact(self) -> dict[str, int]:
        return {name: code for code, name in enumerate(self.names)}

    @functools.cached_property
    def _loose(self) -> dict[str, int]:
        """Map each loosened name to the commonest category that has it."""
        pairs = reversed(self._exact.items()) if self.is_loose else ()
        return {loosened(name): code for name, code in pairs}

    def code(self, name: str) -> int:
        exact = self._exact
        return exact[name] if name in exact else self._loose.get(loosened(name), UNSEEN)

    def codes(self, names: NDArray[Any]) -> Codes:
        return mapped(self.code, names, np.intp)


def _categories(names: NDArray[Any]) -> list[str]:
    """List the names, commonest first, without the rare spellings of a commoner one."""
    counts, spellings = Counter(names), defaultdict(list)
    for name in sorted(counts, key=lambda name: (-counts[name], name)):
        spellings[loosened(name)].append(name)
    totals = {key: sum(counts[name] for name in kin) for key, kin in spellings.items()}
    categories, (least_rows, least_share) = [], _OWN_SPELLING
    for key in sorted(spellings, key=lambda key: (-totals[key], key)):
        usual, *others = spellings[key]
        least = max(least_rows, least_share * totals[key])
        categories += [usual, *(name for name in others if counts[name] >= least)]
    return categories


def cross_fitted_means(
    codes: Codes, targets: NDArray[np.float64], n_codes: int, supervision: Supervision
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Give each code's mean targets as features, and each row's from the other folds."""
    own = np.zeros(targets.shape, np.float32)
    for others, fold in supervision.splits():
        own[fold] = _means(codes[others], targets[others], n_codes)[codes[fold]]
    return _means(codes, targets, n_codes), own


def _means(codes: Codes, targets: NDArray[np.float64], n_codes: int) -> NDArray[np.float32]:
    sums = np.column_stack([np.bincount(codes, target, n_codes) for target in targets.T])
    counts = np.bincount(codes, minlength=n_codes)[:, None]
    means = (sums + _PRIOR_ROWS * targets.mean(axis=0)) / (counts + _PRIOR_ROWS)
    return soft_clip(means).astype(np.float32)
