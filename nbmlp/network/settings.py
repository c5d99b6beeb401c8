"""Settings: the named arguments of a part's functions."""

import difflib
import inspect
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

REQUIRED = inspect.Parameter.empty
# Filled in by nbmlp, for functions that ask.
CONTEXT = frozenset(
    {"layer", "multiclass", "rng", "is_output", "inputs", "previous", "learning_rate"}
)
_MOST_ENTRIES = 64  # in a vector, each of which is a parameter with its own gradient and update


@dataclass(frozen=True)
class Learnable:
    """Marks a setting that is trained with the weights, and is not penalised.

    Parameters
    ----------
    initial : float or sequence of float
        The starting value. Up to 64 numbers make a vector, which a formula receives as a tuple.
    per : {"unit", "layer"}, default="unit"
        Whether each unit has its own value, or each layer shares one.
    """

    initial: Any
    per: str = "unit"

    def __post_init__(self) -> None:
        if self.per not in ("unit", "layer"):
            raise ValueError(f"Learnable's `per` must be 'unit' or 'layer', not {self.per!r}.")
        if is_finite_number(self.initial):
            return
        if not (vector := _as_vector(self.initial)):
            raise ValueError(
                "Learnable needs a finite starting value, or a flat sequence of them, "
                f"not {self.initial!r}."
            )
        if len(vector) > _MOST_ENTRIES:
            raise ValueError(
                f"A Learnable vector may have up to {_MOST_ENTRIES} entries, not {len(vector)}."
            )
        object.__setattr__(self, "initial", vector)


def _as_vector(values: Any) -> tuple[float, ...]:
    """Read a flat sequence of finite numbers. Anything else gives an empty tuple."""
    values = values.tolist() if isinstance(values, np.ndarray) else values
    if isinstance(values, list | tuple | range) and all(map(is_finite_number, values)):
        return tuple(map(float, values))
    return ()


def is_learned_vector(value: Any) -> bool:
    return isinstance(value, Learnable) and isinstance(value.initial, tuple)


class Signature(NamedTuple):
    """What a function takes: its inputs' names, or None for any number, and its settings."""

    inputs: list[str] | None
    defaults: dict[str, Any]


def signature(function: Callable[..., Any]) -> Signature:
    """Split a function's arguments into inputs, and settings: those by name or with a default."""
    if isinstance(function, np.ufunc):
        return Signature([""] * function.nin, {})
    parameters = inspect.signature(function).parameters.values()
    defaults = {p.name: p.default for p in parameters if _is_setting(p)}
    if any(p.kind is p.VAR_POSITIONAL for p in parameters):
        return Signature(None, defaults)
    inputs = [p.name for p in parameters if p.name not in defaults and p.kind is not p.VAR_KEYWORD]
    return Signature(inputs, defaults)


def _is_setting(p: inspect.Parameter) -> bool:
    if p.kind is p.POSITIONAL_OR_KEYWORD:
        return p.default is not p.empty or p.name in ("layer", "multiclass", "rng")
    return p.kind is p.KEYWORD_ONLY


def is_finite_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def _is_unbounded(value: Any, default: Any) -> bool:
    """Allow infinity where the function's own default says that it means "no bound"."""
    return isinstance(value, float) and math.isinf(value) and value == default


def complete(label: str, defaults: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Check the settings that were given, and add the defaults of the rest."""
    for name in given:
        if name not in defaults:
            raise ValueError(f"The {label} has no setting {name!r}. {suggest(name, defaults)}")
    settings = {**defaults, **given}
    for name, value in settings.items():
        if value is REQUIRED:
            raise ValueError(f"The {label} needs a value for its setting {name!r}.")
        if is_learned_vector(defaults[name]):
            settings[name] = value if is_learned_vector(value) else _as_vector(value)
            if not settings[name]:
                raise ValueError(
                    f"The {label} needs a sequence of finite numbers for {name!r}, or a Learnable "
                    f"of one, not {value!r}."
                )
        elif isinstance(defaults[name], float | Learnable):
            if is_finite_number(value) or _is_unbounded(value, defaults[name]):
                settings[name] = float(value)
            elif not isinstance(value, Learnable) or is_learned_vector(value):
                raise ValueError(f"The {label} needs a finite number for {name!r}, not {value!r}.")
    return settings


def suggest(name: str, known: Collection[str]) -> str:
    """Write the sentence that follows an unknown name."""
    close = difflib.get_close_matches(str(name), known)
    guess = f"Did you mean {' or '.join(map(repr, close))}? " if close else ""
    return guess + (f"The choices are: {', '.join(sorted(known))}." if known else "There are none.")


def require_setting(condition: bool, requirement: str, value: Any) -> None:
    """Refuse a value, in a part's `check`."""
    if not condition:
        raise ValueError(f"{requirement}, not {value!r}.")
