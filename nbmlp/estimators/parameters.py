"""The estimators' parameters: their ranges, the parts that they name, and nested access."""

import dataclasses
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from nbmlp import registry
from nbmlp.backends.placement import PRECISIONS, Placement
from nbmlp.network.bound import Bound
from nbmlp.network.objective import ALPHA
from nbmlp.network.parts import Activation, Loss, Part, Regularizer
from nbmlp.network.settings import suggest
from nbmlp.sklearn_private import Interval, InvalidParameterError, Options, StrOptions
from nbmlp.training import options

_COUNT = Interval(Integral, 1, None, closed="left")
_NON_NEGATIVE = Interval(Real, 0, None, closed="left")
_POSITIVE = Interval(Real, 0, None, closed="neither")
_FRACTION = Interval(Real, 0, 1, closed="left")

CONSTRAINTS: dict[str, list[Any]] = {
    "hidden_layer_sizes": ["array-like", _COUNT],
    "activation": [str, callable, Activation],
    "loss": [str, callable, Loss],
    "solver": [StrOptions({"adam", "lbfgs", "sgd"})],
    "alpha": [_NON_NEGATIVE],
    "batch_size": [StrOptions({"auto"}), _COUNT],
    "learning_rate": [StrOptions({"adaptive", "constant", "invscaling"})],
    "learning_rate_init": [_POSITIVE],
    "power_t": [_NON_NEGATIVE],
    "max_iter": [_COUNT],
    "shuffle": ["boolean"],
    "random_state": ["random_state"],
    "tol": [_NON_NEGATIVE],
    "verbose": ["verbose"],
    "warm_start": ["boolean"],
    "momentum": [Interval(Real, 0, 1, closed="both")],
    "nesterovs_momentum": ["boolean"],
    "early_stopping": ["boolean"],
    "validation_fraction": [_FRACTION],
    "beta_1": [_FRACTION],
    "beta_2": [_FRACTION],
    "epsilon": [_POSITIVE],
    "n_iter_no_change": [_COUNT, Options(Real, {np.inf})],
    "max_fun": [_COUNT],
    "dropout": [_FRACTION],
    "regularizers": [Mapping, None],
    "dtype": [str, type, np.dtype],
    "device": [str],
    "precision": [StrOptions(set(PRECISIONS))],
    "n_jobs": [_COUNT, Interval(Integral, None, -1, closed="right"), None],
}

PART_PARAMETERS = "activation", "loss", "alpha", "dropout", "regularizers"
_KINDS: dict[str, type[Part]] = {"activation": Activation, "loss": Loss}


def placement(estimator: Any) -> Placement:
    return Placement.parse(estimator.device, estimator.precision, estimator.n_jobs)


def training_options(estimator: Any) -> options.Options:
    """Read the parameters that steer training, as Python numbers, since NumPy's wrap around."""
    given = vars(estimator) | {"placement": placement(estimator)}
    if given["placement"].gpu is None and given["precision"] != "full":
        raise InvalidParameterError(
            f"precision={given['precision']!r} needs device='cuda'. On the CPU, leave it 'full'."
        )
    given = {field.name: given[field.name] for field in dataclasses.fields(options.Options)}
    plain = {name: value.item() for name, value in given.items() if isinstance(value, np.generic)}
    return options.Options(**given | plain)


def hidden_widths(hidden_layer_sizes: Any) -> list[int]:
    """Read `hidden_layer_sizes`."""
    sizes = (
        list(hidden_layer_sizes)
        if isinstance(hidden_layer_sizes, Iterable)
        else [hidden_layer_sizes]
    )
    if not all(isinstance(size, Integral) and int(size) > 0 for size in sizes):
        raise InvalidParameterError(f"hidden_layer_sizes must be > 0 and whole, got {sizes}.")
    return [int(size) for size in sizes]


def explicit_dtype(dtype: Any) -> np.dtype[Any] | None:
    """Read `dtype`. None stands for "auto"."""
    if isinstance(dtype, str) and dtype == "auto":
        return None
    for allowed in map(np.dtype, (np.float32, np.float64)):
        if dtype == allowed.name if isinstance(dtype, str) else dtype == allowed:
            return allowed
    raise InvalidParameterError(f"dtype must be 'auto', 'float32' or 'float64', got {dtype!r}.")


class Parts(NamedTuple):
    """The parts that an estimator's parameters name."""

    activation: Bound[Activation]
    loss: Bound[Loss]
    regularizers: list[Bound[Regularizer]]


def bind_parts(given: Mapping[str, Any], task: str) -> Parts:
    """Look up and check the values of `PART_PARAMETERS`, for classification or regression.

    ``given["lbfgs"]`` tells whether that is the solver.
    """
    activation, loss = (
        registry.bind(Activation, given["activation"]),
        registry.bind(Loss, given["loss"]),
    )
    if loss.part.task not in (None, task):
        raise InvalidParameterError(f"The {loss.label} is for {loss.part.task}, not for {task}.")
    regularizers = dict(given["regularizers"] or {})
    if given["dropout"]:
        if "dropout" in regularizers:
            raise InvalidParameterError(
                "Give either `dropout` or regularizers['dropout'], not both."
            )
        regularizers = {"dropout": given["dropout"]} | regularizers

    def bind(name: str, key: Any, value: Any) -> Bound[Regularizer]:
        return Bound(name, registry.resolve(Regularizer, registry.regularizer_from(key, value)))

    named = [bind(registry.name_of(key), key, value) for key, value in regularizers.items()]
    for regularizer in named:
        if given["lbfgs"] and any(map(regularizer.part.method, Regularizer.METHODS[1:])):
            raise InvalidParameterError(
                f"The {regularizer.label} cannot be used with solver='lbfgs', which needs a "
                "fixed objective and so takes only penalties. Use solver='adam' or 'sgd'."
            )
    return Parts(activation, loss, [bind(ALPHA, "l2", given["alpha"]), *named])


def can_change_unseen(given: Mapping[str, Any]) -> bool:
    """Tell whether some part is the user's own object, and every named one is still installed.

    Such an object may have been edited since it was traced, though the parameter is the same.
    """
    parts: list[tuple[type[Part], Any]] = [(kind, given[name]) for name, kind in _KINDS.items()]
    for key, value in (given["regularizers"] or {}).items():
        parts.append((Regularizer, value if isinstance(value, Part) else key))
    is_own = any(not isinstance(registry.as_part(*part).function, str) for part in parts)
    return is_own and all(registry.is_available(*part) for part in parts)


def nested_regularizer_params(regularizers: Any) -> dict[str, Any]:
    """List what ``regularizers__...`` currently reaches."""
    params = {}
    for key, value in regularizers.items() if isinstance(regularizers, Mapping) else ():
        params[prefix := f"regularizers__{registry.name_of(key)}"] = value
        settings = value.attributes() | dict(value.settings) if isinstance(value, Part) else value
        if isinstance(settings, Mapping):
            params |= {f"{prefix}__{name}": setting for name, setting in settings.items()}
    return params


def with_nested(parameter: str, current: Any, path: str, value: Any) -> Any:
    """Return what `parameter` becomes when ``parameter__path`` is set, leaving `current` alone."""
    if parameter in _KINDS:
        return registry.as_part(_KINDS[parameter], current).replace(**{path: value})
    if parameter != "regularizers":
        choices = suggest(parameter, [*_KINDS, "regularizers"])
        raise ValueError(f"Invalid parameter '{parameter}__{path}': it has no settings. {choices}")
    regularizers, (name, _, setting) = dict(current or {}), path.partition("__")
    key = next((key for key in regularizers if registry.name_of(key) == name), name)
    old = regularizers.get(key, {})
    if setting:
        part = registry.regularizer_from(key, old)
    elif isinstance(value, Mapping | Part) or not (old and isinstance(old, Mapping | Part)):
        return regularizers | {key: value}
    else:  # a new main setting keeps the others
        part = registry.regularizer_from(key, old)
        setting = registry.main_setting(part)
    new = part.replace(**{setting: value})
    return regularizers | {key: new if isinstance(old, Part) else dict(new.settings)}
