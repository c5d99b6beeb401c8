"""The plans that a network can be turned into. None depends on a width, so each is made once."""

import functools
from typing import Any

import numpy as np
from scipy import special

from nbmlp.graph.calls import Plan
from nbmlp.graph.derivatives import gradients
from nbmlp.graph.nodes import BATCH, Frozen, Graph, Node, Shape
from nbmlp.graph.planning import plan
from nbmlp.graph.symbols import Symbol, scalar
from nbmlp.network.description import Task
from nbmlp.network.settings import signature
from nbmlp.training.optimizers import OPTIMIZERS, RATE

Shapes = tuple[tuple[str, Shape], ...]  # of the parameters

_remember = functools.lru_cache(maxsize=128)


def _differentiate(
    frozen: Frozen, shapes: Shapes
) -> tuple[Graph, dict[str, Node], list[Node], dict[Node, Node]]:
    """Return a network's graph, its outputs, the objective's terms and each gradient."""
    graph = Graph()
    outputs = graph.thaw(frozen)
    terms = [node for name, node in outputs.items() if name.startswith("term/")]
    parameters = [graph.input(*item) for item in shapes]
    plain = zip(parameters, gradients(graph, terms, parameters), strict=True)
    return graph, outputs, terms, {w: outputs.get(f"gradient/{w.detail}", g) for w, g in plain}


@_remember
def step_plan(frozen: Frozen, shapes: Shapes, solver: str, sparse: bool) -> Plan:
    """Plan an optimiser's step. The tally gains the batch's objective times its number of rows."""
    graph, outputs, terms, gradient = _differentiate(frozen, shapes)
    optimizer = OPTIMIZERS[solver]
    updates: dict[str, Node] = {}
    settings = {k: scalar(graph, f"optimizer/{k}") for k in signature(optimizer.update).defaults}
    for w, g in gradient.items():
        moments = [graph.input(f"{moment}/{w.detail}", w.shape) for moment in optimizer.moments]
        inputs = [Symbol(graph, node) for node in (w, g, graph.input(RATE), *moments)]
        results = optimizer.update(*inputs, **settings)
        updates |= {old.detail: new.node for old, new in zip([w, *moments], results, strict=True)}
        if (constraint := f"constraint/{w.detail}") in outputs:
            updates[w.detail] = graph.thaw(frozen, {w.detail: updates[w.detail]})[constraint]
    tallies = [graph.apply("multiply", term, graph.size(BATCH)) for term in terms]
    return plan(graph, updates, tallies=tallies, sparse=["X"] * sparse)


@_remember
def gradient_plan(frozen: Frozen, shapes: Shapes, sparse: bool) -> Plan:
    """Plan adding a batch's gradients to the inputs ``total/name``, and tallying its objective."""
    graph, _, terms, gradient = _differentiate(frozen, shapes)
    totals = {graph.input(f"total/{w.detail}", w.shape): g for w, g in gradient.items()}
    updates = {total.detail: graph.apply("add", total, g) for total, g in totals.items()}
    return plan(graph, updates, tallies=terms, sparse=["X"] * sparse)


@_remember
def output_plan(frozen: Frozen, task: Task, output: str, sparse: bool, with_loss: bool) -> Plan:
    """Plan writing one of `OUTPUTS` to the table ``result``, and perhaps tallying the loss."""
    graph = Graph()
    nodes = graph.thaw(frozen)
    linked = Symbol(graph, nodes["prediction"]) if "prediction" in nodes else None
    result = OUTPUTS[output](task, Symbol(graph, nodes["raw"]), linked)
    tallies = [nodes["loss"]] * with_loss
    return plan(graph, {}, tallies=tallies, outputs={"result": result.node}, sparse=["X"] * sparse)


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
