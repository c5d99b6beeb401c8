"""A traced network as plain data, which a fitted model keeps in place of its plugins."""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal, NamedTuple

from nbmlp.graph.nodes import BATCH, ONE, Frozen, Graph, freeze
from nbmlp.graph.operations import chain
from nbmlp.graph.symbols import Symbol
from nbmlp.network.bound import Bound, n_extra_columns
from nbmlp.network.layers import Design, Layers
from nbmlp.network.objective import PENALTY_SHARE, training_outputs
from nbmlp.network.parameters import COEF, INTERCEPT, MASK, Parameter, layer_input, penalty_term
from nbmlp.network.parts import Loss, same
from nbmlp.network.tracer import Tracer, sample_losses

Task = Literal["binary", "multiclass", "multilabel", "regression"]


class Formulas(NamedTuple):
    """All that a plan depends on. It holds no width, so networks of any size share their plans.

    Attributes
    ----------
    graph : Frozen
        Formulas of the tables ``X``, ``y`` and ``sample_weight``. As in prediction: each
        `layer_input`; ``raw``; ``prediction``, if the loss has a link; and ``loss``, each sample's
        weighted loss. For training: ``training_loss`` and each `penalty_term`, whose elements add
        up to the objective, and what `parameters` lists for each parameter.
    """

    graph: Frozen
    parameters: tuple[Parameter, ...]
    task: Task

    @property
    def trained(self) -> list[Parameter]:
        return [parameter for parameter in self.parameters if parameter.is_trained]

    @property
    def statistics(self) -> list[Parameter]:
        """Batch normalisation's statistics, but for those of frozen layers."""
        return [parameter for parameter in self.moving if not parameter.is_trained]

    @property
    def moving(self) -> list[Parameter]:
        """The parameters of the layers that are not frozen."""
        layers = {parameter.layer for parameter in self.trained}
        return [parameter for parameter in self.parameters if parameter.layer in layers]

    @property
    def penalties(self) -> list[str]:
        """The names of the outputs that are penalties."""
        outputs = dict(self.graph[1])
        return list(itertools.takewhile(outputs.__contains__, map(penalty_term, itertools.count())))


@dataclass(frozen=True, eq=False)
class Network:
    """Everything that training and prediction need to know of a network, but its weights.

    Attributes
    ----------
    task, graph, parameters
        As in `Formulas`.
    sizes : dict
        The length of each axis.
    values : dict
        The settings and constants that the formulas read.
    widths : tuple of int
        The number of features, of units in each hidden layer, and of outputs. A layer's output is
        wider than its units if its activation widens it.
    n_targets : int
        The number of columns in y as the loss sees it, and in a prediction.
    couples_rows : bool
        Whether a step needs its whole batch at once.
    has_scalars : bool
        Whether it calls functions from `elementwise`, which are not part of this description.
    """

    task: Task
    graph: Frozen
    parameters: tuple[Parameter, ...]
    sizes: dict[str, int]
    values: dict[str, Any]
    widths: tuple[int, ...]
    n_targets: int
    couples_rows: bool
    has_scalars: bool

    @functools.cached_property
    def formulas(self) -> Formulas:
        return Formulas(self.graph, self.parameters, self.task)

    @functools.cached_property
    def groups(self) -> dict[str, list[Parameter]]:
        """The parameters in each of the lists that users see, by layer."""
        groups: dict[str, list[Parameter]] = {COEF: [], INTERCEPT: []}
        for parameter in self.parameters:
            groups.setdefault(parameter.group, []).append(parameter)
        return groups

    @functools.cached_property
    def listed(self) -> list[Parameter]:
        """The parameters of one of the `groups` after another."""
        return [parameter for members in self.groups.values() for parameter in members]

    @functools.cached_property
    def has_vectors(self) -> bool:
        """Whether some parameters are the entries of a `Learnable` vector."""
        return any(parameter.entry is not None for parameter in self.parameters)

    @functools.cached_property
    def masks(self) -> dict[str, Any]:
        """The connectivity of each matrix that has one, by the matrix's name."""
        matrices = [matrix for matrix in self.groups[COEF] if matrix.key(MASK) in self.values]
        return {matrix.name: self.values[matrix.key(MASK)] for matrix in matrices}

    @functools.cached_property
    def n_weights(self) -> int:
        return sum(math.prod(self.shape_of(parameter)) for parameter in self.parameters)

    @functools.cached_property
    def has_link(self) -> bool:
        """Whether the loss has its own function from the raw output to the prediction."""
        return "prediction" in dict(self.graph[1])

    @functools.cached_property
    def frozen(self) -> list[Parameter]:
        moving = self.formulas.moving
        return [parameter for parameter in self.parameters if parameter not in moving]

    def shape_of(self, parameter: Parameter) -> tuple[int, int]:
        rows, columns = parameter.shape
        return self.sizes[rows], self.sizes[columns]

    def is_same_as(self, other: "Network") -> bool:
        is_alike = (self.formulas, self.sizes) == (other.formulas, other.sizes)
        return is_alike and same(self.values, other.values)

    def as_plain(self) -> dict[str, Any]:
        """Give the fields, in containers that any library can save."""
        plain = {field.name: getattr(self, field.name) for field in fields(self)}
        return plain | {"parameters": tuple(map(tuple, self.parameters))}

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "Network":
        parameters: Any = tuple(Parameter(*declared) for declared in plain["parameters"])
        return cls(**plain | {"parameters": parameters})


def describe_network(task: Task, widths: Sequence[int], design: Design) -> Network:
    """Trace a network. The last of `widths` counts targets; the loss may want other outputs."""
    (*widths, n_targets), loss = widths, design.loss
    widths.append(count_outputs(loss, n_targets, task == "multiclass"))
    tracer = Tracer(task == "multiclass", design.frozen)
    graph, layers = tracer.graph, Layers(tracer, widths, design)
    x, sample_weight = _rows_of(graph, "X", layers.axes[0]), _rows_of(graph, "sample_weight", ONE)
    y = targets_of(
        graph, task, graph.axis(n_targets + n_extra_columns(loss)), design.has_soft_labels
    )

    *inputs, z = layers.forward(layers.weights, x)
    losses = sample_losses(tracer, loss, y, z, layers.weights, design.ignores_missing)
    outputs = {"raw": z.node, "loss": chain(losses, sample_weight).node}
    outputs |= {layer_input(i): h.node for i, h in enumerate(inputs)}
    if link := loss.part.link:
        result = tracer.call(loss, link, z, weights=layers.weights)
        columns = ONE if task == "binary" else graph.axis(n_targets)
        linked = tracer.conform(link, result, (BATCH, columns))
        tracer.keep_rows_apart(link, linked, [z])
        outputs["prediction"] = linked.node
    outputs |= training_outputs(layers, (x, y, sample_weight), losses)
    return Network(
        task=task,
        graph=(frozen := freeze(outputs)),
        sizes=graph.sizes,
        values=graph.values | {PENALTY_SHARE: 1.0},
        parameters=tuple(tracer.parameters.values()),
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


def _rows_of(graph: Graph, table: str, axis: str) -> Symbol:
    return Symbol(graph, graph.node("batch", (), (BATCH, axis), table))


def targets_of(graph: Graph, task: Task, axis: str, is_soft: bool) -> Symbol:
    """Make a batch's y, as the loss sees it."""
    if task == "multiclass" and not is_soft:  # class numbers: one-hot rows are never stored
        numbers = _rows_of(graph, "y", ONE).node
        return Symbol(graph, graph.apply("equal", numbers, graph.index(axis, 1)))
    return _rows_of(graph, "y", ONE if task == "binary" else axis)
