"""The members' default settings."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbmlp.estimators.many import fit_many

MOST_EPOCHS = 120
# The two kinds of member. A smooth one reads only the smooth features, and a local one all.
SMOOTH, LOCAL = range(2)


class _Kind(NamedTuple):
    activation: str
    width: int
    dropout: float
    decay: float


_KINDS = {SMOOTH: _Kind("silu", 96, 0.15, 0.1), LOCAL: _Kind("relu", 64, 0.1, 1.0)}
_LARGE = 20_000  # rows, beyond which a member grows, and takes larger and fewer batches


def default_params(kind: int, n_rows: int, length: int | None) -> dict[str, Any]:
    """Choose the parameters of a member that trains for a `length` of epochs, or stops early."""
    own, validates, excess = _KINDS[kind], length is None, max(1, n_rows / _LARGE)
    batch_size = min(n_rows, int(np.clip(n_rows // 16, 16, 128) * min(excess, 4)))
    steps_per_epoch = math.ceil(n_rows / batch_size)
    return {
        "hidden_layer_sizes": (own.width + 32 * min(2, int(math.log(excess, 3))),) * 2,
        "activation": own.activation,
        "dropout": own.dropout / excess**0.5,
        "regularizers": {"weight_decay": own.decay / excess**0.5},
        "input_scale_rate": 50.0,
        "weight_init": "lecun_normal",
        "bias_init": 0.0,
        "alpha": 0.0,
        "batch_size": batch_size,
        "learning_rate": "cosine",
        "learning_rate_init": 0.005,
        "beta_2": 0.95,
        "max_iter": length or max(10, round(MOST_EPOCHS / excess**0.6)),
        "average": 1 - 1 / min(3 * steps_per_epoch, 100),
        "early_stopping": validates,
        "n_iter_no_change": int(np.clip(800 // steps_per_epoch, 4, 20)) if validates else np.inf,
        "tol": 0.0,
    }


def fit_members(
    members: list[Any],
    features: Any,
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
