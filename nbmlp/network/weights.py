"""Between a network's weights and the lists in which users read and edit them."""

import contextlib
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nbmlp.graph.nodes import SCALAR
from nbmlp.network.description import Network
from nbmlp.network.initialization import initial_settings
from nbmlp.network.parameters import COEF, INTERCEPT, Parameter, Weights, by_array, entry_name

_ATTRIBUTES = {COEF: "coefs_", INTERCEPT: "intercepts_"}
_LEARNED = "learned_params_"  # the attribute that holds every other group
_AT_ONCE = 2**18  # elements


def held_shape(network: Network, parameter: Parameter) -> tuple[int, ...]:
    """Give the shape in which users hold a parameter."""
    return network.shape_of(parameter)[parameter.role != "matrix" :]


def stacked_shape(network: Network, entries: Sequence[Parameter]) -> tuple[int, ...]:
    """Give the shape of an array from `by_array`. A vector's entries are its first axis."""
    first = entries[0]
    if first.entry is None:
        return held_shape(network, first)
    return (len(entries),) if first.shape == SCALAR else (len(entries), *held_shape(network, first))


def _label(group: str) -> str:
    return _ATTRIBUTES.get(group, f"{_LEARNED}[{group!r}]")


def _refusal(network: Network, parameter: Parameter, problem: str) -> ValueError:
    """Name the array that holds a parameter, and say what is wrong with it."""
    layers = [entries[0].layer for entries in by_array(network.groups[parameter.group])]
    return ValueError(f"{_label(parameter.group)}[{layers.index(parameter.layer)}] {problem}.")


def to_attributes(network: Network, weights: Weights) -> dict[str, Any]:
    """Make ``coefs_``, ``intercepts_`` and ``learned_params_``."""
    arrays = [weights[p.name] if p.role == "matrix" else weights[p.name][0] for p in network.listed]
    return grouped(network, arrays)


def grouped(network: Network, arrays: list[Any]) -> dict[str, Any]:
    """Undo `listed_weights`."""
    lists, start = {}, 0
    for group, members in network.groups.items():
        lists[group] = arrays[start : (start := start + len(members))]
        if network.has_vectors:
            lists[group] = _stacked(network, members, lists[group])
    return {"coefs_": lists.pop(COEF), "intercepts_": lists.pop(INTERCEPT), _LEARNED: lists}


def _stacked(network: Network, members: list[Parameter], arrays: list[Any]) -> list[Any]:
    """Join the entries of each vector among a group's arrays."""
    stacked, remaining = [], iter(arrays)
    for entries in by_array(members):
        own = list(itertools.islice(remaining, len(entries)))
        if entries[0].entry is None:
            stacked += own
        else:
            stacked.append(np.concatenate(own).reshape(stacked_shape(network, entries)))
    return stacked


def _unstacked(network: Network, entries: list[Parameter], given: Any) -> list[Any]:
    """Split a vector into a view for each entry."""
    if entries[0].entry is None:
        return [given]
    array, shape = np.asarray(given), stacked_shape(network, entries)
    if array.shape != shape:
        problem = f"has shape {array.shape}, but the network needs {shape}"
        raise _refusal(network, entries[0], problem)
    return list(array.reshape(len(entries), -1))


def listed_weights(network: Network, attributes: Mapping[str, Any]) -> list[Any]:
    """Take what those attributes hold for each of the network's `listed` parameters, unchecked."""
    try:  # the usual network, quickly
        found = [*attributes["coefs_"], *attributes["intercepts_"]]
        if len(found) == len(network.parameters):
            return found
        if not network.has_vectors:
            for group in network.groups:
                if group not in _ATTRIBUTES:
                    found.extend(attributes[_LEARNED][group])
            if len(found) == len(network.parameters):
                return found
    except (LookupError, TypeError):
        pass
    found = []
    for group, members in network.groups.items():
        if not network.has_vectors:
            found.extend(_members(attributes, group, len(members)))
            continue
        arrays = by_array(members)
        for entries, given in zip(arrays, _members(attributes, group, len(arrays)), strict=True):
            found += _unstacked(network, entries, given)
    return found


def _members(attributes: Mapping[str, Any], group: str, n_members: int) -> Any:
    with contextlib.suppress(LookupError, TypeError):
        arrays = (
            attributes[_ATTRIBUTES[group]] if group in _ATTRIBUTES else attributes[_LEARNED][group]
        )
        if len(arrays) == n_members:
            return arrays
    raise ValueError(f"{_label(group)} must be a list of {n_members} arrays, one for each layer.")


def checked_weights(
    network: Network, arrays: Sequence[Any], dtype: Any, allows_nan: bool = False
) -> Weights:
    """Check each of the `listed_weights`, since users may have replaced it, and make it 2-D."""
    weights = {}
    for parameter, given in zip(network.listed, arrays, strict=True):
        array, shape, problem = np.asarray(given), held_shape(network, parameter), ""
        if array.dtype.kind not in "biuf":
            problem = f"must hold real numbers, not values of type {array.dtype}"
        elif array.shape != shape:
            problem = f"has shape {array.shape}, but the network needs {shape}"
        elif array.dtype != dtype:
            with np.errstate(over="ignore"):
                array = array.astype(dtype)
        if not (problem or allows_nan or is_finite(array)):
            problem = f"contains NaN, infinity or a value too large for {array.dtype}"
        if problem:
            raise _refusal(network, parameter, problem)
        weights[parameter.name] = array if array.ndim == 2 else array[None]
    return weights


def is_finite(array: Any) -> bool:
    """Do ``np.isfinite(array).all()``, with no large mask, and in less time."""
    if array.size > _AT_ONCE and len(array) > 1:
        n_pieces = min(len(array), -(-array.size // _AT_ONCE) * 2)
        return all(map(is_finite, np.array_split(array, n_pieces)))
    return bool(np.count_nonzero(np.isfinite(array)) == array.size)


def read_weights(network: Network, attributes: Mapping[str, Any], dtype: Any) -> Weights:
    """Undo `to_attributes`."""
    return checked_weights(network, listed_weights(network, attributes), dtype)


def with_assigned(
    network: Network, drawn: Weights, attributes: Mapping[str, Any], dtype: Any
) -> Weights:
    """Replace starting values by any that a user assigned to an estimator before its first fit.

    None in place of an array keeps the starting value.
    """
    own = to_attributes(network, drawn)
    assigned = {name: attributes[name] for name in own if name in attributes}
    if not assigned:
        return drawn
    forgotten = {p.group for p in network.frozen} - _ATTRIBUTES.keys()
    if forgotten and _LEARNED not in assigned:
        raise ValueError(
            f"The frozen layers also have {', '.join(sorted(forgotten))}. Assign {_LEARNED} with "
            "their weights."
        )
    pairs = zip(listed_weights(network, own | assigned), listed_weights(network, own), strict=True)
    return checked_weights(network, [start if x is None else x for x, start in pairs], dtype)


def carry_over(network: Network, weights: Weights) -> Weights:
    """Keep the weights for a network whose parts have changed. New settings start afresh."""
    is_resized = any(_is_resized(entries, weights) for entries in by_array(network.parameters))
    weights = initial_settings(network) | weights
    is_alike = (np.shape(weights.get(p.name, 0)) == network.shape_of(p) for p in network.parameters)
    if is_resized or not all(is_alike):
        raise ValueError(
            "The new activation, loss or connections need weights of other shapes than the "
            "fitted ones. Call fit with warm_start=False."
        )
    return {parameter.name: weights[parameter.name] for parameter in network.parameters}


def _is_resized(entries: list[Parameter], weights: Weights) -> bool:
    """Tell whether `weights` has this array with fewer entries, or with more."""
    first, last = entries[0].name, entries[-1].name
    return first in weights and (last not in weights or entry_name(first, len(entries)) in weights)
