"""Plans that write a derivative for each row to the table ``result``."""

from typing import NamedTuple

from nbmlp.graph.calls import Plan
from nbmlp.graph.derivatives import gradients, propagate_back
from nbmlp.graph.nodes import ONE, Frozen, Node, ancestors
from nbmlp.graph.planning import plan
from nbmlp.graph.symbols import Symbol
from nbmlp.graph.tangents import tangents
from nbmlp.network.description import Task
from nbmlp.training.objective_plans import DIRECTION, FixedObjective
from nbmlp.training.plans import OUTPUTS, Shapes, remember

COLUMN = "jacobian/column"  # the input that says which output to differentiate
TARGET_SCALE = "prediction/scale"  # the input that brings a prediction to the units of y


class Subject(NamedTuple):
    """All that these plans depend on. `output` is ``prediction``, ``raw`` or ``loss``."""

    graph: Frozen
    shapes: Shapes
    task: Task
    output: str
    sparse: tuple[str, ...]  # the tables that are


class _Mapping(FixedObjective):
    """The network as a function from `x` to `output`."""

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject.graph, subject.shapes)
        self._sparse, nodes = subject.sparse, self.outputs
        (self.x,) = (n for n in ancestors([nodes["raw"]]) if (n.op, n.detail) == ("batch", "X"))
        if subject.output in OUTPUTS:
            linked = Symbol(self.graph, nodes["prediction"]) if "prediction" in nodes else None
            raw = Symbol(self.graph, nodes["raw"])
            output = OUTPUTS[subject.output](subject.task, raw, linked).node
            scale = self.graph.input(TARGET_SCALE, (ONE, output.shape[1]))
            self.output = self.graph.apply("multiply", output, scale)
        else:
            self.output = nodes[subject.output]

    def emit(self, result: Node) -> Plan:
        return plan(self.graph, {}, outputs={"result": result}, sparse=self._sparse)


@remember
def input_gradient_plan(subject: Subject) -> Plan:
    model = _Mapping(subject)
    return model.emit(*gradients(model.graph, [model.output], [model.x]))


@remember
def input_jacobian_plan(subject: Subject) -> tuple[Plan, str]:
    """Plan the gradient of the output's column `COLUMN`, and name the axis of those columns."""
    model = _Mapping(subject)
    graph, axis = model.graph, model.output.shape[1]
    chosen = graph.apply("equal", graph.index(axis, 1), graph.input(COLUMN))
    return model.emit(*propagate_back(graph, [(model.output, chosen)], [model.x])), axis


@remember
def input_jvp_plan(subject: Subject) -> Plan:
    """Plan the output's change along the table `DIRECTION`."""
    model = _Mapping(subject)
    direction = model.graph.node("batch", (), model.x.shape, DIRECTION)
    return model.emit(*tangents(model.graph, [model.output], {model.x: direction}))


@remember
def weight_jvp_plan(subject: Subject) -> Plan:
    """Plan the output's change along the inputs ``direction/parameter``."""
    model = _Mapping(subject)
    return model.emit(*tangents(model.graph, [model.output], model.directions()))
