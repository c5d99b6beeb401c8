"""The learning rate of each step."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbmlp.training.options import Options, Progress

SMALLEST_RATE, RATE_CUT = 1e-6, 5.0  # of the adaptive schedule


def schedule_of(options: Options) -> Any:
    """Give the schedule that changes the rate between epochs. As in scikit-learn, Adam has none."""
    return None if options.solver == "adam" or options.rule is None else options.learning_rate


def epoch_rate(options: Options, progress: Progress) -> float:
    """Apply scikit-learn's schedules, which change the rate between epochs."""
    rate = float(options.learning_rate_init)
    if schedule_of(options) == "invscaling":
        return rate * (progress["n_samples_seen"] + 1.0) ** -options.power_t
    if schedule_of(options) == "adaptive":
        return rate / RATE_CUT ** progress["n_rate_cuts"]
    return rate


def restart_if_rate_changed(progress: Progress, options: Options) -> None:
    """Begin the adaptive schedule again, if it began from another rate."""
    if progress["learning_rate_init"] != options.learning_rate_init:
        progress["learning_rate_init"], progress["n_rate_cuts"] = options.learning_rate_init, 0


def step_rates(
    options: Options,
    progress: Progress,
    first_epoch: int,
    n_steps: int,
    fractions: Callable[[], NDArray[np.float64]],
) -> NDArray[np.float64]:
    """Find the rates of the next steps. `fractions` says how far into the present epoch each is.

    `first_epoch` counts the epochs before this call of `fit`.
    """
    rates = np.empty(n_steps)
    rates.fill(epoch_rate(options, progress))
    if callable(options.learning_rate):
        epochs = progress["n_epochs"] + fractions()
        results = [options.learning_rate(epoch) for epoch in epochs.tolist()]
        try:
            factors = np.array(results, dtype=float)
        except (TypeError, ValueError):
            factors = np.array(np.nan)
        if factors.shape != rates.shape or not (np.isfinite(factors) & (factors >= 0)).all():
            raise ValueError("A callable learning_rate must return a finite number, not below 0.")
        rates *= factors
    elif options.learning_rate == "cosine":
        epochs = progress["n_epochs"] + fractions()
        rates *= (1 + np.cos(np.pi * (epochs - first_epoch) / options.max_iter)) / 2
    if options.warmup_steps:
        steps = progress["n_steps"] + 1 + np.arange(len(rates))
        rates *= np.minimum(1, steps / options.warmup_steps)
    return rates
