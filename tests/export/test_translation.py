"""Each operation, and each built-in part, means in ONNX Runtime what it means in NumPy."""

import numpy as np
import onnx
import pytest
from scipy import special

import nbmlp
from nbmlp.builtins.activations import nbmlp_activations
from nbmlp.builtins.losses import nbmlp_losses
from nbmlp.estimators.design import bind_design, read_source
from nbmlp.export.onnx import _graph
from nbmlp.export.outputs import Output
from nbmlp.export.translation import RULES, Translation
from nbmlp.export.writer import Writer
from nbmlp.graph.nodes import BATCH, Graph
from nbmlp.graph.operations import OPERATIONS
from nbmlp.graph.symbols import Symbol
from nbmlp.graph.tracing import trace
from nbmlp.network.description import describe_network
from tests.export.running import X, run
from tests.graph.evaluation import evaluate

both_types = pytest.mark.parametrize("dtype", [np.float32, np.float64])
VALUES = [-30.5, -4.3, -1, -0.5, -1e-3, -1e-9, 0, 1e-9, 1e-3, 0.4, 1, 1.5, 2, 2.5, 7, 40]


def check(graph, node, inputs, X, atol=1e-5):
    write = Writer("X", X.dtype, 17)
    value = Translation(graph, inputs, write)(node)
    (expected,) = evaluate([node], graph.sizes | {BATCH: len(X)}, inputs, {"X": X})
    result = {"result": (value, Output(X.dtype, expected.shape[1:]))}
    proto = onnx.helper.make_model(
        _graph(write, {"X": Output(X.dtype, X.shape[1:])}, result),
        opset_imports=[onnx.helper.make_opsetid("", 17)],
        ir_version=8,
    )
    with np.errstate(over="ignore"):
        expected = expected.astype(X.dtype)
    np.testing.assert_allclose(run(proto, X)[0], expected, rtol=1e-5, atol=atol, strict=True)


def check_formula(function, X, **tolerance):
    graph = Graph()
    x = Symbol(graph, graph.node("batch", (), (BATCH, graph.axis(X.shape[1])), "X"))
    check(graph, trace(graph, function, x, settings={}).node, graph.values, X, **tolerance)


def test_every_operation_has_a_rule():
    assert OPERATIONS.keys() <= RULES.keys()


@both_types
@pytest.mark.parametrize("op", sorted(OPERATIONS.keys() - {"draw", "scalar"}))
def test_elementwise_operations(op, dtype):
    arity, graph = OPERATIONS[op].arity, Graph()
    grid = np.stack(np.meshgrid(*[VALUES] * arity), axis=-1).reshape(-1, arity).astype(dtype)
    x = graph.node("batch", (), (BATCH, graph.axis(arity)), "X")
    columns = [graph.slice(x, "1", start) for start in range(arity)]
    check(graph, graph.apply(op, *columns), {}, grid)


@both_types
@pytest.mark.parametrize("function", [np.expm1, np.log1p, special.erfc, special.expit])
def test_small_results_keep_their_digits(function, dtype):
    values = np.array([[-30, -1e-9, 1e-20, 1e-5, 0.3, 5]], dtype)
    check_formula(lambda z: function(z), values, atol=0)


@both_types
@pytest.mark.parametrize(
    "function",
    [
        lambda z: np.cumsum(z, axis=1),
        lambda z: np.concatenate([z[:, 1:], z[:, ::2], np.ones_like(z)], axis=1),
        lambda z: z - np.mean(z, axis=1, keepdims=True) * np.max(z, axis=1, keepdims=True),
        lambda z: np.argmax(z, axis=1, keepdims=True),
        lambda z: z @ np.arange(6.0).reshape(3, 2),
    ],
)
def test_operations_that_move_values(function, dtype):
    check_formula(function, X.astype(dtype))


def test_a_gather_counts_negative_rows_from_the_end():
    graph, table = Graph(), np.arange(6.0).reshape(3, 2)
    rows = graph.node("batch", (), (BATCH, "1"), "X")
    source = graph.input("table", (graph.axis(3), graph.axis(2)))
    node = graph.node("gather", (source, rows), (BATCH, graph.axis(2)))
    check(graph, node, {"table": table}, np.array([[0.0], [2], [-1], [1], [-3]]))


def check_network(model, task, dtype):
    """Compare on random weights, which needs no compiled code."""
    design = bind_design(
        read_source(model, False), "regression" if task == "regression" else "classification", 2
    )
    network, graph = describe_network(task, (3, 4, 4, 3), design), Graph()
    graph.sizes.update(network.sizes)
    nodes, rng = graph.thaw(network.graph), np.random.default_rng(0)
    weights = {p.name: rng.uniform(-0.7, 0.7, network.shape_of(p)) for p in network.parameters}
    node = nodes.get("prediction", nodes["raw"])
    check(graph, node, network.values | weights, X.astype(dtype))


@both_types
@pytest.mark.parametrize("activation", nbmlp_activations())
def test_every_activation(activation, dtype):
    check_network(nbmlp.MLPRegressor(activation=activation), "regression", dtype)


@both_types
@pytest.mark.parametrize("loss", nbmlp_losses())
def test_every_loss(loss, dtype):
    if nbmlp.registry.resolve(nbmlp.Loss, loss).task == "classification":
        check_network(nbmlp.MLPClassifier(loss=loss), "multiclass", dtype)
    else:
        check_network(nbmlp.MLPRegressor(loss=loss), "regression", dtype)
