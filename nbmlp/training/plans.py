"""The plans of an optimiser's step. None depends on a width, so each is made once."""

import functools
from typing import NamedTuple

from nbmlp.graph.calls import Plan
from nbmlp.graph.derivatives import gradients
from nbmlp.graph.nodes import BATCH, Frozen, Graph, Node, ancestors
from nbmlp.graph.planning import plan
from nbmlp.graph.symbols import Symbol, scalar
from nbmlp.network.description import Formulas
from nbmlp.network.parameters import (
    CONSTRAINT,
    GRADIENT,
    STATISTIC,
    STEPPED,
    Parameter,
)
from nbmlp.training.averaging import ITERATE, SHARE
from nbmlp.training.statistics import cannot_follow, moved_with_weights

TOTAL = "total"  # the `Parameter.key` of the input that sums a gradient
OWN_RATE = "rate"  # that of the input that holds a parameter's own `rate`

remember = functools.lru_cache(maxsize=128)


class Step(NamedTuple):
    """All that the plan of an optimiser's step depends on. `rule` is the kernels' part of one."""

    formulas: Formulas
    rule: Frozen
    moments: tuple[tuple[str, str], ...]  # each one's name, and its parameter's
    sparse: bool
    averages: bool
    moves_statistics: bool = False


Nodes = dict[Parameter, Node]


class _Differentiated:
    """A network's graph, with the objective's terms and each trained parameter's gradient.

    Attributes
    ----------
    weights : dict
        For each parameter, the input that the optimiser moves.
    """

    def __init__(self, step: Step) -> None:
        self.step, self.graph = step, Graph()
        averaged = step.formulas.moving if step.averages else []
        self.weights = {
            p: self.graph.input(p.key(ITERATE) if p in averaged else p.name, p.shape)
            for p in step.formulas.parameters
        }
        self.outputs = self._outputs_at(self.weights)
        self.terms = [self.outputs[name] for name in ("training_loss", *step.formulas.penalties)]
        trained = step.formulas.trained
        plain = gradients(self.graph, self.terms, [self.weights[p] for p in trained])
        self.gradient = {
            p: self.outputs.get(p.key(GRADIENT), g) for p, g in zip(trained, plain, strict=True)
        }

    def _outputs_at(self, weights: Nodes, **others: Node) -> dict[str, Node]:
        inputs = {parameter.name: node for parameter, node in weights.items()}
        return self.graph.thaw(self.step.formulas.graph, inputs | others)

    def totals(self) -> Nodes:
        return {p: self.graph.input(p.key(TOTAL), p.shape) for p in self.gradient}

    def updates(self, gradient: Nodes) -> dict[str, Node]:
        """Apply the optimiser, then the constraints, then the averaging."""
        graph = self.graph
        inputs = {p.name: self.weights[p] for p in gradient}
        inputs |= {p.key(GRADIENT): g for p, g in gradient.items()}
        updates = graph.thaw(self.step.rule, inputs)
        stepped = {p: updates.pop(p.name) for p in gradient}
        for parameter in stepped:
            if parameter.rate is not None:
                old, new = (Symbol(graph, x[parameter]) for x in (self.weights, stepped))
                stepped[parameter] = (
                    old + scalar(graph, parameter.key(OWN_RATE)) * (new - old)
                ).node
        after = self._outputs_at(self.weights, **{p.key(STEPPED): x for p, x in stepped.items()})
        stepped = {p: after.get(p.key(CONSTRAINT), x) for p, x in stepped.items()}
        if self.step.moves_statistics:
            self._hold_for_one_row(stepped, updates)
        stepped |= self._statistics(stepped)
        share = scalar(graph, SHARE)
        for parameter in self.step.formulas.moving:
            updates[self.weights[parameter].detail] = stepped[parameter]
            if self.step.averages:
                average = Symbol(graph, graph.input(parameter.name, parameter.shape))
                latest = Symbol(graph, stepped[parameter])
                updates[parameter.name] = (share * latest + (1 - share) * average).node
        return updates

    def _hold_for_one_row(self, stepped: Nodes, updates: dict[str, Node]) -> None:
        """Keep the weights that the statistics describe, and their moments, if `cannot_follow`."""
        graph, statistics = self.graph, self.step.formulas.statistics
        variance = next(parameter for parameter in statistics if parameter.role == "variance")
        holds = cannot_follow(graph, self.weights[variance])
        described = set(ancestors(self.outputs[p.key(STATISTIC)] for p in statistics))
        for parameter, new in stepped.items():
            if self.weights[parameter] in described:
                stepped[parameter] = graph.apply("where", holds, self.weights[parameter], new)
                for key in (key for key, name in self.step.moments if name == parameter.name):
                    old = graph.input(key, new.shape)
                    updates[key] = graph.apply("where", holds, old, updates[key])

    def _statistics(self, stepped: Nodes) -> Nodes:
        """Find the running statistics' next values, given the weights after the step."""
        statistics = {p: self.outputs[p.key(STATISTIC)] for p in self.step.formulas.statistics}
        if self.step.moves_statistics:
            after = self._outputs_at(self.weights | stepped)
            for p, before in statistics.items():
                nodes = self.weights[p], before, after[p.key(STATISTIC)]
                statistics[p] = moved_with_weights(p, *(Symbol(self.graph, x) for x in nodes))
        return statistics


@remember
def step_plan(step: Step) -> Plan:
    """Plan an optimiser's step. The tally gains the batch's objective times its number of rows."""
    model = _Differentiated(step)
    graph, updates = model.graph, model.updates(model.gradient)
    tallies = [graph.apply("multiply", term, graph.size(BATCH)) for term in model.terms]
    return plan(graph, updates, tallies=tallies, sparse=["X"] * step.sparse)


@remember
def gradient_plan(step: Step) -> Plan:
    """Plan adding a batch's gradients to their `TOTAL`, and tallying its objective."""
    model = _Differentiated(step)
    graph, totals = model.graph, model.totals().items()
    updates = {total.detail: graph.apply("add", total, model.gradient[p]) for p, total in totals}
    return plan(graph, updates, tallies=model.terms, sparse=["X"] * step.sparse)


@remember
def update_plan(step: Step) -> Plan:
    """Plan an optimiser's step along the totals that `gradient_plan` made, and clearing those."""
    model = _Differentiated(step)
    graph, totals = model.graph, model.totals()
    cleared = {t.detail: graph.spread(graph.constant(0), t.shape) for t in totals.values()}
    return plan(graph, model.updates(totals) | cleared)
