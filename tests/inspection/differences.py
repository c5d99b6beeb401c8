"""Central differences, and editing a model's weights through its public attributes."""

import copy

import numpy as np

from nbmlp import inspection


def slope(function, point, direction, step=1e-6):
    return (function(point + step * direction) - function(point - step * direction)) / (2 * step)


def noise(shape, seed=2):
    return np.random.default_rng(seed).normal(size=shape)


def with_weights(model, vector):
    model = copy.deepcopy(model)
    lists = {"coef": model.coefs_, "intercept": model.intercepts_} | model.learned_params_
    for name, value in inspection.split_weights(model, vector).items():
        group, _, layer = name.rpartition("/")
        lists[group][int(layer)] = value
    return model


def outputs(model, X):
    """Return what ``output="prediction"`` differentiates."""
    if not hasattr(model, "classes_"):
        return model.predict(X).reshape(len(X), -1)
    probabilities = model.predict_proba(X)
    return probabilities[:, 1:] if probabilities.shape[1] == 2 else probabilities
