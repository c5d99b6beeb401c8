"""Derivatives of a fitted estimator, with respect to its weights and its inputs.

Each runs as a compiled plan on the model's own device, in blocks of rows, and leaves the model
unchanged. The network is as in prediction: no dropout, and running statistics for normalisation.
"""

from nbmlp.inspection.graphs import graph_text, graphviz_source
from nbmlp.inspection.objectives import Hessian, objective, objective_and_gradient
from nbmlp.inspection.sensitivity import input_gradient, input_jacobian, input_jvp, weight_jvp
from nbmlp.inspection.vectors import get_weights, split_weights

__all__ = [
    "Hessian",
    "get_weights",
    "graph_text",
    "graphviz_source",
    "input_gradient",
    "input_jacobian",
    "input_jvp",
    "objective",
    "objective_and_gradient",
    "split_weights",
    "weight_jvp",
]
