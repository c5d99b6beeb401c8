"""Tracing an activation: its value, its width, and the slopes that it supplies."""

from collections.abc import Sequence
from typing import Any

from nbmlp.graph.derivatives import gradients
from nbmlp.graph.nodes import BATCH, Shape
from nbmlp.graph.operations import apply, stop_gradient
from nbmlp.graph.random import Means, Random
from nbmlp.graph.symbols import Symbol
from nbmlp.graph.tracing import FormulaError
from nbmlp.network.bound import Bound, n_pieces
from nbmlp.network.parts import Activation, Function
from nbmlp.network.tracer import Symbols, Tracer, learned_names


def output_width(activation: Bound[Activation], n_units: int, layer: int) -> int:
    """Count the columns that a layer's units give, by tracing them in a graph of their own."""
    tracer = Tracer()
    graph, units = tracer.graph, tracer.graph.axis(n_units)
    z = [Symbol(graph, graph.input(f"z{i}", (BATCH, units))) for i in range(n_pieces(activation))]
    weights = tracer.learned(activation, units, layer)
    h = activate(tracer, activation, z, weights, layer, Means(graph))
    return graph.sizes[h.node.shape[1]]


def activate(
    tracer: Tracer,
    activation: Bound[Activation],
    z: Sequence[Symbol],
    weights: Symbols,
    layer: int,
    rng: Random,
) -> Symbol:
    """Apply an activation to its pieces. The result has their shape, or else more columns."""
    function, derivative = activation.part.function, activation.part.derivative
    graph, shape, first_stream = tracer.graph, z[0].node.shape, rng.n_streams

    def call(function: Function, at: Symbols) -> Any:
        rng.n_streams = first_stream  # the slopes belong to the draws that gave the value
        return tracer.call(activation, function, *z, weights=at, layer=layer, rng=rng)

    def value(at: Symbols) -> Symbol:
        result = call(function, at)
        return tracer.conform(function, result, _widened(shape, result))

    tracer.keep_rows_apart(function, h := value(weights), [*z, *weights.values()])
    if derivative is None:
        return h
    if h.node.shape != shape:
        raise FormulaError.about(
            derivative,
            "an activation that widens its layer has several slopes for each input; "
            "leave out `derivative`, and they will be traced",
        )
    last_stream, slopes = rng.n_streams, call(derivative, weights)
    slopes = slopes if isinstance(slopes, tuple) else (slopes,)
    if len(slopes) != len(z):
        raise FormulaError.about(derivative, f"it must return {len(z)} slopes, one for each input")
    h, pairs = stop_gradient(h), list(zip(z, slopes, strict=True))
    for setting in activation.learnable:
        for name in learned_names(activation, setting, layer):
            # The function supplies the slopes by its learned settings, one for each element.
            each = graph.node("variable", (graph.spread(weights[name].node, shape),), shape, name)
            (slope,) = gradients(graph, [value(weights | {name: Symbol(graph, each)}).node], [each])
            pairs.append((weights[name], Symbol(graph, slope)))
    rng.n_streams = last_stream
    for argument, slope in pairs:
        h = apply("with_slope", h, argument, slope)
    return tracer.conform(derivative, h, shape)


def _widened(shape: Shape, result: Any) -> Shape:
    """Give a shape the columns of `result`, if that has more."""
    if not isinstance(result, Symbol):
        return shape
    sizes, columns = result.graph.sizes, result.node.shape[1]
    return (shape[0], columns) if sizes.get(columns, 0) > sizes[shape[1]] else shape
