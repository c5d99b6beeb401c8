"""What a network can be asked for, and the plan that computes it."""

from typing import Any

import numpy as np
from scipy import special

from nbmlp.graph.calls import Plan
from nbmlp.graph.nodes import ONE, Graph, Node, ancestors
from nbmlp.graph.planning import plan
from nbmlp.graph.symbols import Symbol
from nbmlp.network.description import Formulas, Task, targets_of
from nbmlp.network.parameters import layer_input
from nbmlp.training.plans import remember


@remember
def output_plan(formulas: Formulas, outputs: tuple[str, ...], sparse: bool, tally: str) -> Plan:
    """Plan writing each of some outputs to a table of its name.

    An output is one of `OUTPUTS` or `PAIRS`, ``brier``, ``raw``, or a `layer_input`. Any `tally` is
    the ``loss``, or for the ``input`` a number that is 0 only if X is finite.
    """
    graph = Graph()
    nodes = graph.thaw(formulas.graph)
    results = {name: output_of(graph, nodes, formulas.task, name) for name in outputs}
    x = nodes[layer_input(0)]
    tallies = {"": [], "loss": [nodes["loss"]], "input": [graph.apply("subtract", x, x)]}[tally]
    return plan(graph, {}, tallies=tallies, outputs=results, sparse=["X"] * sparse)


def output_of(graph: Graph, nodes: dict[str, Node], task: Task, name: str) -> Node:
    """Make one of the outputs that `output_plan` takes, from the `nodes` of a network's graph."""
    linked = Symbol(graph, nodes["prediction"]) if "prediction" in nodes else None
    arguments = task, Symbol(graph, nodes["raw"]), linked
    if name == "brier":
        p = _prediction(*arguments)
        tables = [node for node in ancestors([nodes["loss"]]) if node.op == "batch"]
        is_soft = any(table.detail == "y" and table.shape[1] != ONE for table in tables)
        y = targets_of(graph, task, p.node.shape[1], is_soft)
        errors: Any = np.where(np.isnan(y), 0, (p - y) ** 2)
        return errors.sum(axis=1, keepdims=True).node
    if name in PAIRS:
        no, yes = (graph.fold("sum", side(*arguments).node, 1) for side in PAIRS[name])
        return graph.apply("where", graph.index(PAIR, 1), yes, no)
    return OUTPUTS[name](*arguments).node if name in OUTPUTS else nodes[name]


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
    "decision": _decision,
}
# The two columns that a binary classifier's one output stands for, along the axis `PAIR`.
PAIR = "pair"
PAIRS: dict[str, tuple[Any, Any]] = {
    "both_probabilities": (lambda *arguments: 1 - _prediction(*arguments), _prediction),
    "both_logarithms": (_log_complement, _log_probability),
}
