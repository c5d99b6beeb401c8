"""A fitted estimator as an ONNX model of its own."""

import json
from typing import TYPE_CHECKING, Any

from nbmlp.estimators.parameters import explicit_dtype
from nbmlp.export.optional import require
from nbmlp.export.outputs import Output, describe_outputs, fitted_model, write_outputs
from nbmlp.export.tabular import Results, write_table
from nbmlp.export.writer import Writer, element_type
from nbmlp.tabular.base import BaseTabularMLP

if TYPE_CHECKING:
    from onnx import ModelProto

# Not the newest that `onnx` knows, which runtimes take months to accept.
_OPSET = 17


def to_onnx(model: Any, *, dtype: Any = "auto") -> "ModelProto":
    """Translate a fitted model to ONNX, with its plugins' formulas. Needs the extra ``onnx``.

    Parameters
    ----------
    model : MLPClassifier, MLPRegressor, TabularMLPClassifier or TabularMLPRegressor
        The fitted model.
    dtype : {"auto", "float32", "float64"}, default="auto"
        The type of the input and of the arithmetic. By default it is the model's. For a tabular
        model, this is only the type of the members' arithmetic.

    Returns
    -------
    onnx.ModelProto
        Its input is ``X``, of shape (n_samples, n_features) for any number of samples. A
        regressor's output is ``prediction``, and a classifier's are ``label`` and
        ``probabilities``, shaped like the results of `predict` and `predict_proba`. A tabular
        model has an input of shape (n_samples,) for each column: text for categories, and otherwise
        float64, with dates as seconds since 1970. Numbers that `fit` parsed must come parsed.

    Raises
    ------
    ValueError
        If ONNX cannot express the prediction, as with a function from `elementwise` or a
        column of free text.
    """
    onnx, dtype = require("onnx"), explicit_dtype(dtype)
    describe = write_table if isinstance(model, BaseTabularMLP) else _write_network
    write, inputs, results = describe(model, dtype)
    opsets = [onnx.helper.make_opsetid("", write.opset)]
    if any("domain" in call.attributes for call in write.calls):
        opsets.append(onnx.helper.make_opsetid("ai.onnx.ml", 2))
    proto = onnx.helper.make_model_gen_version(
        _graph(write, inputs, results), producer_name="nbmlp", opset_imports=opsets
    )
    if hasattr(model, "feature_names_in_"):
        names = json.dumps(model.feature_names_in_.tolist())
        onnx.helper.set_model_props(proto, {"feature_names": names})
    return proto


def _write_network(model: Any, dtype: Any) -> tuple[Writer, dict[str, Output], Results]:
    fitted = fitted_model(model, dtype := dtype or explicit_dtype(getattr(model, "dtype", "auto")))
    network, dtype = fitted.network, dtype or fitted.dtype
    write, outputs = Writer("X", dtype, _OPSET), describe_outputs(fitted, dtype)
    values = write_outputs(fitted, write)
    if network.task == "regression" and network.n_targets == 1:
        values = [write("Squeeze", *values, write.integers(1))]
        outputs = {"prediction": outputs["prediction"]._replace(shape=())}
    results = dict(zip(outputs, zip(values, outputs.values(), strict=True), strict=True))
    return write, {"X": Output(dtype, network.widths[:1])}, results


def _graph(write: Writer, inputs: dict[str, Output], results: Results) -> Any:
    """Make the graph of the nodes that the results need."""
    onnx, nodes, needed = require("onnx"), [], set(results)

    def declare(name: str, value: Output) -> Any:
        shape = ["n_samples", *map(int, value.shape)]
        return onnx.helper.make_tensor_value_info(name, element_type(value.dtype), shape)

    for name, (value, _) in results.items():
        write("Identity", value, output=name)
    for operator, arguments, output, attributes in reversed(write.calls):
        if output in needed:
            needed.update(arguments)
            unused = [write.unique(output + "_lengths")] * (operator == "StringSplit")
            nodes.append(
                onnx.helper.make_node(operator, arguments, [output, *unused], **attributes)
            )
    constants = {name: array for name, array in write.constants.items() if name in needed}
    return onnx.helper.make_graph(
        nodes[::-1],
        "mlp",
        [declare(name, value) for name, value in inputs.items()],
        [declare(name, output) for name, (_, output) in results.items()],
        [onnx.numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
