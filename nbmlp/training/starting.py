"""A network's starting weights."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray

from nbmlp.backends.placement import Placement
from nbmlp.network.bound import Bound, refuse_conflicts
from nbmlp.network.description import Network
from nbmlp.network.initialization import (
    WEIGHT_INITS,
    glorot_uniform,
    initial_settings,
    without_absent,
)
from nbmlp.network.parameters import COEF, INTERCEPT, PROJECTION, Weights, layer_input
from nbmlp.network.parts import Activation
from nbmlp.network.settings import is_learned_vector, signature
from nbmlp.network.tracer import learned_names
from nbmlp.network.weights import listed_weights, to_attributes
from nbmlp.training.capacity import check_fits
from nbmlp.training.device_input import rows_on_host
from nbmlp.training.options import Data, Options
from nbmlp.training.predictor import Predictor
from nbmlp.training.selection import Rows

_LEAST_SAMPLE = 256  # rows, for an initialiser that asks for its layer's inputs


def initial_weights(
    network: Network,
    activations: Sequence[Bound[Activation]],
    data: Data,
    options: Options,
    random_state: RandomState,
) -> Weights:
    """Draw each layer in turn. The output layer follows the last of `activations`."""
    check_fits(network, data, options)
    values, n_hidden = initial_settings(network), len(network.widths) - 2
    projections = {matrix.layer: matrix for matrix in network.groups.get(PROJECTION, ())}
    for matrix, bias in zip(network.groups[COEF], network.groups[INTERCEPT], strict=True):
        layer, shape = matrix.layer, network.shape_of(matrix)
        activation = activations[min(layer, len(activations) - 1)]
        context: dict[str, Any] = {"layer": layer, "is_output": layer == n_hidden, "inputs": None}
        if init := activation.part.init:
            if layer < n_hidden and "inputs" in signature(init).defaults:
                rows = _sample(data, max(shape[1], _LEAST_SAMPLE), random_state)
                context["inputs"] = _inputs(network, values, layer, data, rows, options.placement)
            W, b, *settings = activation.call(init, random_state, *shape, **context)
            source = f"The `init` of the {activation.label}"
            W, b = _checked(W, shape, source), _checked(b, shape[1:], source)
            for setting, start in settings[0].items() if settings else ():
                if setting in activation.part.settings and setting not in signature(init).defaults:
                    continue  # a starting value was given, and `init` has not seen it
                if setting in activation.learnable and layer < n_hidden:  # or it is frozen
                    _start_setting(values, activation, setting, layer, start)
        else:
            W, b = glorot_uniform(random_state, *shape, dtype=data.y.dtype)
        if (draw := options.weight_init) is not None:
            if layer < n_hidden:
                refuse_conflicts(activation, ["weight_init"])
            W = _checked(WEIGHT_INITS.get(draw, draw)(random_state, *shape), shape, "weight_init")
        b = b if options.bias_init is None else np.full(b.shape, options.bias_init)
        values[matrix.name], values[bias.name] = W, b[None]
        if projection := projections.get(layer):
            values[projection.name] = glorot_uniform(random_state, *network.shape_of(projection))[0]
    return values


def _start_setting(
    values: Weights, activation: Bound[Activation], setting: str, layer: int, start: Any
) -> None:
    """Fill a learnable setting with what `init` gave: for a vector, a number or a row per entry."""
    names = learned_names(activation, setting, layer)
    starts = np.atleast_1d(start) if is_learned_vector(activation.learnable[setting]) else [start]
    if len(starts) != len(names):
        raise ValueError(
            f"The `init` of the {activation.label} must give {len(names)} entries for "
            f"{setting!r}, not {len(starts)}."
        )
    for name, entry in zip(names, starts, strict=True):
        values[name][...] = entry if values[name].size > 1 else np.mean(entry)


def _inputs(
    network: Network, so_far: Weights, layer: int, data: Data, rows: Rows, placement: Placement
) -> NDArray[Any]:
    """Pass some rows through the layers that have been drawn."""
    undrawn = {p.name: np.zeros(network.shape_of(p)) for p in network.parameters}
    attributes = to_attributes(network, without_absent(undrawn | so_far, network))
    X, arrays = rows_on_host(data.X, rows, placement), listed_weights(network, attributes)
    return Predictor(network).run((layer_input(layer),), [X], arrays, data.y.dtype, placement)[0]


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
