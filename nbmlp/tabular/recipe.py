"""The members' default settings, and the rows that each holds out."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbmlp.estimators.design import bind_activations
from nbmlp.estimators.parameters import hidden_widths
from nbmlp.network.bound import n_pieces
from nbmlp.training.selection import Rows

TINY = 64  # rows; a table with no more has none to spare for validation
N_FOLDS = 8


def default_params(n_rows: int, validates: bool) -> dict[str, Any]:
    """Choose a member's parameters, for a table of so many rows."""
    batch_size = int(np.clip(n_rows // 8, 32, 256)) if validates else n_rows
    steps_per_epoch = math.ceil(n_rows / batch_size)
    return {
        "hidden_layer_sizes": (192, 192, 192),
        "activation": "mish",
        "input_scale_rate": 50.0,
        "weight_init": "lecun_normal",
        "bias_init": 0.0,
        "alpha": 0.0,
        "dropout": 0.1,
        "regularizers": {"weight_decay": 0.2},
        "batch_size": batch_size,
        "learning_rate": "cosine",
        "learning_rate_init": 0.005,
        "beta_2": 0.95,
        "max_iter": 120,
        "average": 1 - 1 / min(3 * steps_per_epoch, 100),
        "early_stopping": validates,
        "n_iter_no_change": int(np.clip(600 // steps_per_epoch, 3, 20)) if validates else np.inf,
        "tol": 0.0,
    }


def without_bins(
    member: Any, n_features: int, n_bins: int
) -> list[NDArray[np.bool_] | None] | None:
    """Make the connectivity of a member that sees only smooth features, if it can have one."""
    hidden = hidden_widths(member.hidden_layer_sizes)
    if not hidden:
        return None
    first = bind_activations({"activation": member.activation}, len(hidden))[0]
    if "connectivity" in (first.part.conflicts or {}):
        return None
    mask = np.ones((n_features, hidden[0] * n_pieces(first)), bool)
    mask[-n_bins:] = False
    return [mask, *[None] * len(hidden)]


def held_out_rows(
    strata: NDArray[np.int64], has_weight: Any, n_members: int, random_state: np.random.RandomState
) -> list[NDArray[np.bool_]]:
    """Mark a fold for each member, with its share of each stratum. A lone row is in no fold."""
    masks: list[NDArray[np.bool_]] = []
    is_spare = (np.bincount(strata)[strata] > 1) & has_weight
    while len(masks) < n_members:
        order: Rows = random_state.permutation(np.flatnonzero(is_spare))
        folds = np.full(len(strata), -1)
        folds[order[np.argsort(strata[order], kind="stable")]] = np.arange(len(order)) % N_FOLDS
        masks += [folds == fold for fold in range(N_FOLDS)]
    return masks[:n_members]
