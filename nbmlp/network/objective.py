"""The layers and the training objective, written once in NumPy and run on symbols."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nbmlp.graph.derivatives import gradients
from nbmlp.graph.nodes import BATCH, ONE
from nbmlp.graph.symbols import Symbol, scalar
from nbmlp.graph.tracing import FormulaError
from nbmlp.network.bound import Bound, n_pieces
from nbmlp.network.parts import Activation, Function, Loss, Regularizer
from nbmlp.network.tracer import Tracer, Weights, activate

# Inputs that the trainer supplies: one over the batch's sum of sample weights, and the share of
# the penalties that one step carries when several steps make up one objective.
PER_WEIGHT, PENALTY_SHARE = "objective/per_weight", "objective/penalty_share"
ALPHA = "alpha"  # the name of the penalty that has scikit-learn's scale


class Objective:
    """What a regularizer's ``gradient`` method differentiates: the loss plus the penalties.

    `weights` is a dict of every trained value. Each evaluation sees the same dropout masks.
    """

    def __init__(
        self,
        tracer: Tracer,
        terms: Callable[[Weights, Symbol, Symbol], list[Symbol]],
        modified: Callable[[Weights, Symbol, Symbol], Weights] | None = None,
    ) -> None:
        self._graph, self._terms, self._modified = tracer.graph, terms, modified

    def gradient(self, weights: Weights, x: Any, y: Any) -> Weights:
        """Return the gradient for each weight, as earlier regularizers have modified it."""
        if self._modified:
            return self._modified(weights, x, y)
        return dict(zip(weights, self._differentiate(weights, x, y), strict=False))

    def input_gradient(self, weights: Weights, x: Any, y: Any) -> Any:
        """Return the gradient with respect to `x`."""
        return self._differentiate(weights, x, y)[-2]

    def _differentiate(self, weights: Weights, x: Symbol, y: Symbol) -> list[Symbol]:
        # Each gets a node of its own, which is neither simplified away nor shared with its equal.
        graph, point = self._graph, [value.node for value in (*weights.values(), x, y)]
        variables = [graph.node("variable", (n,), n.shape, i) for i, n in enumerate(point)]
        *values, x, y = (Symbol(graph, node) for node in variables)
        terms = self._terms(dict(zip(weights, values, strict=True)), x, y)
        slopes = gradients(graph, [term.node for term in terms], variables)
        return [Symbol(graph, node) for node in slopes]


class Layers:
    """A network of one activation, a loss and some regularizers, in a tracer's graph.

    Parameters
    ----------
    widths : sequence of int
        The number of features, of units in each hidden layer, and of outputs.
    """

    def __init__(
        self,
        tracer: Tracer,
        widths: Sequence[int],
        activation: Bound[Activation],
        loss: Bound[Loss],
        regularizers: Sequence[Bound[Regularizer]],
    ) -> None:
        self.tracer, self.activation, self.loss = tracer, activation, loss
        self.regularizers, self.pieces = regularizers, n_pieces(activation)
        graph = tracer.graph
        self.axes = [f"layer{i}" for i in range(len(widths) - 1)] + [graph.axis(widths[-1])]
        graph.sizes.update(zip(self.axes, widths, strict=True))
        self.n_layers = len(widths) - 1
        self.weights: Weights = {}
        for layer in range(self.n_layers):
            axis = units = self.axes[layer + 1]
            if layer == self.n_layers - 1:
                self.weights |= tracer.learned(loss, units, 0)
            else:
                self.weights |= tracer.learned(activation, units, layer)
                if self.pieces > 1:
                    graph.sizes[axis := f"pieces{layer + 1}"] = self.pieces * widths[layer + 1]
            for name, rows in (f"coef/{layer}", self.axes[layer]), (f"intercept/{layer}", ONE):
                self.weights[name] = tracer.parameter(name, (rows, axis))

    def methods(self, name: str) -> list[tuple[Bound[Regularizer], Function]]:
        """List the regularizers that have a method, in the order in which they were given."""
        return [(r, method) for r in self.regularizers if (method := r.part.method(name))]

    def forward(self, weights: Weights, h: Symbol, training: bool) -> Symbol:
        """Compute the raw output."""
        tracer, last = self.tracer, self.n_layers - 1
        for layer in range(last):
            h = activate(tracer, self.activation, self._pieces(weights, h, layer), weights, layer)
            for regularizer, perturb in self.methods("perturb_hidden") if training else ():
                result = tracer.call(
                    regularizer, perturb, h, tracer.rng, weights=weights, layer=layer
                )
                h = tracer.conform(perturb, result, h.node.shape)
        return h @ weights[f"coef/{last}"] + weights[f"intercept/{last}"]

    def _pieces(self, weights: Weights, x: Symbol, layer: int) -> list[Symbol]:
        tracer, graph = self.tracer, self.tracer.graph
        W, b = weights[f"coef/{layer}"], weights[f"intercept/{layer}"]
        if combine := self.activation.part.combine:
            result = tracer.call(self.activation, combine, x, W, b, weights=weights, layer=layer)
            z = tracer.conform(combine, result, (BATCH, W.node.shape[1]))
            tracer.keep_rows_apart(combine, z, [x, *weights.values()])
        else:
            z = x @ W + b
        if self.pieces == 1:
            return [z]
        axis = self.axes[layer + 1]
        starts = range(0, self.pieces * graph.sizes[axis], graph.sizes[axis])
        return [Symbol(graph, graph.slice(z.node, axis, start)) for start in starts]

    def penalties(self, weights: Weights) -> list[Symbol]:
        """List the matrices whose elements the objective gains."""
        tracer, terms = self.tracer, []
        for regularizer, penalty in self.methods("penalty"):
            strength = tracer.setting(regularizer, "strength") * scalar(tracer.graph, PENALTY_SHARE)
            if regularizer.name == ALPHA:
                strength = strength * scalar(tracer.graph, PER_WEIGHT) * 0.5
            for layer in range(self.n_layers):
                W = weights[f"coef/{layer}"]
                result = tracer.call(regularizer, penalty, W, weights=weights, layer=layer)
                if not isinstance(result, Symbol):
                    raise FormulaError.about(penalty, "a penalty must return one array")
                terms.append(np.multiply(result, strength))
        return terms
