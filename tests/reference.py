"""An MLP's objective and gradient in plain NumPy, with derivatives written out."""

import numpy as np


def logistic(z):
    return 1 / (1 + np.exp(-z))


# Each activation and its slope.
ACTIVATIONS = {
    "identity": (lambda z: z, np.ones_like),
    "relu": (lambda z: np.maximum(z, 0), lambda z: 1.0 * (z > 0)),
    "tanh": (np.tanh, lambda z: np.cosh(z) ** -2),
    "logistic": (logistic, lambda z: logistic(z) * logistic(-z)),
    "cos": (np.cos, lambda z: -np.sin(z)),
    # Infinite at 0, which is what padding holds.
    "log_square": (lambda z: np.log(z**2), lambda z: 2 / z),
}


def multiclass(y, z):
    p = np.exp(z) / np.exp(z).sum(axis=1, keepdims=True)
    return -y * np.log(p), p - y


def multilabel(y, z):
    return -y * np.log(logistic(z)) - (1 - y) * np.log(logistic(-z)), logistic(z) - y


def squared_error(y, z):
    return (z - y) ** 2 / 2, z - y


def poisson(y, z):
    return y * (np.log(np.where(y > 0, y, 1)) - z) - y + np.exp(z), np.exp(z) - y


def objective(coefs, intercepts, X, y, sample_weight, *, activation, loss, alpha):
    """Return one batch's objective, and its gradients for the `coefs` and then the `intercepts`.

    `loss` gives the loss of each element of the raw output, and the slope there.
    """
    function, slope = ACTIVATIONS[activation]
    inputs, raw = [X], [X @ coefs[0] + intercepts[0]]
    for W, b in zip(coefs[1:], intercepts[1:], strict=True):
        inputs.append(function(raw[-1]))
        raw.append(inputs[-1] @ W + b)

    total = sample_weight.sum()
    losses, delta = (part * sample_weight[:, None] / total for part in loss(y, raw[-1]))
    value = losses.sum() + alpha / (2 * total) * sum(np.sum(W**2) for W in coefs)
    of_coefs, of_intercepts = [], []
    for i in reversed(range(len(coefs))):
        of_coefs.insert(0, inputs[i].T @ delta + alpha / total * coefs[i])
        of_intercepts.insert(0, delta.sum(axis=0))
        if i:
            delta = delta @ coefs[i].T * slope(raw[i - 1])
    return value, of_coefs + of_intercepts
