"""An optimizer's traced step for each parameter, which a model keeps in place of the plugin."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbmlp.graph.nodes import SCALAR, Frozen, Node, freeze
from nbmlp.graph.symbols import Symbol, scalar
from nbmlp.graph.tracing import FormulaError
from nbmlp.network.bound import Bound
from nbmlp.network.parameters import GRADIENT, Parameter, parameter_of
from nbmlp.network.parts import Optimizer, same
from nbmlp.network.settings import signature
from nbmlp.network.tracer import Tracer
from nbmlp.network.verification import require, verify_nodes

# The inputs that hold the scheduled learning rate, and the step's number, counted from 1.
RATE, STEP_NUMBER = "optimizer/rate", "optimizer/step"
_OWN = "optimizer/"  # begins the name of each of a rule's values, so that none is a network's
_FIRST_ARGUMENTS = "weight", "gradient", "rate"
# Saved models and scikit-learn's hold these optimizers' arrays under their bare names.
BARE_STATES = {"adam": ("mean", "square"), "sgd": ("velocity",)}


@dataclass(frozen=True, eq=False)
class Rule:
    """How each trained parameter of one network moves.

    Attributes
    ----------
    source : dict
        The estimator's parameters that it was traced from.
    graph : Frozen
        Its inputs are each parameter, its `GRADIENT` and its moments; `RATE`; `STEP_NUMBER`; and
        the `values`. Each parameter and moment has an output of the same name, for its next value.
    moments : dict
        The name of the parameter that each of the optimizer's arrays belongs to, by its own name.
    values, sizes : dict
        The settings and constants that it reads, and the lengths of its axes.
    """

    source: dict[str, Any]
    graph: Frozen
    moments: dict[str, str]
    values: dict[str, Any]
    sizes: dict[str, int]

    def is_same_as(self, other: "Rule") -> bool:
        return self.graph == other.graph and same(self.values, other.values)


def state_names(optimizer: Bound[Optimizer]) -> list[str]:
    """List the arrays that an optimizer keeps for each parameter."""
    function = optimizer.part.function
    inputs = signature(function).inputs
    if inputs is None or len(inputs) < len(_FIRST_ARGUMENTS):
        raise FormulaError.about(
            function,
            "an optimizer takes weight, gradient and rate, and then each of its arrays by a name "
            "of its own, as in f(weight, gradient, rate, mean, *, beta=0.9)",
        )
    if "step" in inputs:
        raise FormulaError.about(function, "write `*, step` to receive the step's number")
    return inputs[len(_FIRST_ARGUMENTS) :]


def trace_rule(
    source: dict[str, Any],
    parameters: Sequence[Parameter],
    sizes: dict[str, int],
    output_layer: int,
    choose: Callable[[Parameter], Bound[Optimizer]],
) -> Rule:
    """Trace, for each of some parameters, the optimizer that `choose` gives it."""
    tracer = Tracer()
    tracer.graph.sizes.update(sizes)
    outputs: dict[str, Node] = {}
    moments: dict[str, str] = {}
    for parameter in parameters:
        optimizer = choose(parameter)
        prefix = "" if optimizer.name in BARE_STATES else f"{optimizer.name}."
        keys = [parameter.key(prefix + state) for state in state_names(optimizer)]
        moments |= dict.fromkeys(keys, parameter.name)
        outputs |= _step(tracer, optimizer, parameter, keys, parameter.layer == output_layer)
    values, (rows, names) = tracer.graph.values, freeze(outputs)
    rows = tuple(
        (op, args, shape, _OWN + detail if op == "input" and detail in values else detail)
        for op, args, shape, detail in rows
    )
    own = {_OWN + name: value for name, value in values.items()}
    return Rule(source, (rows, names), moments, own, tracer.graph.sizes)


def _step(
    tracer: Tracer,
    optimizer: Bound[Optimizer],
    parameter: Parameter,
    keys: list[str],
    is_output: bool,
) -> dict[str, Node]:
    """Give the next value of a parameter, and of the moments that have these `keys`."""
    graph, function, shape = tracer.graph, optimizer.part.function, parameter.shape
    names = parameter.name, parameter.key(GRADIENT), *keys
    weight, gradient, *state = (Symbol(graph, graph.input(name, shape)) for name in names)
    results = tracer.call(
        optimizer,
        function,
        *(weight, gradient, scalar(graph, RATE), *state),
        weights={},
        layer=parameter.layer,
        is_output=is_output,
        step=scalar(graph, STEP_NUMBER),
    )
    results = results if isinstance(results, tuple) else (results,)
    if len(results) != 1 + len(keys):
        wanted = ", ".join(["weight", *state_names(optimizer)])
        raise FormulaError.about(
            function, f"it must return the new {wanted}: {1 + len(keys)} in all, not {len(results)}"
        )
    nodes = []
    for label, result in zip(["weight", *state_names(optimizer)], results, strict=True):
        try:
            nodes.append(tracer.conform(function, result, shape).node)
        except FormulaError as error:
            raise FormulaError(f"{error}, for the new {label}") from None
    return dict(zip([parameter.name, *keys], nodes, strict=True))


def verify_rule(rule: Rule, trained: Sequence[Parameter], sizes: dict[str, int]) -> None:
    """Raise an error unless tracing could have given this rule, for a network of these sizes."""
    require(rule.sizes.items() >= sizes.items(), "the optimizer has other axes than the network")
    shapes = verify_nodes(rule.graph, rule.sizes)
    moving = {parameter.name: parameter.shape for parameter in trained}
    for key, name in rule.moments.items():
        require(key not in moving and parameter_of(key) == name, f"{key} is no moment of {name}")
    moving |= {key: moving[name] for key, name in rule.moments.items()}
    require(shapes == moving, "the optimizer's results do not match the parameters")
    known = moving | {p.key(GRADIENT): p.shape for p in trained}
    known |= {RATE: SCALAR, STEP_NUMBER: SCALAR}
    for name, value in rule.values.items():
        is_real = np.asarray(value).dtype.kind in "biuf"
        require(name.startswith(_OWN) and name not in known and is_real, f"{name} is no setting")
    for op, _, shape, name in rule.graph[0]:
        require(op != "batch", "the optimizer reads a batch")
        if op == "input":
            lengths = () if shape == SCALAR else tuple(rule.sizes[axis] for axis in shape)
            fits = name in known or np.shape(rule.values[name]) == lengths
            require(fits and known.setdefault(name, shape) == shape, f"{name} has a bad shape")
