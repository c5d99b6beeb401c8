"""Models that share a GPU, each with a few of its blocks."""

import contextlib

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nbmlp import DeviceError, MLPRegressor, fit_many
from nbmlp.backends.cuda import convoy, program, routines
from nbmlp.backends.cuda.simulator import SimulatedDevice
from nbmlp.backends.placement import Placement
from tests.backends.driving import Trial
from tests.graph import steps

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = np.random.default_rng(0).normal(size=(7, 3))


@pytest.mark.parametrize(
    ("kind", "is_sparse"),
    [(steps.Plain, False), (steps.Plain, True), (steps.LayerNorm, False), (steps.BatchNorm, False)],
)
@pytest.mark.parametrize(
    "gpu",
    [("simulator", "cooperative"), pytest.param(("gpu", "cooperative"), marks=pytest.mark.gpu)],
    indirect=True,
    ids=["simulator", "gpu"],
)
def test_the_bits_do_not_depend_on_the_number_of_blocks(gpu, monkeypatch, kind, is_sparse):
    is_simulated = isinstance(gpu, SimulatedDevice)
    widths, batch_size = ((18, 9, 2), 17) if is_simulated else ((154, 100, 37, 7), 200)
    trial, results = Trial(kind(widths, is_sparse), batch_size, batch_size + 3), []
    for team_size in [None, 1] if is_simulated else [None, 1, 3]:
        monkeypatch.setattr(routines, "program_of", lambda *a, n=team_size: program.Program(*a, n))
        with contextlib.closing(Placement(0).open(np.float32, trial.step.graph.sizes)) as workspace:
            results.append(trial.run(workspace)[0])
    for result in results[1:]:
        for name, value in result.items():
            assert_array_equal(value, results[0][name], err_msg=name)


def models(n):
    params = {"batch_size": 4, "device": "cuda", "dtype": "float64"}
    return [
        MLPRegressor(hidden_layer_sizes=(2,), random_state=i, max_iter=1 + i % 3, **params)
        for i in range(n)
    ]


def test_several_dispatchers_serve_more_models_than_fit_at_once(gpu, monkeypatch):
    monkeypatch.setattr(convoy, "_FEWEST_ORDERS", 1)
    for model, alone in zip(fit_many(models(5), X, X[:, 0]), models(5), strict=True):
        assert_array_equal(model.coefs_[0], alone.fit(X, X[:, 0]).coefs_[0])


def test_a_model_that_starts_late_starts_with_a_few_steps(simulator, monkeypatch):
    first_launches = {}

    def launch(recipe, n_blocks, arguments, n_teams):
        for words, n_steps in simulator.view(arguments[0], (n_teams, 2), np.int64).tolist():
            first_launches.setdefault(words, n_steps)

    monkeypatch.setenv("NBMLP_CUDA_RUNNER", "cooperative")
    monkeypatch.setattr(simulator, "launch", launch)
    fit_many(models(7), np.ones((400, 3)), np.ones(400))
    assert list(first_launches.values()) == [4] * 7


def test_a_stopping_crew_keeps_its_steps_and_measures_their_statistics(simulator, monkeypatch):
    run = routines.ConvoyRoutine.run

    def run_and_stop(routine, rows, per_step=None, meanwhile=None, stop=None):
        run(routine, rows, per_step, meanwhile, stop)
        if stop:
            stop.set()

    monkeypatch.setenv("NBMLP_CUDA_RUNNER", "cooperative")
    params = {"normalization": "batch", "max_iter": 1}
    expected = models(1)[0].set_params(**params).fit(X, X[:, 0])
    stopped = [models(1)[0].set_params(**params | {"max_iter": 9}) for _ in range(2)]
    monkeypatch.setattr(routines.ConvoyRoutine, "run", run_and_stop)
    with pytest.raises(KeyboardInterrupt):
        fit_many(stopped, X, X[:, 0])
    for model in stopped:
        assert_array_equal(
            model.set_params(device="cpu").predict(X), expected.set_params(device="cpu").predict(X)
        )


def test_a_failed_shared_launch_is_raised_and_changes_no_model(simulator, monkeypatch):
    def fail(*arguments):
        raise DeviceError("the launch failed")

    monkeypatch.setenv("NBMLP_CUDA_RUNNER", "cooperative")
    monkeypatch.setattr(simulator, "launch", fail)
    with pytest.raises(DeviceError, match="the launch failed"):
        fit_many(untrained := models(3), X, X[:, 0])
    assert not any(hasattr(model, "coefs_") for model in untrained)
