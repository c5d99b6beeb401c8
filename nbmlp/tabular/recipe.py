"""The members' default settings."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbmlp.estimators.design import bind_activations
from nbmlp.estimators.many import fit_many
from nbmlp.estimators.parameters import hidden_widths
from nbmlp.network.bound import n_pieces

MOST_EPOCHS = 120


def default_params(n_rows: int, length: int | None) -> dict[str, Any]:
    """Choose the parameters of a member that trains for a `length` of epochs, or stops early."""
    batch_size, validates = min(n_rows, int(np.clip(n_rows // 7, 32, 256))), length is None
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
        "max_iter": length or MOST_EPOCHS,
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


def fit_members(
    members: list[Any],
    features: NDArray[np.float32],
    y: NDArray[Any],
    weights: NDArray[np.float64],
    trained: list[Any] | None,
    held_out: list[Any] | None,
    **options: Any,
) -> None:
    """Call `fit_many`, with weights whose mean is 1."""
    shares = None if weights.min() == weights.max() else weights / weights.mean()
    fit_many(
        members, features, y, trained, sample_weight=shares, validation_rows=held_out, **options
    )
