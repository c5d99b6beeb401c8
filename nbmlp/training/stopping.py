"""Judging epochs: which is the best, and which count against the patience."""

from nbmlp.training.validation import Scores


def judge_loss(loss: float, best: float, tol: float) -> tuple[bool, bool]:
    """Tell whether a loss is the best yet, and whether it is better by at least `tol`."""
    return loss < best, loss <= best - tol


def judge_validation(
    scores: Scores, best: Scores | None, baseline: float, tol: float
) -> tuple[bool, bool]:
    """Do the same for validation scores.

    On imbalanced data, accuracy can sit at the `baseline` for many epochs while the model learns.
    Until an epoch beats the baseline, the validation loss decides.
    """
    if best is None:
        return True, True
    if max(scores.score, best.score) <= baseline:
        return judge_loss(scores.loss, best.loss, tol)
    return judge_loss(-scores.score, -best.score, tol)
