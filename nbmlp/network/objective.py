"""The layers and the training objective, written once in NumPy and run on symbols."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nbmlp.graph.broadcasting import describe, rename
from nbmlp.graph.derivatives import gradients
from nbmlp.graph.nodes import BATCH, ONE, SCALAR, Graph, Node, Shape, ancestors
from nbmlp.graph.operations import apply
from nbmlp.graph.random import Random
from nbmlp.graph.symbols import Symbol, scalar
from nbmlp.graph.tracing import FormulaError, trace
from nbmlp.network.bound import Bound, n_pieces, wanted
from nbmlp.network.parts import Activation, Function, Loss, Regularizer

# Inputs that the trainer supplies: one over the batch's sum of sample weights, and the share of
# the penalties that one step carries when several steps make up one objective.
PER_WEIGHT, PENALTY_SHARE = "objective/per_weight", "objective/penalty_share"
ALPHA = "alpha"  # the name of the penalty that has scikit-learn's scale

Weights = dict[str, Any]


class Tracer:
    """Traces parts into one graph, and collects the parameters that they turn out to need.

    Attributes
    ----------
    parameters : dict
        The shape of each trained input.
    starts : dict
        The starting value of each that is a `Learnable` setting.
    """

    def __init__(self, multiclass: bool = False) -> None:
        self.graph, self.multiclass = Graph(), multiclass
        self.rng = Random(self.graph)
        self.parameters: dict[str, Shape] = {}
        self.starts: dict[str, float] = {}
        self._numbers: dict[Bound[Any], int] = {}

    def parameter(self, name: str, shape: Shape) -> Symbol:
        self.parameters[name] = shape
        return Symbol(self.graph, self.graph.input(name, shape))

    def learned(self, part: Bound[Any], axis: str, layer: int) -> Weights:
        """Make the parameters of a part's learnable settings in one layer."""
        made = {}
        for setting, learnable in part.learnable.items():
            name = _learned_name(part, setting, layer)
            made[name] = self.parameter(name, (ONE, axis) if learnable.per == "unit" else SCALAR)
            self.starts[name] = learnable.initial
        return made

    def setting(self, part: Bound[Any], name: str) -> Any:
        if not part.is_run_time(name):
            return part.settings[name]
        key = f"setting/{self._numbers.setdefault(part, len(self._numbers))}/{name}"
        self.graph.values[key] = part.settings[name]
        return scalar(self.graph, key)

    def call(
        self, part: Bound[Any], function: Function, *args: Any, weights: Weights, layer: int = 0
    ) -> Any:
        """Trace one of a part's functions, with the settings that it names."""
        available = {name: self.setting(part, name) for name in part.settings}
        available |= {name: weights[_learned_name(part, name, layer)] for name in part.learnable}
        available |= {"layer": layer, "multiclass": self.multiclass}
        return trace(self.graph, function, *args, settings=wanted(function, available))

    def conform(self, function: Function, result: Any, shape: Shape) -> Symbol:
        """Check that a function returned a matrix of the given shape."""
        graph, got = self.graph, type(result).__name__
        if isinstance(result, Symbol):
            node: Node | None = result.node
            lengths = [[graph.sizes.get(axis) for axis in s] for s in (result.node.shape, shape)]
            if result.ndim == 2 and lengths[0] == lengths[1]:
                for dim in (0, 1):
                    node = node and rename(graph, node, dim, shape[dim])
                assert node is not None
                return Symbol(graph, graph.spread(node, shape))
            got = describe(graph, result.node.shape) if result.ndim == 2 else f"{result.ndim}-D"
        expected = describe(graph, shape)
        raise FormulaError.about(function, f"its result must have shape {expected}, but is {got}")

    def keep_rows_apart(self, function: Function, result: Symbol, inputs: Sequence[Symbol]) -> None:
        """Refuse a formula whose result for one sample depends on the rest of the batch."""
        leaves = {symbol.node for symbol in inputs}
        for node in ancestors([result.node], lambda node: node not in leaves):
            merges = BATCH not in node.shape and any(BATCH in arg.shape for arg in node.args)
            moves = node.op == "gather" and node.args[0].shape[0] == BATCH
            if merges or moves or node.shape[1] == BATCH:
                raise FormulaError.about(
                    function,
                    "it mixes the rows of a batch, but must give each sample its own result; "
                    "reduce along axis=1 only, and leave the mean over samples to nbmlp",
                )


def _learned_name(part: Bound[Any], setting: str, layer: int) -> str:
    return f"{part.part.kind}__{setting}/{layer}"


def activate(
    tracer: Tracer, activation: Bound[Activation], z: Sequence[Symbol], weights: Weights, layer: int
) -> Symbol:
    """Apply an activation to its pieces."""
    function, derivative, shape = (
        activation.part.function,
        activation.part.derivative,
        z[0].node.shape,
    )
    h = tracer.conform(
        function, tracer.call(activation, function, *z, weights=weights, layer=layer), shape
    )
    tracer.keep_rows_apart(function, h, z)
    if derivative is None:
        return h
    # The function itself still supplies the derivatives of any learned settings.
    fixed = [apply("stop", piece) for piece in z]
    h = tracer.conform(
        function, tracer.call(activation, function, *fixed, weights=weights, layer=layer), shape
    )
    slopes = tracer.call(activation, derivative, *z, weights=weights, layer=layer)
    slopes = slopes if isinstance(slopes, tuple) else (slopes,)
    if len(slopes) != len(z):
        raise FormulaError.about(derivative, f"it must return {len(z)} slopes, one for each input")
    for piece, slope in zip(z, slopes, strict=True):
        h = apply("with_slope", h, piece, slope)
    return tracer.conform(derivative, h, shape)


def sample_losses(
    tracer: Tracer, loss: Bound[Loss], y: Symbol, z: Symbol, weights: Weights
) -> Symbol:
    """Compute a column with each sample's loss."""
    function = loss.part.function
    result = tracer.call(loss, function, y, z, weights=weights)
    if isinstance(result, Symbol):
        tracer.keep_rows_apart(function, result, [y, z])
        if result.node.shape[0] == BATCH:
            return Symbol(tracer.graph, tracer.graph.fold("sum", result.node, 1))
    raise FormulaError.about(function, "a loss must return a value for each element or each row")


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
        terms = [term.node for term in self._terms(weights, x, y)]
        variables = [value.node for value in (*weights.values(), x, y)]
        return [Symbol(self._graph, node) for node in gradients(self._graph, terms, variables)]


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
            tracer.keep_rows_apart(combine, z, [x])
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
