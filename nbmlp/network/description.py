"""A traced network as plain data, which a fitted model keeps in place of its plugins."""

import functools
from collections.abc import Sequence
from typing import Any, Literal, TypedDict

from nbmlp.graph.nodes import BATCH, ONE, Frozen, Graph, Node, Shape, freeze
from nbmlp.graph.symbols import Symbol, scalar
from nbmlp.graph.tracing import FormulaError
from nbmlp.network.bound import Bound
from nbmlp.network.objective import PENALTY_SHARE, PER_WEIGHT, Layers, Objective
from nbmlp.network.parts import Activation, Function, Loss, Regularizer
from nbmlp.network.tracer import Tracer, Weights, sample_losses

Task = Literal["binary", "multiclass", "multilabel", "regression"]


class Network(TypedDict):
    """Everything that training and prediction need to know of a network, but its weights.

    Attributes
    ----------
    task : str
        The kind of target.
    graph : Frozen
        Formulas of the tables ``X``, ``y`` and ``sample_weight``. The outputs are ``raw``;
        ``prediction``, if the loss has a link; ``loss``, each sample's weighted loss without
        regularizers; ``term/i``, whose elements add up to the objective; ``gradient/parameter``,
        if a regularizer modifies those; and ``constraint/parameter``, a function of that parameter.
    sizes : dict
        The length of each axis.
    values : dict
        The settings and constants that the formulas read.
    parameters : dict
        The shape of each trained input: ``coef/i``, ``intercept/i``, and learned settings.
    starts : dict
        The starting value of each learned setting.
    widths : tuple of int
        The number of features, of units in each hidden layer, and of outputs.
    n_targets : int
        The number of columns in y as the loss sees it, and in a prediction.
    """

    task: Task
    graph: Frozen
    sizes: dict[str, int]
    values: dict[str, Any]
    parameters: dict[str, Shape]
    starts: dict[str, float]
    widths: tuple[int, ...]
    n_targets: int


def describe_network(
    task: Task,
    widths: Sequence[int],
    activation: Bound[Activation],
    loss: Bound[Loss],
    regularizers: Sequence[Bound[Regularizer]],
) -> Network:
    """Trace a network. The last of `widths` counts targets; the loss may want other outputs."""
    *widths, n_targets = widths
    widths.append(count_outputs(loss, n_targets, task == "multiclass"))
    tracer = Tracer(task == "multiclass")
    graph, layers = tracer.graph, Layers(tracer, widths, activation, loss, regularizers)
    x, y, sample_weight = _batch(graph, task, layers.axes[0], graph.axis(n_targets))

    z = layers.forward(layers.weights, x, training=False)
    losses = sample_losses(tracer, loss, y, z, layers.weights)
    outputs = {"raw": z.node, "loss": (losses * sample_weight).node}
    if link := loss.part.link:
        prediction = tracer.conform(
            link, tracer.call(loss, link, z, weights=layers.weights), y.node.shape
        )
        tracer.keep_rows_apart(link, prediction, [z])
        outputs["prediction"] = prediction.node
    outputs |= _training_outputs(layers, (x, y, sample_weight), losses)
    return Network(
        task=task,
        graph=freeze(outputs),
        sizes=graph.sizes,
        values=graph.values | {PENALTY_SHARE: 1.0},
        parameters=tracer.parameters,
        starts=tracer.starts,
        widths=tuple(widths),
        n_targets=n_targets,
    )


def count_outputs(loss: Bound[Loss], n_targets: int, multiclass: bool) -> int:
    """Find the width of the raw output."""
    if loss.part.n_outputs is None:
        return n_targets
    n_outputs = loss.call(loss.part.n_outputs, n_targets, multiclass=multiclass)
    if n_outputs != int(n_outputs) or n_outputs < 1:
        raise ValueError(
            f"The {loss.label} asks for {n_outputs} outputs for {n_targets} columns of y. "
            "Two classes make one column."
        )
    if n_outputs != n_targets and loss.part.link is None:
        raise ValueError(f"The {loss.label} needs a `link`, as it has not one output per target.")
    return int(n_outputs)


def _batch(graph: Graph, task: Task, features: str, targets: str) -> tuple[Symbol, Symbol, Symbol]:
    def rows_of(table: str, axis: str) -> Node:
        return graph.node("batch", (), (BATCH, axis), table)

    y = rows_of("y", ONE if task == "binary" else targets)
    if task == "multiclass":  # the table holds class numbers, and one-hot rows are never stored
        y = graph.apply("equal", rows_of("y", ONE), graph.index(targets, 1))
    x, sample_weight = rows_of("X", features), rows_of("sample_weight", ONE)
    return Symbol(graph, x), Symbol(graph, y), Symbol(graph, sample_weight)


def _training_outputs(layers: Layers, batch: tuple[Symbol, ...], plain: Symbol) -> dict[str, Node]:
    """Trace what the regularizers make of the `plain` losses."""
    tracer, weights, clean = layers.tracer, layers.weights, batch
    for regularizer, perturb in layers.methods("perturb_batch"):
        results = tracer.call(regularizer, perturb, *batch, tracer.rng, weights=weights)
        if not isinstance(results, tuple) or len(results) != 3:
            raise FormulaError.about(perturb, "it must return x, y and sample_weight")
        pairs = zip(results, clean, strict=True)
        batch = tuple(tracer.conform(perturb, new, old.node.shape) for new, old in pairs)
    first_stream, scale = tracer.rng.n_streams, batch[2] * scalar(tracer.graph, PER_WEIGHT)

    def terms(at: Weights, x: Symbol, y: Symbol) -> list[Symbol]:
        tracer.rng.n_streams, losses = first_stream, plain
        if at is not weights or x is not clean[0] or layers.methods("perturb_hidden"):
            losses = sample_losses(tracer, layers.loss, y, layers.forward(at, x, training=True), at)
        return [losses * scale, *layers.penalties(at)]

    outputs = {f"term/{i}": term.node for i, term in enumerate(terms(weights, *batch[:2]))}
    objective = Objective(tracer, terms)
    for regularizer, method in layers.methods("gradient"):
        modified = functools.partial(_modified_gradient, tracer, regularizer, method, objective)
        objective = Objective(tracer, terms, modified)
    if layers.methods("gradient"):
        gradient = objective.gradient(weights, *batch[:2])
        outputs |= {f"gradient/{name}": value.node for name, value in gradient.items()}

    for layer in range(layers.n_layers):
        W = weights[name := f"coef/{layer}"]
        for regularizer, constrain in layers.methods("constrain"):
            result = tracer.call(regularizer, constrain, W, weights=weights, layer=layer)
            W = tracer.conform(constrain, result, W.node.shape)
            outputs[f"constraint/{name}"] = W.node
    return outputs


def _modified_gradient(
    tracer: Tracer,
    regularizer: Bound[Regularizer],
    method: Function,
    objective: Objective,
    weights: Weights,
    x: Symbol,
    y: Symbol,
) -> Weights:
    result = tracer.call(regularizer, method, objective, weights, x, y, weights=weights)
    if not isinstance(result, dict) or result.keys() != weights.keys():
        raise FormulaError.about(method, "it must return a dict with the keys of `weights`")
    return {name: tracer.conform(method, result[name], w.node.shape) for name, w in weights.items()}
