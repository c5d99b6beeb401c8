"""Importing this module lets skl2onnx convert nbmlp's estimators, and so whole pipelines."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier

from nbmlp.estimators.classifier import MLPClassifier
from nbmlp.estimators.model import Model, copy_with
from nbmlp.estimators.regressor import MLPRegressor
from nbmlp.export.optional import require
from nbmlp.export.outputs import describe_outputs, fitted_model, write_outputs
from nbmlp.export.writer import Writer, element_type

_skl2onnx = require("skl2onnx")
_types = require("skl2onnx.common.data_types")
_TENSOR_TYPES = {
    np.dtype(np.float32): _types.FloatTensorType,
    np.dtype(np.float64): _types.DoubleTensorType,
    np.dtype(np.int64): _types.Int64TensorType,
    np.dtype(object): _types.StringTensorType,
}
_CLASSIFIER_OPTIONS = {
    "zipmap": [True, False, "columns"],
    "nocl": [False, True],
    "output_class_labels": [False, True],
}


def _float_type(operator: Any) -> Any:
    """Compute in float64 if an input has that type, and otherwise in float32, as skl2onnx does."""
    is_double = any(isinstance(x.type, _types.DoubleTensorType) for x in operator.inputs)
    return np.float64 if is_double else np.float32


def _model(operator: Any) -> Model:
    """Read the model. With the option ``nocl``, its labels are the classes' numbers."""
    model = operator.raw_operator
    if is_classifier(model) and operator.scope_inst.get_options(model, {"nocl": False})["nocl"]:
        model = copy_with(model, classes_=np.arange(len(model.classes_)))
    return fitted_model(model, _float_type(operator))


def _declare_outputs(operator: Any) -> None:
    model, n_rows = _model(operator), operator.inputs[0].get_first_dimension()
    outputs = describe_outputs(model, _float_type(operator)).values()
    for variable, (dtype, shape) in zip(operator.outputs, outputs, strict=True):
        variable.type = _TENSOR_TYPES[np.dtype(dtype)]([n_rows, *shape])


def _join_inputs(operator: Any, write: Writer) -> None:
    """Make the matrix `write.X`. A data frame arrives as one input for each column."""
    n_features = _model(operator).network.widths[0]
    widths = [x.type.shape[1] if len(x.type.shape or ()) == 2 else None for x in operator.inputs]
    is_known = all(isinstance(width, int) and width for width in widths)
    if is_known and (total := sum(filter(None, widths))) != n_features:
        raise ValueError(f"The input has {total} features, but the model needs {n_features}.")
    columns = [write.cast(x.full_name, write.dtype) for x in operator.inputs]
    write("Concat", *columns, axis=1, output=write.X)


def _convert(scope: Any, operator: Any, container: Any) -> None:
    unique = scope.get_unique_variable_name
    write = Writer(unique("features"), _float_type(operator), container.target_opset, unique)
    _join_inputs(operator, write)
    results = write_outputs(_model(operator), write)
    for variable, result in zip(operator.outputs, results, strict=True):
        write("Identity", result, output=variable.full_name)
    for name, array in write.constants.items():
        content = [text.encode() for text in array] if array.dtype == object else array.ravel()
        container.add_initializer(name, element_type(array.dtype), list(array.shape), content)
    for op, inputs, output, attributes in write.calls:
        container.add_node(
            op, inputs, output, name=scope.get_unique_operator_name(op), **attributes
        )


_register = _skl2onnx.update_registered_converter
_register(MLPClassifier, "NbmlpClassifier", _declare_outputs, _convert, options=_CLASSIFIER_OPTIONS)
_register(MLPRegressor, "NbmlpRegressor", _declare_outputs, _convert)
