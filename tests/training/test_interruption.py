"""Ctrl-C keeps the last finished step, and is raised again."""

import pickle
import signal
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nbmlp.backends.cpu.workspace import CPUWorkspace
from nbmlp.estimators.history import History
from nbmlp.training.monitor import Monitor
from tests.estimators.cases import SOLVERS, assert_same_weights, few_epochs, fitted, make, problem

pytestmark = few_epochs


@pytest.fixture
def ctrl_c(monkeypatch):
    """Have a timer thread raise SIGINT soon after the first epoch."""
    timer = threading.Timer(0.02, signal.raise_signal, [signal.SIGINT])
    end_epoch = Monitor.end_epoch

    def end_epoch_and_start_timer(monitor, loss):
        stops = end_epoch(monitor, loss)
        if timer.ident is None:
            timer.start()
        return stops

    monkeypatch.setattr(Monitor, "end_epoch", end_epoch_and_start_timer)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    timer.cancel()
    signal.signal(signal.SIGINT, handler)


def interrupt_once_after(monkeypatch, owner, name):
    original = getattr(owner, name)

    def interrupted(*args):
        monkeypatch.setattr(owner, name, original)
        original(*args)
        raise KeyboardInterrupt

    monkeypatch.setattr(owner, name, interrupted)


@pytest.mark.usefixtures("ctrl_c")
@pytest.mark.parametrize("solver", SOLVERS)
def test_ctrl_c_keeps_the_last_finished_step(solver):
    X, y = problem("regression", n_samples=2000, n_features=50)
    params = {"solver": solver, "hidden_layer_sizes": 100, "batch_size": 2000, "tol": 0}
    params["n_iter_no_change"] = np.inf
    model = make("regression", max_iter=10**5, **params)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    assert len(model.loss_curve_) == model.n_iter_ >= 1
    assert not any(thread.name.startswith("nbmlp") for thread in threading.enumerate())
    # An epoch is one step here, and the signal may fall between a step and its record.
    candidates = [make("regression", max_iter=model.n_iter_ + n, **params) for n in (0, 1)]
    assert any(np.array_equal(c.fit(X, y).predict(X), model.predict(X)) for c in candidates)


@pytest.mark.usefixtures("ctrl_c")
def test_ctrl_c_in_the_middle_of_an_epoch():
    X, y = problem("regression", n_samples=20_000)
    params = {"solver": "sgd", "shuffle": False, "batch_size": 1, "hidden_layer_sizes": 500}
    params |= {"learning_rate_init": 1e-4, "n_iter_no_change": np.inf}
    model = make("regression", max_iter=10**5, **params)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    rows = np.arange(model._model.progress["n_steps"]) % len(y)
    assert_same_weights(model, make("regression", **params).partial_fit(X[rows], y[rows]))


def test_an_interruption_before_training_leaves_the_previous_model(monkeypatch):
    model = fitted()
    before = pickle.dumps(model)
    interrupt_once_after(monkeypatch, CPUWorkspace, "load")
    with pytest.raises(KeyboardInterrupt):
        model.fit(*problem("binary"))
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(("owner", "name"), [(CPUWorkspace, "close"), (History, "after")])
def test_an_interruption_after_training_loses_and_repeats_nothing(monkeypatch, owner, name):
    model, expected = fitted(warm_start=True, max_iter=5), fitted()
    interrupt_once_after(monkeypatch, owner, name)
    with pytest.raises(KeyboardInterrupt):
        model.fit(*problem())
    assert_same_weights(model, expected)
    assert_array_equal(model.loss_curve_, expected.loss_curve_)


@pytest.mark.parametrize("solver", SOLVERS)
def test_ctrl_c_with_early_stopping_keeps_the_best_epoch(solver):
    def interrupt(model):
        if model.n_iter_ > model.best_epoch_ + 2:
            raise KeyboardInterrupt

    X, y = problem("regression")
    model = make("regression", solver=solver, early_stopping=True, max_iter=500)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X[:40], y[:40], X_val=X[40:], y_val=-y[40:], callback=interrupt)
    assert model.score(X[40:], -y[40:]) == pytest.approx(model.best_validation_score_)
