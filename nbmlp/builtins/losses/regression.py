"""Regression losses that have one output for each target."""

from typing import Any

import numpy as np
from scipy import special

from nbmlp.builtins.losses.statistics import Array, bisect, weighted_mean, weighted_quantiles
from nbmlp.network.parts import Loss

_MEAN_OF_ZEROS = 1e-3  # they have no best constant, and a later partial_fit may bring other values


def squared_error(y: Any, z: Any) -> Any:
    return 0.5 * (z - y) ** 2


def absolute_error(y: Any, z: Any) -> Any:
    return abs(z - y)


def huber(y: Any, z: Any, *, delta: float = 1.0) -> Any:
    return special.huber(delta, z - y)


def poisson(y: Any, z: Any) -> Any:
    """Half the Poisson deviance, for the mean ``exp(z)``."""
    return np.exp(z) - y * z + (special.xlogy(y, y) - y)


def gamma(y: Any, z: Any) -> Any:
    """Half the gamma deviance, for the mean ``exp(z)``."""
    excess = z - np.log(y)
    return excess + np.expm1(-excess)


def tweedie(y: Any, z: Any, *, power: float = 1.5) -> Any:
    """Half the Tweedie deviance, for the mean ``exp(z)``."""
    # The textbook's three terms each grow without bound as the power nears 1 or 2.
    log_y, rise = np.log(y), 2 - power
    deviance = np.exp(rise * log_y) * (_box_cox(z - log_y, rise) - _box_cox(z - log_y, 1 - power))
    return np.where(y > 0, deviance, np.exp(rise * z) / rise)


def _box_cox(log_x: Any, exponent: Any) -> Any:
    return np.where(exponent == 0, log_x, np.expm1(exponent * log_x) / exponent)


def non_negative(y: Any) -> Any:
    return y >= 0


def positive(y: Any) -> Any:
    return y > 0


def positive_or_zero_if_power_is_below_2(y: Any, *, power: float) -> Any:
    return y >= 0 if power < 2 else y > 0


def median(y: Array, sample_weight: Array) -> Array:
    return weighted_quantiles(y, sample_weight, 0.5)


def huber_location(y: Array, sample_weight: Array, *, delta: float) -> Array:
    def slope(location: Array) -> Array:
        return weighted_mean(np.clip(location - y, -delta, delta), sample_weight)

    middle = median(y, sample_weight)  # beyond delta from it, half of the weight pulls back in full
    return bisect(slope, middle - delta, middle + delta)


def log_mean(y: Array, sample_weight: Array) -> Array:
    mean = weighted_mean(y, sample_weight)
    return np.log(np.where(mean > 0, mean, _MEAN_OF_ZEROS))


def check_huber(*, delta: float) -> None:
    if delta <= 0:
        raise ValueError(f"The huber loss needs a delta above 0, not {delta}.")


def check_tweedie(*, power: float) -> None:
    if not 1 <= power <= 3:  # much above 3, float32 overflows for a raw output of -30
        raise ValueError(f"The tweedie loss needs a power from 1 to 3, not {power}.")


def _with_log_link(function: Any, **extras: Any) -> Loss:
    return Loss(function, task="regression", link=np.exp, target_scaling="scale", **extras)


LOSSES = {
    "absolute_error": Loss(absolute_error, task="regression", initial_bias=median),
    "gamma": _with_log_link(gamma, valid_targets=positive, initial_bias=log_mean),
    "huber": Loss(huber, task="regression", initial_bias=huber_location, check=check_huber),
    "poisson": _with_log_link(poisson, valid_targets=non_negative),
    "squared_error": Loss(squared_error, task="regression"),
    "tweedie": _with_log_link(
        tweedie,
        valid_targets=positive_or_zero_if_power_is_below_2,
        initial_bias=log_mean,
        check=check_tweedie,
    ),
}
