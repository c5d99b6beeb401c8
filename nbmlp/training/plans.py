"""The plans that a network can be turned into. None depends on a width, so each is made once."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from nbmlp.graph.calls import Plan
from nbmlp.graph.derivatives import gradients
from nbmlp.graph.nodes import BATCH, Frozen, Graph, Node, Shape, ancestors
from nbmlp.graph.planning import plan
from nbmlp.graph.symbols import Symbol, scalar
from nbmlp.network.description import Task, targets_of
from nbmlp.network.settings import signature
from nbmlp.training.averaging import ITERATE, SHARE
from nbmlp.training.optimizers import OPTIMIZERS, RATE
from nbmlp.training.statistics import cannot_follow, moved_with_weights, statistic_names

Shapes = tuple[tuple[str, Shape], ...]  # of the parameters
TOTAL = "total"  # a prefix to the name of a parameter, for the input that sums its gradient

remember = functools.lru_cache(maxsize=128)


class Step(NamedTuple):
    """All that the plan of an optimiser's step depends on."""

    graph: Frozen
    shapes: Shapes
    solver: str
    sparse: bool
    averages: bool
    moves_statistics: bool = False


class _Differentiated:
    """A network's graph, with the objective's terms and each trained parameter's gradient.

    Attributes
    ----------
    weights : dict
        By parameter, the input that the optimiser moves.
    """

    def __init__(self, frozen: Frozen, shapes: Shapes, averages: bool) -> None:
        self.frozen, self.graph, prefix = frozen, Graph(), f"{ITERATE}/" * averages
        self.weights = {name: self.graph.input(prefix + name, shape) for name, shape in shapes}
        self.outputs = outputs = self.graph.thaw(frozen, self.weights)
        penalties = [node for name, node in outputs.items() if name.startswith("penalty/")]
        self.terms = [outputs["training_loss"], *penalties]
        trained = {
            name: w for name, w in self.weights.items() if f"statistic/{name}" not in outputs
        }
        plain = zip(trained, gradients(self.graph, self.terms, list(trained.values())), strict=True)
        self.gradient = {name: outputs.get(f"gradient/{name}", g) for name, g in plain}

    def totals(self) -> dict[str, Node]:
        return {k: self.graph.input(f"{TOTAL}/{k}", g.shape) for k, g in self.gradient.items()}

    def updates(self, step: Step, gradient: dict[str, Node]) -> dict[str, Node]:
        """Apply the optimiser, then the constraints, then the averaging."""
        graph, optimizer, moved = self.graph, OPTIMIZERS[step.solver], {}
        names = signature(optimizer.update).defaults
        settings = {name: scalar(graph, f"optimizer/{name}") for name in names}
        updates: dict[str, Node] = {}
        for name, g in gradient.items():
            moments = [graph.input(f"{moment}/{name}", g.shape) for moment in optimizer.moments]
            inputs = self.weights[name], g, graph.input(RATE), *moments
            results = optimizer.update(*(Symbol(graph, x) for x in inputs), **settings)
            moved[f"stepped/{name}"], *rest = (x.node for x in results)
            updates |= {old.detail: new for old, new in zip(moments, rest, strict=True)}
        after, share = graph.thaw(self.frozen, self.weights | moved), scalar(graph, SHARE)
        stepped = {k: after.get(f"constraint/{k}") or moved[f"stepped/{k}"] for k in gradient}
        if step.moves_statistics:
            self._hold_for_one_row(stepped, updates, optimizer.moments)
        stepped |= self._statistics(step, stepped)
        for name, w in self.weights.items():
            new = stepped[name]
            updates[w.detail] = new
            if step.averages:
                average = Symbol(graph, graph.input(name, w.shape))
                updates[name] = (share * Symbol(graph, new) + (1 - share) * average).node
        return updates

    def _hold_for_one_row(
        self, stepped: dict[str, Node], updates: dict[str, Node], moments: Sequence[str]
    ) -> None:
        """Keep the weights that the statistics describe, and their moments, if `cannot_follow`."""
        graph, names = self.graph, statistic_names(self.frozen)
        holds = cannot_follow(graph, {name: self.weights[name] for name in names})
        described = set(ancestors(self.outputs[f"statistic/{name}"] for name in names))
        for name, new in stepped.items():
            if self.weights[name] in described:
                stepped[name] = graph.apply("where", holds, self.weights[name], new)
                for key in (f"{moment}/{name}" for moment in moments):
                    old = graph.input(key, new.shape)
                    updates[key] = graph.apply("where", holds, old, updates[key])

    def _statistics(self, step: Step, stepped: dict[str, Node]) -> dict[str, Node]:
        """Find the running statistics' next values, given the weights after the step."""
        graph, names = self.graph, statistic_names(self.frozen)
        if not step.moves_statistics:
            return {name: self.outputs[f"statistic/{name}"] for name in names}
        after, moved = graph.thaw(self.frozen, self.weights | stepped), {}
        for name in names:
            key = f"statistic/{name}"
            nodes = self.weights[name], self.outputs[key], after[key]
            moved[name] = moved_with_weights(name, *(Symbol(graph, node) for node in nodes))
        return moved


@remember
def step_plan(step: Step) -> Plan:
    """Plan an optimiser's step. The tally gains the batch's objective times its number of rows."""
    model = _Differentiated(step.graph, step.shapes, step.averages)
    graph, updates = model.graph, model.updates(step, model.gradient)
    tallies = [graph.apply("multiply", term, graph.size(BATCH)) for term in model.terms]
    return plan(graph, updates, tallies=tallies, sparse=["X"] * step.sparse)


@remember
def gradient_plan(frozen: Frozen, shapes: Shapes, sparse: bool, averages: bool = False) -> Plan:
    """Plan adding a batch's gradients to the inputs ``total/name``, and tallying its objective."""
    model = _Differentiated(frozen, shapes, averages)
    graph, totals = model.graph, model.totals().items()
    updates = {total.detail: graph.apply("add", total, model.gradient[k]) for k, total in totals}
    return plan(graph, updates, tallies=model.terms, sparse=["X"] * sparse)


@remember
def update_plan(step: Step) -> Plan:
    """Plan an optimiser's step along the totals that `gradient_plan` made, and clearing those."""
    model = _Differentiated(step.graph, step.shapes, step.averages)
    graph, totals = model.graph, model.totals()
    cleared = {t.detail: graph.spread(graph.constant(0), t.shape) for t in totals.values()}
    return plan(graph, model.updates(step, totals) | cleared)


@remember
def output_plan(frozen: Frozen, task: Task, output: str, sparse: bool, tally: str | None) -> Plan:
    """Plan writing to the table ``result``.

    `output` is one of `OUTPUTS` or `PAIRS`, ``brier``, ``raw``, or ``layer/i``. The `tally` is the
    ``loss``, or for the ``input`` a number that is 0 only if X is finite.
    """
    graph = Graph()
    nodes = graph.thaw(frozen)
    linked = Symbol(graph, nodes["prediction"]) if "prediction" in nodes else None
    arguments = task, Symbol(graph, nodes["raw"]), linked
    if output == "brier":
        p = _prediction(*arguments)
        y = Symbol(graph, targets_of(graph, task, p.node.shape[1]))
        result = np.sum((p - y) ** 2, axis=1, keepdims=True).node
    elif output in PAIRS:
        no, yes = (graph.fold("sum", side(*arguments).node, 1) for side in PAIRS[output])
        result = graph.apply("where", graph.index(PAIR, 1), yes, no)
    else:
        result = OUTPUTS[output](*arguments).node if output in OUTPUTS else nodes[output]
    x = nodes["layer/0"]
    tallies = []
    if tally:
        tallies.append(nodes["loss"] if tally == "loss" else graph.apply("subtract", x, x))
    return plan(graph, {}, tallies=tallies, outputs={"result": result}, sparse=["X"] * sparse)


def _prediction(task: Task, z: Any, linked: Any) -> Any:
    """A regressor's prediction, or the probability of each class or label."""
    if linked is not None or task == "regression":
        return z if linked is None else linked
    if task != "multiclass":
        return special.expit(z)
    powers = np.exp(z - np.max(z, axis=1, keepdims=True))
    return powers / np.sum(powers, axis=1, keepdims=True)


def _log_probability(task: Task, z: Any, linked: Any) -> Any:
    if linked is not None:
        return np.log(linked)
    if task != "multiclass":
        return special.log_expit(z)
    shifted = z - np.max(z, axis=1, keepdims=True)
    return shifted - np.log(np.sum(np.exp(shifted), axis=1, keepdims=True))


def _log_complement(task: Task, z: Any, linked: Any) -> Any:
    return special.log_expit(-z) if linked is None else np.log1p(-linked)


def _decision(task: Task, z: Any, linked: Any) -> Any:
    """What `predict` needs: a class number, a 0 or 1 per label, or a regressor's prediction.

    It is not finite where the network's output is NaN.
    """
    if task == "regression":
        return _prediction(task, z, linked)
    if task == "multiclass":
        return np.argmax(z if linked is None else linked, axis=1, keepdims=True)
    margin = z if linked is None else linked - 0.5
    return np.where(np.isnan(margin), np.nan, margin > 0)


OUTPUTS = {
    "prediction": _prediction,
    "log_probability": _log_probability,
    "log_complement": _log_complement,
    "decision": _decision,
}
# The two columns that a binary classifier's one output stands for, along the axis `PAIR`.
PAIR = "pair"
PAIRS: dict[str, tuple[Any, Any]] = {
    "both_probabilities": (lambda *arguments: 1 - _prediction(*arguments), _prediction),
    "both_logarithms": (_log_complement, _log_probability),
}
