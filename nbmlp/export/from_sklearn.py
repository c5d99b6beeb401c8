"""From scikit-learn's fitted MLPs to ours."""

import copy
import math
from typing import Any

import numpy as np
from sklearn import neural_network
from sklearn.base import is_classifier
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from nbmlp.estimators import parameters, weights
from nbmlp.estimators.classifier import MLPClassifier
from nbmlp.estimators.design import bind_design, read_source
from nbmlp.estimators.regressor import MLPRegressor
from nbmlp.estimators.state import State, is_fitted_attribute, new_state
from nbmlp.network.description import Task, describe_network
from nbmlp.training.options import Progress, new_progress
from nbmlp.training.schedules import RATE_CUT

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
    result._validate_params()
    vars(result).update(_attributes(model))
    result._state = _state(model, result)
    network, dtype = result._state["network"], np.dtype(result._state["dtype"])
    values = weights.from_attributes(vars(result), network, dtype)
    vars(result).update(weights.to_attributes(values))
    return result


def _attributes(model: Any) -> dict[str, Any]:
    """Take the fitted attributes, and fill in those that L-BFGS leaves out."""
    attributes: dict[str, Any] = dict.fromkeys(
        ["validation_scores_", "validation_loss_curve_", "best_validation_score_", "best_epoch_"]
    )
    attributes |= {"loss_curve_": [model.loss_], "best_loss_": model.loss_}
    if is_classifier(model):
        attributes["_sparse_labels"] = bool(model._label_binarizer.sparse_input_)
    return attributes | {k: v for k, v in vars(model).items() if is_fitted_attribute(k)}


def _task(model: Any) -> Task:
    if not is_classifier(model):
        return "regression"
    if model.out_activation_ == "softmax":
        return "multiclass"
    return "binary" if model.n_outputs_ == 1 else "multilabel"


def _state(model: Any, result: Any) -> State:
    widths = [len(model.coefs_[0]), *(len(intercept) for intercept in model.intercepts_)]
    source = read_source(result, is_sparse=False)
    design = bind_design(source, result._estimator_task, len(widths) - 2)
    network = describe_network(_task(model), widths, design)
    dtype = np.dtype(np.float32 if model.coefs_[0].dtype == np.float32 else np.float64)
    return new_state(dtype, network, source, _progress(model, result))


def _progress(model: Any, result: Any) -> Progress:
    options = parameters.training_options(result, incremental=False)
    progress = new_progress(check_random_state(result.random_state), options)
    progress["n_samples_seen"], progress["n_epochs"] = int(model.t_), len(result.loss_curve_)
    optimizer = getattr(model, "_optimizer", None)
    if optimizer is None:
        return progress
    names = [f"{kind}/{i}" for kind in ("coef", "intercept") for i in range(len(model.coefs_))]
    for ours, theirs in _MOMENTS.items():
        for name, moment in zip(names, getattr(optimizer, theirs, ()), strict=False):
            progress["moments"][f"{ours}/{name}"] = np.atleast_2d(moment)
    progress["n_steps"] = int(getattr(optimizer, "t", 0))
    if getattr(optimizer, "lr_schedule", None) == "adaptive":
        cut = optimizer.learning_rate_init / optimizer.learning_rate
        progress["n_rate_cuts"] = round(math.log(cut, RATE_CUT))
    return progress
