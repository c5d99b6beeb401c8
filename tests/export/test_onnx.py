"""Exported estimators and pipelines predict in ONNX Runtime as they do here."""

import importlib
import json
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import nbmlp
from tests.export.running import TARGETS, X, run
from tests.versions import needs

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def make(target, **params):
    kind = nbmlp.MLPRegressor if target in ("single", "several") else nbmlp.MLPClassifier
    return kind(**{"hidden_layer_sizes": (4,), "max_iter": 3, "random_state": 0} | params)


def check(model, outputs, X):
    if is_classifier(model):
        assert_array_equal(outputs[0], model.predict(X))
        assert_allclose(outputs[1], model.predict_proba(X), atol=1e-5)
    else:
        assert_allclose(outputs[0], model.predict(X), atol=1e-5)


@pytest.mark.parametrize("dtype", ["auto", "float32"])
@pytest.mark.parametrize("target", TARGETS)
def test_each_task_for_any_number_of_rows(target, dtype):
    model = make(target).fit(X, TARGETS[target])
    proto = nbmlp.to_onnx(model, dtype=dtype)
    for rows in X, X[:1]:
        check(model, run(proto, rows.astype(float if dtype == "auto" else dtype)), rows)


def snake(z, *, frequency=nbmlp.Learnable(1.5)):  # noqa: B008
    return z + np.sin(frequency * z) ** 2 / frequency


@pytest.mark.parametrize(
    "params",
    [
        {"activation": snake, "normalization": "batch", "skip_connections": True},
        {"normalization": "layer", "connectivity": [np.eye(3, 4), None], "dropout": 0.5},
        {"scale_target": True},
        {"hidden_layer_sizes": ()},
    ],
)
def test_architectures(params):
    model = make("single", **params).fit(X, TARGETS["single"])
    check(model, run(nbmlp.to_onnx(model), X), X)


@pytest.mark.parametrize(("offset", "dtype"), [(1.7e9, np.float64), (5.0, np.float32)])
def test_exported_targets_far_from_zero_keep_their_precision(offset, dtype):
    single = X.astype(np.float32)
    model = make("single", scale_target=True).fit(single, TARGETS["single"] + offset)
    with pytest.warns(UserWarning, match="scale_target"):
        theirs = nbmlp.to_sklearn(model)
    for prediction in run(nbmlp.to_onnx(model), single)[0], theirs.predict(single):
        assert prediction.dtype == dtype
        np.testing.assert_allclose(prediction, model.predict(single), rtol=0, atol=1e-4)


def test_a_single_class():
    model = make("binary").fit(X, np.full(len(X), 4))
    check(model, run(nbmlp.to_onnx(model), X), X)


def test_users_text_stays_text():
    names = ["é", "X", "a'\"\n"]
    frame = pd.DataFrame(X, columns=names)
    model = make("multiclass").fit(frame, np.array(names)[X.argmax(axis=1)])
    proto = nbmlp.to_onnx(model)
    check(model, run(proto, X), frame)
    assert json.loads(proto.metadata_props[0].value) == names


def test_an_elementwise_function_is_refused():
    double = nbmlp.elementwise(lambda z: 2 * z, lambda z: 2.0)
    model = make("single", activation=double).fit(X, TARGETS["single"])
    with pytest.raises(ValueError, match=r"ONNX.*nbmlp\.elementwise"):
        nbmlp.to_onnx(model)


def test_only_fitted_estimators_are_taken():
    with pytest.raises(NotFittedError):
        nbmlp.to_onnx(make("single"))
    with pytest.raises(TypeError, match="skl2onnx"):
        nbmlp.to_onnx(make_pipeline(make("single")))


def test_a_missing_package_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match=r"nbmlp\[onnx\]"):
        nbmlp.to_onnx(make("single"))


def test_importing_nbmlp_imports_no_onnx(python):
    code = "import nbmlp, sys; print({'onnx', 'skl2onnx'} & set(sys.modules))"
    assert python("-c", code) == "set()\n"


@pytest.fixture
def skl2onnx():
    importlib.import_module("nbmlp.export.skl2onnx")
    return importlib.import_module("skl2onnx")


@pytest.mark.parametrize(("dtype", "opset"), [("float32", None), ("float64", 15)])
@pytest.mark.parametrize("target", TARGETS)
def test_pipelines(skl2onnx, target, dtype, opset):
    model, rows = make(target), X.astype(dtype)
    pipeline = make_pipeline(StandardScaler(), model).fit(X, TARGETS[target])
    options = {id(model): {"zipmap": False}} if is_classifier(model) else None
    outputs = run(skl2onnx.to_onnx(pipeline, rows, options=options, target_opset=opset), rows)
    check(pipeline, [outputs[0][:, 0]] if target == "single" else outputs, X)


@pytest.mark.parametrize("target", ["binary", "multiclass", "multilabel"])
def test_zipmap_is_the_default(skl2onnx, target):
    model, rows = make(target).fit(X, TARGETS[target]), X.astype("float32")
    labels, maps = run(skl2onnx.to_onnx(model, rows), rows)
    check(model, [labels, [[row[label] for label in model.classes_] for row in maps]], X)


def test_nocl_gives_class_numbers(skl2onnx):
    model, rows = make("binary").fit(X, TARGETS["binary"]), X.astype("float32")
    labels, _ = run(skl2onnx.to_onnx(model, rows, options={"nocl": True}), rows)
    assert_array_equal(model.classes_[labels], model.predict(X))


def test_a_data_frame_of_numbers_and_text(skl2onnx):
    frame = pd.DataFrame({"age": X[:, 0].astype("float32"), "kind": TARGETS["binary"]})
    frame = frame.astype({"kind": object})
    columns = make_column_transformer((StandardScaler(), ["age"]), (OneHotEncoder(), ["kind"]))
    pipeline = make_pipeline(columns, make("multiclass")).fit(frame, TARGETS["multiclass"])
    proto = skl2onnx.to_onnx(pipeline, frame, options={"zipmap": False})
    check(pipeline, run(proto, {name: frame[[name]].to_numpy() for name in frame}), frame)


@needs("scikit-learn<1.10")  # as the extra `onnx` does
def test_a_calibrated_classifier(skl2onnx):
    model = CalibratedClassifierCV(make("multiclass"), cv=2).fit(X, TARGETS["multiclass"])
    rows = X.astype("float32")
    check(model, run(skl2onnx.to_onnx(model, rows, options={"zipmap": False}), rows), X)


def test_skl2onnx_refuses_another_width(skl2onnx):
    with pytest.raises(ValueError, match="has 2 features, but the model needs 3"):
        skl2onnx.to_onnx(make("single").fit(X, TARGETS["single"]), X[:, :2])
