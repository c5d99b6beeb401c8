"""Built-in activations. Those that PyTorch has follow its definitions and defaults."""

from typing import Any

import numpy as np
from numpy.random import RandomState
from scipy import special
from scipy.spatial.distance import cdist

from nbmlp.graph.operations import apply, stop_gradient
from nbmlp.hookspecs import hookimpl
from nbmlp.network.initialization import glorot_uniform
from nbmlp.network.parts import Activation
from nbmlp.network.settings import Learnable

_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772
_SLOPE, _WIDTH = Learnable(0.25), Learnable(1.0)
_RBF_CONFLICTS = {
    "weight_init": "its centres and widths start from the data, or from its own `init`",
    "normalization": "a standardised distance is no longer a distance",
    "connectivity": "a coordinate of a centre that is held at 0 still counts in the distance",
    "max_norm": "it would pull the centres away from the data",
}


def _maximum(a: Any, b: Any) -> Any:
    """`np.maximum`, but a tie's slope all goes to `b`, so that `a` need not be stored."""
    return apply("maximum", a, b)


def _minimum(a: Any, b: Any) -> Any:
    return apply("minimum", a, b)


def identity(z: Any) -> Any:
    return z


def relu(z: Any) -> Any:
    return _maximum(z, 0)


def leaky_relu(z: Any, *, negative_slope: float = 0.01) -> Any:
    return np.where(z > 0, z, negative_slope * z)


def prelu(z: Any, *, slope: Any = _SLOPE) -> Any:
    return np.where(z > 0, z, slope * z)


def maxout(*z: Any, pieces: int = 2) -> Any:
    best = z[0]
    for piece in z[1:]:
        best = _maximum(best, piece)
    return best


def softplus(z: Any, *, beta: float = 1.0) -> Any:
    return np.logaddexp(beta * z, 0) * (1 / beta)


def hard_tanh(z: Any, *, min_val: float = -1.0, max_val: float = 1.0) -> Any:
    return _minimum(_maximum(z, min_val), max_val)


def softmax(z: Any) -> Any:
    if z.shape[1] == 1:
        raise ValueError("softmax of one unit is always 1, so hidden_layer_sizes must be 2 or more")
    powers = np.exp(z - stop_gradient(np.max(z, axis=1, keepdims=True)))
    return powers * (1 / np.sum(powers, axis=1, keepdims=True))


def elu(z: Any, *, alpha: float = 1.0) -> Any:
    return np.where(z > 0, z, alpha * np.expm1(z))


def selu(z: Any) -> Any:
    return _SELU_SCALE * elu(z, alpha=_SELU_ALPHA)


def gelu(z: Any, *, approximate: str = "none") -> Any:
    if approximate == "tanh":
        return z * special.expit(2 * np.sqrt(2 / np.pi) * (z + 0.044715 * z**3))
    return 0.5 * z * special.erfc(z * -np.sqrt(0.5))


def silu(z: Any) -> Any:
    return z * special.expit(z)


def mish(z: Any) -> Any:
    """``z * tanh(softplus(z))``, with one exponential. From 20 the factor rounds to 1."""
    power = np.exp(_minimum(z, 20))
    grown = power * (power + 2)
    return z * (grown / (grown + 2))


def swiglu(gate: Any, value: Any) -> Any:
    return silu(gate) * value


def rbf(squared_distance: Any, *, sigma: Any = _WIDTH) -> Any:
    # Rounding can make a distance of zero slightly negative.
    return np.exp(-_maximum(squared_distance, 0) * (1 / (sigma**2 + 1e-12)))


def _squared_distance(x: Any, W: Any, b: Any) -> Any:
    """From each row to each column of W, its centre. The bias is not used."""
    # Measured from the centres' mean, or the three terms would cancel to rounding error far from 0.
    origin = stop_gradient(np.mean(W, axis=1, keepdims=True))
    centres = W - origin
    as_row = np.ones((1, 1)) @ origin.T  # a formula can transpose only in a product
    own = np.sum((x - as_row) ** 2, axis=1, keepdims=True)
    # This is (x - origin) @ centres, in a form that leaves a sparse x sparse.
    cross = x @ centres - np.sum(origin * centres, axis=0, keepdims=True)
    return own - 2 * cross + np.sum(centres**2, axis=0, keepdims=True)


def _centres(random_state: RandomState, fan_in: int, fan_out: int, *, inputs: Any) -> Any:
    """Start each centre on a sample, and as wide as its typical distance to the others."""
    if inputs is None:
        return glorot_uniform(random_state, fan_in, fan_out)
    centres = inputs[:fan_out]
    typical = np.sqrt(cdist(inputs[-256:], centres, "sqeuclidean").mean(axis=0))
    return centres.T, np.zeros(fan_out), {"sigma": np.where(typical > 0, typical, 1)}


def _logistic_init(random_state: RandomState, fan_in: int, fan_out: int) -> Any:
    return glorot_uniform(random_state, fan_in, fan_out, scale=2.0)


def _check_rbf(*, sigma: float) -> None:
    if sigma <= 0:
        raise ValueError(f"rbf needs a sigma above 0, not {sigma}.")


def _check_softplus(*, beta: float) -> None:
    if beta <= 0:
        raise ValueError(f"softplus needs a beta above 0, not {beta}.")


def _check_hard_tanh(*, min_val: float, max_val: float) -> None:
    if min_val >= max_val:
        raise ValueError(f"hard_tanh needs min_val < max_val, not {min_val} and {max_val}.")


def _check_gelu(*, approximate: str) -> None:
    if approximate not in ("none", "tanh"):
        raise ValueError(f"gelu's `approximate` must be 'none' or 'tanh', not {approximate!r}.")


@hookimpl
def nbmlp_activations() -> dict[str, Any]:
    logistic = Activation(special.expit, init=_logistic_init)
    return {
        "abs": np.absolute,
        "cos": np.cos,
        "elu": elu,
        "gelu": Activation(gelu, check=_check_gelu),
        "hard_tanh": Activation(hard_tanh, check=_check_hard_tanh),
        "identity": identity,
        "leaky_relu": leaky_relu,
        "logistic": logistic,
        "maxout": maxout,
        "mish": mish,
        "prelu": prelu,
        "rbf": Activation(
            rbf,
            combine=_squared_distance,
            init=_centres,
            check=_check_rbf,
            conflicts=_RBF_CONFLICTS,
            penalize=False,
        ),
        "relu": relu,
        "selu": selu,
        "sigmoid": logistic,
        "silu": silu,
        "softmax": softmax,
        "softplus": Activation(softplus, check=_check_softplus),
        "swiglu": swiglu,
        "tanh": np.tanh,
    }
