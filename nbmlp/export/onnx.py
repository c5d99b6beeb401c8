"""A fitted estimator as an ONNX model of its own."""

import json
from typing import TYPE_CHECKING, Any

from nbmlp.estimators.parameters import explicit_dtype
from nbmlp.export.optional import require
from nbmlp.export.outputs import Output, describe_outputs, fitted_model, write_outputs
from nbmlp.export.writer import Writer, element_type

if TYPE_CHECKING:
    from onnx import ModelProto

# Not the newest that `onnx` knows, which runtimes take months to accept.
_OPSET, _IR_VERSION = 17, 8


def to_onnx(model: Any, *, dtype: Any = "auto") -> "ModelProto":
    """Translate a fitted model to ONNX, with its plugins' formulas. Needs the extra ``onnx``.

    Parameters
    ----------
    model : MLPClassifier or MLPRegressor
        The fitted model.
    dtype : {"auto", "float32", "float64"}, default="auto"
        The type of the input and of the arithmetic. By default it is the model's.

    Returns
    -------
    onnx.ModelProto
        Its input is ``X``, of shape (n_samples, n_features) for any number of samples. A
        regressor's output is ``prediction``, and a classifier's are ``label`` and
        ``probabilities``, shaped like the results of `predict` and `predict_proba`.

    Raises
    ------
    ValueError
        If ONNX cannot express the prediction, as with a function from `elementwise`.
    """
    onnx = require("onnx")
    fitted = fitted_model(
        model, dtype := explicit_dtype(dtype) or explicit_dtype(getattr(model, "dtype", "auto"))
    )
    network, dtype = fitted.network, dtype or fitted.dtype
    write, outputs = Writer("X", dtype, _OPSET), describe_outputs(fitted, dtype)
    results = write_outputs(fitted, write)
    if network.task == "regression" and network.n_targets == 1:
        results = [write("Squeeze", *results, write.integers(1))]
        outputs = {"prediction": outputs["prediction"]._replace(shape=())}
    for name, result in zip(outputs, results, strict=True):
        write("Identity", result, output=name)
    proto = onnx.helper.make_model(
        _graph(write, Output(dtype, network.widths[:1]), outputs),
        producer_name="nbmlp",
        opset_imports=[onnx.helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
    )
    if hasattr(model, "feature_names_in_"):
        names = json.dumps(model.feature_names_in_.tolist())
        onnx.helper.set_model_props(proto, {"feature_names": names})
    return proto


def _graph(write: Writer, X: Output, outputs: dict[str, Output]) -> Any:
    onnx = require("onnx")

    def declare(name: str, value: Output) -> Any:
        shape = ["n_samples", *map(int, value.shape)]
        return onnx.helper.make_tensor_value_info(name, element_type(value.dtype), shape)

    return onnx.helper.make_graph(
        [onnx.helper.make_node(op, x, [y], **attributes) for op, x, y, attributes in write.calls],
        "mlp",
        [declare(write.X, X)],
        [declare(name, output) for name, output in outputs.items()],
        [onnx.numpy_helper.from_array(array, name) for name, array in write.constants.items()],
    )
