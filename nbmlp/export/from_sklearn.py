"""From scikit-learn's fitted MLPs to ours."""

import copy
import math
from typing import Any

import numpy as np
from sklearn import neural_network
from sklearn.base import is_classifier
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from nbmlp.estimators.classifier import MLPClassifier
from nbmlp.estimators.model import attributes_of, is_fitted_attribute
from nbmlp.estimators.preparation import Recipe, prepare
from nbmlp.estimators.regressor import MLPRegressor
from nbmlp.estimators.targets import Classes, Quantities, Targets
from nbmlp.network.description import Network, Task
from nbmlp.network.weights import read_weights
from nbmlp.training.options import Progress, new_progress
from nbmlp.training.solvers.schedules import RATE_CUT

_MOMENTS = {"mean": "ms", "square": "vs", "velocity": "velocities"}  # our names, and theirs


def from_sklearn(model: Any) -> Any:
    """Convert a fitted scikit-learn MLP, to predict with or to train further.

    Parameters
    ----------
    model : sklearn.neural_network.MLPClassifier or MLPRegressor
        The fitted model. It is left unchanged, and shares nothing with the result.

    Returns
    -------
    MLPClassifier or MLPRegressor
        A model with the same parameters, weights, history and optimiser state.
    """
    if not isinstance(model, neural_network.MLPClassifier | neural_network.MLPRegressor):
        raise TypeError(
            "from_sklearn needs an MLPClassifier or MLPRegressor from sklearn.neural_network, "
            f"not {type(model).__module__}.{type(model).__name__}."
        )
    check_is_fitted(model, "coefs_")
    model = copy.deepcopy(model)
    kind = MLPClassifier if is_classifier(model) else MLPRegressor
    names = kind().get_params().keys()
    result: Any = kind(**{k: v for k, v in model.get_params(deep=False).items() if k in names})
    recipe = Recipe(result, is_incremental=False)
    recipe.hidden = [len(intercept) for intercept in model.intercepts_[:-1]]
    dtype = np.dtype(np.float32 if model.coefs_[0].dtype == np.float32 else np.float64)
    ours, _ = prepare(recipe, None, _targets(model), len(model.coefs_[0]), dtype, is_sparse=False)
    attributes = _attributes(model)
    progress = new_progress(check_random_state(result.random_state), recipe.options)
    progress["n_samples_seen"], progress["n_epochs"] = int(model.t_), len(attributes["loss_curve_"])
    if optimizer := getattr(model, "_optimizer", None):
        _take_state(optimizer, ours.network, progress)
    ours = ours._replace(weights=read_weights(ours.network, attributes, dtype), progress=progress)
    vars(result).update(attributes | attributes_of(ours))
    return result


def _attributes(model: Any) -> dict[str, Any]:
    """Take the fitted attributes, and fill in those that L-BFGS leaves out."""
    attributes: dict[str, Any] = dict.fromkeys(
        ["validation_scores_", "validation_loss_curve_", "best_validation_score_", "best_epoch_"]
    )
    attributes |= {"loss_curve_": [model.loss_], "best_loss_": model.loss_}
    return attributes | {k: v for k, v in vars(model).items() if is_fitted_attribute(k)}


def _targets(model: Any) -> Targets:
    if not is_classifier(model):
        return Quantities(len(model.intercepts_[-1]))
    task: Task = "binary" if model.n_outputs_ == 1 else "multilabel"
    task = "multiclass" if model.out_activation_ == "softmax" else task
    return Classes(model.classes_, task, bool(model._label_binarizer.sparse_input_))


def _take_state(optimizer: Any, network: Network, progress: Progress) -> None:
    for ours, theirs in _MOMENTS.items():
        for parameter, moment in zip(network.listed, getattr(optimizer, theirs, ()), strict=False):
            progress["moments"][parameter.key(ours)] = np.atleast_2d(moment)
    progress["n_steps"] = int(getattr(optimizer, "t", 0))
    if getattr(optimizer, "lr_schedule", None) == "adaptive":
        cut = optimizer.learning_rate_init / optimizer.learning_rate
        progress["n_rate_cuts"] = round(math.log(cut, RATE_CUT))
