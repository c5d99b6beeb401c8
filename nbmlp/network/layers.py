"""The layers of a network, written once in NumPy and run on symbols."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbmlp.graph.nodes import BATCH, ONE
from nbmlp.graph.operations import apply, stop_gradient
from nbmlp.graph.random import Means
from nbmlp.graph.symbols import Symbol
from nbmlp.network.activations import activate, output_width
from nbmlp.network.bound import Bound, is_random, n_pieces
from nbmlp.network.normalization import Normalization
from nbmlp.network.parameters import (
    COEF,
    INPUT_SCALE,
    INTERCEPT,
    MASK,
    PROJECTION,
    Parameter,
    name_of,
)
from nbmlp.network.parts import Activation, Function, Loss, Regularizer
from nbmlp.network.tracer import Symbols, Tracer


class Design(NamedTuple):
    """Everything about a network that its user chooses, but its widths.

    Attributes
    ----------
    activations : sequence
        One for each hidden layer.
    regularizers : sequence
        In the order in which they apply.
    connectivity : sequence
        For each layer, a boolean mask of its weights or None; or empty.
    input_scale_rate : float
        The factor for the steps of a learned scale of each feature, or 0 for no such scale.
    frozen : sequence of int
        The layers that stay as they are.
    ignores_missing, has_soft_labels : bool
        Whether y may hold NaN, and whether it holds a probability for each class.
    """

    activations: Sequence[Bound[Activation]]
    loss: Bound[Loss]
    regularizers: Sequence[Bound[Regularizer]]
    normalization: str | None = None
    skip_connections: bool = False
    connectivity: Sequence[NDArray[np.bool_] | None] = ()
    input_scale_rate: float = 0.0
    frozen: Sequence[int] = ()
    ignores_missing: bool = False
    has_soft_labels: bool = False


class Layers:
    """A design's parameters and forward pass, in a tracer's graph.

    Parameters
    ----------
    widths : sequence of int
        The number of features, of units in each hidden layer, and of outputs.

    Attributes
    ----------
    axes : list of str
        The columns of the input, of each hidden layer's output, and of the raw output.
    weights : dict
        Every trained value.
    unpenalized : set
        The names of the matrices that their activations spare from penalties.
    masks : dict
        The connectivity of the matrices that have one.
    """

    def __init__(self, tracer: Tracer, widths: Sequence[int], design: Design) -> None:
        self.tracer, self.design, self.n_hidden = tracer, design, len(widths) - 2
        self.axes = ["layer0"]
        self._units: list[str] = []  # each hidden layer's, which its output has unless widened
        tracer.graph.sizes["layer0"] = widths[0]
        for layer, n_units in enumerate(widths[1:-1]):
            self._name_axes(layer, n_units)
        self.axes.append(tracer.graph.axis(widths[-1]))
        self.weights: Symbols = {}
        self.unpenalized: set[str] = set()
        self.masks: dict[str, Symbol] = {}
        self.normalization = Normalization(tracer, design.normalization)
        if rate := design.input_scale_rate:
            shape = ONE, self.axes[0]
            self.weights |= tracer.declare(INPUT_SCALE, 0, shape, "setting", start=1.0, rate=rate)
        for layer, activation in enumerate(design.activations):
            self._add_hidden(layer, activation)
        self.weights |= tracer.learned(design.loss, self.axes[-1], 0, layer=self.n_hidden)
        self._add_affine(self.n_hidden, self.axes[-1])

    def _name_axes(self, layer: int, n_units: int) -> None:
        graph, below, own = self.tracer.graph, self.axes[layer], f"layer{layer + 1}"
        width = output_width(self.design.activations[layer], n_units, layer)
        if self.design.skip_connections and width == graph.sizes[below]:
            output = below  # equal layers that are added share an axis
        else:
            output = own if width == n_units else graph.axis(width)
        units = output if width == n_units else own
        graph.sizes[units] = n_units
        self._units.append(units)
        self.axes.append(output)

    def _add_hidden(self, layer: int, activation: Bound[Activation]) -> None:
        sizes = self.tracer.graph.sizes
        axis = units = self._units[layer]
        self.weights |= self.tracer.learned(activation, units, layer)
        if (pieces := n_pieces(activation)) > 1:
            sizes[axis := f"pieces{layer + 1}"] = pieces * sizes[units]
        if self.design.normalization == "layer" and sizes[axis] == 1:
            raise ValueError(
                "normalization='layer' makes a layer of one unit constant, and "
                f"hidden_layer_sizes[{layer}] is 1."
            )
        self._add_affine(layer, axis)
        if activation.part.penalize not in (None, True):
            self.unpenalized.add(name_of(COEF, layer))
        self.weights |= self.normalization.add(layer, axis)
        below, output = self.axes[layer : layer + 2]
        if self.design.skip_connections and below != output:
            self.weights |= self.tracer.declare(PROJECTION, layer, (below, output), "matrix")

    def _add_affine(self, layer: int, axis: str) -> None:
        graph, name = self.tracer.graph, name_of(COEF, layer)
        self.weights |= self.tracer.declare(COEF, layer, (self.axes[layer], axis), "matrix")
        self.weights |= self.tracer.declare(INTERCEPT, layer, (ONE, axis), "bias")
        mask = self.design.connectivity[layer] if self.design.connectivity else None
        if mask is not None:
            if mask.shape != (shape := self.weights[name].shape):
                raise ValueError(
                    f"connectivity[{layer}] has shape {mask.shape}, but with these "
                    f"hidden_layer_sizes and this data, the layer's weights have {shape}."
                )
            matrix = self.tracer.parameters[name]
            graph.values[matrix.key(MASK)] = mask
            self.masks[name] = Symbol(graph, graph.input(matrix.key(MASK), matrix.shape))

    @property
    def matrices(self) -> list[Parameter]:
        """Those that are trained, and so penalised and constrained."""
        return [p for p in self.tracer.parameters.values() if p.role == "matrix" and p.is_trained]

    @property
    def differs_in_training(self) -> bool:
        """Whether `forward` does anything else when it is given `shares`."""
        draws = self.methods("perturb_hidden") or any(map(is_random, self.design.activations))
        return bool(draws or self.normalization.statistics)

    def methods(self, name: str) -> list[tuple[Bound[Regularizer], Function]]:
        """List the regularizers that have a method, in order."""
        return [(r, method) for r in self.design.regularizers if (method := r.part.method(name))]

    def connected(self, weights: Symbols) -> Symbols:
        """Take away the slope of absent weights. They are zero already, so the values stay."""
        return weights | {
            name: apply("with_slope", stop_gradient(weights[name]), weights[name], mask)
            for name, mask in self.masks.items()
        }

    def forward(self, weights: Symbols, x: Symbol, shares: Symbol | None = None) -> list[Symbol]:
        """List the input, each hidden layer's output, and the raw output.

        For training, `shares` is each row's share of the batch's sample weight.
        """
        weights, outputs = self.connected(weights), [x]
        scale = weights.get(name_of(INPUT_SCALE, 0))
        x = x if scale is None else x * scale
        for layer in range(self.n_hidden):
            h = self._hidden(weights, x, layer, shares)
            if self.design.skip_connections:
                projection = weights.get(name_of(PROJECTION, layer))
                h = h + (x if projection is None else x @ projection)
            outputs.append(x := h)
        W, b = _affine(weights, self.n_hidden)
        return [*outputs, x @ W + b]

    def _hidden(self, weights: Symbols, x: Symbol, layer: int, shares: Symbol | None) -> Symbol:
        tracer, graph, activation = self.tracer, self.tracer.graph, self.design.activations[layer]
        W, b = _affine(weights, layer)
        rng = Means(graph) if shares is None else tracer.rng
        if combine := activation.part.combine:
            result = tracer.call(
                activation, combine, x, W, b, weights=weights, layer=layer, rng=rng
            )
            z = tracer.conform(combine, result, (BATCH, W.node.shape[1]))
            tracer.keep_rows_apart(combine, z, [x, *weights.values()])
        else:
            z = x @ W + b
        pieces, axis = [self.normalization(z, weights, layer, shares)], self._units[layer]
        if z.node.shape[1] != axis:
            starts = range(0, z.shape[1], graph.sizes[axis])
            pieces = [Symbol(graph, graph.slice(pieces[0].node, axis, start)) for start in starts]
        h = activate(tracer, activation, pieces, weights, layer, rng)
        h = tracer.conform(activation.part.function, h, (BATCH, self.axes[layer + 1]))
        for regularizer, perturb in () if shares is None else self.methods("perturb_hidden"):
            result = tracer.call(regularizer, perturb, h, tracer.rng, weights=weights, layer=layer)
            h = tracer.conform(perturb, result, h.node.shape)
        return h


def _affine(weights: Symbols, layer: int) -> tuple[Symbol, Symbol]:
    return weights[name_of(COEF, layer)], weights[name_of(INTERCEPT, layer)]
