"""From an estimator's parameters to the design of its network, refusing what cannot work."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbmlp import registry
from nbmlp.estimators.optimizing import is_full_batch
from nbmlp.network.bound import Bound, is_random, n_extra_columns, refuse_conflicts
from nbmlp.network.layers import Design
from nbmlp.network.objective import ALPHA
from nbmlp.network.parts import Activation, Loss, Part, Regularizer
from nbmlp.network.settings import is_finite_number, signature
from nbmlp.sklearn_private import InvalidParameterError

# The parameters that tracing depends on. Some are shorthands for a regularizer.
_SHORTHANDS = {"dropout": "dropout", "max_grad_norm": "gradient_clipping"}
_TRACED = (
    "activation",
    "loss",
    "alpha",
    "regularizers",
    "normalization",
    "skip_connections",
    "connectivity",
)

Source = dict[str, Any]


def read_source(estimator: Any, is_sparse: bool) -> Source:
    """Copy all that the network's design depends on."""
    source = {name: snapshot(getattr(estimator, name)) for name in (*_TRACED, *_SHORTHANDS)}
    solver = estimator.solver if is_full_batch(estimator.solver) else None
    if estimator.input_scale_rate:  # saved models that lack this entry need no tracing again
        source["input_scale_rate"] = float(estimator.input_scale_rate)
    if estimator.frozen_layers is not None and len(estimator.frozen_layers):
        source["frozen_layers"] = list(estimator.frozen_layers)
    if estimator.missing_targets == "ignore":
        source["ignores_missing"] = True
    if getattr(estimator, "soft_labels", False):
        source["soft_labels"] = True
    return source | {"full_batch_solver": solver, "is_sparse": is_sparse}


def snapshot(value: Any) -> Any:
    """Copy the containers in a parameter, which users may edit in place."""
    if isinstance(value, Mapping):
        return {key: snapshot(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(snapshot, value))
    return value.copy() if isinstance(value, np.ndarray) else value


def is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def bind_activations(source: Source, n_hidden: int) -> list[Bound[Activation]]:
    """Find each hidden layer's activation. With no such layer, one still chooses the weights."""
    given = source["activation"]
    if not is_list(given):
        activation = registry.bind(Activation, given)
        if not n_hidden:
            _refuse_idle_settings(activation, registry.as_part(Activation, given).settings)
        return [activation] * max(n_hidden, 1)
    _check_length("activation", given, n_hidden, "hidden layer")
    return [registry.bind(Activation, item) for item in (given if n_hidden else ["identity"])]


def _refuse_idle_settings(activation: Bound[Activation], settings: Mapping[str, Any]) -> None:
    """With no hidden layer, only an activation's `init` is called."""
    used = signature(activation.part.init).defaults if activation.part.init else {}
    if idle := [name for name in settings if name not in used]:
        raise InvalidParameterError(
            f"The setting {idle[0]!r} of the {activation.label} needs a hidden layer, but "
            "hidden_layer_sizes is empty."
        )


def bind_design(source: Source, task: str, n_hidden: int) -> Design:
    """Look up and check the parts, for classification or regression."""
    loss = registry.bind(Loss, source["loss"])
    if loss.part.task not in (None, task):
        raise InvalidParameterError(f"The {loss.label} is for {loss.part.task}, not for {task}.")
    if task == "classification" and n_extra_columns(loss):
        raise InvalidParameterError(
            f"The {loss.label} takes further columns of y, which only a regressor's loss may."
        )
    for name in ("normalization", "skip_connections"):
        if source[name] and not n_hidden:
            raise InvalidParameterError(
                f"{name} needs a hidden layer, but hidden_layer_sizes is empty."
            )
    if source["normalization"] == "batch" and source["full_batch_solver"]:
        raise InvalidParameterError(_needs_batches("normalization='batch'", source))
    design = Design(
        activations=bind_activations(source, n_hidden)[:n_hidden],
        loss=loss,
        regularizers=_bind_regularizers(source, n_hidden),
        normalization=source["normalization"],
        skip_connections=bool(source["skip_connections"]),
        connectivity=_masks(source["connectivity"], n_hidden + 1),
        input_scale_rate=source.get("input_scale_rate", 0.0),
        frozen=_frozen(source.get("frozen_layers", []), n_hidden + 1),
        ignores_missing=source.get("ignores_missing", False),
        has_soft_labels=source.get("soft_labels", False),
    )
    shared = {r.name for r in design.regularizers} | regularizer_names(source["regularizers"])
    shared |= {"normalization"} if design.normalization else set()
    for layer, activation in enumerate(design.activations):
        if source["full_batch_solver"] and is_random(activation):
            what = f"The {activation.label} draws random numbers, so it"
            raise InvalidParameterError(_needs_batches(what, source))
        mask = design.connectivity[layer] if design.connectivity else None
        is_full = mask is None or mask.all()
        refuse_conflicts(activation, shared if is_full else shared | {"connectivity"})
    return design


def regularizer_names(regularizers: Mapping[Any, Any] | None) -> set[str]:
    """Name what `regularizers` holds. An object may be under a key of the user's choice."""
    items = (regularizers or {}).items()
    return {registry.name_of(value if isinstance(value, Part) else key) for key, value in items}


def _bind_regularizers(source: Source, n_hidden: int) -> list[Bound[Regularizer]]:
    given = [(ALPHA, "l2", source["alpha"])]
    for key, value in (source["regularizers"] or {}).items():
        given.append((registry.name_of(key), key, value))
    for parameter, name in _SHORTHANDS.items():
        value = source[parameter]
        if is_list(value) and all(is_finite_number(item) and item == 0 for item in value):
            _check_length(parameter, value, n_hidden, "hidden layer")
        elif is_list(value) or value:
            if any(key == name for _, key, _ in given):
                raise InvalidParameterError(
                    f"Give either `{parameter}` or regularizers[{name!r}], not both."
                )
            given.append((parameter, name, value))
    bound = [
        Bound(name, registry.resolve(Regularizer, registry.regularizer_from(key, value)))
        for name, key, value in given
    ]
    for regularizer in bound:
        _check_regularizer(regularizer, source, n_hidden)
    return sorted(bound, key=lambda regularizer: regularizer.part.order)


def _check_regularizer(regularizer: Bound[Regularizer], source: Source, n_hidden: int) -> None:
    part, label = regularizer.part, f"The {regularizer.label}"
    methods = [name for name in part.METHODS if part.method(name)]
    if source["full_batch_solver"] and methods != ["penalty"]:
        raise InvalidParameterError(_needs_batches(label, source))
    if source["is_sparse"] and not part.takes_sparse:
        raise InvalidParameterError(f"{label} cannot be used with sparse X. Make X dense.")
    if methods == ["perturb_hidden"] and not n_hidden:
        raise InvalidParameterError(
            f"{label} needs a hidden layer, but hidden_layer_sizes is empty."
        )
    for name, values in regularizer.per_layer.items():
        _check_length(f"The {name} of the {regularizer.label}", values, n_hidden, "hidden layer")


def _needs_batches(what: str, source: Source) -> str:
    return (
        f"{what} cannot be used with solver={source['full_batch_solver']!r}, which needs one fixed "
        "objective. Use an optimizer, such as solver='adam' or 'sgd'."
    )


def _check_length(what: str, values: Any, length: int, each: str) -> None:
    if len(values) != length:
        raise InvalidParameterError(
            f"{what} has {len(values)} entries, but hidden_layer_sizes calls for {length}: "
            f"one for each {each}."
        )


def _frozen(given: list[Any], n_layers: int) -> list[int]:
    for layer in given:
        is_number = isinstance(layer, Integral) and not isinstance(layer, bool)
        if not (is_number and -n_layers <= int(layer) < n_layers):
            raise InvalidParameterError(
                f"frozen_layers holds {layer!r}, but the layers are numbered from 0 to "
                f"{n_layers - 1}, which is the output layer and is also -1."
            )
    frozen = sorted({int(layer) % n_layers for layer in given})
    if len(frozen) == n_layers:
        raise InvalidParameterError(f"frozen_layers={given} leaves no layer to train.")
    return frozen


def _masks(connectivity: Any, n_layers: int) -> list[NDArray[np.bool_] | None]:
    if connectivity is None:
        return []
    _check_length("connectivity", connectivity, n_layers, "weight matrix, or None for a full one")
    masks = [None if mask is None else np.asarray(mask) for mask in connectivity]
    for layer, mask in enumerate(masks):
        if mask is not None and not (mask.dtype.kind in "biuf" and np.isin(mask, (0, 1)).all()):
            raise InvalidParameterError(f"connectivity[{layer}] must be a dense array of booleans.")
    return [None if mask is None else mask.astype(bool) for mask in masks]


def _named_parts(source: Source) -> list[tuple[type[Part], Any]]:
    """List each activation, loss and regularizer as it was given, after its kind."""
    activations = source["activation"] if is_list(source["activation"]) else [source["activation"]]
    parts: list[tuple[type[Part], Any]] = [(Activation, item) for item in activations]
    parts.append((Loss, source["loss"]))
    for key, value in (source["regularizers"] or {}).items():
        parts.append((Regularizer, value if isinstance(value, Part) else key))
    return parts


def can_be_traced(source: Source) -> bool:
    """Tell whether every plugin that a source names is installed."""
    return all(registry.is_available(*part) for part in _named_parts(source))


def can_change_unseen(source: Source) -> bool:
    """Tell whether some part is the user's own object, and the network can be traced again.

    Such an object may have been edited since it was traced, though the parameter is the same.
    """
    functions = [registry.as_part(*part).function for part in _named_parts(source)]
    return not all(isinstance(function, str) for function in functions) and can_be_traced(source)
