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
CONTEXT = frozenset({"layer", "multiclass", "is_output", "inputs", "previous", "learning_rate"})


@dataclass(frozen=True)
class Learnable:
    """Marks a setting that is trained with the weights, and is not penalised.

    Parameters
    ----------
    initial : float
        The starting value.
    per : {"unit", "layer"}, default="unit"
        Whether each unit has its own value, or each layer shares one.
    """

    initial: float
    per: str = "unit"

    def __post_init__(self) -> None:
        if self.per not in ("unit", "layer"):
            raise ValueError(f"Learnable's `per` must be 'unit' or 'layer', not {self.per!r}.")
        if not is_finite_number(self.initial):
            raise ValueError(f"Learnable needs a finite starting value, not {self.initial!r}.")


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
        return p.default is not p.empty or p.name in ("layer", "multiclass")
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
        if isinstance(defaults[name], float | Learnable) and not isinstance(value, Learnable):
            if not (is_finite_number(value) or _is_unbounded(value, defaults[name])):
                raise ValueError(f"The {label} needs a finite number for {name!r}, not {value!r}.")
            settings[name] = float(value)
    return settings


def suggest(name: str, known: Collection[str]) -> str:
    """Write the sentence that follows an unknown name."""
    close = difflib.get_close_matches(str(name), known)
    guess = f"Did you mean {' or '.join(map(repr, close))}? " if close else ""
    return guess + (f"The choices are: {', '.join(sorted(known))}." if known else "There are none.")
