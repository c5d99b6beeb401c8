"""Drawing a small table's predictions towards a constant, as far as its held-out rows suggest."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

Array = NDArray[np.float64]

_TRUSTS = np.linspace(0, 1, 201)[:, None]
# Beforehand, a trust of 0 is as likely as all the others together.
_LOG_PRIOR = np.log(np.where(_TRUSTS[:, 0] == 0, len(_TRUSTS) - 1, 1))


class Shrinkage(NamedTuple):
    """A prediction becomes ``trust * prediction + (1 - trust) * constant``."""

    trust: float = 1.0
    constant: Array | float = 0.0

    def apply(self, predictions: Any) -> Any:
        if self.trust == 1:
            return predictions
        return self.trust * predictions + (1 - self.trust) * self.constant


class Verdict(NamedTuple):
    """How well predictions explain rows that they were not trained on, and how to shrink them."""

    log_evidence: float
    shrinkage: Shrinkage


def judge_probabilities(proba: Array, y: NDArray[np.intp], shares: Array, prior: Array) -> Verdict:
    """Weigh each trust by the classes' likelihood. `shares` add up to the independent rows."""
    mixed = _TRUSTS * proba[np.arange(len(y)), y] + (1 - _TRUSTS) * prior[y]
    return _verdict(np.log(np.maximum(mixed, 1e-12)) @ shares, prior)


def judge_quantities(predictions: Array, y: Array, shares: Array) -> Verdict:
    """Do the same for normal errors. Their mean is left out, since a loss may aim at a quantile."""
    constant, varies = np.average(predictions, 0, shares), (y != y[0]).any(axis=0)
    y = y - np.average(y, 0, shares)
    squares = np.array([shares @ (y - trust * (predictions - constant)) ** 2 for trust in _TRUSTS])
    return _verdict(-shares.sum() / 2 * np.log(squares[:, varies] + 1e-300).sum(axis=1), constant)


def _verdict(log_likelihoods: Array, constant: Array | float) -> Verdict:
    log_posterior = log_likelihoods + _LOG_PRIOR
    trust = float(special.softmax(log_posterior) @ _TRUSTS[:, 0])
    return Verdict(float(special.logsumexp(log_posterior)), Shrinkage(trust, constant))
