"""The estimators' parameters: their ranges, the parts that they name, and nested access."""

import dataclasses
import inspect
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from threading import Event
from typing import Any

import numpy as np
from sklearn.metrics import get_scorer_names

from nbmlp import registry
from nbmlp.backends.placement import PRECISIONS, Placement
from nbmlp.estimators.design import is_list, regularizer_names
from nbmlp.estimators.optimizing import is_full_batch, solver_name
from nbmlp.network.initialization import WEIGHT_INITS
from nbmlp.network.parts import Activation, Loss, Optimizer, Part
from nbmlp.network.settings import suggest
from nbmlp.sklearn_private import Interval, InvalidParameterError, Options, RealNotInt, StrOptions
from nbmlp.training import options

COUNT = Interval(Integral, 1, None, closed="left")
_NON_NEGATIVE = Interval(Real, 0, None, closed="left")
_POSITIVE = Interval(Real, 0, None, closed="neither")
_FRACTION = Interval(Real, 0, 1, closed="left")
_DECAY = Interval(RealNotInt, 0, 1, closed="left")

CONSTRAINTS: dict[str, list[Any]] = {
    "hidden_layer_sizes": ["array-like", COUNT],
    "activation": [str, callable, Activation, list, tuple],
    "loss": [str, callable, Loss],
    "solver": [str, callable, Optimizer],
    "alpha": [_NON_NEGATIVE],
    "batch_size": [StrOptions({"auto"}), COUNT],
    "learning_rate": [StrOptions({"adaptive", "constant", "cosine", "invscaling"}), callable],
    "learning_rate_init": [_POSITIVE],
    "power_t": [_NON_NEGATIVE],
    "max_iter": [COUNT],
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
    "n_iter_no_change": [COUNT, Options(Real, {np.inf})],
    "max_fun": [COUNT],
    "max_time": [_POSITIVE, Options(Real, {np.inf}), None],
    "scoring": [StrOptions({"loss", "brier", *get_scorer_names()}), callable, None],
    "progress": ["boolean"],
    "dropout": [_FRACTION, list, tuple, np.ndarray],
    "weight_init": [StrOptions(set(WEIGHT_INITS)), callable, None],
    "bias_init": [Interval(Real, None, None, closed="neither"), None],
    "normalization": [StrOptions({"batch", "layer"}), None],
    "skip_connections": ["boolean"],
    "connectivity": [list, tuple, None],
    "input_scale_rate": [_NON_NEGATIVE],
    "frozen_layers": ["array-like", range, None],
    "missing_targets": [StrOptions({"error", "ignore"})],
    "replacement": ["boolean"],
    "average": ["boolean", Interval(Integral, 0, None, closed="left"), _DECAY],
    "warmup_steps": [Interval(Integral, 0, None, closed="left")],
    "max_grad_norm": [_POSITIVE, None],
    "regularizers": [Mapping, None],
    "dtype": [str, type, np.dtype],
    "device": [str],
    "precision": [StrOptions(set(PRECISIONS))],
    "n_jobs": [COUNT, Interval(Integral, None, -1, closed="right"), None],
}

_NEED_STEPS = ["replacement", "average", "warmup_steps", "input_scale_rate"]
_KINDS: dict[str, type[Part]] = {"activation": Activation, "loss": Loss, "solver": Optimizer}


def placement(estimator: Any, is_repeated: bool = False) -> Placement:
    """Say where a call runs. If it `is_repeated`, a GPU keeps its memory for the next call."""
    place = Placement.parse(estimator.device, estimator.precision, estimator.n_jobs)
    return place._replace(keeper=estimator) if is_repeated and place.gpu is not None else place


def training_options(
    estimator: Any, incremental: bool, stop: Event | None = None
) -> options.Options:
    """Read the parameters that steer training, as Python numbers, since NumPy's wrap around."""
    given = vars(estimator) | {"placement": placement(estimator, incremental)}
    given |= {"is_incremental": incremental, "stop": stop, "rule": None}
    _refuse_conflicts(given, incremental)
    _check_arguments("weight_init", given["weight_init"], "random_state", "fan_in", "fan_out")
    _check_arguments("learning_rate", given["learning_rate"], "epochs")
    given["solver"] = solver_name(given["solver"])
    given = {field.name: given[field.name] for field in dataclasses.fields(options.Options)}
    plain = {name: value.item() for name, value in given.items() if isinstance(value, np.generic)}
    return options.Options(**given | plain)


def _check_arguments(parameter: str, function: Any, *arguments: str) -> None:
    """Refuse a callable that cannot take the arguments that it will be given."""
    if not callable(function):
        return
    try:
        inspect.signature(function, follow_wrapped=False).bind(*arguments)
    except ValueError:  # some built-in functions have no signature
        return
    except TypeError as error:
        raise InvalidParameterError(
            f"A callable {parameter} is called as f({', '.join(arguments)}): {error}."
        ) from None


def _refuse_conflicts(given: Mapping[str, Any], incremental: bool) -> None:
    def refuse(first: str, second: str, reason: str) -> None:
        raise InvalidParameterError(
            f"{first}={given[first]!r} cannot be used with {second}={given[second]!r}: {reason}."
        )

    if incremental and given["early_stopping"]:
        raise ValueError(
            "partial_fit does not support early_stopping=True. Set it to False, and judge the "
            "model on your own validation data between calls."
        )
    if incremental and given["learning_rate"] == "cosine":
        raise InvalidParameterError(
            "learning_rate='cosine' cannot be used with partial_fit, which has no last epoch. "
            "Give a callable of the number of epochs."
        )
    if given["placement"].gpu is None and given["precision"] != "full":
        refuse("precision", "device", "it needs device='cuda'")
    if given.get("soft_labels") and given["class_weight"] is not None:
        refuse("class_weight", "soft_labels", "a row has no one class, so use sample_weight")
    if given.get("soft_labels") and given["missing_targets"] == "ignore":
        refuse("missing_targets", "soft_labels", "a row needs the probability of every class")
    if given["replacement"] and not given["shuffle"]:
        refuse("replacement", "shuffle", "its batches are random")
    if given["normalization"] == "batch" and given["batch_size"] == 1:
        refuse("normalization", "batch_size", "one row has no variance")
    if given["batch_size"] == 1 and "mixup" in regularizer_names(given["regularizers"]):
        refuse("regularizers", "batch_size", "mixup needs another row to blend with")
    if given["bias_init"] is not None and _loss_chooses_every_bias(given):
        refuse("bias_init", "loss", "it chooses the output's bias, and hidden_layer_sizes is empty")
    if is_full_batch(given["solver"]):
        # scikit-learn's own schedules are passed over here, as they are there.
        is_ours = given["learning_rate"] == "cosine" or callable(given["learning_rate"])
        for name in _NEED_STEPS + ["learning_rate"] * is_ours:
            if given[name]:
                refuse(name, "solver", "it needs an optimizer, such as 'adam' or 'sgd'")


def _loss_chooses_every_bias(given: Mapping[str, Any]) -> bool:
    if hidden_widths(given["hidden_layer_sizes"]) or not registry.is_available(Loss, given["loss"]):
        return False
    return registry.resolve(Loss, given["loss"]).initial_bias is not None


def hidden_widths(hidden_layer_sizes: Any) -> list[int]:
    """Read `hidden_layer_sizes`."""
    is_several = isinstance(hidden_layer_sizes, Iterable)
    sizes = list(hidden_layer_sizes) if is_several else [hidden_layer_sizes]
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


def nested_regularizer_params(regularizers: Any) -> dict[str, Any]:
    """List what ``regularizers__...`` currently reaches."""
    params = {}
    for key, value in regularizers.items() if isinstance(regularizers, Mapping) else ():
        params[prefix := f"regularizers__{registry.name_of(key)}"] = value
        settings = value.attributes() | dict(value.settings) if isinstance(value, Part) else value
        if isinstance(settings, Mapping):
            params |= {f"{prefix}__{name}": setting for name, setting in settings.items()}
    return params


def _with_setting_in_list(activations: Any, setting: str, value: Any) -> list[Any]:
    """Change a setting in each activation that has it."""
    has_it = [setting in registry.resolve(Activation, item).defaults() for item in activations]
    if not any(has_it):
        raise ValueError(f"None of the activations {activations!r} has the setting {setting!r}.")
    return [
        registry.as_part(Activation, item).replace(**{setting: value}) if has else item
        for item, has in zip(activations, has_it, strict=True)
    ]


def with_nested(parameter: str, current: Any, path: str, value: Any) -> Any:
    """Return what `parameter` becomes when ``parameter__path`` is set, leaving `current` alone."""
    if parameter == "activation" and is_list(current):
        return _with_setting_in_list(current, path, value)
    place, _, rest = path.partition("__")
    if parameter == "solver" and rest and place in ("vectors", "output"):
        solver = registry.as_part(Optimizer, current)
        other = getattr(registry.resolve(Optimizer, solver), place) or solver.function
        return solver.replace(**{place: with_nested(parameter, other, rest, value)})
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
