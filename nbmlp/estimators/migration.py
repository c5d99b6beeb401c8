"""Bringing up to date a network that was saved in format 1, or under another Python."""

from typing import Any

from nbmlp.estimators.design import Source, can_be_traced
from nbmlp.estimators.tracing import trace
from nbmlp.graph.fingerprints import is_from_this_python
from nbmlp.network.description import Network
from nbmlp.network.normalization import MEAN, VARIANCE
from nbmlp.network.parameters import COEF, INTERCEPT, PROJECTION, Parameter, Role
from nbmlp.training.warning import warn

_ROLES: dict[str, Role] = {COEF: "matrix", PROJECTION: "matrix", INTERCEPT: "bias"}
_STATISTICS: dict[str, Role] = {MEAN: "mean", VARIANCE: "variance"}


def from_format_1(network: dict[str, Any]) -> dict[str, Any]:
    """Declare the parameters, which had only names. An input scale's rate stays in the graph."""
    plain, parameters = dict(network), []
    starts = plain.pop("starts")
    for name, shape in network["parameters"].items():
        group, _, number = name.rpartition("/")
        layer = len(network["widths"]) - 2 if group.startswith("loss__") else int(number)
        role, is_trained = (_ROLES | _STATISTICS).get(group, "setting"), group not in _STATISTICS
        parameters.append(Parameter(name, shape, role, group, layer, starts.get(name), is_trained))
    return plain | {"parameters": parameters}


def for_this_python(network: Network, source: Source) -> Network:
    """Trace a network again if it knows its `elementwise` functions by other bytecode."""
    keys = [detail for op, _, _, detail in network.graph[0] if op == "scalar"]
    if all(map(is_from_this_python, keys)) or not can_be_traced(source):
        return network
    _, traced = trace(source, network.task, (*network.widths[:-1], network.n_targets))
    if _shapes(traced) != _shapes(network):
        return network  # whose functions will be reported as changed
    warn(
        "This model was saved under another version of Python, so nbmlp cannot tell whether its "
        "functions from nbmlp.elementwise have changed. It uses them as they are now."
    )
    return traced


def _shapes(network: Network) -> dict[str, tuple[int, int]]:
    return {parameter.name: network.shape_of(parameter) for parameter in network.parameters}
