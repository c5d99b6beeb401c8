"""The rows that each member holds out."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]

N_FOLDS = 4
SMALL_GROUPS, SMALL_ROWS = 200, 2000  # the most in a small table


def held_out_rows(
    strata: NDArray[np.int64],
    groups: NDArray[np.int64],
    has_weight: Any,
    n_masks: int,
    random_state: np.random.RandomState,
) -> list[Mask]:
    """Mark a fold of whole groups for each of `n_masks`, with its share of each stratum.

    Every stratum keeps a row to train on. The list is empty if that leaves no row to spare.
    """
    n_groups, sizes = groups.max() + 1, np.bincount(strata)
    rarity = np.argsort(np.argsort(sizes, kind="stable"))[strata]
    rarest = np.full(n_groups, len(sizes))
    np.minimum.at(rarest, groups, rarity)
    has_weight = np.broadcast_to(has_weight, len(strata))
    spare = np.unique(groups[(sizes[strata] > 1) & has_weight])
    masks: list[Mask] = []
    while len(masks) < n_masks:
        order, folds = random_state.permutation(spare), np.full(n_groups, -1)
        folds[order[np.argsort(rarest[order], kind="stable")]] = np.arange(len(order)) % N_FOLDS
        dealt = [_sparing_each_stratum(folds[groups] == k, strata, groups) for k in range(N_FOLDS)]
        dealt = [mask for mask in dealt if has_weight[mask].any() and has_weight[~mask].any()]
        if not dealt:
            return []
        masks += dealt
    return masks[:n_masks]


def _sparing_each_stratum(mask: Mask, strata: NDArray[np.int64], groups: NDArray[np.int64]) -> Mask:
    """Give back the groups that hold a stratum which would have no training row."""
    is_lost = np.bincount(strata, ~mask)[strata] == 0
    return mask & ~np.isin(groups, groups[is_lost])
