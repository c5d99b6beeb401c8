"""The meaning of a graph: each node evaluated whole in NumPy, with no planning."""

import numpy as np

from nbmlp.graph.derivatives import gradients
from nbmlp.graph.nodes import BATCH, Graph, ancestors
from nbmlp.graph.operations import OPERATIONS
from nbmlp.graph.symbols import Symbol
from nbmlp.graph.tracing import trace

FOLD = {"sum": np.sum, "max": np.max}


def move(op, detail, args, shape):
    """Compute an operation that is neither elementwise nor a fold."""
    a, result = args[0], np.zeros(shape)
    match op:
        case "product":
            return (a.T if detail[0] == "t" else a) @ (args[1].T if detail[1] == "t" else args[1])
        case "gather":
            return a[args[1][:, 0].astype(int)]
        case "scatter":
            np.add.at(result, args[1][:, 0].astype(int), a)
        case "slice":
            return a[:, detail[0] + detail[1] * np.arange(shape[1])]
        case "pad":
            result[:, detail[0] + detail[1] * np.arange(a.shape[1])] = a
        case "cumsum":
            return a[:, ::-1].cumsum(axis=1)[:, ::-1] if detail else a.cumsum(axis=1)
        case _:
            raise AssertionError(op)
    return result


@np.errstate(all="ignore")
def evaluate(roots, sizes, inputs, batch=None):
    """Compute the roots from the inputs and from this batch's rows of each table."""
    values = {}
    for node in ancestors(roots):
        op, detail, args = node.op, node.detail, [values[arg] for arg in node.args]
        shape = tuple(sizes[axis] for axis in node.shape)
        if op in ("input", "batch", "size"):
            value = {"input": inputs, "batch": batch, "size": sizes}[op][detail]
        elif op == "constant":
            value = float(detail)
        elif op == "index":
            value = np.indices(shape)[detail]
        elif op == "spread":
            value = args[0]
        elif op in FOLD:
            value = FOLD[op](args[0], axis=detail, keepdims=True)
        elif op in OPERATIONS:
            value = OPERATIONS[op].evaluate(*args)
        else:
            value = move(op, detail, args, shape)
        values[node] = np.broadcast_to(np.asarray(value, float), shape)
    return [values[root] for root in roots]


class Traced:
    """A function traced on matrices shaped like `examples`, whose rows are the batch."""

    def __init__(self, function, *examples):
        self.graph = graph = Graph()
        graph.sizes["units"] = examples[0].shape[1]
        self.inputs = [graph.input(f"x{i}", (BATCH, "units")) for i in range(len(examples))]
        self.result = trace(graph, function, *(Symbol(graph, x) for x in self.inputs), settings={})

    def evaluate(self, nodes, arrays):
        inputs = self.graph.values | {f"x{i}": array for i, array in enumerate(arrays)}
        return evaluate(nodes, self.graph.sizes | {BATCH: len(arrays[0])}, inputs)

    def __call__(self, *arrays):
        (value,) = self.evaluate([self.result.node], arrays)
        return value.reshape([value.shape[dim] for dim in self.result.dims])

    def slopes(self, *arrays):
        """Differentiate the sum of the result."""
        return self.evaluate(gradients(self.graph, [self.result.node], self.inputs), arrays)


def check_value(function, *arrays):
    with np.errstate(all="ignore"):
        expected = np.asarray(function(*(array.copy() for array in arrays)), float)
    actual = Traced(function, *arrays)(*arrays)
    np.testing.assert_allclose(actual, expected, rtol=1e-11, atol=1e-13, strict=True)


def check_derivatives(function, *arrays):
    """Compare a gradient and a Hessian-vector product with central differences."""
    traced, rng, h = Traced(function, *arrays), np.random.default_rng(0), 1e-6
    graph, result = traced.graph, traced.result.node

    def weighted(node, name):  # so that no two elements can trade places unseen
        shape = [graph.sizes.get(axis, len(arrays[0])) for axis in node.shape]
        graph.values[name] = rng.uniform(0.5, 1.5, shape)
        return graph.apply("multiply", node, graph.input(name, node.shape))

    terms = [weighted(result, "weights")]
    for order in (1, 2):
        slopes = gradients(graph, terms, traced.inputs)
        for i, slope in enumerate(traced.evaluate(slopes, arrays)):
            nudge = h * rng.normal(size=slope.shape)
            above, below = (
                sum(map(np.sum, traced.evaluate(terms, [*arrays[:i], x, *arrays[i + 1 :]])))
                for x in (arrays[i] + nudge, arrays[i] - nudge)
            )
            np.testing.assert_allclose(
                np.sum(slope * nudge) / h,
                (above - below) / (2 * h),
                rtol=1e-5,
                atol=1e-6,
                equal_nan=False,
                err_msg=f"derivative {order} of argument {i}",
            )
        terms = [weighted(slope, f"direction{order}/{i}") for i, slope in enumerate(slopes)]
