"""An activation of each kind that is more than a formula of one number."""

import numpy as np

from nbmlp import Learnable

NUMERATOR, DENOMINATOR = Learnable([0.0, 1.0, 0.5], per="layer"), Learnable([0.1, 0.2])


def rrelu(z, rng, *, lower=1 / 8, upper=1 / 3):
    return np.where(z > 0, z, z * rng.uniform(lower, upper, size=z.shape))


def crelu(z):
    return np.hstack([np.maximum(z, 0), np.maximum(-z, 0)])


def rational(z, *, numerator=NUMERATOR, denominator=DENOMINATOR):
    first, second = denominator
    above = sum(numerator[k] * z**k for k in range(len(numerator)))
    return above / (1 + (first * z + second * z**2) ** 2)


def everything(z, *, rng, denominator=DENOMINATOR):
    """Draws, widens, and learns a vector."""
    smooth = z / (1 + sum((c * z) ** 2 for c in denominator))
    return np.hstack([np.tanh(z) * rng.uniform(0.5, 1.5, size=z.shape), smooth])


def everything_in_prediction(z, *, denominator=DENOMINATOR):
    return np.hstack([np.tanh(z), z / (1 + sum((c * z) ** 2 for c in denominator))])
