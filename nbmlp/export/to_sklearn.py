"""From our fitted MLPs to scikit-learn's."""

import copy
import warnings
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import neural_network
from sklearn.base import is_classifier
from sklearn.preprocessing import LabelBinarizer

from nbmlp import registry
from nbmlp.estimators.design import is_list
from nbmlp.estimators.model import Model, read_model
from nbmlp.estimators.targets import Classes, Quantities
from nbmlp.export.outputs import fitted_model
from nbmlp.graph.nodes import Graph
from nbmlp.network.description import Network
from nbmlp.network.parameters import INPUT_SCALE, name_of
from nbmlp.network.parts import Activation, same
from nbmlp.network.weights import to_attributes

_ACTIVATIONS = "identity", "logistic", "tanh", "relu"
_CHOICES = {
    "solver": ("adam", "sgd", "lbfgs"),
    "learning_rate": ("constant", "invscaling", "adaptive"),
}
_LOSSES = {"identity": "squared_error", "exp": "poisson"}  # by link; a classifier has no choice
# These say where and how visibly a model runs, or how it began, and not what it learns next.
_INCIDENTAL = {"bias_init", "device", "dtype", "n_jobs", "precision", "progress", "weight_init"}
_COPIED = (
    *("classes_", "feature_names_in_", "n_features_in_", "n_layers_", "n_outputs_"),
    *("loss_", "loss_curve_", "n_iter_", "t_"),
)


def to_sklearn(model: Any) -> Any:
    """Convert a fitted model to scikit-learn's class, to predict with or to train further.

    Parameters
    ----------
    model : MLPClassifier or MLPRegressor
        The fitted model. It is left unchanged, and shares nothing with the result.

    Returns
    -------
    sklearn.neural_network.MLPClassifier or MLPRegressor
        A model with the same predictions. Its optimiser starts afresh.

    Raises
    ------
    ValueError
        If scikit-learn cannot make those predictions. The message names every reason.

    Warns
    -----
    UserWarning
        If scikit-learn would train it differently. The message names what was left out.
    """
    fitted = fitted_model(model)
    network, source = fitted.network, fitted.source
    activation, link = _activation(source["activation"], network), _link(network)
    obstacles = [name for name in ("normalization", "skip_connections") if source[name]]
    obstacles += ["activation"] * (activation is None) + ["loss"] * (link is None)
    if obstacles:
        raise ValueError(
            f"scikit-learn's MLP cannot express {_listed(source, obstacles)}. "
            "nbmlp.to_onnx can export such a model."
        )
    result = _unfitted(model, activation, _LOSSES.get(str(link), "log_loss"))
    vars(result).update(_weights(model, fitted, link) | _history(model), out_activation_=link)
    if isinstance(fitted.targets, Classes):
        result._label_binarizer = _binarizer(fitted.targets)
    return result


def _listed(given: dict[str, Any], names: list[str]) -> str:
    return ", ".join(
        name if name == "connectivity" else f"{name}={given[name]!r}" for name in names
    )


def _activation(given: Any, network: Network) -> str | None:
    """Find scikit-learn's name for the one activation that every hidden layer has."""
    names = {_activation_name(item) for item in (given if is_list(given) else [given])}
    name = names.pop() if len(names) == 1 else None
    return name if len(network.widths) > 2 else name or "identity"


def _activation_name(given: Any) -> str | None:
    if not registry.is_available(Activation, given):
        return None
    part = registry.resolve(Activation, given)
    names = (n for n in _ACTIVATIONS if registry.resolve(Activation, n).function is part.function)
    return None if part.combine else next(names, None)


def _link(network: Network) -> str | None:
    """Find scikit-learn's name for the function from the raw output to the prediction."""
    nodes, task = Graph().thaw(network.graph), network.task
    if "prediction" not in nodes:
        return {"regression": "identity", "multiclass": "softmax"}.get(task, "logistic")
    raw, prediction = nodes["raw"], nodes["prediction"]
    if task != "regression":
        return None
    if prediction is raw:
        return "identity"
    return "exp" if (prediction.op, prediction.args) == ("exp", (raw,)) else None


def _unfitted(model: Any, activation: str | None, loss: str) -> Any:
    """Make the estimator, and warn of the parameters that it cannot take."""
    kind = neural_network.MLPClassifier if is_classifier(model) else neural_network.MLPRegressor
    given, defaults, theirs = model.get_params(deep=False), type(model)(), kind().get_params()
    given |= {"activation": activation}
    dropped = [name for name, known in _CHOICES.items() if given[name] not in known]
    dropped += ["loss"] * (given["loss"] != loss)
    for name in sorted(given.keys() - theirs.keys() - _INCIDENTAL - {"loss"}):
        dropped += [name] * (not same(given[name], getattr(defaults, name)))
    if dropped:
        warnings.warn(
            f"scikit-learn's MLP cannot express {_listed(given, dropped)}. The converted model "
            "makes the same predictions, but further training will differ.",
            stacklevel=3,
        )
    kept = {k: v for k, v in given.items() if k not in dropped} | {"loss": loss}
    return kind(**copy.deepcopy({k: v for k, v in kept.items() if k in theirs}))


def _weights(estimator: Any, model: Model, link: str | None) -> dict[str, Any]:
    """Copy the weights, with the features' scales and `scale_target` folded in."""
    scaling = model.targets.scaling if isinstance(model.targets, Quantities) else None
    values = read_model(estimator, scaling.result_type(model.dtype) if scaling else None).weights
    attributes = copy.deepcopy(to_attributes(model.network, values))
    coefs, intercepts = attributes["coefs_"], attributes["intercepts_"]
    coefs[0] *= values.get(name_of(INPUT_SCALE, 0), np.ones(1)).reshape(-1, 1)
    if scaling and link == "identity":
        coefs[-1] *= scaling.scale
        intercepts[-1][:] = scaling.undo(intercepts[-1])
    elif scaling:
        if scaling.offset.any():
            raise ValueError("scikit-learn's MLP cannot express a centred y under a log link.")
        intercepts[-1] += np.log(scaling.scale)
    best = {"_best_coefs": coefs, "_best_intercepts": intercepts}
    return {"coefs_": coefs, "intercepts_": intercepts} | copy.deepcopy(best)


def _history(model: Any) -> dict[str, Any]:
    """Copy what both libraries record. The best scores, whose scale may differ, start afresh."""
    history = copy.deepcopy({name: vars(model)[name] for name in _COPIED if name in vars(model)})
    validates = bool(model.early_stopping)
    return history | {
        "_no_improvement_count": 0,
        "best_loss_": None if validates else np.inf,
        "validation_scores_": list(model.validation_scores_ or []) if validates else None,
        "best_validation_score_": -np.inf if validates else None,
    }


def _binarizer(targets: Classes) -> LabelBinarizer:
    if targets.task != "multilabel":
        # Labels that each occur only once make scikit-learn warn of a regression target.
        return LabelBinarizer().fit(np.repeat(targets.classes, 3))
    labels = sparse.identity(len(targets.classes), dtype=int, format="csr")
    return LabelBinarizer().fit(labels if targets.is_sparse else labels.toarray())
