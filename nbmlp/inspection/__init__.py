"""A fitted estimator's layers, and its derivatives with respect to its weights and its inputs.

Each runs as a compiled plan on the model's own device, in blocks of rows, and leaves the model
unchanged. The network is as in prediction: no dropout, and running statistics for normalisation.
"""

from nbmlp.inspection.graphs import graph_text, graphviz_source
from nbmlp.inspection.layers import Summary, hidden_outputs, logits, summary
from nbmlp.inspection.objectives import Hessian, objective, objective_and_gradient
from nbmlp.inspection.sensitivity import input_gradient, input_jacobian, input_jvp, weight_jvp
from nbmlp.inspection.vectors import get_weights, split_weights

__all__ = [
    "Hessian",
    "Summary",
    "get_weights",
    "graph_text",
    "graphviz_source",
    "hidden_outputs",
    "input_gradient",
    "input_jacobian",
    "input_jvp",
    "logits",
    "objective",
    "objective_and_gradient",
    "split_weights",
    "summary",
    "weight_jvp",
]
