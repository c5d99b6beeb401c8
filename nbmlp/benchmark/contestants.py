"""The two contestants that a plain install has: nbmlp and scikit-learn.

A contestant is named by a ``"module:function"`` string, so that only its own process imports its
library. The function takes ``(job, X, y)``, trains a new model and returns each epoch's loss.
"""

import importlib
import warnings
from typing import Any

import numpy as np

from nbmlp.benchmark.job import ALPHA, LEARNING_RATE, SEED, Job

CONTESTANTS = {
    "nbmlp": f"{__name__}:fit_nbmlp",
    "scikit-learn": f"{__name__}:fit_scikit_learn",
}

SCIKIT_LEARN_ACTIVATIONS = ("identity", "logistic", "relu", "tanh")
_SCIKIT_LEARN_LOSSES = {"classification": ("log_loss",), "regression": ("poisson", "squared_error")}


def fit_nbmlp(job: Job, X: np.ndarray, y: np.ndarray) -> list[float]:
    """Fit nbmlp's estimator, which takes its thread limit from the environment."""
    parts = job.parts | {"device": job.device, "precision": job.precision}
    return _fit_estimator("nbmlp", job, parts, X, y)


def fit_scikit_learn(job: Job, X: np.ndarray, y: np.ndarray) -> list[float]:
    """Fit scikit-learn's estimator on the CPU, with its default for each part that it lacks."""
    missing = missing_from_scikit_learn(job)
    parts = {name: value for name, value in job.parts.items() if name not in missing}
    if job.task == "classification":
        parts.pop("loss", None)  # Its classifier has one loss, and no parameter for it.
    return _fit_estimator("sklearn.neural_network", job, parts, X, y)


def missing_from_scikit_learn(job: Job) -> dict[str, object]:
    """Return those of the job's parts that scikit-learn does not have."""
    offered = {"activation": SCIKIT_LEARN_ACTIVATIONS, "loss": _SCIKIT_LEARN_LOSSES[job.task]}
    return {name: value for name, value in job.parts.items() if value not in offered.get(name, ())}


def training_params(job: Job) -> dict[str, Any]:
    """Return the parameters with which either library's estimator does the job."""
    return {
        "hidden_layer_sizes": job.shape.layers[1:-1],
        "batch_size": job.shape.batch_size,
        "max_iter": job.shape.epochs,
        "n_iter_no_change": job.shape.epochs,
        "learning_rate_init": LEARNING_RATE,
        "alpha": ALPHA,
        "random_state": SEED,
    }


def _fit_estimator(
    module: str, job: Job, parts: dict[str, object], X: np.ndarray, y: np.ndarray
) -> list[float]:
    from sklearn.exceptions import ConvergenceWarning

    name = "MLPClassifier" if job.task == "classification" else "MLPRegressor"
    model = getattr(importlib.import_module(module), name)(**training_params(job), **parts)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return model.fit(X, y).loss_curve_
