"""A y with gaps, with probabilities, or with columns that the loss does not predict."""

import copy
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.metrics import r2_score

import nbmlp
from nbmlp import Loss, MLPClassifier, MLPRegressor, inspection, registry
from nbmlp.testing import check_loss
from tests.estimators.cases import assert_same_weights, few_epochs

pytestmark = few_epochs
RNG = np.random.default_rng(0)
X = RNG.normal(size=(120, 4))
Y = X @ RNG.normal(size=(4, 3)) + 0.3 * RNG.normal(size=(120, 3))
IS_MISSING = RNG.random(Y.shape) < 0.4
P = softmax(Y, axis=1)
SMALL = {"hidden_layer_sizes": (6,), "max_iter": 3, "batch_size": 32, "random_state": 0}
IGNORING = SMALL | {"missing_targets": "ignore"}


def with_gaps(y):
    return np.where(IS_MISSING, np.nan, y)


# ---- Missing targets


@pytest.mark.parametrize("loss", ["squared_error", "huber", "gamma", "poisson", "gaussian"])
def test_a_linear_model_learns_each_target_from_the_rows_that_have_it(loss):
    y = np.exp(Y / 3)
    settings = {"hidden_layer_sizes": (), "solver": "lbfgs", "alpha": 0, "tol": 1e-9}
    settings |= {"max_iter": 500, "random_state": 0}
    model = MLPRegressor(loss, missing_targets="ignore", **settings).fit(X, with_gaps(y))
    for column, rows in enumerate(~IS_MISSING.T):
        alone = MLPRegressor(loss, **settings).fit(X[rows], y[rows, column])
        assert_allclose(model.predict(X)[:, column], alone.predict(X), rtol=1e-3, atol=1e-3)


def test_a_loss_with_several_terms_for_a_target_loses_only_those():
    model = MLPRegressor("quantile", alpha=0, **IGNORING).fit(X, Y)

    def total(y, rows=slice(None)):
        return inspection.objective(model, X[rows], y[rows]) * len(X[rows])

    alone = [np.where(np.arange(3) == column, Y, np.nan) for column in range(3)]
    assert total(Y) == pytest.approx(sum(map(total, alone)))
    assert total(with_gaps(Y)) == pytest.approx(sum(map(total, alone, ~IS_MISSING.T)))


@pytest.mark.parametrize(("kind", "y"), [(MLPRegressor, Y), (MLPClassifier, Y > 0)])
def test_a_missing_target_is_one_that_is_predicted_exactly(kind, y):
    model = kind(**IGNORING).fit(X, with_gaps(y))
    _, gradient = inspection.objective_and_gradient(model, X, with_gaps(y))
    outputs = model.predict(X) if kind is MLPRegressor else model.predict_proba(X)
    errors = np.where(IS_MISSING, 0, outputs - y).mean(axis=0)
    slopes = inspection.split_weights(model, gradient)["intercept/1"]
    assert_allclose(slopes, errors * (slopes[0] / errors[0]), rtol=1e-9)
    assert_same_weights(kind(**IGNORING).fit(X, y), kind(**SMALL).fit(X, y))


@pytest.mark.parametrize(
    "form",
    [
        lambda y: np.ma.masked_array(np.nan_to_num(y, nan=7), IS_MISSING),
        lambda y: np.where(IS_MISSING, None, y).tolist(),
        lambda y: pd.DataFrame(y).astype("Float64"),
        lambda y: pl.DataFrame(y).fill_nan(None),
    ],
)
@pytest.mark.parametrize(("kind", "y"), [(MLPRegressor, Y), (MLPClassifier, Y > 0)])
def test_any_mark_of_a_gap_is_read_as_nan(form, kind, y):
    model, expected = (kind(**IGNORING).fit(X, f(with_gaps(y))) for f in (form, np.asarray))
    assert_same_weights(model, expected)
    assert model.score(X, form(with_gaps(y))) == expected.score(X, with_gaps(y))


def test_scores_and_units_count_only_what_is_present():
    y, weights = with_gaps(100 + 10 * Y), 1.0 + (X[:, 0] > 0)
    model = MLPRegressor(scale_target=True, **IGNORING).fit(X, y, X_val=X, y_val=y)
    assert_allclose(model.target_offset_, np.nanmean(y, axis=0))
    assert_allclose(model.target_scale_, np.nanstd(y, axis=0))
    each = [
        r2_score(y[rows, i], model.predict(X)[rows, i], sample_weight=weights[rows])
        for i, rows in enumerate(~IS_MISSING.T)
    ]
    assert model.score(X, y, weights) == pytest.approx(np.mean(each))
    assert model.validation_scores_[-1] == pytest.approx(model.score(X, y))


@pytest.mark.parametrize("scoring", [None, "brier"])
def test_labels_are_scored_where_they_are_present(scoring):
    y = with_gaps(Y > 0)
    model = MLPClassifier(scoring=scoring, **IGNORING).fit(X, y, X_val=X, y_val=y)
    is_right = ((model.predict(X) == y) | IS_MISSING).all(axis=1)
    assert model.score(X, y) == pytest.approx(is_right[~IS_MISSING.all(axis=1)].mean())
    brier = np.nansum((model.predict_proba(X) - y) ** 2, axis=1).mean()
    assert model.validation_scores_[-1] == pytest.approx(-brier if scoring else model.score(X, y))


@pytest.mark.parametrize(
    "params",
    [
        {"regularizers": {"mixup": 0.2, "adversarial": 0.1, "sam": 0.1}},
        {"early_stopping": True, "dtype": "float32"},
    ],
    ids=str,
)
def test_gaps_suit_the_other_features(params):
    (model,) = nbmlp.fit_many([MLPRegressor(**IGNORING | params)], X, with_gaps(Y))
    assert np.isfinite(model.loss_curve_).all()
    assert model.loss_curve_[-1] < 1.1 * model.loss_curve_[0]


def test_a_stream_may_lack_a_target_after_its_first_batch():
    model, y = MLPRegressor(scale_target=True, **IGNORING | {"batch_size": 8}), with_gaps(Y)
    model.partial_fit(X[:8], y[:8])
    y[8:, 0] = np.nan
    model = pickle.loads(pickle.dumps(model))
    for start in range(8, 40, 8):
        model.partial_fit(X[start : start + 8], y[start : start + 8])
    assert np.isfinite(model.score(X, y))


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (MLPRegressor(), with_gaps(Y), "y contains NaN"),
        (MLPClassifier(), with_gaps(Y > 0), "y contains NaN"),
        (MLPRegressor(**IGNORING), Y * [1, np.nan, 1], r"columns \[1\] of y have no value"),
        (MLPClassifier(**IGNORING), (Y > 0) * [np.nan, 1, 1], r"columns \[0\] of y have no value"),
        (MLPRegressor(**IGNORING), with_gaps(Y) * np.inf, "infinity"),
        (MLPRegressor("gaussian_mixture", **IGNORING), with_gaps(Y), "one value for all"),
        (MLPRegressor("gamma", **IGNORING), with_gaps(Y), "outside the range"),
        (MLPClassifier(**IGNORING), with_gaps(Y > 0)[:, 0], "y contains NaN"),
    ],
)
def test_bad_gaps_are_refused(model, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)


# ---- Soft labels


@pytest.mark.parametrize("n_classes", [2, 3])
def test_probabilities_teach_as_weighted_copies_of_the_rows_do(n_classes):
    p, settings = (
        softmax(Y[:, :n_classes], axis=1),
        SMALL | {"solver": "lbfgs", "batch_size": "auto"},
    )
    soft = MLPClassifier(soft_labels=True, **settings).fit(X, p)
    copies = np.repeat(X, n_classes, axis=0), np.tile(range(n_classes), len(X)), p.ravel()
    hard = MLPClassifier(**settings).fit(*copies)
    assert_array_equal(soft.classes_, hard.classes_)
    assert_allclose(soft.predict_proba(X), hard.predict_proba(X), rtol=1e-7)
    assert soft.score(X, p) == hard.score(X, p.argmax(axis=1))


def test_labels_and_one_column_of_probabilities_are_taken_too():
    labels = np.array(["a", "b", "c"])[P.argmax(axis=1)]
    model, hard = (
        MLPClassifier(soft_labels=soft, **SMALL).fit(X, labels) for soft in (True, False)
    )
    assert_allclose(model.coefs_[0], hard.coefs_[0], rtol=1e-10)
    assert model.partial_fit(X, P).score(X, P) == model.score(X, labels)
    columns = P[:, 0], np.column_stack([1 - P[:, 0], P[:, 0]])
    assert_same_weights(*(MLPClassifier(soft_labels=True, **SMALL).fit(X, y) for y in columns))


@pytest.mark.parametrize("scoring", [None, "brier"])
def test_soft_labels_are_validated_saved_and_streamed(scoring):
    settings = SMALL | {"soft_labels": True, "scoring": scoring}
    model = MLPClassifier(**settings).fit(X, P, X_val=X, y_val=P)
    p = model.predict_proba(X)
    error = ((p - P) ** 2).sum(axis=1).mean() if scoring else -(P * np.log(p)).sum(axis=1).mean()
    assert model.validation_scores_[-1] == pytest.approx(-error)
    loaded = pickle.loads(pickle.dumps(model))
    assert loaded.score(X, P) == model.score(X, P)
    for _ in range(3):
        model.partial_fit(X, P), copy.deepcopy(loaded.partial_fit(X, P))
    assert_same_weights(model, loaded)
    assert MLPClassifier(early_stopping=True, **settings).fit(X, P).best_epoch_


@pytest.mark.parametrize(
    ("params", "y", "message"),
    [
        ({}, 0.9 * P, "row 0 has the sum 0.9 "),
        ({}, P + np.array([1, -1, 0]), "the least value -"),
        ({}, Y > 0, "sum to 1"),
        ({"class_weight": "balanced"}, P, "use sample_weight"),
        ({"missing_targets": "ignore"}, P, "every class"),
        ({"soft_labels": False}, P, "soft_labels=True"),
    ],
)
def test_bad_probabilities_are_refused(params, y, message):
    with pytest.raises(ValueError, match=message):
        MLPClassifier(**{"soft_labels": True} | params).fit(X, y)


# ---- Columns that are not predicted


def exposed(y, z, exposure):
    return exposure * np.exp(z) - y * (z + np.log(exposure))


EXPOSED = Loss(exposed, task="regression", link=np.exp, valid_targets=lambda y: y >= 0)
EXPOSURE = RNG.uniform(0.2, 2, 120)
COUNTS = np.column_stack([RNG.poisson(EXPOSURE * np.exp(X[:, 0])), EXPOSURE])


def test_an_exposure_gives_the_model_of_weighted_rates():
    settings = {"hidden_layer_sizes": (), "solver": "lbfgs", "alpha": 0, "tol": 1e-9}
    model = MLPRegressor(EXPOSED, **settings).fit(X, COUNTS)
    rates = MLPRegressor("poisson", **settings).fit(X, COUNTS[:, 0] / EXPOSURE, EXPOSURE)
    assert_allclose(model.predict(X), rates.predict(X), rtol=1e-3)
    assert model.score(X, COUNTS) == pytest.approx(r2_score(COUNTS[:, 0], model.predict(X)))
    assert model.score(X, COUNTS[:, 0]) == model.score(X, COUNTS)
    assert check_loss(EXPOSED)


def test_only_the_predicted_columns_are_scaled_or_may_be_missing():
    y = np.column_stack([with_gaps(5 + Y), EXPOSURE > 1])
    settings = IGNORING | {"scale_target": True, "early_stopping": True}
    model = MLPRegressor("censored", **settings).fit(X, y)
    assert_allclose(model.target_offset_, np.nanmean(y[:, :3], axis=0))
    assert model.predict(X).shape == (120, 3)
    with pytest.raises(ValueError, match="NaN in a column that the loss takes"):
        model.fit(X, y[:, ::-1])


def test_a_saved_model_takes_its_further_columns_without_the_plugin(monkeypatch):
    y = np.column_stack([Y[:, 0], EXPOSURE > 1])
    model = MLPRegressor("censored", **SMALL).fit(X, y)
    saved, expected = pickle.dumps(model), model.partial_fit(X, y)
    entries = [entry for entry in registry.catalogue().entries if entry.name != "censored"]
    monkeypatch.setattr(registry, "catalogue", lambda: registry.Catalogue(entries, []))
    assert_same_weights(pickle.loads(saved).partial_fit(X, y), expected)


def test_a_loss_must_get_its_columns():
    with pytest.raises(ValueError, match="takes 1 more columns of y than it predicts"):
        MLPRegressor(EXPOSED).fit(X, COUNTS[:, 0])
    with pytest.raises(ValueError, match="only a regressor's loss"):
        MLPClassifier(loss=exposed).fit(X, X[:, 0] > 0)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (MLPRegressor(missing_targets="ignore"), with_gaps(Y)),
        (MLPClassifier(soft_labels=True), P),
        (MLPRegressor(EXPOSED), COUNTS),
    ],
)
def test_a_gpu_learns_the_same(model, y, gpu):
    model = model.set_params(**SMALL | {"max_iter": 1, "batch_size": 8, "dtype": "float64"})
    there, here = (copy.copy(model).set_params(device=d).fit(X[:8], y[:8]) for d in ("cuda", "cpu"))
    assert_allclose(there.coefs_[0], here.coefs_[0], atol=1e-9)


# ---- All of them


def test_a_named_scorer_sees_labels_and_predicted_columns_but_no_gaps():
    soft = MLPClassifier(soft_labels=True, scoring="accuracy", **SMALL).fit(X, P, X_val=X, y_val=P)
    assert soft.validation_scores_[-1] == soft.score(X, P)
    timed = MLPRegressor(EXPOSED, scoring="r2", **SMALL).fit(X, COUNTS, X_val=X, y_val=COUNTS)
    assert timed.validation_scores_[-1] == pytest.approx(timed.score(X, COUNTS))
    with pytest.raises(ValueError, match="scorers cannot leave out"):
        MLPRegressor(scoring="r2", early_stopping=True, **IGNORING).fit(X, with_gaps(Y))


def test_declared_classes_name_the_columns_of_probabilities():
    model = MLPClassifier(soft_labels=True, **SMALL)
    for classes in ["b", "a", "c"], [0, 1]:
        with pytest.raises(ValueError, match="name the 3 columns of y, in sorted order"):
            model.partial_fit(X, P, classes=classes)
    for _ in range(2):
        assert model.partial_fit(X, P, classes=["a", "b", "c"]).classes_.tolist() == ["a", "b", "c"]


def test_one_column_is_a_probability_only_of_the_class_1():
    model = MLPClassifier(soft_labels=True, **SMALL).fit(X, P[:, 0])
    assert model.score(X, P[:, :1]) == model.score(X, P[:, 0] > 0.5)
    with pytest.raises(ValueError, match="Unknown label type"):
        model.fit(X, 1 + (P[:, 0] > 0.5)).partial_fit(X, P[:, 0])


def test_mixup_keeps_as_many_targets_as_are_present():
    y, settings = np.where(RNG.random(Y.shape) < 0.8, np.nan, Y), IGNORING | {"max_iter": 20}
    plain, mixed = (MLPRegressor(regularizers=r, **settings) for r in (None, {"mixup": 0.2}))
    assert mixed.fit(X, y).loss_ == pytest.approx(plain.fit(X, y).loss_, rel=0.4)
