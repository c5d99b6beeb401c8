"""Tobit regression, for a target of which some rows give only a bound.

The second column of y is 0 where the first is exact, 1 where the truth is at least that, and -1
where it is at most that.
"""

from typing import Any

import numpy as np
from scipy import special

import nbmlp

LOG_STD = nbmlp.Learnable(0.0)  # of the noise, for each target


def censored(y: Any, z: Any, side: Any, *, log_std: Any = LOG_STD) -> Any:
    """The negative log-likelihood under Gaussian noise, less a constant."""
    error = (z - y) * np.exp(-log_std)
    return np.where(side == 0, 0.5 * error**2 + log_std, -special.log_ndtr(np.sign(side) * error))


@nbmlp.hookimpl
def nbmlp_losses() -> dict[str, Any]:
    return {"censored": nbmlp.Loss(censored, task="regression")}
