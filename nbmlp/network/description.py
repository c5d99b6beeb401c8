"""A traced network as plain data, which a fitted model keeps in place of its plugins."""

from collections.abc import Sequence
from typing import Any, Literal, TypedDict

from nbmlp.graph.nodes import BATCH, ONE, Frozen, Graph, Node, Shape, freeze
from nbmlp.graph.operations import chain
from nbmlp.graph.symbols import Symbol
from nbmlp.network.bound import Bound
from nbmlp.network.layers import Design, Layers
from nbmlp.network.objective import PENALTY_SHARE, training_outputs
from nbmlp.network.parts import Loss
from nbmlp.network.tracer import Tracer, sample_losses

Task = Literal["binary", "multiclass", "multilabel", "regression"]


class Network(TypedDict):
    """Everything that training and prediction need to know of a network, but its weights.

    Attributes
    ----------
    task : str
        The kind of target.
    graph : Frozen
        Formulas of the tables ``X``, ``y`` and ``sample_weight``. As in prediction: ``layer/i``,
        each layer's input; ``raw``; ``prediction``, if the loss has a link; and ``loss``, each
        sample's weighted loss. For training: ``training_loss`` and each ``penalty/i``, whose
        elements add up to the objective; ``gradient/parameter``, if a regularizer modifies those;
        ``constraint/parameter``, a formula of the input ``stepped/parameter``; and
        ``statistic/parameter``, the next value of one that is not trained.
    sizes : dict
        The length of each axis.
    values : dict
        The settings and constants that the formulas read.
    parameters : dict
        The shape of each learned input: ``coef/i``, ``intercept/i``, and ``part__setting/i``.
    starts : dict
        The starting value of each learned setting.
    widths : tuple of int
        The number of features, of units in each hidden layer, and of outputs.
    n_targets : int
        The number of columns in y as the loss sees it, and in a prediction.
    couples_rows : bool
        Whether a step needs its whole batch at once.
    has_scalars : bool
        Whether it calls functions from `elementwise`, which are not part of this description.
    """

    task: Task
    graph: Frozen
    sizes: dict[str, int]
    values: dict[str, Any]
    parameters: dict[str, Shape]
    starts: dict[str, float]
    widths: tuple[int, ...]
    n_targets: int
    couples_rows: bool
    has_scalars: bool


def describe_network(task: Task, widths: Sequence[int], design: Design) -> Network:
    """Trace a network. The last of `widths` counts targets; the loss may want other outputs."""
    (*widths, n_targets), loss = widths, design.loss
    widths.append(count_outputs(loss, n_targets, task == "multiclass"))
    tracer = Tracer(task == "multiclass")
    graph, layers = tracer.graph, Layers(tracer, widths, design)
    x, y, sample_weight = _batch(graph, task, layers.axes[0], graph.axis(n_targets))

    *inputs, z = layers.forward(layers.weights, x)
    losses = sample_losses(tracer, loss, y, z, layers.weights)
    outputs = {"raw": z.node, "loss": chain(losses, sample_weight).node}
    outputs |= {f"layer/{i}": h.node for i, h in enumerate(inputs)}
    if link := loss.part.link:
        result = tracer.call(loss, link, z, weights=layers.weights)
        linked = tracer.conform(link, result, y.node.shape)
        tracer.keep_rows_apart(link, linked, [z])
        outputs["prediction"] = linked.node
    outputs |= training_outputs(layers, (x, y, sample_weight), losses)
    return Network(
        task=task,
        graph=(frozen := freeze(outputs)),
        sizes=graph.sizes,
        values=graph.values | {PENALTY_SHARE: 1.0},
        parameters=tracer.parameters,
        starts=tracer.starts,
        widths=tuple(widths),
        n_targets=n_targets,
        has_scalars=any(op == "scalar" for op, *_ in frozen[0]),
        couples_rows=bool(layers.methods("gradient") or layers.normalization.statistics),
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


def _rows_of(graph: Graph, table: str, axis: str) -> Node:
    return graph.node("batch", (), (BATCH, axis), table)


def targets_of(graph: Graph, task: Task, axis: str) -> Node:
    """Make a batch's y, as the loss sees it."""
    if task == "multiclass":  # the table holds class numbers, and one-hot rows are never stored
        return graph.apply("equal", _rows_of(graph, "y", ONE), graph.index(axis, 1))
    return _rows_of(graph, "y", ONE if task == "binary" else axis)


def _batch(graph: Graph, task: Task, features: str, targets: str) -> tuple[Symbol, Symbol, Symbol]:
    x, y = _rows_of(graph, "X", features), targets_of(graph, task, targets)
    return Symbol(graph, x), Symbol(graph, y), Symbol(graph, _rows_of(graph, "sample_weight", ONE))
