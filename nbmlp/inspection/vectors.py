"""A model's weights as a flat vector, and such a vector as named arrays."""

import math
from typing import Any

from nbmlp.inspection.fitted import Fitted
from nbmlp.network.parameters import by_array
from nbmlp.network.weights import stacked_shape
from nbmlp.training.flat import Vector


def get_weights(model: Any) -> Vector:
    """Copy every trained value into one vector.

    It holds the weights, the biases and the learned settings, but not the running statistics of
    batch normalisation.

    Parameters
    ----------
    model : MLPClassifier or MLPRegressor
        A fitted estimator.

    Returns
    -------
    ndarray of shape (n_weights,)
        The values as float64, in the order of `split_weights`.
    """
    fitted = Fitted(model)
    return fitted.layout.pack(fitted.weights(float))


def split_weights(model: Any, vector: Any) -> dict[str, Vector]:
    """Split flat weights, a gradient or a direction into named arrays.

    Parameters
    ----------
    model : MLPClassifier or MLPRegressor
        A fitted estimator.
    vector : array-like of shape (n_weights,)
        A number for each weight.

    Returns
    -------
    dict
        ``"coef/i"`` and ``"intercept/i"``, shaped like ``coefs_[i]`` and ``intercepts_[i]``, and
        ``"name/i"`` for layer i of each trained entry of ``learned_params_``. They are in the
        vector's order, and are views of it if it is a float64 array.
    """
    fitted = Fitted(model)
    flat, arrays, start = fitted.vector(vector, "vector"), {}, 0
    for entries in by_array(fitted.layout.shapes):
        shape = stacked_shape(fitted.network, entries)
        stop = start + math.prod(shape)
        arrays[entries[0].name] = flat[start:stop].reshape(shape)
        start = stop
    return arrays
