"""Reading the `scoring` parameter, and running a scikit-learn scorer on the validation rows."""

import math
from collections.abc import Callable
from typing import Any

from sklearn.base import is_classifier
from sklearn.metrics import check_scoring

from nbmlp.estimators.sharing import take
from nbmlp.network.parameters import Weights
from nbmlp.sklearn_private import InvalidParameterError
from nbmlp.training.selection import Rows
from nbmlp.training.validation import Scoring

_SCIKIT_LEARN_LOSSES = "log_loss", "squared_error", "poisson"
_SCORER_NEEDS = (
    "A scorer gets the validation rows, which may lack a class, and sample_weight if they have "
    "weights. scoring='loss' suits any rows."
)


def own_scoring(estimator: Any) -> Scoring:
    """Read a `scoring` that needs no scorer."""
    scoring, loss = estimator.scoring, estimator.loss
    if scoring is None:
        # Accuracy and R² would undo the choice of another loss, of class weights or soft labels.
        is_plain = isinstance(loss, str) and loss in _SCIKIT_LEARN_LOSSES
        is_plain &= not getattr(estimator, "soft_labels", False)
        return "score" if is_plain and getattr(estimator, "class_weight", None) is None else "loss"
    if scoring == "brier" and not is_classifier(estimator):
        raise InvalidParameterError("scoring='brier' needs a classifier's probabilities.")
    return scoring


def is_scorer_name(scoring: Any) -> bool:
    return isinstance(scoring, str) and scoring not in ("loss", "brier")


def read_scoring(
    estimator: Any, model_with: Callable[[Weights], Any], X: Any, y: Any, sample_weight: Any
) -> Scoring:
    """Decide how to score epochs. The validation rows are some or all of those of `X`."""
    scoring = estimator.scoring
    if scoring in (None, "loss", "brier"):
        return own_scoring(estimator)
    scorer = check_scoring(estimator, scoring)

    def on_rows(rows: Rows | None) -> Callable[[Weights], float]:
        given = [X, y] if sample_weight is None else [X, y, sample_weight]
        given = [take(table, rows) for table in given]
        weights = {} if sample_weight is None else {"sample_weight": given.pop()}

        def score(parameters: Weights) -> float:
            try:
                value = float(scorer(model_with(parameters), *given, **weights))
            except (TypeError, ValueError) as error:
                error.add_note(f"This came from scoring={scoring!r}. {_SCORER_NEEDS}")
                raise
            if math.isnan(value):
                raise ValueError(f"scoring={scoring!r} gives NaN on the validation rows.")
            return value

        return score

    return on_rows
