"""The fitted attributes that record how training went."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nbmlp.training.trainer import Trainer


class History:
    """What earlier calls recorded, read before training since users may have edited it."""

    def __init__(self, attributes: Mapping[str, Any]) -> None:
        self._curve = _as_list(attributes.get("loss_curve_"))
        self._n_epochs = len(self._curve)
        self._scores = _as_list(attributes.get("validation_scores_"))
        best_loss = attributes.get("best_loss_")
        self._best_loss = np.inf if best_loss is None else float(best_loss)

    def after(self, trainer: Trainer) -> dict[str, Any]:
        """Add the trainer's epochs. An interruption may repeat this call, which does no harm."""
        # In place, or a stream of `partial_fit` calls would take quadratic time.
        self._curve[self._n_epochs :] = trainer.losses
        validates = trainer.options.early_stopping
        return {
            "n_iter_": len(trainer.losses),
            "t_": trainer.progress["n_samples_seen"],
            "loss_curve_": self._curve,
            "loss_": self._curve[-1] if self._curve else np.nan,
            "best_loss_": None if validates else min([self._best_loss, *trainer.losses]),
            "validation_scores_": self._scores + trainer.validation_scores if validates else None,
            "best_validation_score_": trainer.best.score if trainer.best else None,
        }


def _as_list(values: Any) -> list[float]:
    return values if isinstance(values, list) else [] if values is None else list(values)
