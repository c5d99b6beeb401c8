"""What an exported estimator returns: a prediction, or labels and probabilities."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from nbmlp.estimators import weights
from nbmlp.estimators.base import BaseMLP
from nbmlp.export.translation import Translation
from nbmlp.export.writer import Writer
from nbmlp.graph.nodes import Graph
from nbmlp.graph.symbols import Symbol
from nbmlp.network.description import Network
from nbmlp.training.plans import OUTPUTS


class Output(NamedTuple):
    """A result's type, and its shape after the batch's axis."""

    dtype: Any
    shape: tuple[int, ...]


def fitted_network(model: Any) -> Network:
    """Find the network of a fitted estimator, and refuse anything else."""
    if not isinstance(model, BaseMLP):
        kind = f"{type(model).__module__}.{type(model).__name__}"
        raise TypeError(
            f"Expected nbmlp's MLPClassifier or MLPRegressor, not {kind}. "
            "Of a Pipeline, pass its last step. To export it whole to ONNX, "
            "import nbmlp.export.skl2onnx and call skl2onnx.to_onnx."
        )
    check_is_fitted(model)
    return model._state["network"]


def labels_of(model: Any) -> NDArray[Any]:
    """Convert the classes to one of ONNX's types for labels: strings, or 64-bit integers."""
    classes = model.classes_.tolist()
    if all(isinstance(label, str) for label in classes):
        return np.array(classes, object)
    is_numeric = model.classes_.dtype.kind in "biufO"
    if is_numeric and all(label == int(label) and -(2**63) <= label < 2**63 for label in classes):
        return np.array(classes, np.int64)
    raise ValueError(f"ONNX needs labels that are strings or 64-bit integers, not {classes}.")


def describe_outputs(model: Any, dtype: Any) -> dict[str, Output]:
    """List the results that `write_outputs` makes."""
    network = fitted_network(model)
    columns = (network["n_targets"],)
    if network["task"] == "regression":
        scaling = model._scaling()
        return {"prediction": Output(scaling.result_type(dtype) if scaling else dtype, columns)}
    shape = columns if network["task"] == "multilabel" else ()
    return {
        "label": Output(labels_of(model).dtype, shape),
        "probabilities": Output(dtype, (len(model.classes_),)),
    }


def write_outputs(model: Any, write: Writer) -> list[str]:
    """Write the nodes of a model, and return the names of its results."""
    network, graph = fitted_network(model), Graph()
    graph.sizes.update(network["sizes"])
    nodes, task = graph.thaw(network["graph"]), network["task"]
    values = network["values"] | weights.from_attributes(vars(model), network, write.dtype)
    translate, raw = Translation(graph, values, write), Symbol(graph, nodes["raw"])
    linked = Symbol(graph, nodes["prediction"]) if "prediction" in nodes else None
    prediction = translate(OUTPUTS["prediction"](task, raw, linked).node)
    if task == "regression":
        return [_in_units_of_y(model, write, prediction)]
    if task == "multiclass":
        scores = translate((raw if linked is None else linked).node)
        numbers = write("ArgMax", scores, axis=1, keepdims=0)
        return [write("Gather", write.constant(labels_of(model)), numbers), prediction]
    decisions = write.cast(translate(OUTPUTS["decision"](task, raw, linked).node), bool)
    decisions = write.cast(decisions, np.int64)  # through bool, so that NaN stays in range
    if task == "multilabel":
        return [decisions, prediction]
    return _binary(labels_of(model), write, decisions, prediction)


def _in_units_of_y(model: Any, write: Writer, prediction: str) -> str:
    scaling = model._scaling()
    if scaling is None:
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
