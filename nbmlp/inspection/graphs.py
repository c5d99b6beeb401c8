"""A model's forward and backward graph, for people to read."""

from typing import Any

from nbmlp.graph.drawing import Sections, as_graphviz, as_text
from nbmlp.inspection.fitted import Fitted
from nbmlp.network.parameters import GRADIENT
from nbmlp.training.objective_plans import FixedObjective


def graph_text(model: Any, *, backward: bool = True) -> str:
    """List the operations that compute `objective` and its gradient.

    Parameters
    ----------
    model : MLPClassifier or MLPRegressor
        A fitted estimator.
    backward : bool, default=True
        Whether to include the gradient.

    Returns
    -------
    str
        A line for each value, with its shape, its operation and any name that it has as a result.
    """
    fitted = Fitted(model)
    return as_text(_sections(fitted, backward), fitted.network.sizes)


def graphviz_source(model: Any, *, backward: bool = True) -> str:
    """Describe the graph of `graph_text` in Graphviz's DOT language.

    Parameters
    ----------
    model, backward
        As for `graph_text`.

    Returns
    -------
    str
        A digraph with a cluster for each pass.
    """
    fitted = Fitted(model)
    return as_graphviz(_sections(fitted, backward), fitted.network.sizes)


def _sections(fitted: Fitted, backward: bool) -> Sections:
    model = FixedObjective(fitted.network.formulas)
    sections = {"forward": {"raw": model.outputs["raw"]} | model.terms}
    if backward:
        names = [parameter.key(GRADIENT) for parameter in model.weights]
        sections["backward"] = dict(zip(names, model.gradient(), strict=True))
    return sections
