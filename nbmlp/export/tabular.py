"""A tabular estimator as an ONNX graph: an input for each column, the encoding, and the members."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier

from nbmlp.estimators.model import kept_model
from nbmlp.estimators.targets import Classes
from nbmlp.export import columns
from nbmlp.export.outputs import Output, fitted_model, labels_of, write_outputs
from nbmlp.export.tensors import Tensor
from nbmlp.export.writer import Writer
from nbmlp.tabular.base import Parts, parts_of
from nbmlp.tabular.cases import Cases
from nbmlp.tabular.fields import EXPOSURE

OPSET = 20  # the first with operators on words

Results = dict[str, tuple[str, Output]]  # the value of each output, and its type and shape


def write_table(model: Any, dtype: Any) -> tuple[Writer, dict[str, Output], Results]:
    """Write the nodes, and describe the inputs and the outputs. The members compute in `dtype`."""
    parts = parts_of(model)
    inputs = {str(field.label): Output(columns.input_type(field), ()) for field in parts.fields}
    if len(inputs) < len(parts.fields) or "" in inputs:
        raise ValueError("ONNX needs a different name for each column, and none may be empty.")
    used = [field for field in parts.fields if not field.dropped]
    exposures = [field for field in parts.fields if field.dropped == EXPOSURE]
    columns.refuse_unexportable(used + exposures, model.preprocessor_)

    def unique(name: str) -> str:
        return unique(name + "_") if name in inputs else name

    dtype = dtype or kept_model(model.estimators_[0]).dtype
    write = Writer(next(iter(inputs)), dtype, OPSET, unique)
    names = [str(field.label) for field in used]
    outputs = _average(
        model, parts, columns.write_features(write, used, names, model.preprocessor_)
    )
    results = (
        _labels(model, outputs) if is_classifier(model) else _quantities(model, parts, outputs)
    )
    return write, inputs, {unique(name): result for name, result in results.items()}


def _average(model: Any, parts: Parts, features: Tensor) -> Any:
    write, total = features.write, None
    for member, weight in zip(model.estimators_, model.estimator_weights_, strict=True):
        write.X = write.cast(features.columns(range(member.n_features_in_)).name, write.dtype)
        outputs = weight * Tensor.cast(
            write, write_outputs(fitted_model(member, write.dtype), write)[-1]
        )
        total = outputs if total is None else total + outputs
    total = parts.shrinkage.apply(total)
    return total if parts.cases is None else _with_cases(parts.cases, features, total)


def _with_cases(cases: Cases, features: Tensor, outputs: Any) -> Any:
    logits = cases.logits(features.columns(range(cases.centres.shape[1])))
    padded = logits.apply("Pad", features.write.integers(0, 0, 0, 1))
    weights = padded.apply("Softmax").columns(range(len(cases.trusts))) * cases.trusts
    return cases.blend(weights, outputs)


def _quantities(model: Any, parts: Parts, outputs: Any) -> Results:
    write, values = outputs.write, outputs * model.target_scale_ + model.target_offset_
    for field in parts.fields:
        if field.dropped == EXPOSURE:
            values = values * columns.read_numbers(write, field, str(field.label)).as_column()
    if len(model.target_scale_) > 1:
        return {"prediction": (values.name, Output(float, model.target_scale_.shape))}
    return {"prediction": (values.columns(0).name, Output(float, ()))}


def _labels(model: Any, outputs: Any) -> Results:
    write, shape, own = outputs.write, model.classes_.shape, model.estimators_[0].classes_
    if (task := kept_model(model.estimators_[0]).network.task) == "multilabel":
        label = write.cast((outputs > 0.5).name, np.int64), Output(np.int64, shape)
        return {"label": label, "probabilities": (outputs.name, Output(float, shape))}
    labels = labels_of(Classes(own, task))
    best = write("ArgMax", outputs.name, axis=1, keepdims=0)
    # Members lack a class without weight.
    proba = (outputs / outputs.sum_of_rows()) @ (own[:, None] == model.classes_)
    return {
        "label": (write("Gather", write.constant(labels), best), Output(labels.dtype, ())),
        "probabilities": (proba.name, Output(float, shape)),
    }
