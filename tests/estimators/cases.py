"""Small seeded problems, and ways to compare the models that are fitted to them."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nbmlp
from nbmlp.estimators.model import copy_with

N_SAMPLES, N_FEATURES = 130, 6
CLASSIFICATION = "binary", "multiclass", "multilabel"
KINDS = *CLASSIFICATION, "regression", "multioutput", "poisson"
SOLVERS = "adam", "sgd", "lbfgs"
COPIES = {"pickle": lambda model: pickle.loads(pickle.dumps(model)), "deepcopy": copy.deepcopy}

# Most tests train for a few epochs only. Every other warning stays an error.
few_epochs = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def problem(kind="multiclass", n_samples=N_SAMPLES, n_features=N_FEATURES):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_samples, n_features))
    signal = X[:, :3] + 0.3 * rng.normal(size=(n_samples, 3))
    targets = {
        "binary": np.where(signal[:, 0] > 0, "yes", "no"),
        "multiclass": 10 * signal.argmax(axis=1) - 5,
        "multilabel": (signal > 0).astype(int),
        "regression": signal[:, 0],
        "multioutput": signal,
        "poisson": rng.poisson(np.exp(signal[:, 0] / 2)),
    }
    return X, targets[kind]


def some_weights(n_samples=N_SAMPLES):
    return np.random.default_rng(1).choice([0, 0.5, 1, 3], n_samples)


def make(kind="multiclass", library=nbmlp, **params):
    """Make an estimator of nbmlp's or scikit-learn's, whose last batch is short."""
    defaults = {
        "hidden_layer_sizes": (7,),
        "batch_size": 32,
        "learning_rate_init": 0.01,
        "max_iter": 10,
        "random_state": 0,
    }
    if kind == "poisson":
        defaults["loss"] = "poisson"
    estimator = library.MLPClassifier if kind in CLASSIFICATION else library.MLPRegressor
    return estimator(**defaults | params)


def fitted(kind="multiclass", **params):
    return make(kind, **params).fit(*problem(kind))


def reopened(model):
    """Make a shallow copy whose next `partial_fit` finds no open session."""
    if not hasattr(model, "_model"):
        return copy_with(model)
    return copy_with(model, _model=model._model._replace(session=None))


def flat_weights(model):
    return np.concatenate(model.coefs_ + model.intercepts_, axis=None)


def assert_same_weights(model, other):
    assert_array_equal(flat_weights(model), flat_weights(other))


def public_attributes(model):
    return {k: v for k, v in vars(model).items() if k.endswith("_") and not k.startswith("_")}
