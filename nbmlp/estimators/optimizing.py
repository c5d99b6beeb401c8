"""From an estimator's `solver` to the rule that moves a network's parameters."""

import functools
import json
from collections.abc import Callable, Mapping
from typing import Any

from nbmlp import registry
from nbmlp.network.bound import Bound
from nbmlp.network.description import Network
from nbmlp.network.parameters import Parameter
from nbmlp.network.parts import Optimizer
from nbmlp.network.rules import BARE_STATES, Rule, trace_rule
from nbmlp.sklearn_private import InvalidParameterError
from nbmlp.training.solvers import FULL_BATCH_SOLVERS

# The settings that scikit-learn has as parameters of the estimator.
_SHORTHANDS = {
    "adam": {"beta_1": "beta_1", "beta_2": "beta_2", "epsilon": "epsilon"},
    "sgd": {"momentum": "momentum", "nesterov": "nesterovs_momentum"},
}
_MOST_PASSES = 8

Shorthands = Mapping[str, Any] | None  # the estimator's parameters, if there is one


def is_full_batch(solver: Any) -> bool:
    return isinstance(solver, str) and solver in FULL_BATCH_SOLVERS


def _function_of(solver: Any) -> Any:
    return solver.function if isinstance(solver, Optimizer) else solver


def solver_name(solver: Any) -> str:
    """Give a registered name as it is, and mark a function's so that it passes for none."""
    function = _function_of(solver)
    return function if isinstance(function, str) else f"{registry.name_of(function)}()"


def rule_source(given: Mapping[str, Any]) -> dict[str, Any]:
    """Pick the estimator's parameters that a rule depends on."""
    numbers = {name: float(given[name]) for name in ("beta_1", "beta_2", "epsilon", "momentum")}
    nesterov = bool(given["nesterovs_momentum"])
    return numbers | {"nesterovs_momentum": nesterov, "solver": given["solver"]}


def _pieces_of(solver: Any) -> list[Any]:
    """List an optimizer, and those that it was given for vectors and for the output."""
    others = (solver.vectors, solver.output) if isinstance(solver, Optimizer) else ()
    return [
        solver,
        *(piece for other in others if other is not None for piece in _pieces_of(other)),
    ]


def is_own(solver: Any) -> bool:
    """Tell whether some piece is the user's own function, which may be edited unseen."""
    return not all(isinstance(_function_of(piece), str) for piece in _pieces_of(solver))


def can_be_traced(solver: Any) -> bool:
    return all(registry.is_available(Optimizer, piece) for piece in _pieces_of(solver))


def shares_state(old: Rule | None, new: Rule | None) -> bool:
    """Tell whether a rule may carry on from the moments of an `old` one, whose names it has."""
    if new is None or old is new:
        return True
    if old is None:  # which a saved model lacks if it was plain Adam or SGD
        return solver_name(new.source["solver"]) in BARE_STATES
    functions = [list(map(_function_of, _pieces_of(rule.source["solver"]))) for rule in (old, new)]
    return functions[0] == functions[1] or old.graph == new.graph


def _bind(solver: Any, shorthands: Shorthands) -> Bound[Optimizer]:
    """Look an optimizer up. Settings that it was given count before the estimator's parameters."""
    part, name = registry.as_part(Optimizer, solver), solver_name(solver)
    if name in FULL_BATCH_SOLVERS:
        raise InvalidParameterError(f"The solver {name!r} is no optimizer, and has no settings.")
    if shorthands and name in _SHORTHANDS:
        given = {setting: shorthands[own] for setting, own in _SHORTHANDS[name].items()}
        part = part.replace(**given | dict(part.settings))
    try:
        bound = Bound(name, registry.resolve(Optimizer, part))
    except ValueError as error:
        others = f" Without steps, solver may be {' or '.join(map(repr, FULL_BATCH_SOLVERS))}."
        is_unknown = not registry.is_available(Optimizer, part)
        raise InvalidParameterError(f"{error}{others * is_unknown}") from None
    if bound.learnable:
        raise InvalidParameterError(f"The {bound.label} cannot have a Learnable setting.")
    return bound


def rule_for(source: dict[str, Any], network: Network) -> Rule:
    """Trace a rule, once in a process if it is built in."""
    shapes = tuple(network.formulas.trained), tuple(network.sizes.items()), len(network.widths) - 2
    name = source["solver"]
    if any(entry[:3] == (Optimizer, name, "nbmlp") for entry in registry.catalogue().entries):
        return _remembered(json.dumps(source), *shapes)
    return _traced(source, *shapes)


@functools.lru_cache(maxsize=64)
def _remembered(text: str, *shapes: Any) -> Rule:
    return _traced(json.loads(text), *shapes)


def _traced(source: dict[str, Any], trained: Any, sizes: Any, output_layer: int) -> Rule:
    choose = chooser(source["solver"], source, output_layer)
    return trace_rule(source, trained, dict(sizes), output_layer, choose)


def chooser(
    solver: Any, shorthands: Shorthands, output_layer: int
) -> Callable[[Parameter], Bound[Optimizer]]:
    """Make the function that says which optimizer takes a parameter."""
    main = _bind(solver, shorthands)
    vectors, output = (_taking(place, main, shorthands) for place in ("vectors", "output"))

    def choose(parameter: Parameter) -> Bound[Optimizer]:
        if parameter.role != "matrix":
            return vectors
        return output if parameter.layer == output_layer else main

    return choose


def _taking(place: str, optimizer: Bound[Optimizer], shorthands: Shorthands) -> Bound[Optimizer]:
    """Find the optimizer that takes the vectors, or the output. One may pass them on in turn."""
    for _ in range(_MOST_PASSES):
        if (other := getattr(optimizer.part, place)) is None:
            return optimizer
        optimizer = _bind(other, shorthands)
    raise InvalidParameterError(f"The {optimizer.label} passes its {place} on in a circle.")
