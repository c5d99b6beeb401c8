"""Between the trainer's parameters and the attributes that users read and edit."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbmlp.network.description import Network
from nbmlp.network.initialization import Parameters, initial_settings, shape_of
from nbmlp.network.layers import PROJECTION

ATTRIBUTES = {"coef": "coefs_", "intercept": "intercepts_"}
_MATRICES = "coef", PROJECTION


def groups(network: Network) -> dict[str, list[str]]:
    """List the names of the parameters in each attribute, or entry of ``learned_params_``."""
    names: dict[str, list[str]] = defaultdict(list)
    for name in network["parameters"]:
        names[name.rpartition("/")[0]].append(name)
    return names


def attribute_shape(network: Network, name: str) -> tuple[int, ...]:
    return shape_of(network, name)[name.rpartition("/")[0] not in _MATRICES :]


def to_attributes(parameters: Parameters) -> dict[str, Any]:
    """Make ``coefs_``, ``intercepts_`` and ``learned_params_``."""
    lists: dict[str, list[NDArray[Any]]] = defaultdict(list)
    for name, value in sorted(parameters.items(), key=lambda item: int(item[0].rpartition("/")[2])):
        group = name.rpartition("/")[0]
        lists[group].append(value if group in _MATRICES else value[0])
    layers = {attribute: lists.pop(group) for group, attribute in ATTRIBUTES.items()}
    return layers | {"learned_params_": dict(lists)}


def from_attributes(attributes: Mapping[str, Any], network: Network, dtype: Any) -> Parameters:
    """Read those attributes back, checking every array, since users may have replaced it."""
    parameters, learned = {}, attributes.get("learned_params_")
    for group, members in groups(network).items():
        label = ATTRIBUTES.get(group, f"learned_params_[{group!r}]")
        if group in ATTRIBUTES:
            arrays = attributes.get(label)
        else:
            arrays = learned.get(group) if isinstance(learned, Mapping) else None
        if isinstance(arrays, np.ndarray) and arrays.ndim:
            arrays = list(arrays)
        if not isinstance(arrays, list | tuple) or len(arrays) != len(members):
            raise ValueError(
                f"{label} must be a list of {len(members)} arrays, one for each layer."
            )
        for i, (name, array) in enumerate(zip(members, arrays, strict=True)):
            array = _checked(array, attribute_shape(network, name), dtype, f"{label}[{i}]")
            parameters[name] = array.reshape(shape_of(network, name))
    return parameters


def with_assigned(
    values: Parameters, attributes: Mapping[str, Any], network: Network, dtype: Any
) -> Parameters:
    """Replace starting values by any that a user assigned to an estimator before its first fit."""
    drawn = to_attributes(values)
    assigned = {name: attributes[name] for name in drawn if name in attributes}
    return from_attributes(drawn | assigned, network, dtype) if assigned else values


def carry_over(values: Parameters, network: Network) -> Parameters:
    """Keep the weights for a network whose parts have changed. New settings start afresh."""
    values = initial_settings(network) | values
    for name in network["parameters"]:
        if name not in values or values[name].shape != shape_of(network, name):
            raise ValueError(
                "The new activation, loss or connections need weights of other shapes than the "
                "fitted ones. Call fit with warm_start=False."
            )
    return {name: values[name] for name in network["parameters"]}


def _checked(values: Any, shape: tuple[int, ...], dtype: Any, label: str) -> NDArray[Any]:
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{label} must hold real numbers, not values of type {array.dtype}.")
    if array.shape != shape:
        raise ValueError(f"{label} has shape {array.shape}, but the network needs {shape}.")
    if array.dtype != dtype:
        with np.errstate(over="ignore"):
            array = array.astype(dtype)
    if not np.isfinite(array).all():
        raise ValueError(f"{label} contains NaN, infinity or a value too large for {array.dtype}.")
    return array
