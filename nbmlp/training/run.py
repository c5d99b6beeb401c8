"""Running a solver under a monitor, and deciding what to keep however that ends."""

import contextlib

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from nbmlp.network.weights import is_finite
from nbmlp.training.monitor import Monitor
from nbmlp.training.solvers.base import DivergenceError, Solver
from nbmlp.training.warning import warn

_DIVERGED = (
    "Solver produced non-finite parameter weights. The input data may contain large values and "
    "need to be preprocessed. Scale X and y, for example with StandardScaler, or lower "
    "learning_rate_init; with a plugin, `nbmlp check NAME` tests that it stays finite. Adam also "
    "needs finite squared gradients, which in float32 overflow for data near 1e10."
)


# A value beyond the type's range ends as a divergence, whose error names the remedy.
@np.errstate(over="ignore", invalid="ignore")
def train(solver: Solver, monitor: Monitor, is_resuming: bool) -> None:
    """Train, and leave the best epoch or else the last step as the monitor's `result`.

    Ctrl-C and a watcher's exception leave one too, and are raised again. Other errors leave none.
    """

    def keep(is_final: bool) -> None:
        kept = monitor.best_snapshot or solver.snapshot(is_final)
        if not all(map(is_finite, kept.weights.values())):
            raise DivergenceError(_DIVERGED)
        monitor.result = kept.weights, solver.progress_at(kept, is_final=True)

    if is_resuming:
        monitor.score_start()
    try:
        _run(solver, monitor)
        keep(is_final=True)
    except BaseException as error:
        if monitor.is_in_watcher or isinstance(error, KeyboardInterrupt):
            with contextlib.suppress(DivergenceError):
                keep(is_final=False)
        raise


def _run(solver: Solver, monitor: Monitor) -> None:
    try:
        solver.run(monitor)
    except DivergenceError:
        if len(monitor.validations) < 2 or not monitor.options.early_stopping:
            raise DivergenceError(_DIVERGED) from None
        warn(
            f"Training diverged in epoch {len(monitor.losses)}; the best earlier weights are kept. "
            "Try a lower learning_rate_init.",
            ConvergenceWarning,
        )
