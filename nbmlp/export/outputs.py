"""What an exported estimator returns: a prediction, or labels and probabilities."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbmlp.estimators.base import BaseMLP
from nbmlp.estimators.model import Model, read_model
from nbmlp.estimators.targets import Classes, Quantities
from nbmlp.export.translation import Translation
from nbmlp.export.writer import Writer
from nbmlp.graph.nodes import Graph
from nbmlp.training.outputs import output_of


class Output(NamedTuple):
    """A result's type, and its shape after the batch's axis."""

    dtype: Any
    shape: tuple[int, ...]


def fitted_model(estimator: Any, dtype: Any = None) -> Model:
    """Read a fitted estimator's model, and refuse anything else."""
    if not isinstance(estimator, BaseMLP):
        kind = f"{type(estimator).__module__}.{type(estimator).__name__}"
        raise TypeError(
            f"Expected nbmlp's MLPClassifier or MLPRegressor, not {kind}. "
            "Of a Pipeline, pass its last step. To export it whole to ONNX, "
            "import nbmlp.export.skl2onnx and call skl2onnx.to_onnx."
        )
    return read_model(estimator, dtype)


def labels_of(targets: Classes) -> NDArray[Any]:
    """Convert the classes to one of ONNX's types for labels: strings, or 64-bit integers."""
    classes = targets.classes.tolist()
    if all(isinstance(label, str) for label in classes):
        return np.array(classes, object)
    is_numeric = targets.classes.dtype.kind in "biufO"
    if is_numeric and all(label == int(label) and -(2**63) <= label < 2**63 for label in classes):
        return np.array(classes, np.int64)
    raise ValueError(f"ONNX needs labels that are strings or 64-bit integers, not {classes}.")


def describe_outputs(model: Model, dtype: Any) -> dict[str, Output]:
    """List the results that `write_outputs` makes."""
    targets, columns = model.targets, (model.network.n_targets,)
    if isinstance(targets, Quantities):
        dtype = targets.scaling.result_type(dtype) if targets.scaling else dtype
        return {"prediction": Output(dtype, columns)}
    return {
        "label": Output(labels_of(targets).dtype, columns if targets.task == "multilabel" else ()),
        "probabilities": Output(dtype, (len(targets.classes),)),
    }


def write_outputs(model: Model, write: Writer) -> list[str]:
    """Write the nodes of a model whose weights have the writer's type, and name its results."""
    network, targets, graph = model.network, model.targets, Graph()
    graph.sizes.update(network.sizes)
    nodes = graph.thaw(network.graph)
    translate = Translation(graph, network.values | model.weights, write)
    prediction = translate(output_of(graph, nodes, network.task, "prediction"))
    if isinstance(targets, Quantities):
        return [_in_units_of_y(targets, write, prediction)]
    if network.task == "multiclass":
        scores = translate(nodes.get("prediction", nodes["raw"]))
        numbers = write("ArgMax", scores, axis=1, keepdims=0)
        return [write("Gather", write.constant(labels_of(targets)), numbers), prediction]
    decisions = write.cast(translate(output_of(graph, nodes, network.task, "decision")), bool)
    decisions = write.cast(decisions, np.int64)  # through bool, so that NaN stays in range
    if network.task == "multilabel":
        return [decisions, prediction]
    return _binary(labels_of(targets), write, decisions, prediction)


def _in_units_of_y(targets: Quantities, write: Writer, prediction: str) -> str:
    if (scaling := targets.scaling) is None:
        return prediction
    dtype = scaling.result_type(write.dtype)
    scaled = write.cast(write("Mul", prediction, write.floats(scaling.scale)), dtype)
    return write("Add", scaled, write.constant(scaling.offset.astype(dtype)))


def _binary(labels: NDArray[Any], write: Writer, decisions: str, p: str) -> list[str]:
    numbers = write("Squeeze", decisions, write.integers(1))
    label = write("Gather", write.constant(labels[[0, -1]]), numbers)
    if len(labels) == 1:
        return [label, write("Expand", write.floats(1), write("Shape", p))]
    return [label, write("Concat", write("Sub", write.floats(1), p), p, axis=1)]
