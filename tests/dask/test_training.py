"""Training and predicting on a cluster of worker processes."""

import copy
import gc
import pickle
import time

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics import log_loss, r2_score

import nbmlp
from nbmlp.dask import DaskMLPClassifier, DaskMLPRegressor, rounds, shards
from tests.estimators.cases import (
    CLASSIFICATION,
    KINDS,
    assert_same_weights,
    few_epochs,
    flat_weights,
    make,
    problem,
    some_weights,
)

pytestmark = [few_epochs, pytest.mark.usefixtures("client")]
N_ROWS = 600
X, Y = problem(n_samples=N_ROWS)
CHUNKS = 250, 0, 50, 300


def distributed(kind="multiclass", n_replicas=2, **params):
    estimator = DaskMLPClassifier if kind in CLASSIFICATION else DaskMLPRegressor
    local = make(kind, **{"max_iter": 3} | params)
    return estimator(n_replicas=n_replicas, **local.get_params(deep=False))


def cut(array, chunks=CHUNKS):
    return da.from_array(array, (chunks, *array.shape[1:]))


def frame(array, **options):
    table = pd.DataFrame(array).add_prefix("x") if array.ndim == 2 else pd.Series(array)
    return dd.from_pandas(table, **options or {"npartitions": 3})


@pytest.mark.parametrize("kind", KINDS)
def test_one_replica_on_full_batches_gives_the_local_model(kind):
    (X, y), weights = problem(kind, N_ROWS), some_weights(N_ROWS)
    weights[250:300] = 0
    params = {"batch_size": N_ROWS, "learning_rate": "cosine", "max_iter": 3}
    params |= {} if kind in CLASSIFICATION else {"scale_target": True}
    params |= {"class_weight": "balanced"} if kind in ("binary", "multiclass") else {}
    model = distributed(kind, 1, **params).fit(cut(X), cut(y), cut(weights))
    local = make(kind, **params).fit(X, y, weights)
    assert_allclose(flat_weights(model), flat_weights(local), atol=1e-10)
    assert_allclose(model.loss_curve_, local.loss_curve_)
    assert_allclose(
        model.predict(cut(X)).compute() == local.predict(X), 1, atol=kind not in CLASSIFICATION
    )
    assert_allclose(model.score(cut(X), cut(y), cut(weights)), local.score(X, y, weights))


@pytest.mark.parametrize("n_replicas", [2, 6])
def test_the_average_of_one_step_each_is_the_step_on_all_rows(n_replicas):
    params = {"solver": "sgd", "batch_size": N_ROWS, "alpha": 0, "max_iter": 1}
    weights = np.exp(2 * X[:, 4])
    model = distributed(n_replicas=n_replicas, **params).fit(cut(X), cut(Y), weights)
    assert_allclose(flat_weights(model), flat_weights(make(**params).fit(X, Y, weights)))
    assert model.t_ == N_ROWS


@pytest.mark.parametrize(("n_replicas", "margin"), [(2, 1.03), (8, 1.08)])
def test_partitions_that_are_sorted_by_class_learn_as_a_local_fit_does(n_replicas, margin):
    X, y = problem(n_samples=8000)
    order, params = np.argsort(y[:4000]), {"max_iter": 15, "learning_rate_init": 0.002}
    model = distributed(n_replicas=n_replicas, **params).fit(cut(X[order], 500), cut(y[order], 500))
    models = model, make(**params).fit(X[:4000], y[:4000])
    ours, local = (log_loss(y[4000:], m.predict_proba(X[4000:])) for m in models)
    assert ours < margin * local


@pytest.mark.parametrize("most_for_tasks", [1000, 0], ids=["tasks", "p2p"])
def test_rounds_of_several_shards_see_each_row_once(monkeypatch, most_for_tasks):
    monkeypatch.setattr(shards, "_SHARD_BYTES", 64 * 50)
    monkeypatch.setattr(shards, "_MOST_FOR_TASKS", most_for_tasks)
    monkeypatch.setattr(rounds, "MOST_STEPS", 5)
    model = distributed(learning_rate_init=1e-12, alpha=0, max_iter=1).fit(cut(X), cut(Y))
    assert_allclose(model.loss_, log_loss(Y, model.predict_proba(X)))
    assert model._model.progress["n_steps"] == 12
    assert distributed().fit(cut(X), cut(Y)).score(X, Y) > 0.6


def test_frames_and_other_cuts_of_y_give_the_same_model():
    expected = distributed().fit(cut(X, 200), cut(Y, 200))
    for given in [
        (frame(X), frame(Y)),
        (frame(X), frame(Y, npartitions=5)),
        (frame(X), Y),
        (frame(X), cut(Y, (10, 500, 90))),
        (frame(X).to_dask_array(), cut(Y)),
        (da.from_array(X, (200, 2)), frame(Y)),
    ]:
        assert_same_weights(distributed().fit(*given), expected)


def test_some_columns_of_parquet_files_line_up_with_targets_from_elsewhere(tmp_path):
    frame(X, npartitions=8).to_parquet(tmp_path)
    features = dd.read_parquet(tmp_path)[["x0", "x1", "x2"]]
    model = distributed(max_iter=8).fit(features, Y)
    assert model.score(features, cut(Y)) == pytest.approx(model.score(features.compute(), Y))
    assert model.score(features, Y) > 0.7


def test_text_labels_and_columns_of_a_shuffled_frame_stay_with_their_rows():
    table = frame(X).assign(label=frame(np.where(X[:, 0] > 0, "yes", "no")))
    table = table.shuffle("x1", ignore_index=True)
    features = table.drop(columns="label")
    model = distributed(max_iter=8).fit(features, table["label"])
    assert model.score(features, table["label"]) > 0.9
    assert model.feature_names_in_.tolist() == list(features.columns)
    assert set(model.predict(features).compute()) == {"yes", "no"}
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(features.drop(columns="x0"))


def test_predictions_are_lazy_and_the_local_model_is_ordinary():
    model = distributed(dtype="float32").fit(cut(X), cut(Y))
    local = pickle.loads(pickle.dumps(model)).to_local()
    assert type(local) is nbmlp.MLPClassifier
    for method in "predict", "predict_proba", "predict_log_proba":
        lazy, expected = getattr(model, method)(cut(X)), getattr(local, method)(X)
        assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
        assert_array_equal(lazy.compute(), expected)
    model.predict(da.from_delayed(dask.delayed(pytest.fail)(), X.shape, float))
    before = flat_weights(model)
    assert local.partial_fit(X, Y).t_ == 4 * N_ROWS
    assert_array_equal(flat_weights(model), before)
    assert clone(model.set_params(n_replicas=3)).get_params() == local.get_params() | {
        "n_replicas": 3
    }
    assert not hasattr(model, "partial_fit")


def test_a_regressors_spread_is_lazy_too():
    X, y = problem("regression", N_ROWS)
    model = distributed("regression", loss="gaussian").fit(cut(X), cut(y))
    lazy = dask.compute(*model.predict(cut(X), return_std=True))
    assert_array_equal(lazy, model.predict(X, return_std=True))
    assert model.predict(cut(X), quantiles=[0.1, 0.9]).compute().shape == (N_ROWS, 2)
    assert model.score(cut(X), np.full(N_ROWS, 0.1)) == 0
    with pytest.raises(ValueError, match="y has 6 targets"):
        model.score(cut(X), cut(X))
    with pytest.raises(TypeError, match="all of X to the client"):
        model.sample(cut(X))


@pytest.mark.parametrize("kind", ["multiclass", "multioutput"])
def test_validation_scores_are_those_of_all_the_rows(kind):
    (X, y), weights, seen = problem(kind, N_ROWS), some_weights(N_ROWS), []
    given = {"X_val": cut(X[::-1]), "y_val": cut(y[::-1]), "sample_weight_val": cut(weights[::-1])}
    model = distributed(kind).fit(X[:300], y[:300], **given, callback=seen.append)
    assert_allclose(model.validation_scores_, [m.to_local().score(X, y, weights) for m in seen])


def test_early_stopping_keeps_the_best_epoch_and_a_warm_start_carries_on(capsys):
    (X, y), seen = problem("regression", N_ROWS), []
    params = {"early_stopping": True, "n_iter_no_change": 1, "tol": 0.01, "max_iter": 100}
    model = distributed("regression", **params, progress=True, warm_start=True)
    model.fit(cut(X), cut(y), callback=seen.append)
    assert "validation=" in capsys.readouterr().err
    assert model.t_ == 540 * model.n_iter_ < 54_000
    assert_same_weights(model, seen[model.best_epoch_ - 1])
    best = model.best_validation_score_
    model.set_params(learning_rate_init=1e-12).fit(cut(X), cut(y), callback=lambda model: True)
    assert_allclose(model.validation_scores_[-1], best)
    assert r2_score(y, model.predict(X)) > 0.7


def test_plugins_and_functions_reach_the_workers():
    def softsign(z):
        return z / (1 + abs(z))

    cube = nbmlp.elementwise(lambda x: x**3, lambda x: 3 * x**2)
    params = {"regularizers": {"group_lasso": 1e-4}, "learning_rate": lambda epochs: 0.9**epochs}
    for activation in softsign, "rbf", lambda z: z + 0.01 * cube(z):
        model = distributed(activation=activation, dropout=0.1, **params).fit(cut(X), cut(Y))
        assert model.loss_curve_[-1] < model.loss_curve_[0]
        assert_array_equal(model.predict(cut(X)).compute(), model.predict(X))


def test_a_plugin_that_the_workers_lack_is_named(install):
    source = """
        import nbmlp

        def half(z):
            return z / 2

        @nbmlp.hookimpl
        def nbmlp_activations():
            return {"half": half}
    """
    install("only-here", source)
    with pytest.raises(ValueError, match=r"(?s)On a worker.*'half'.*Every worker needs"):
        distributed(activation="half").fit(cut(X), cut(Y))
    function = nbmlp.registry.resolve(nbmlp.Activation, "half").function
    with pytest.raises(ImportError, match=r"only_here.*Every worker needs"):
        distributed(activation=function).fit(cut(X), cut(Y))


def with_nan(array):
    return np.where((np.arange(N_ROWS) == 260).reshape(-1, *[1] * (array.ndim - 1)), np.nan, array)


BAD = {
    "In partition 2: Input X contains NaN": lambda: (cut(with_nan(X)), cut(Y)),
    "In partition 2: Input y contains NaN": lambda: (cut(X), cut(with_nan(Y))),
    "In partition 0: Negative values": lambda: (
        cut(X),
        cut(Y),
        cut(np.arange(N_ROWS) - 1),
    ),
    "In partition 2: Input y contains NA": lambda: (
        frame(X),
        frame(np.array([*"ab" * 299, "a", None])),
    ),
    "they have 600 and 599 rows": lambda: (cut(X), cut(Y[1:], 100)),
    r"partition \d has \d+ rows of X and 200 of y": lambda: (frame(X).query("x0 > 0"), frame(Y)),
    "has another index": lambda: (frame(X), frame(Y).map_partitions(lambda y: y[::-1])),
    "X has no rows": lambda: (frame(X).query("x0 > 99"), frame(Y * 1.0).pipe(lambda y: y[y > 99])),
    "at least one non-zero": lambda: (cut(X), cut(Y), 0),
    "sparse blocks": lambda: (cut(X).map_blocks(sparse.csr_matrix), cut(Y)),
    "must be 2-D": lambda: (cut(Y), cut(Y)),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input_gives_one_error_and_leaves_the_model_and_the_cluster_clean(client, message):
    model = distributed(max_iter=1).fit(X, Y)
    before = flat_weights(model)
    with pytest.raises((TypeError, ValueError), match=message):
        model.fit(*BAD[message]())
    assert_array_equal(flat_weights(model), before)
    gc.collect()
    deadline = time.monotonic() + 5
    while any(client.has_what().values()) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert not any(client.has_what().values())


def test_divergence_and_unknown_validation_classes_are_the_usual_errors():
    with pytest.raises(ValueError, match="non-finite"):
        distributed("regression", solver="sgd", learning_rate_init=1e6).fit(cut(X), cut(X[:, 0]))
    with pytest.raises(ValueError, match=r"validation data.*classes not in `self.classes_`"):
        distributed().fit(cut(X), cut(Y), X_val=cut(X), y_val=cut(Y + 1))


def test_a_wild_target_has_no_part_in_the_units_of_a_robust_loss():
    y = 50 + 10 * X[:, 0]
    spoiled = np.where(np.arange(len(y)) == 7, 1e9, y)
    model = distributed("regression", loss="huber", scale_target=True).fit(cut(X), cut(spoiled))
    assert_allclose([*model.target_offset_, *model.target_scale_], [y.mean(), y.std()], rtol=0.02)


def test_validation_rows_on_another_scale_are_refused():
    with pytest.raises(ValueError, match="another scale"):
        distributed().fit(cut(X), cut(Y), X_val=cut(1000 * X), y_val=cut(Y))


def test_more_replicas_than_rows_train():
    assert distributed(n_replicas=7).fit(X[:3], [0, 1, 1]).t_ == 9


@pytest.mark.parametrize(
    "params",
    [
        {"solver": "lbfgs"},
        {"shuffle": False},
        {"average": True},
        {"normalization": "batch"},
        {"scoring": "f1_macro"},
    ],
    ids=str,
)
def test_a_setting_that_cannot_be_distributed_is_refused_by_name(params):
    with pytest.raises(ValueError, match=f"{next(iter(params))}=.* cannot be distributed"):
        distributed(**params).fit(cut(X), cut(Y))


@pytest.mark.parametrize("solver", ["muon", "lion"])
def test_other_optimizers_train_and_leave_a_frozen_layer(solver):
    model = distributed(solver=solver, hidden_layer_sizes=(7, 5), warm_start=True, n_replicas=3)
    before = copy.deepcopy(model.fit(cut(X), cut(Y)))
    model.set_params(frozen_layers=[0]).fit(cut(X), cut(Y))
    assert_array_equal(model.coefs_[0], before.coefs_[0])
    assert model.loss_ < before.loss_curve_[0]


@pytest.mark.parametrize(
    ("kind", "params"),
    [
        ("regression", {"missing_targets": "ignore"}),
        ("regression", {"loss": "censored"}),
        ("multiclass", {"soft_labels": True}),
    ],
)
def test_partial_targets_are_refused_by_name(kind, params):
    with pytest.raises(ValueError, match=f"{next(iter(params))}=.* cannot be distributed"):
        distributed(kind, **params).fit(cut(X), cut(X[:, :2]))
