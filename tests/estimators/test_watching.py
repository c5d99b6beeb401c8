"""Callbacks, the time limit, the progress bar and the notice of compilation."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import make_classification

from nbmlp import MLPClassifier, MLPRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, y = make_classification(5000, 6, random_state=0)  # enough rows to be shuffled ahead
SOLVERS = ["adam", "sgd", "lbfgs", "hessian_free"]


def classifier(**params):
    return MLPClassifier((8,), **{"max_iter": 6, "random_state": 0} | params)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("solver", SOLVERS)
def test_a_true_result_stops_training_without_a_warning(solver):
    model = classifier(solver=solver).fit(X, y, callback=lambda model: model.n_iter_ == 3)
    assert model.n_iter_ == len(model.loss_curve_) == 3


@pytest.mark.parametrize("params", [{"dropout": 0.2}, {"average": True}, {"solver": "sgd"}])
def test_each_model_that_a_callback_gets_is_a_checkpoint(params):
    models = []
    whole = classifier(**params).fit(X, y, callback=models.append)
    assert [len(model.loss_curve_) for model in models] == [1, 2, 3, 4, 5, 6]
    resumed = pickle.loads(pickle.dumps(models[1])).set_params(warm_start=True, max_iter=4)
    assert_array_equal(resumed.fit(X, y).coefs_[0], whole.coefs_[0])
    assert_array_equal(classifier(**params).fit(X, y).coefs_[0], whole.coefs_[0])


@pytest.mark.parametrize("solver", SOLVERS)
def test_an_exception_in_a_callback_keeps_the_last_epoch(solver):
    def fail(model):
        if model.n_iter_ == 2:
            raise LookupError("enough")

    model = classifier(solver=solver)
    with pytest.raises(LookupError, match="enough"):
        model.fit(X, y, callback=fail)
    shorter = classifier(solver=solver, max_iter=2).fit(X, y)
    assert_array_equal(model.predict_proba(X), shorter.predict_proba(X))
    for each in model, shorter:
        each.set_params(warm_start=True, max_iter=2).fit(X, y)
    assert model.loss_curve_ == shorter.loss_curve_


def test_a_callback_must_be_callable():
    with pytest.raises(TypeError, match="callback must be a function"):
        classifier().fit(X, y, callback=[print])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("solver", SOLVERS)
def test_max_time_ends_the_fit_after_a_whole_epoch(solver):
    assert classifier(solver=solver, max_time=1e-9).fit(X, y).n_iter_ == 1


def test_a_distant_max_time_changes_nothing():
    assert classifier(max_time=1e6).fit(X, y).loss_curve_ == classifier().fit(X, y).loss_curve_


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_the_progress_bar_shows_epochs_time_left_and_loss(solver, capsys):
    model = classifier(solver=solver, progress=True).fit(X, y)
    last = capsys.readouterr().err.split("\r")[-1]
    assert "6/6" in last
    assert "<00:00" in last
    assert f"loss={model.loss_:.3g}" in last


def test_only_a_fit_that_compiles_says_so_and_only_once(tmp_path):
    script = (
        "import nbmlp\n"
        "for _ in range(2):\n"
        "    nbmlp.MLPRegressor(hidden_layer_sizes=(), max_iter=1, verbose=True).fit([[0]], [1])"
    )
    environment = os.environ | {"NBMLP_CACHE_DIR": str(tmp_path)}
    run = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=True
    )
    assert run.stderr.count("compiling") == 1


def test_a_callback_cannot_disturb_the_fit_through_its_copy():
    def meddle(model):
        model.target_scale_ *= 2
        model.coefs_[0][:] = 0
        model.fit(X[:50], y[:50])

    def fit(callback):
        model = MLPRegressor(max_iter=3, scale_target=True, random_state=np.random.RandomState(0))
        return model.fit(X, y, callback=callback).predict(X)

    assert_array_equal(fit(meddle), fit(None))
