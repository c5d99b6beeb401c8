"""The Hessian-free solver."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from nbmlp import MLPClassifier, inspection
from nbmlp.training.solvers import hessian_free
from nbmlp.training.solvers.krylov import propose_step
from tests.estimators import cases
from tests.estimators.cases import assert_same_weights, few_epochs, problem, some_weights


def make(kind="multiclass", **params):
    return cases.make(kind, **{"solver": "hessian_free", "activation": "tanh"} | params)


@pytest.mark.parametrize("seed", range(3))
def test_it_solves_xor(seed):
    X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    model = MLPClassifier(8, "tanh", solver="hessian_free", random_state=seed).fit(X, y)
    assert model.score(X, y) == 1
    assert model.loss_ < 0.01


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_it_finds_the_optimum_of_a_convex_problem_in_few_iterations(container):
    (X, y), weights = problem(n_samples=1000), some_weights(1000)
    X = container(X * [1, 3, 10, 1, 0.3, 10])
    params = {"hidden_layer_sizes": (), "alpha": 1, "tol": 1e-7, "max_iter": 500}
    ours, lbfgs = (make(**params, solver=s).fit(X, y, weights) for s in ("hessian_free", "lbfgs"))
    assert lbfgs.loss_ - 1e-5 < ours.loss_ < lbfgs.loss_ + 1e-9
    assert ours.n_iter_ <= min(15, lbfgs.n_iter_ / 3)
    assert (np.diff(ours.loss_curve_) < 0).all()
    assert_allclose(inspection.objective(ours, X, y, sample_weight=weights), ours.loss_)


def test_a_step_solves_the_damped_system_and_knows_its_curvature():
    matrix, gradient = np.diag([1.0, 4, 9]), np.full(3, 1e-12)
    proposal = propose_step(matrix.dot, gradient, 0.5)
    assert_allclose(proposal.step, -gradient / [1.5, 4.5, 9.5])
    assert_allclose(proposal.curvature, proposal.step @ matrix @ proposal.step)
    assert_allclose(propose_step((-matrix).dot, gradient, 0.5).step, -2 * gradient)


@pytest.mark.parametrize("limit", ["max_iter", "max_fun"])
def test_a_limit_warns_and_each_iteration_is_logged(limit, capsys):
    with pytest.warns(ConvergenceWarning, match=f"hessian_free failed to .* {limit}") as caught:
        model = make(verbose=True, **{limit: 3}).fit(*problem())
    assert caught[0].filename == __file__
    assert model.n_iter_ == (3 if limit == "max_iter" else 2)
    lines = [f"Iteration {i}, loss = {x:.8f}" for i, x in enumerate(model.loss_curve_, 1)]
    assert capsys.readouterr().out.splitlines() == lines


def test_a_start_at_the_optimum_still_has_a_loss():
    assert make(tol=1e3).fit(*problem()).n_iter_ == 1


def test_early_stopping_keeps_the_best_iteration():
    params = {"early_stopping": True, "validation_fraction": 0.3, "n_iter_no_change": 2}
    model = make(max_iter=100, **params).fit(*problem())
    best = int(np.argmax(model.validation_scores_)) + 1
    assert best < model.n_iter_ == len(model.validation_scores_) < 20
    with pytest.warns(ConvergenceWarning):
        assert_same_weights(model, make(max_iter=best, **params).fit(*problem()))


@few_epochs
def test_ctrl_c_keeps_the_last_finished_iteration(monkeypatch):
    model, expected, calls = make(), make(max_iter=2).fit(*problem()), iter([1, 1, 0])

    def propose_or_interrupt(*args):
        if not next(calls):
            raise KeyboardInterrupt
        return propose_step(*args)

    monkeypatch.setattr(hessian_free, "propose_step", propose_or_interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(*problem())
    assert_same_weights(model, expected)
    assert model.loss_curve_ == expected.loss_curve_


@few_epochs
def test_absent_weights_stay_zero():
    mask = np.eye(6, 7, dtype=bool)
    assert_array_equal(make(connectivity=[mask, None]).fit(*problem()).coefs_[0] != 0, mask)


def test_an_objective_that_is_not_finite_is_an_error():
    X, y = problem("regression")
    with pytest.raises(ValueError, match="non-finite parameter weights"):
        make("regression", hidden_layer_sizes=()).fit(X, y * 1e200)


@pytest.mark.parametrize("params", [{"dropout": 0.1}, {"average": True}], ids=str)
def test_stochastic_settings_are_refused(params):
    assert not hasattr(make(), "partial_fit")
    with pytest.raises(ValueError, match="solver='hessian_free'"):
        make(**params).fit(*problem())


@few_epochs
@pytest.mark.usefixtures("simulator")
def test_cuda_takes_the_cpus_steps():
    X, y = problem("regression", n_samples=5, n_features=3)
    params = {"hidden_layer_sizes": (), "max_iter": 2, "dtype": "float64"}
    cpu, cuda = (make("regression", device=d, **params).fit(X, y) for d in ("cpu", "cuda"))
    assert_allclose(cuda.loss_curve_, cpu.loss_curve_)
