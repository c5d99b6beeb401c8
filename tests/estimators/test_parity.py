"""With the same arguments and seed, nbmlp gives scikit-learn's model."""

import inspect
import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import neural_network
from sklearn.exceptions import ConvergenceWarning

import nbmlp
from tests.estimators.cases import (
    CLASSIFICATION,
    KINDS,
    SOLVERS,
    few_epochs,
    flat_weights,
    make,
    problem,
    public_attributes,
    some_weights,
)
from tests.versions import is_installed

pytestmark = few_epochs


def skip_unless_scikit_learn_can_stop_early(kind):
    if kind == "binary" and is_installed("scikit-learn<1.9"):
        pytest.skip("scikit-learn's own early stopping fails on labels that are strings")


def fit_both(kind, X=None, sample_weight=None, **params):
    if params.get("early_stopping"):
        skip_unless_scikit_learn_can_stop_early(kind)
    default_X, y = problem(kind)
    X = default_X if X is None else X
    return [make(kind, lib, **params).fit(X, y, sample_weight) for lib in (nbmlp, neural_network)]


def assert_parity(kind, X=None, sample_weight=None, tolerance=1e-6, **params):
    ours, theirs = fit_both(kind, X, sample_weight, **params)
    X = problem(kind)[0] if X is None else X
    pairs = [(flat_weights(ours), flat_weights(theirs))]
    methods = ["predict", "predict_proba", "predict_log_proba"]
    for method in methods if kind in CLASSIFICATION else methods[:1]:
        pairs.append((getattr(ours, method)(X), getattr(theirs, method)(X)))
    for actual, expected in pairs:
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        if actual.dtype.kind == "f":
            assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
        else:
            assert_array_equal(actual, expected)
    if kind != "multioutput":  # scikit-learn reports another loss than the one that it minimises
        assert ours.loss_ == pytest.approx(theirs.loss_, abs=tolerance)
        if ours.solver != "lbfgs":
            assert_allclose(ours.loss_curve_, theirs.loss_curve_, rtol=0, atol=tolerance)
    assert (ours.n_iter_, ours.t_) == (theirs.n_iter_, theirs.t_)
    return ours, theirs


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("kind", "solver"),
    # For several outputs, scikit-learn's line search follows a loss that is not its gradient's.
    [pair for pair in itertools.product(KINDS, SOLVERS) if pair != ("multioutput", "lbfgs")],
)
def test_targets_and_solvers(kind, solver, weighted):
    assert_parity(kind, sample_weight=some_weights() if weighted else None, solver=solver, alpha=1)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("activation", ["identity", "logistic", "relu", "tanh"])
def test_activations_in_two_hidden_layers(activation, solver):
    assert_parity("multiclass", activation=activation, solver=solver, hidden_layer_sizes=(9, 5))


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("kind", ["multiclass", "regression"])
def test_no_hidden_layers(kind, solver):
    assert_parity(kind, solver=solver, hidden_layer_sizes=())


@pytest.mark.parametrize(
    "params",
    [
        {"solver": "sgd", "nesterovs_momentum": False},
        {"solver": "sgd", "momentum": 0},
        {"solver": "sgd", "learning_rate": "invscaling", "power_t": 0.3},
        {"solver": "sgd", "learning_rate": "adaptive", "tol": 0.2, "n_iter_no_change": 1},
        {"learning_rate": "invscaling"},
        {"beta_1": 0.5, "beta_2": 0.8, "epsilon": 0.01},
        {"beta_1": 0, "beta_2": 0},
        {"shuffle": False},
        {"batch_size": 1},
        {"batch_size": "auto"},
        {"hidden_layer_sizes": 1},
        {"alpha": 0},
        {"solver": "lbfgs", "max_fun": 4},
    ],
    ids=str,
)
def test_options(params):
    assert_parity("multiclass", **params)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("container", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
def test_sparse_input(container, solver):
    X = problem()[0]
    assert_parity("multiclass", container(X * (X > 0.5)), some_weights(), solver=solver)


@pytest.mark.parametrize("kind", ["binary", "multiclass", "regression"])
def test_float32(kind):
    assert_parity(kind, problem(kind)[0].astype(np.float32), tolerance=1e-4)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("kind", ["binary", "multilabel", "regression", "multioutput", "poisson"])
def test_early_stopping(kind, weighted):
    params = {"validation_fraction": 0.3, "max_iter": 100, "learning_rate_init": 0.1}
    weights = some_weights() if weighted else None
    ours, theirs = assert_parity(kind, None, weights, early_stopping=True, **params)
    assert ours.n_iter_ < 100
    assert_allclose(ours.validation_scores_, theirs.validation_scores_, atol=1e-6)
    assert ours.best_validation_score_ == pytest.approx(theirs.best_validation_score_)


STOPPING = [
    {"tol": 0.01, "n_iter_no_change": 3},
    {"tol": 0.01, "n_iter_no_change": 1, "solver": "sgd"},
    {"tol": 0.01, "n_iter_no_change": 2, "solver": "sgd", "learning_rate": "adaptive"},
    {"tol": 0.01, "n_iter_no_change": 2, "early_stopping": True},
    {"solver": "sgd", "learning_rate": "adaptive", "n_iter_no_change": 1, "early_stopping": True},
]


@pytest.mark.parametrize("params", STOPPING, ids=str)
def test_stopping_epoch_and_log(params, capsys):
    logs = []
    for library in nbmlp, neural_network:
        model = make("regression", library, verbose=True, max_iter=500, **params)
        assert model.fit(*problem("regression")).n_iter_ < 500
        logs.append(capsys.readouterr().out.splitlines())
    assert logs[0] == logs[1]


def test_lbfgs_converges_in_the_same_iteration():
    ours, _ = assert_parity("multiclass", solver="lbfgs", hidden_layer_sizes=(), max_iter=200)
    assert ours.n_iter_ < 200


@pytest.mark.parametrize("params", [{}, {"early_stopping": True}, {"solver": "lbfgs"}], ids=str)
@pytest.mark.parametrize("kind", ["binary", "multilabel", "poisson"])
def test_fitted_attributes(kind, params):
    ours, theirs = fit_both(kind, learning_rate_init=0.1, **params)
    for name, expected in public_attributes(theirs).items():
        actual = getattr(ours, name)
        assert isinstance(actual, float if isinstance(expected, float) else type(expected)), name
        if name in ("coefs_", "intercepts_"):
            assert [(type(a), a.shape) for a in actual] == [(type(a), a.shape) for a in expected]
        else:
            assert actual == pytest.approx(expected, abs=1e-6), name


@pytest.mark.parametrize("kind", KINDS)
def test_first_partial_fit(kind):
    X, y = problem(kind)
    classes = {"classes": np.unique(y) if y.ndim == 1 else [0, 1, 2]}
    models = [make(kind, library) for library in (nbmlp, neural_network)]
    for model in models:
        model.partial_fit(X, y, **classes if kind in CLASSIFICATION else {})
    assert_allclose(*map(flat_weights, models), atol=1e-9)


def test_a_given_generator_ends_where_scikit_learn_leaves_it():
    skip_unless_scikit_learn_can_stop_early("binary")
    draws = []
    for library, extra in (nbmlp, {"dropout": 0.2}), (neural_network, {}):
        generator = np.random.RandomState(3)
        model = make("binary", library, random_state=generator, early_stopping=True, **extra)
        model.fit(*problem("binary"))
        draws.append(generator.randint(2**30))
    assert draws[0] == draws[1]


@pytest.mark.parametrize("name", ["MLPClassifier", "MLPRegressor"])
@pytest.mark.parametrize("method", ["__init__", "fit", "partial_fit", "predict", "score"])
def test_signatures(name, method):
    ours, theirs = (
        [
            (p.name, p.kind, p.default)
            for p in inspect.signature(getattr(getattr(library, name), method)).parameters.values()
        ]
        for library in (nbmlp, neural_network)
    )
    assert ours[: len(theirs)] == theirs
    assert all(kind is inspect.Parameter.KEYWORD_ONLY for _, kind, _ in ours[len(theirs) :])


@pytest.mark.parametrize(
    ("params", "category", "text"),
    [
        ({}, ConvergenceWarning, r"Stochastic Optimizer: Maximum iterations \(10\)"),
        ({"solver": "lbfgs"}, ConvergenceWarning, "lbfgs failed to converge"),
        ({"batch_size": 999, "tol": 9, "n_iter_no_change": 1}, UserWarning, "Got `batch_size`"),
    ],
)
def test_warnings(params, category, text):
    for library in neural_network, nbmlp:
        with pytest.warns(category, match=text) as caught:
            make("binary", library, **params).fit(*problem("binary"))
    if "solver" not in params:  # that warning is raised inside scikit-learn
        assert [warning.filename for warning in caught] == [__file__]


PROVOCATIONS = {
    "non-finite": lambda m, X, y: m.set_params(solver="sgd").fit(X * 1e300, y),
    "too small": lambda m, X, y: m.set_params(early_stopping=True).fit(X[:9], y[:9]),
    "other classes": lambda m, X, y: m.set_params(warm_start=True).fit(X, y).fit(X, y + 1),
    "partial_fit": lambda m, X, y: m.set_params(early_stopping=True).partial_fit(X, y, classes=y),
}


@pytest.mark.parametrize("provoke", PROVOCATIONS.values(), ids=PROVOCATIONS)
def test_error_messages_that_programs_match(provoke):
    messages = []
    for library in nbmlp, neural_network:
        with np.errstate(all="ignore"), pytest.raises(ValueError, match=r"\w") as caught:
            provoke(make("multiclass", library), *problem())
        messages.append(str(caught.value))
    assert messages[0].startswith(messages[1])
