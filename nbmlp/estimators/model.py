"""A fitted model, and the only code that moves one into an estimator or out of it."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import check_is_fitted

from nbmlp.estimators.design import Source
from nbmlp.estimators.targets import Targets
from nbmlp.network.description import Network
from nbmlp.network.parameters import Weights
from nbmlp.network.rules import Rule
from nbmlp.network.weights import checked_weights, listed_weights, to_attributes
from nbmlp.training.options import Progress, without_moments
from nbmlp.training.predictor import Predictor

KEPT = "_model"  # the attribute that an estimator keeps its model in


class Model(NamedTuple):
    """A network with its targets, its weights, and where its training stopped. It never changes.

    Attributes
    ----------
    source : dict
        The estimator's parameters that the network was traced from.
    dtype : dtype
        The type that it is trained in.
    weights : dict
        Empty until they are drawn, and while an estimator keeps the model: users may edit them
        there, so its attributes hold them.
    rule : Rule or None
        The step of the optimizer that trained it last.
    session : Session or None
        What `partial_fit` has left open for its next call.
    """

    network: Network
    source: Source
    dtype: np.dtype[Any]
    targets: Targets
    predictor: Predictor
    weights: Weights
    progress: Progress
    rule: Rule | None = None
    session: Any = None


def is_fitted_attribute(name: str) -> bool:
    return name == KEPT or (name.endswith("_") and not name.startswith("_"))


def kept_model(estimator: Any) -> Model:
    """Give a fitted estimator's model, without its weights."""
    try:
        return estimator.__dict__[KEPT]
    except KeyError:
        check_is_fitted(estimator)
        raise


def read_model(estimator: Any, dtype: Any = None, allows_nan: bool = False) -> Model:
    """Give the model as the attributes now describe it, with weights of `dtype` or of its own."""
    model, attributes = kept_model(estimator), vars(estimator)
    arrays, dtype = (
        listed_weights(model.network, attributes),
        model.dtype if dtype is None else dtype,
    )
    weights = checked_weights(model.network, arrays, dtype, allows_nan)
    return model._replace(targets=model.targets.as_edited(attributes), weights=weights)


def attributes_of(model: Model) -> dict[str, Any]:
    """Make the attributes of an estimator that keeps a model."""
    kept = {KEPT: model._replace(weights={})}
    return to_attributes(model.network, model.weights) | model.targets.attributes() | kept


def copy_with[Estimator](estimator: Estimator, **attributes: Any) -> Estimator:
    """Make a shallow copy with some other attributes."""
    other = object.__new__(type(estimator))  # `copy.copy` would check the model as it does a file's
    other.__dict__ = vars(estimator) | attributes
    return other


def unfitted_attributes(estimator: Any) -> dict[str, Any]:
    return {name: x for name, x in vars(estimator).items() if not is_fitted_attribute(name)}


def unfitted_copy[Estimator](estimator: Estimator) -> Estimator:
    other = object.__new__(type(estimator))
    other.__dict__ = unfitted_attributes(estimator)
    return other


def without_optimizer[Estimator](estimator: Estimator) -> Estimator:
    """Make a shallow copy without what only further training needs, which is most of its size."""
    model = kept_model(estimator)
    progress = without_moments(model.progress)
    progress["order"] = None
    progress.pop("best", None)
    return copy_with(
        estimator, **{KEPT: model._replace(progress=progress, rule=None, session=None)}
    )
