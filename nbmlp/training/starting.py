"""A network's starting weights."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray

from nbmlp.network.bound import Bound, refuse_conflicts
from nbmlp.network.description import Network
from nbmlp.network.initialization import (
    WEIGHT_INITS,
    Parameters,
    glorot_uniform,
    initial_settings,
    shape_of,
    without_absent,
)
from nbmlp.network.layers import PROJECTION
from nbmlp.network.parts import Activation
from nbmlp.network.settings import signature
from nbmlp.network.tracer import learned_name
from nbmlp.training.capacity import check_fits
from nbmlp.training.options import Data, Options
from nbmlp.training.prediction import predict
from nbmlp.training.selection import locate

_LEAST_SAMPLE = 256  # rows, for an initialiser that asks for its layer's inputs


def initial_weights(
    network: Network,
    activations: Sequence[Bound[Activation]],
    data: Data,
    options: Options,
    random_state: RandomState,
) -> Parameters:
    """Draw each layer in turn. The output layer follows the last of `activations`."""
    check_fits(network, data, options)
    values, n_hidden = initial_settings(network), len(network["widths"]) - 2
    default_init = functools.partial(glorot_uniform, dtype=data.y.dtype)
    for layer in range(n_hidden + 1):
        activation = activations[min(layer, len(activations) - 1)]
        shape = shape_of(network, f"coef/{layer}")
        init = activation.part.init or default_init
        context: dict[str, Any] = {"layer": layer, "is_output": layer == n_hidden, "inputs": None}
        if layer < n_hidden and "inputs" in signature(init).defaults:
            X, rows = locate(data.X, _sample(data, max(shape[1], _LEAST_SAMPLE), random_state))
            so_far = without_absent(values, network)
            context["inputs"] = predict(
                network, so_far, X, f"layer/{layer}", data.y.dtype, options.placement, rows
            )
        source = f"The `init` of the {activation.label}"
        W, b, *settings = activation.call(init, random_state, *shape, **context)
        W, b = _checked(W, shape, source), _checked(b, shape[1:], source)
        if (draw := options.weight_init) is not None:
            if layer < n_hidden:
                refuse_conflicts(activation, ["weight_init"])
            W = _checked(WEIGHT_INITS.get(draw, draw)(random_state, *shape), shape, "weight_init")
        values[f"coef/{layer}"] = W
        values[f"intercept/{layer}"] = (
            b if options.bias_init is None else np.full(b.shape, options.bias_init)
        )[None]
        for setting, start in settings[0].items() if settings else ():
            if setting in activation.part.settings and setting not in signature(init).defaults:
                continue  # a starting value was given, and `init` has not seen it
            if (name := learned_name(activation, setting, layer)) in values:  # or it is frozen
                values[name][...] = start if values[name].size > 1 else np.mean(start)
        if (name := f"{PROJECTION}/{layer}") in network["parameters"]:
            values[name] = glorot_uniform(random_state, *shape_of(network, name))[0]
    return values


def _sample(data: Data, n_rows: int, random_state: RandomState) -> NDArray[np.int64]:
    """Choose rows that have some weight, in random order and each once if there are enough."""
    pool = np.arange(len(data.y)) if data.sample_weight is None else data.sample_weight.nonzero()[0]
    return np.resize(random_state.permutation(pool), n_rows)


def _checked(values: Any, shape: tuple[int, ...], source: str) -> NDArray[Any]:
    try:
        array = np.asarray(values, np.float32 if getattr(values, "dtype", None) == "f4" else float)
    except (TypeError, ValueError):
        array = np.array(np.nan)
    if array.shape != shape or not np.isfinite(array).all():
        raise ValueError(f"{source} must give finite numbers of shape {shape}, not {values!r}.")
    return array
