"""Early stopping, divergence, and epochs that need special care."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split

from nbmlp.training.options import Data
from nbmlp.training.validation import split
from tests.estimators.cases import SOLVERS, assert_same_weights, few_epochs, fitted, make, problem

pytestmark = few_epochs


def split_classes(counts, sample_weight=None):
    labels = np.random.default_rng(0).permutation(np.repeat(range(len(counts)), counts))
    data = Data(None, labels[:, None].astype(float), sample_weight)
    return labels, *split(data, "multiclass", 0.1, np.random.RandomState(0))


@pytest.mark.parametrize("counts", [(100, 50, 10), (33, 33, 33, 2), (7, 11, 13)])
def test_the_split_is_stratified_for_any_number_of_classes(counts):
    labels, *ours = split_classes(counts)
    theirs = train_test_split(range(len(labels)), test_size=0.1, stratify=labels, random_state=0)
    for rows, expected in zip(ours, theirs, strict=True):
        assert_array_equal(rows, expected)


def test_a_class_too_small_to_split_stays_in_training():
    labels, training, held_out = split_classes((50, 1, 48, 1))
    assert sorted([*training, *held_out]) == list(range(100))
    assert np.bincount(labels[held_out], minlength=4).tolist() == [5, 0, 5, 0]


def test_a_validation_set_without_weight_is_refused():
    weights = np.ones(100)
    weights[split_classes((50, 50))[2]] = 0
    with pytest.raises(ValueError, match="no validation row has a weight"):
        split_classes((50, 50), weights)


def test_flat_accuracy_on_imbalanced_data_does_not_stop_training():
    X, signal = problem("regression", n_samples=2000)
    y = signal > 2
    params = {"learning_rate_init": 0.001, "batch_size": 200, "max_iter": 400}
    model = make("binary", hidden_layer_sizes=30, early_stopping=True, n_iter_no_change=5, **params)
    scores = model.fit(X, y).validation_scores_
    assert len(set(scores[6:15])) == 1  # for longer than the patience
    assert model.predict(X[y]).any()


@pytest.mark.parametrize("early_stopping", [False, True])
def test_divergence_stops_at_once(early_stopping, capsys):
    X, y = problem("regression")
    model = make("regression", solver="sgd", verbose=True, early_stopping=early_stopping)
    with pytest.raises(ValueError, match=r"non-finite.*StandardScaler.*learning_rate_init"):
        model.fit(X * 1e200, y)
    assert capsys.readouterr().out.count("Iteration") == 1


def test_late_divergence_with_early_stopping_keeps_the_best_weights():
    params = {"solver": "sgd", "learning_rate_init": 3, "hidden_layer_sizes": ()}
    params |= {"early_stopping": True, "n_iter_no_change": np.inf}
    with pytest.warns(ConvergenceWarning, match="diverged") as caught:
        model = fitted("regression", max_iter=999, **params)
    assert len(caught) == 1
    *earlier, last = model.validation_scores_
    assert np.isnan(last)
    assert model.best_validation_score_ == max(earlier)
    assert_same_weights(model, fitted("regression", max_iter=1, **params))


@pytest.mark.parametrize("solver", SOLVERS)
def test_every_solver_has_a_history_a_log_and_early_stopping(solver, capsys):
    params = {"solver": solver, "early_stopping": True, "n_iter_no_change": 2, "tol": 1e-3}
    model = fitted("regression", verbose=True, max_iter=200, **params)
    *lines, last = capsys.readouterr().out.splitlines()
    epochs = enumerate(model.loss_curve_, 1)
    assert lines[::2] == [f"Iteration {i}, loss = {loss:.8f}" for i, loss in epochs]
    assert lines[1::2] == [f"Validation score: {score:f}" for score in model.validation_scores_]
    assert last.startswith("Validation score did not improve")
    best_epoch = int(np.argmax(model.validation_scores_)) + 1
    assert_same_weights(model, fitted("regression", max_iter=best_epoch, **params))


def test_a_batch_without_weight_is_skipped():
    X, y = problem()
    kept = np.arange(len(y)) // 32 != 1
    model = make(shuffle=False).fit(X, y, sample_weight=kept)
    expected = make(shuffle=False).fit(X[kept], y[kept])
    assert_same_weights(model, expected)
    assert model.loss_curve_ == expected.loss_curve_


def test_moments_never_go_subnormal_and_the_caller_can_still_compute_with_subnormals():
    X, y = problem("regression")
    X = X.astype(np.float32)
    model = make("regression", alpha=0, warm_start=True, n_iter_no_change=np.inf).fit(X, y)
    X[:, 0] = 0  # its weights' mean gradient now decays by 0.9 a step
    model.set_params(max_iter=250).fit(X, y)
    assert not model._model.progress["moments"]["mean/coef/0"][0].any()
    tiny = np.finfo(np.float32).tiny
    assert tiny / 4 * 4 == tiny


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("solver", ["lbfgs", "hessian_free"])
@pytest.mark.parametrize("noise", [0, 1e-6])
def test_without_a_tolerance_a_full_batch_solver_goes_as_far_as_rounding_allows(solver, noise):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 5)) * np.logspace(0, -2, 5)
    y = X.sum(axis=1) + noise * rng.normal(size=60)
    params = {"hidden_layer_sizes": (), "alpha": 0, "max_iter": 2000}
    model = make("regression", solver=solver, tol=0, **params).fit(X, 1e-3 * y)
    exact = np.linalg.lstsq(np.c_[X, np.ones(60)], y)[0]
    np.testing.assert_allclose(1e3 * model.coefs_[0][:, 0], exact[:5], rtol=1e-7)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_adam_refuses_gradients_whose_squares_overflow(method):
    X, y = (1e11 * values for values in problem("regression"))
    with pytest.raises(ValueError, match=r"Scale X and y.*squared gradients"):
        getattr(make("regression", dtype="float32"), method)(X, y)
    assert make("regression").fit(X, y).score(X, y) > 0.5
    assert make("regression", dtype="float32").fit(X / 1e3, y / 1e3).score(X / 1e3, y / 1e3) > 0.5


def test_a_stream_refuses_them_too():
    X, y = (values.astype(np.float32) for values in problem("regression"))
    model = make("regression")
    for _ in range(3):
        model.partial_fit(X, y)
    with pytest.raises(ValueError, match="squared gradients"):
        model.partial_fit(1e11 * X, 1e11 * y)


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
@pytest.mark.parametrize(
    "loss",
    [
        lambda y, z: (np.round(z) - y) ** 2,
        lambda y, z: np.where(y * z > 0, 0.0, 1.0),
        lambda y, z: abs(np.sign(z) - np.sign(y)),
        lambda y, z: (0 * z + y) ** 2,
    ],
    ids=["round", "where", "sign", "zero"],
)
def test_a_loss_without_a_slope_is_refused(loss, solver):
    with pytest.raises(ValueError, match="has no slope"):
        fitted("regression", loss=loss, solver=solver)


def test_a_loss_may_have_steps_beside_its_slope():
    model = fitted("regression", loss=lambda y, z: (z - y) ** 2 + (np.round(z) != np.round(y)))
    assert model.score(*problem("regression")) > 0.5
