"""A cumulative-logit loss, for classes whose sorted order means something, such as ratings.

There is a threshold between each class and the next. The first raw output is the logit of being
above the first threshold. Each other one, through a softplus, is how far that logit falls at the
next. So the thresholds stay in order, and no probability is negative.
"""

from typing import Any

import numpy as np
from scipy.special import expit, log_expit, logit

import nbmlp


def _log_probabilities(z: Any) -> Any:
    above = np.cumsum(np.hstack([z[:, :1], log_expit(-z[:, 1:])]), axis=1)
    zero = np.zeros_like(z[:, :1])
    # expit(a) - expit(b) is expit(a) * expit(-b) * (1 - exp(b - a)), which cannot cancel.
    return (
        np.hstack([zero, log_expit(above)])
        + np.hstack([log_expit(-above), zero])
        + np.hstack([zero, log_expit(z[:, 1:]), zero])
    )


def ordinal(y: Any, z: Any, *, multiclass: bool) -> Any:
    return -y * _log_probabilities(z) if multiclass else np.logaddexp(z, 0) - y * z


def cumulative_logit(z: Any, *, multiclass: bool) -> Any:
    return np.exp(_log_probabilities(z)) if multiclass else expit(z)


def n_thresholds(n_targets: int, *, multiclass: bool) -> int:
    if not multiclass and n_targets > 1:
        raise ValueError("The ordinal loss needs one class for each sample, but y is multilabel.")
    return n_targets - 1 if multiclass else 1


def initial_bias(y: Any, sample_weight: Any, *, multiclass: bool) -> Any:
    shares = np.average(y if multiclass else np.hstack([1 - y, y]), axis=0, weights=sample_weight)
    shares = np.maximum(shares.astype(float), 1e-4)  # an absent class would tie two thresholds
    above = -logit(np.cumsum(shares)[:-1] / shares.sum())
    return np.r_[above[0], np.log(np.expm1(-np.diff(above)))]


@nbmlp.hookimpl
def nbmlp_losses() -> dict[str, Any]:
    loss = nbmlp.Loss(
        ordinal,
        task="classification",
        link=cumulative_logit,
        n_outputs=n_thresholds,
        initial_bias=initial_bias,
    )
    return {"ordinal": loss}
