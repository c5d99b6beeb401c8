"""The training objective, and what the regularizers make of it."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nbmlp.graph.derivatives import gradients
from nbmlp.graph.nodes import Node
from nbmlp.graph.operations import chain
from nbmlp.graph.symbols import Symbol, scalar
from nbmlp.graph.tracing import FormulaError
from nbmlp.network.bound import Bound
from nbmlp.network.layers import Layers
from nbmlp.network.parameters import CONSTRAINT, GRADIENT, STATISTIC, STEPPED, penalty_term
from nbmlp.network.parts import Function, Regularizer
from nbmlp.network.tracer import Symbols, Tracer, sample_losses

# Inputs that a solver supplies: one over the batch's sum of sample weights; the share of the
# penalties that one step carries when several make up one objective; and the scheduled rate.
PER_WEIGHT, PENALTY_SHARE = "objective/per_weight", "objective/penalty_share"
LEARNING_RATE = "objective/learning_rate"
ALPHA = "alpha"  # the name of the penalty that has scikit-learn's scale


class Objective:
    """What a regularizer's ``gradient`` method differentiates: the loss plus the penalties.

    `weights` is a dict of every trained value. Each evaluation sees the same dropout masks.
    """

    def __init__(
        self,
        tracer: Tracer,
        terms: Callable[[Symbols, Symbol, Symbol], list[Symbol]],
        modified: Callable[[Symbols, Symbol, Symbol], Symbols] | None = None,
    ) -> None:
        self._graph, self._terms, self._modified = tracer.graph, terms, modified

    def gradient(self, weights: Symbols, x: Any, y: Any) -> Symbols:
        """Return the gradient for each weight, as earlier regularizers have modified it."""
        if self._modified:
            return self._modified(weights, x, y)
        return dict(zip(weights, self._differentiate(weights, x, y), strict=False))

    def input_gradient(self, weights: Symbols, x: Any, y: Any) -> Any:
        """Return the gradient with respect to `x`."""
        return self._differentiate(weights, x, y)[-2]

    def _differentiate(self, weights: Symbols, x: Symbol, y: Symbol) -> list[Symbol]:
        # Each gets a node of its own, which is neither simplified away nor shared with its equal.
        graph, point = self._graph, [value.node for value in (*weights.values(), x, y)]
        variables = [graph.node("variable", (n,), n.shape, i) for i, n in enumerate(point)]
        *values, x, y = (Symbol(graph, node) for node in variables)
        with graph.allowance(math.inf):  # the network is no part of the regularizer's formula
            terms = self._terms(dict(zip(weights, values, strict=True)), x, y)
            slopes = gradients(graph, [term.node for term in terms], variables)
        return [Symbol(graph, node) for node in slopes]


def penalties(layers: Layers, weights: Symbols) -> list[Symbol]:
    """List the matrices whose elements the objective gains."""
    tracer, weights, terms = layers.tracer, layers.connected(weights), []
    for regularizer, penalty in layers.methods("penalty"):
        strength = tracer.setting(regularizer, "strength") * scalar(tracer.graph, PENALTY_SHARE)
        if regularizer.name == ALPHA:
            strength = strength * scalar(tracer.graph, PER_WEIGHT) * 0.5
        for matrix in layers.matrices:
            if matrix.name in layers.unpenalized:
                continue
            W = weights[matrix.name]
            result = tracer.call(regularizer, penalty, W, weights=weights, layer=matrix.layer)
            if not isinstance(result, Symbol):
                raise FormulaError.about(penalty, "a penalty must return one array")
            terms.append(np.multiply(result, strength))
    return terms


def training_outputs(layers: Layers, clean: tuple[Symbol, ...], plain: Symbol) -> dict[str, Node]:
    """Trace a step on the batch (x, y, sample_weight), whose losses in prediction are `plain`."""
    tracer, weights, design = layers.tracer, layers.weights, layers.design
    x, y, sample_weight = _perturbed(layers, clean)
    first_stream, shares = tracer.rng.n_streams, sample_weight * scalar(tracer.graph, PER_WEIGHT)
    differs = x is not clean[0] or layers.differs_in_training

    def terms(at: Symbols, x: Symbol, y: Symbol) -> list[Symbol]:
        tracer.rng.n_streams, losses = first_stream, plain
        if differs or at is not weights:
            z = layers.forward(at, x, shares)[-1]
            losses = sample_losses(tracer, design.loss, y, z, at, design.ignores_missing)
        return [chain(losses, shares), *penalties(layers, at)]

    data_term, *others = terms(weights, x, y)
    outputs = {"training_loss": data_term} | {
        penalty_term(i): term for i, term in enumerate(others)
    }
    for name, new in layers.normalization.updates.items():
        outputs[tracer.parameters[name].key(STATISTIC)] = new
    trained = {name: w for name, w in weights.items() if tracer.parameters[name].is_trained}

    def terms_of_trained(at: Symbols, x: Symbol, y: Symbol) -> list[Symbol]:
        return terms(weights | at, x, y)

    objective = Objective(tracer, terms_of_trained)
    for regularizer, method in layers.methods("gradient"):
        modified = functools.partial(_modified_gradient, tracer, regularizer, method, objective)
        objective = Objective(tracer, terms_of_trained, modified)
    if layers.methods("gradient"):
        for name, gradient in objective.gradient(trained, x, y).items():
            outputs[tracer.parameters[name].key(GRADIENT)] = gradient
    return {name: symbol.node for name, symbol in (outputs | _constraints(layers)).items()}


def _perturbed(layers: Layers, batch: tuple[Symbol, ...]) -> tuple[Symbol, ...]:
    tracer = layers.tracer
    for regularizer, perturb in layers.methods("perturb_batch"):
        results = tracer.call(regularizer, perturb, *batch, tracer.rng, weights=layers.weights)
        if not isinstance(results, tuple) or len(results) != 3:
            raise FormulaError.about(perturb, "it must return x, y and sample_weight")
        pairs = zip(results, batch, strict=True)
        batch = tuple(tracer.conform(perturb, new, old.node.shape) for new, old in pairs)
    return batch


def _modified_gradient(
    tracer: Tracer,
    regularizer: Bound[Regularizer],
    method: Function,
    objective: Objective,
    weights: Symbols,
    x: Symbol,
    y: Symbol,
) -> Symbols:
    result = tracer.call(regularizer, method, objective, weights, x, y, weights=weights)
    if not isinstance(result, dict) or result.keys() != weights.keys():
        raise FormulaError.about(method, "it must return a dict with the keys of `weights`")
    return {name: tracer.conform(method, result[name], w.node.shape) for name, w in weights.items()}


def _constraints(layers: Layers) -> dict[str, Any]:
    """Trace what becomes of each matrix, as a formula of its `STEPPED` value."""
    tracer, graph, outputs = layers.tracer, layers.tracer.graph, {}
    for matrix in layers.matrices:
        name, layer = matrix.name, matrix.layer
        previous = layers.weights[name]
        context = {"previous": previous, "learning_rate": scalar(graph, LEARNING_RATE)}
        stepped = W = Symbol(graph, graph.input(matrix.key(STEPPED), previous.node.shape))
        for regularizer, constrain in layers.methods("constrain"):
            if regularizer.part.decays and name in layers.unpenalized:
                continue
            result = tracer.call(regularizer, constrain, W, weights={}, layer=layer, **context)
            W = tracer.conform(constrain, result, previous.node.shape)
        result = np.where(layers.masks[name], W, 0) if name in layers.masks else W
        if result is not stepped:
            outputs[matrix.key(CONSTRAINT)] = result
    return outputs
