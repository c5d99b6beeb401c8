"""A part whose name has been looked up and whose settings are complete."""

import difflib
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from nbmlp.graph.tracing import FormulaError
from nbmlp.network.parts import Activation, Function, Loss, Part, Regularizer
from nbmlp.network.settings import REQUIRED, Learnable, complete, is_learned_vector, signature


class Bound[P: Part]:
    """A part that is ready to be traced.

    Parameters
    ----------
    name : str
        What the user called it.
    part : Part
        The part, with a function in place of any name.

    Raises
    ------
    ValueError
        If a setting is unknown, missing or out of range.
    """

    def __init__(self, name: str, part: P) -> None:
        self.name, self.part, self.label = name, part, f"{part.kind} {name!r}"
        self._defaults = part.defaults()
        self._signatures = [(function, signature(function)) for function in part.functions()]
        attributes = {k: v for k, v in part.attributes().items() if k in self._defaults}
        given = attributes | dict(part.settings)
        for function, (inputs, _) in self._signatures:
            for name in (self._defaults | given).keys() & (inputs or ()):
                raise FormulaError.about(function, f"write `*, {name}` to receive that setting")
        self.per_layer = self._lists(given)
        firsts = {name: values[0] for name, values in self.per_layer.items() if values}
        self.settings = complete(
            self.label,
            self._defaults,
            {k: v for k, v in given.items() if k not in self.per_layer} | firsts,
        )
        self.learnable = {k: v for k, v in self.settings.items() if isinstance(v, Learnable)}
        self._numbers = self.settings | {k: x.initial for k, x in self.learnable.items()}
        if isinstance(part, Regularizer):
            self._check_regularizer(part)
        if getattr(part, "task", None) not in (None, "classification", "regression"):
            raise ValueError(f"The {self.label}'s task must be 'classification' or 'regression'.")
        if check := getattr(part, "check", None):
            self.call(check)
            for name, values in self.per_layer.items():
                for value in values:
                    self.call(check, **{name: value})

    def _lists(self, given: Mapping[str, Any]) -> dict[str, list[float]]:
        """Find the numbers that were given for each hidden layer, where only those use them."""
        part = self.part
        if not isinstance(part, Regularizer):
            return {}
        if [name for name in part.METHODS if part.method(name)] != ["perturb_hidden"]:
            return {}
        return {
            name: [complete(self.label, {name: 0.0}, {name: value})[name] for value in values]
            for name, values in given.items()
            if isinstance(self._defaults.get(name), float) and np.ndim(values) == 1
        }

    def _check_regularizer(self, part: Regularizer) -> None:
        if not any(map(part.method, part.METHODS)):
            raise ValueError(f"The {self.label} defines none of {', '.join(part.METHODS)}.")
        for name in vars(type(part)).keys() - {*part.METHODS, *vars(Regularizer)}:
            for meant in difflib.get_close_matches(name, part.METHODS, cutoff=0.9):
                if not (part.method(meant) or name.startswith("_")):
                    raise ValueError(f"The {self.label} defines {name!r}. Did you mean {meant!r}?")
        if self.learnable:
            raise ValueError(f"The {self.label} cannot have a Learnable setting.")
        if part.method("penalty") and self.settings["strength"] < 0:
            raise ValueError(f"The strength of the {self.label} must not be negative.")

    def is_run_time(self, setting: str) -> bool:
        """Tell whether a setting holds numbers that compiled code reads, which change freely."""
        default = self._defaults[setting]
        if is_learned_vector(default):
            return setting not in self.learnable
        may_be = default is REQUIRED or isinstance(default, float | Learnable)
        return may_be and isinstance(self.settings[setting], float)

    def call(self, function: Function, *args: Any, **context: Any) -> Any:
        """Call one of the part's functions on plain values."""
        return function(*args, **self.wanted(function, self._numbers | context))

    def wanted(self, function: Function, available: Mapping[str, Any]) -> dict[str, Any]:
        """Pick the values that a function names, and does not already have as its defaults."""
        known = (found for own, found in self._signatures if own is function)
        defaults = (next(known, None) or signature(function)).defaults.items()
        return {k: available[k] for k, usual in defaults if available.get(k, usual) is not usual}


def refuse_conflicts(activation: Bound[Activation], in_use: Collection[str]) -> None:
    """Refuse the settings in use in a layer that its activation says it cannot work with."""
    for name, reason in (activation.part.conflicts or {}).items():
        if name in in_use:
            raise ValueError(f"The {activation.label} cannot be used with {name}: {reason}.")


def is_random(activation: Bound[Activation]) -> bool:
    """Tell whether an activation asks for `rng`, and so differs in training."""
    functions = activation.part.function, activation.part.combine
    return any("rng" in signature(function).defaults for function in functions if function)


def n_pieces(activation: Bound[Activation]) -> int:
    """Count the affine inputs of each unit."""
    function = activation.part.function
    inputs = signature(function).inputs
    pieces = activation.settings.get("pieces", 1) if inputs is None else len(inputs)
    if inputs is None and not (isinstance(pieces, int | np.integer) and pieces >= 1):
        raise ValueError(
            f"The {activation.label} needs at least one input: `pieces` must be a whole number "
            f"from 1, not {pieces!r}."
        )
    if pieces < 1:
        raise FormulaError.about(
            function, f"an activation needs at least one input, not {pieces!r}"
        )
    return int(pieces)


def n_extra_columns(loss: Bound[Loss]) -> int:
    """Count the columns of y that a loss takes after y and z, and does not predict."""
    return max(0, len(signature(loss.part.function).inputs or ()) - 2)
