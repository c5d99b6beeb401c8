"""Plans that write a derivative for each row to the table ``result``."""

import functools
from typing import NamedTuple

from nbmlp.graph.calls import Plan
from nbmlp.graph.derivatives import gradients, propagate_back
from nbmlp.graph.nodes import ONE, Node, ancestors
from nbmlp.graph.planning import plan
from nbmlp.graph.tangents import tangents
from nbmlp.network.description import Formulas
from nbmlp.training.objective_plans import DIRECTION, FixedObjective
from nbmlp.training.outputs import OUTPUTS, output_of
from nbmlp.training.plans import remember

SEEDS = "seeds"  # the table that says, for each row, how much each output counts
TARGET_SCALE = "prediction/scale"  # the input that brings a prediction to the units of y


class Subject(NamedTuple):
    """All that these plans depend on. `output` is ``prediction``, ``raw`` or ``loss``."""

    formulas: Formulas
    output: str
    sparse: tuple[str, ...]  # the tables that are


class _Mapping(FixedObjective):
    """The network as a function from `x` to `output`."""

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject.formulas)
        self._sparse, nodes = subject.sparse, self.outputs
        (self.x,) = (n for n in ancestors([nodes["raw"]]) if (n.op, n.detail) == ("batch", "X"))
        self.unscaled = self.output = output_of(
            self.graph, nodes, subject.formulas.task, subject.output
        )
        if subject.output in OUTPUTS:
            scale = self.graph.input(TARGET_SCALE, (ONE, self.output.shape[1]))
            self.output = self.graph.apply("multiply", self.output, scale)

    def emit(self, result: Node) -> Plan:
        return plan(self.graph, {}, outputs={"result": result}, sparse=self._sparse)


@remember
def input_gradient_plan(subject: Subject) -> Plan:
    model = _Mapping(subject)
    return model.emit(*gradients(model.graph, [model.output], [model.x]))


@remember
def _input_jacobian_plan(output: str, formulas: Formulas, is_sparse: bool) -> Plan:
    model = _Mapping(Subject(formulas, output, ("X",) * is_sparse))
    seeds = model.graph.node("batch", (), model.unscaled.shape, SEEDS)
    return model.emit(*propagate_back(model.graph, [(model.unscaled, seeds)], [model.x]))


# For a predictor: the gradient of each row's outputs, weighed by its `SEEDS`.
JACOBIANS = {name: functools.partial(_input_jacobian_plan, name) for name in ("prediction", "raw")}


@remember
def input_jvp_plan(subject: Subject) -> Plan:
    """Plan the output's change along the table `DIRECTION`."""
    model = _Mapping(subject)
    direction = model.graph.node("batch", (), model.x.shape, DIRECTION)
    return model.emit(*tangents(model.graph, [model.output], {model.x: direction}))


@remember
def weight_jvp_plan(subject: Subject) -> Plan:
    """Plan the output's change along each parameter's `DIRECTION`."""
    model = _Mapping(subject)
    return model.emit(*tangents(model.graph, [model.output], model.directions()))
