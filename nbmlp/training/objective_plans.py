"""Plans of the objective without perturbations, and of its first and second derivatives.

A step handles one block of rows. It adds to the tally, or to each parameter's `TOTAL`.
"""

from collections.abc import Sequence

from nbmlp.graph.calls import Plan
from nbmlp.graph.derivatives import gradients, propagate_back
from nbmlp.graph.nodes import BATCH, ONE, Frozen, Graph, Node
from nbmlp.graph.planning import plan
from nbmlp.graph.tangents import tangents
from nbmlp.network.description import Formulas
from nbmlp.network.objective import PER_WEIGHT
from nbmlp.training.plans import TOTAL, remember

DIRECTION = "direction"  # the `Parameter.key` of the input that says along what it moves


class FixedObjective:
    """A network's graph as in prediction, with the objective's terms.

    Attributes
    ----------
    outputs : dict
        The network's named values. ``loss`` is scaled by one over the sum of sample weights.
    weights : dict
        The input of each trained parameter.
    terms : dict
        The named values whose elements add up to the objective.
    """

    def __init__(self, formulas: Formulas) -> None:
        self.graph = Graph()
        self.outputs = _thaw_with_shares(self.graph, formulas.graph)
        self.weights = {p: self.graph.input(p.name, p.shape) for p in formulas.trained}
        self.terms = {name: self.outputs[name] for name in ("loss", *formulas.penalties)}

    def gradient(self) -> list[Node]:
        return gradients(self.graph, self.terms.values(), list(self.weights.values()))

    def directions(self) -> dict[Node, Node]:
        """Give each weight an input to move along."""
        return {w: self.graph.input(p.key(DIRECTION), p.shape) for p, w in self.weights.items()}

    def hessian_product(self) -> list[Node]:
        return tangents(self.graph, self.gradient(), self.directions())

    def gauss_newton_product(self) -> list[Node]:
        """The same, with the raw output taken to be linear in the weights."""
        graph, raw, directions = self.graph, self.outputs["raw"], self.directions()
        (directions[raw],) = tangents(graph, [raw], directions)
        # With `raw` as a leaf, weights reach the terms only as penalties or settings of the loss.
        slopes = gradients(graph, self.terms.values(), list(directions))
        changes = zip(directions, tangents(graph, slopes, directions), strict=True)
        return propagate_back(graph, list(changes), list(self.weights.values()))

    def accumulate(self, values: Sequence[Node]) -> dict[str, Node]:
        """Make the updates that add a value to each weight's total."""
        named = zip((p.key(TOTAL) for p in self.weights), values, strict=True)
        return {k: self.graph.apply("add", self.graph.input(k, x.shape), x) for k, x in named}


def _thaw_with_shares(graph: Graph, frozen: Frozen) -> dict[str, Node]:
    """Normalise the sample weights before they meet the losses, or extreme ones could overflow."""
    table = "batch", (), (BATCH, ONE), "sample_weight"
    shares = graph.apply("multiply", graph.node(*table), graph.input(PER_WEIGHT))
    rows = tuple(("input", *table[1:]) if row == table else row for row in frozen[0])
    return graph.thaw((rows, frozen[1]), {"sample_weight": shares})


@remember
def objective_plan(formulas: Formulas, sparse: bool, with_gradient: bool) -> Plan:
    """Plan tallying the objective, and perhaps totalling its gradient."""
    model = FixedObjective(formulas)
    updates = model.accumulate(model.gradient()) if with_gradient else {}
    return plan(model.graph, updates, tallies=list(model.terms.values()), sparse=["X"] * sparse)


@remember
def curvature_plan(formulas: Formulas, sparse: bool, gauss_newton: bool) -> Plan:
    """Plan totalling the product of the curvature with each parameter's `DIRECTION`."""
    model = FixedObjective(formulas)
    product = model.gauss_newton_product() if gauss_newton else model.hessian_product()
    return plan(model.graph, model.accumulate(product), sparse=["X"] * sparse)
