"""The fitted attributes that record how training went."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nbmlp.training.monitor import Monitor


class History:
    """What earlier calls recorded, read before training since users may have edited it."""

    def __init__(self, attributes: Mapping[str, Any]) -> None:
        self._curve = _as_list(attributes.get("loss_curve_"))
        self._n_epochs = len(self._curve)
        self._scores = _as_list(attributes.get("validation_scores_"))
        self._losses = _as_list(attributes.get("validation_loss_curve_"))
        self._start_epoch = attributes.get("best_epoch_") or self._n_epochs or None
        best_loss = attributes.get("best_loss_")
        self._best_loss = np.inf if best_loss is None else float(best_loss)

    def after(self, monitor: Monitor, is_final: bool) -> dict[str, Any]:
        """Add the monitor's epochs. An interruption may repeat this call, which does no harm."""
        # In place at the end, or a stream of `partial_fit` calls would take quadratic time.
        curve = self._curve if is_final else self._curve.copy()
        curve[self._n_epochs :] = monitor.losses
        scores = losses = None
        if monitor.judge:
            # Epochs that were not validated keep their places, so that `best_epoch_` is an index.
            unseen = [] if self._scores or self._losses else [np.nan] * self._n_epochs
            scores = unseen + self._scores + [epoch.score for epoch in monitor.validations]
            losses = unseen + self._losses + [epoch.loss for epoch in monitor.validations]
        best_loss = min([self._best_loss, *monitor.losses])
        best_epoch = self._start_epoch
        if monitor.best_epoch is not None:
            best_epoch = self._n_epochs + monitor.best_epoch
        return {
            "n_iter_": len(monitor.losses),
            "t_": monitor.progress["n_samples_seen"],
            "loss_curve_": curve,
            "loss_": curve[-1] if curve else np.nan,
            "best_loss_": None if monitor.options.early_stopping else best_loss,
            "validation_scores_": scores,
            "validation_loss_curve_": losses,
            "best_epoch_": best_epoch if monitor.best else None,
            "best_validation_score_": monitor.best.score if monitor.best else None,
        }


def _as_list(values: Any) -> list[float]:
    return values if isinstance(values, list) else [] if values is None else list(values)
