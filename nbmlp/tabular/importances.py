"""How much worse the held-out rows are predicted when one column's values come from other rows."""

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbmlp.tabular.ensemble import Scouts, average
from nbmlp.tabular.preparation import Prepared

Array = NDArray[np.float64]

# Of the rows that training passed through a scout. Those also went backwards, and the members
# then trained too, so this adds about a twentieth to the work.
_BUDGET = 0.3
_FEWEST_ROWS, _MOST_ROWS = 16, 1000  # of each fold
_CHANCE = 1.5  # standard errors of a rise, which do not count
_AT_ONCE = 2**21  # features or outputs


def permutation_importances(
    scouts: Scouts, data: Prepared, goals: NDArray[Any], seed: int
) -> Array:
    """Give each column's share of the rises in the squared error. Chance ones count as 0.

    `goals` are the rows' ideal outputs.
    """
    rng, features, owners = np.random.RandomState(seed), data.features, data.owners
    columns = np.append(len(data.fields), np.unique(owners[owners >= 0]))  # the first is none
    team = scouts.team
    n_passes = _BUDGET * sum(member.t_ for member in team.members)
    n_rows = int(np.clip(n_passes / len(team.members) / len(columns), _FEWEST_ROWS, _MOST_ROWS))
    folds = []
    for _, run in itertools.groupby(range(len(team.members)), lambda i: id(scouts.held_out[i])):
        numbers = list(run)
        members, shares = [team.members[i] for i in numbers], team.weights[numbers]
        mask = scouts.held_out[numbers[0]]
        rows = rng.permutation(np.flatnonzero(mask) if mask.any() else len(mask))[:n_rows]
        own, others = features[rows], features[rng.randint(len(features), size=len(rows))]
        losses = np.empty((len(columns), len(rows)))
        step = max(1, _AT_ONCE // (len(rows) * max(own.shape[1], goals.shape[1])))
        for start in range(0, len(columns), step):
            is_swapped = owners == columns[start : start + step, None, None]
            changed = np.where(is_swapped, others, own).reshape(-1, own.shape[1])
            outputs = average(members, shares / shares.sum(), changed)
            errors = outputs.reshape(len(is_swapped), len(rows), -1) - goals[rows]
            losses[start : start + step] = (errors**2).sum(axis=2) * data.weights[rows]
        folds.append(losses[1:] - losses[0])
    rises, shares = np.hstack(folds), np.zeros(len(data.fields))
    clear = rises.mean(axis=1) - _CHANCE * rises.std(axis=1) / np.sqrt(rises.shape[1])
    shares[columns[1:]] = np.maximum(clear, 0)
    return shares / (shares.sum() or 1)
