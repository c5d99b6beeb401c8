"""Bringing a saved network of format 1 up to date. No other code knows that format."""

from typing import Any

from nbmlp.network.normalization import MEAN, VARIANCE
from nbmlp.network.parameters import COEF, INTERCEPT, PROJECTION, Parameter, Role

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
