"""`fit_many` gives each estimator what its own `fit` would."""

import _thread
import signal
import threading
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import FitFailedWarning, NotFittedError
from sklearn.pipeline import make_pipeline

from nbmlp import MLPClassifier, fit_many
from nbmlp.backends.crew import Crew
from nbmlp.backends.cuda.simulator import SimulatedDevice
from tests.estimators.cases import (
    KINDS,
    N_SAMPLES,
    assert_same_weights,
    few_epochs,
    flat_weights,
    make,
    problem,
    public_attributes,
    some_weights,
)

pytestmark = few_epochs
X, Y = problem()
ROWS = [
    None,
    np.arange(100, 20, -1),
    np.arange(N_SAMPLES) % 3 > 0,
    np.random.default_rng(0).integers(-N_SAMPLES, N_SAMPLES, 150),
    slice(10, 90),
]
VARIANTS = [
    {"hidden_layer_sizes": (5, 4), "dropout": 0.2, "random_state": 1},
    {"solver": "lbfgs", "dtype": "float32"},
    {"early_stopping": True, "n_iter_no_change": 1, "max_iter": 50, "validation_fraction": 0.3},
    {"activation": "rbf", "solver": "sgd"},
    {"early_stopping": True, "scoring": lambda m, X, y, sample_weight: X.sum() + m.coefs_[0][0, 0]},
]


def own_fit(model, X, y, rows, weights=None, **params):
    rows = slice(None) if rows is None else rows
    return clone(model).fit(X[rows], y[rows], None if weights is None else weights[rows], **params)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_each_gets_the_model_of_its_own_fit(kind, form):
    (X, y), weights = problem(kind), some_weights()
    models = [make(kind, **variant) for variant in VARIANTS]
    assert fit_many(iter(models), form(X), y, ROWS, sample_weight=weights) == models
    for model, rows in zip(models, ROWS, strict=True):
        expected = own_fit(model, form(X), y, rows, weights)
        assert_same_weights(model, expected)
        np.testing.assert_equal(public_attributes(model), public_attributes(expected))


def test_each_stops_on_its_own_validation_rows():
    rows = [np.arange(60), np.arange(60, 130)]
    models = [
        make(early_stopping=True, scoring=scoring, n_iter_no_change=2, max_iter=300)
        for scoring in ("loss", "f1_macro")
    ]
    fit_many(models, X, Y, rows, validation_rows=rows[::-1])
    assert models[0].n_iter_ != models[1].n_iter_
    for model, own, other in zip(models, rows, rows[::-1], strict=True):
        expected = own_fit(model, X, Y, own, X_val=X[other], y_val=Y[other])
        assert model.validation_scores_ == expected.validation_scores_


def test_rows_are_positions_in_a_frame_and_may_lack_a_class():
    frame = pd.DataFrame(X, index=np.arange(N_SAMPLES)[::-1], columns=list("abcdef"))
    rows = np.flatnonzero(Y > -5)
    (model,) = fit_many([make()], frame, pd.Series(Y, frame.index), [rows])
    assert_same_weights(model, own_fit(model, X, Y, rows))
    assert model.feature_names_in_.tolist() == list("abcdef")
    assert model.classes_.tolist() == [5, 15]


def test_a_warm_start_carries_on():
    together, alone = (make(warm_start=True).fit(X, Y) for _ in range(2))
    assert_same_weights(fit_many([together], X, Y)[0], alone.fit(X, Y))


def test_the_rows_are_not_copied():
    X = np.random.default_rng(0).normal(size=(4000, 500))
    models, rows = [make(max_iter=1) for _ in range(4)], [np.arange(3900)] * 4
    fit_many(models, X[:50], X[:50, 0] > 0)
    tracemalloc.start()
    fit_many(models, X, X[:, 0] > 0, rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 3


@pytest.mark.parametrize("shared", [None, np.random.RandomState(0)], ids=["global", "one"])
def test_a_generator_that_several_share_seeds_each_in_turn(shared):
    def run():
        (shared or np.random).seed(3)
        models = fit_many([make(random_state=shared) for _ in range(3)], X, Y)
        assert all(model.random_state is shared for model in models)
        return np.array([flat_weights(model) for model in models])

    first = run()
    assert len(np.unique(first, axis=0)) == 3
    assert_array_equal(first, run())


def diverging():
    return make("regression", solver="sgd", learning_rate_init=1e6)


def test_one_that_diverges_spoils_no_other():
    X, y = problem("regression")
    models = [make("regression"), diverging(), make("regression", random_state=1)]
    with pytest.warns(FitFailedWarning, match=r"at \[1\] diverged") as caught:
        fit_many(models, X, y)
    assert caught.pop(FitFailedWarning).filename == __file__
    assert not hasattr(models[1], "coefs_")
    for model in models[::2]:
        assert_same_weights(model, clone(model).fit(X, y))
    with pytest.raises(ValueError, match="non-finite"):
        fit_many([diverging(), diverging()], X, y)
    with pytest.raises(ValueError, match="non-finite"):  # the only one that runs
        fit_many([diverging().set_params(batch_size=1), models[0]], X, y, n_jobs=1, max_time=1e-9)


def endless(**params):
    return make(max_iter=10**9, n_iter_no_change=np.inf, **params)


def test_another_error_names_its_estimator_and_stops_the_rest():
    with pytest.raises(ValueError, match=r"(?s)no_such.*estimators\[0\]"):
        fit_many([make(activation="no_such"), endless(), endless()], X, Y)


def test_ctrl_c_stops_every_thread_and_keeps_what_was_trained(request):
    # A process that was started in the background ignores the signal.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous))

    def interrupt(epochs):
        if epochs == 3:
            _thread.interrupt_main()
        return 1.0

    models, before = [endless(learning_rate=interrupt), endless()], threading.active_count()
    with pytest.raises(KeyboardInterrupt):
        fit_many(models, X, Y, n_jobs=1)
    assert len(models[0].loss_curve_) >= 3
    assert not hasattr(models[1], "coefs_")
    assert threading.active_count() <= before + 1  # tqdm keeps a monitor


def test_max_time_leaves_out_those_whose_turn_comes_late():
    models = fit_many([endless(), endless()], X, Y, n_jobs=1, max_time=1e-9)
    assert (models[0].n_iter_, models[0].max_time) == (1, None)
    assert not hasattr(models[1], "coefs_")


def test_a_model_that_max_time_leaves_out_loses_its_older_fit():
    models = fit_many([make().fit(X, -Y) for _ in range(2)], X, Y, n_jobs=1, max_time=1e-9)
    with pytest.raises(NotFittedError):
        models[1].predict(X)
    assert not hasattr(models[1], "coefs_")


def test_a_warm_start_gets_an_epoch_however_late_its_turn():
    models = [make(warm_start=True).fit(X, Y) for _ in range(2)]
    fit_many(models, X, Y, n_jobs=1, max_time=1e-9)
    assert [len(model.loss_curve_) for model in models] == [11, 11]


@pytest.mark.parametrize("warm_start", [False, True])
def test_one_that_diverges_keeps_an_older_fit_only_to_carry_on_from(warm_start):
    X, y = problem("regression")
    old = make("regression", solver="sgd", warm_start=warm_start).fit(X, -y)
    with pytest.warns(FitFailedWarning):
        fit_many([make("regression"), old.set_params(learning_rate_init=1e6)], X, y)
    assert hasattr(old, "coefs_") == warm_start


def test_an_error_leaves_no_mixture_of_old_and_new_fits():
    first, broken = (make().fit(X, -Y) for _ in range(2))
    broken.set_params(activation="no_such")
    with pytest.raises(ValueError, match="no_such"):
        fit_many([broken], X, Y)
    assert hasattr(broken, "coefs_")
    with pytest.raises(ValueError, match="no_such"):
        fit_many([first, broken], X, Y, n_jobs=1)
    assert (hasattr(first, "coefs_"), hasattr(broken, "coefs_")) == (True, False)


def test_the_bar_counts_models(capsys):
    fit_many([make(), make()], X, Y, progress=True)
    assert "2/2" in capsys.readouterr().err
    assert fit_many([], X, Y) == []


def test_the_last_fits_get_the_cores_of_those_that_ended():
    crew, shares = Crew(n_fits=6, n_threads=4, n_cores=4), []
    for _ in range(6):
        shares.append(crew.cores_each())
        crew.finish_one()
    assert shares == [1, 1, 1, 1, 2, 4]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"estimators": [make_pipeline(make())]}, r"estimators\[0\] is a sklearn"),
        ({"estimators": [make()] * 2}, "listed twice"),
        ({"estimators": [make(), make(alpha=-1)]}, r"(?s)alpha.*estimators\[1\]"),
        ({"rows": [[0, 1]] * 2}, "each of the 1 estimators, not 2"),
        ({"rows": [[0, N_SAMPLES]]}, r"rows\[0\] runs from 0 to 130"),
        ({"rows": [[True, False]]}, "a boolean for each of the 130 rows"),
        ({"rows": [[0.0, 1.0]]}, "must hold row numbers"),
        ({"validation_rows": [[]]}, r"validation_rows\[0\] chooses no row"),
        ({"y": Y[1:], "rows": [[0, 1]]}, "inconsistent numbers of samples"),
        ({"y": None}, "requires y"),
        ({"X": X * np.nan}, "NaN"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"max_time": 0}, "max_time"),
    ],
)
def test_bad_input_is_refused(changes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fit_many(**{"estimators": [make()], "X": X, "y": Y} | changes)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_on_a_gpu_small_models_share_launches_and_one_copy_of_x(gpu, monkeypatch, request, form):
    n_rows = 7 if isinstance(gpu, SimulatedDevice) else 3000
    X, y = problem("binary", n_rows, 3)
    rows, n_teams, uploads = [None, np.arange(n_rows - 2), np.arange(1, n_rows)], [], []
    params = {"batch_size": 4, "max_iter": 2, "device": "cuda", "dtype": "float64"}
    models = [MLPClassifier((3 + seed,), random_state=seed, **params) for seed in range(3)]
    expected = [own_fit(model, form(X), y, own) for model, own in zip(models, rows, strict=True)]

    def open_stream(original=gpu.open_stream):
        stream = original()
        launch, upload = stream.launch, stream.upload
        stream.launch = lambda *a: (n_teams.append(a[3] if a[3:] else 1), launch(*a))
        stream.upload = lambda at, a: (uploads.append(a.tobytes() == X.tobytes()), upload(at, a))
        return stream

    monkeypatch.setattr(gpu, "open_stream", open_stream)
    for model, alone in zip(fit_many(models, form(X), y, rows), expected, strict=True):
        assert_same_weights(model, alone)
        assert_allclose(model.loss_curve_, alone.loss_curve_, rtol=1e-12)
    assert sum(uploads) == 1
    assert (max(n_teams) > 1) == ("cooperative" in request.node.callspec.id)
