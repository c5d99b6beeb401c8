"""What the functions accept, refuse and leave alone, and the drawings of the graph."""

import pickle
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline

from nbmlp import inspection
from nbmlp.graph.drawing import as_graphviz, as_text
from nbmlp.graph.nodes import Graph
from tests.estimators.cases import few_epochs, fitted, make, problem

pytestmark = few_epochs

X, y = problem()
N_WEIGHTS = 73


@pytest.fixture
def model():
    return fitted(activation="tanh", max_iter=1)


def test_the_objective_is_as_in_prediction_and_takes_some_of_the_classes():
    model, rows = fitted(activation="tanh", dropout=0.5, alpha=0, max_iter=1), y != 5
    expected = log_loss(y[rows], model.predict_proba(X[rows]), labels=model.classes_)
    assert_allclose(inspection.objective(model, X[rows], y[rows]), expected)


def test_the_model_is_left_alone(model):
    before = pickle.dumps(model)
    inspection.objective_and_gradient(model, X, y, weights=np.ones(N_WEIGHTS))
    inspection.input_gradient(model, X, y)
    inspection.get_weights(model)[:] = 0
    assert pickle.dumps(model) == before


def test_a_hessian_keeps_its_weights_until_it_is_closed(model):
    with inspection.Hessian(model, X, y) as hessian:
        before = hessian @ np.ones(N_WEIGHTS)
        model.coefs_[0] += 1
        assert (hessian @ np.ones(N_WEIGHTS) == before).all()
    with pytest.raises(ValueError, match="closed"):
        hessian @ np.ones(N_WEIGHTS)


def test_the_type_follows_prediction():
    model = make(activation="tanh", max_iter=1).fit(X.astype("float32"), y)
    for data in X.astype("float32"), X, X.astype(int):
        assert inspection.input_jacobian(model, data).dtype == model.predict_proba(data).dtype


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: inspection.objective(m, X[:, 1:], y), "5 features"),
        (lambda m: inspection.objective(m, X, y[1:]), "inconsistent numbers"),
        (lambda m: inspection.objective(m, X, y + 1), "classes not in"),
        (lambda m: inspection.objective(m, X, np.ones((len(X), 3))), "fitted to multiclass"),
        (lambda m: inspection.objective(m, X, y, sample_weight=-np.ones(len(X))), "Negative"),
        (lambda m: inspection.objective(m, X, y, weights=[1, 2]), "weights must be 73 real"),
        (lambda m: inspection.objective(m, X, y, weights=[np.nan] * 73), "weights contains NaN"),
        (lambda m: inspection.Hessian(m, X, y) @ np.full(73, 1j), "73 real"),
        (lambda m: inspection.split_weights(m, m.coefs_[0]), "flat vector"),
        (lambda m: inspection.input_jacobian(m, X * np.nan), "NaN"),
        (lambda m: inspection.input_jacobian(m, X, output="loss"), "'prediction' or 'raw'"),
        (lambda m: inspection.input_jvp(m, X, X[1:]), "direction has shape"),
        (lambda m: inspection.input_jvp(m, X, X * np.inf), "direction contains inf"),
        (lambda m: inspection.weight_jvp(m, X, X), "direction must be 73"),
    ],
)
def test_bad_input_is_named(model, call, message):
    with pytest.raises(ValueError, match=message):
        call(model)


def test_a_regressors_targets_are_checked():
    model, (X, y) = fitted("poisson", max_iter=1), problem("poisson")
    with pytest.raises(ValueError, match="y has 6 columns"):
        inspection.objective(model, X, X**2)
    with pytest.raises(ValueError, match="outside the range"):
        inspection.objective(model, X, y - 1)


def test_only_fitted_estimators_are_taken(model):
    with pytest.raises(NotFittedError):
        inspection.get_weights(make())
    with pytest.raises(TypeError, match="last step"):
        inspection.graph_text(make_pipeline(model))


def test_both_drawings_show_both_passes(model):
    text, source = inspection.graph_text(model), inspection.graphviz_source(model)
    forward, backward = text.split("\nbackward:\n")
    assert forward == inspection.graph_text(model, backward=False)
    assert re.search(r"batch x 7 = tanh\(v\d+\)", forward)
    assert re.search(r"6 x 7 = .* -> gradient/coef/0$", backward, re.M)
    declared = re.findall(r"^ +(v\d+) \[", source, re.M)
    assert declared == re.findall(r"^ +(v\d+):", text, re.M)
    assert set(re.findall(r"(v\d+) -> v\d+;", source)) <= set(declared)


def test_names_stay_text():
    sections = {"forward": {"result": Graph().input('a"]; b -> c \\N &lt;\n\x1b')}}
    assert as_text(sections, {}).splitlines()[1:] == [
        r'  v0: 1 x 1 = input(a"]; b -> c \N &lt;\n\x1b) -> result'
    ]
    label = r'label="input a\"]; b -> c \\N &amp;lt;\\n\\x1b\n1 x 1\nresult"'
    assert label in as_graphviz(sections, {})
