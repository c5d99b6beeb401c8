"""Losses of a classifier's logits. Each allows a soft `y`."""

from typing import Any

import numpy as np
from scipy import special

from nbmlp.builtins.losses.statistics import Array, weighted_mean
from nbmlp.network.parts import Loss

_ABSENT = 1e-3  # the share of a class that no row has yet: a later partial_fit may bring it
_FOCAL_STEPS = 100


def _smoothed(y: Any, amount: Any, multiclass: bool) -> Any:
    return y * (1 - amount) + amount / (y.shape[1] if multiclass else 2)


def _log_softmax(z: Any) -> Any:
    return z - np.logaddexp.reduce(z, axis=1, keepdims=True)


def log_loss(y: Any, z: Any, *, multiclass: bool, label_smoothing: float = 0.0) -> Any:
    y = _smoothed(y, label_smoothing, multiclass)
    if multiclass:
        return np.logaddexp.reduce(z, axis=1) - np.sum(y * z, axis=1)
    return np.logaddexp(z, 0) - y * z


def focal(y: Any, z: Any, *, multiclass: bool, gamma: float = 2.0) -> Any:
    """The cross-entropy, with each class's term multiplied by ``(1 - p) ** gamma``."""
    if multiclass:
        log_p = _log_softmax(z)
        return -y * log_p * abs(np.expm1(log_p)) ** gamma
    log_p, log_q = special.log_expit(z), special.log_expit(-z)
    return -y * log_p * np.exp(gamma * log_q) - (1 - y) * log_q * np.exp(gamma * log_p)


def brier(y: Any, z: Any, *, multiclass: bool) -> Any:
    """The squared error of the probabilities."""
    return ((np.exp(_log_softmax(z)) if multiclass else special.expit(z)) - y) ** 2


def _log_shares(y: Array, sample_weight: Array, multiclass: bool, smoothing: float = 0) -> Array:
    """Make a row for each choice: one among all the classes, or a no and a yes for each label."""
    if multiclass:
        shares = weighted_mean(y, sample_weight)[None]
    else:
        shares = np.column_stack([weighted_mean(side, sample_weight) for side in (1 - y, y)])
    shares = _smoothed(shares, smoothing, multiclass=True)
    return np.log(np.where(shares > 0, shares, _ABSENT))


def _as_bias(logits: Array, multiclass: bool) -> Array:
    return logits[0] - logits.mean() if multiclass else logits[:, 1] - logits[:, 0]


def prior_logits(y: Array, sample_weight: Array, *, multiclass: bool) -> Array:
    return _as_bias(_log_shares(y, sample_weight, multiclass), multiclass)


def smoothed_logits(
    y: Array, sample_weight: Array, *, multiclass: bool, label_smoothing: float
) -> Array:
    return _as_bias(_log_shares(y, sample_weight, multiclass, label_smoothing), multiclass)


def focal_logits(y: Array, sample_weight: Array, *, multiclass: bool, gamma: float) -> Array:
    """Iterate to the optimum, where p is proportional to its share times its loss's log-slope."""
    log_shares = _log_shares(y, sample_weight, multiclass)
    logits = log_shares / (1 + gamma)
    for _ in range(_FOCAL_STEPS):
        log_p = np.minimum(_log_softmax(logits), -1e-16)
        rest = -np.expm1(log_p)
        log_slope = gamma * np.log(rest) + np.log1p(-gamma * np.exp(log_p) * log_p / rest)
        logits = log_p + (log_shares + log_slope - log_p) / (1 + gamma)  # a full step overshoots
    return _as_bias(logits, multiclass)


def check_smoothing(*, label_smoothing: float) -> None:
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"label_smoothing must be from 0 to 1, not {label_smoothing}.")


def check_focal(*, gamma: float) -> None:
    if gamma < 0:
        raise ValueError(f"The focal loss needs a gamma of at least 0, not {gamma}.")


# Without a starting bias, so that the default draws scikit-learn's.
_LOG_LOSS = Loss(log_loss, task="classification", check=check_smoothing)

LOSSES = {
    "brier": Loss(brier, task="classification", initial_bias=prior_logits),
    "focal": Loss(focal, task="classification", initial_bias=focal_logits, check=check_focal),
    "label_smoothing": _LOG_LOSS.replace(label_smoothing=0.1, initial_bias=smoothed_logits),
    "log_loss": _LOG_LOSS,
}
