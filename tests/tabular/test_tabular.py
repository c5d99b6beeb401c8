"""The tabular estimators learn from raw tables, and behave as scikit-learn's do."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV
from sklearn.utils import estimator_checks

from nbmlp import TabularMLPClassifier, TabularMLPRegressor
from nbmlp.tabular.folds import held_out_rows
from tests.tabular.tables import QUICK, classifier, mixed, regressor

X, Y = mixed()
LABELS = np.array(["low", "mid", "top"])[np.digitize(Y, [0.5, 2.5])]


@estimator_checks.parametrize_with_checks([classifier(), regressor()])
def test_common_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", [classifier(), regressor()])
def test_parameters_are_validated(estimator):
    estimator_checks.check_param_validation(type(estimator).__name__, estimator)


def test_the_defaults_learn_from_every_kind_of_column(capsys):
    (X, y), (X_test, y_test) = mixed(600), mixed(seed=1)
    model = TabularMLPRegressor(random_state=0, progress=True).fit(X, y)
    assert model.score(X_test, y_test) > 0.93
    assert "8/8" in capsys.readouterr().err
    assert {member.t_ / member.n_iter_ for member in model.estimators_} == {600}
    assert TabularMLPClassifier(2, random_state=0).fit(X, y > 1).score(X_test, y_test > 1) > 0.9


def test_the_result_depends_on_the_seed_and_not_on_the_cores():
    first = classifier().fit(X, LABELS).predict_proba(X)
    assert_array_equal(classifier(n_jobs=1).fit(X, LABELS).predict_proba(X), first)
    assert (classifier(random_state=1).fit(X, LABELS).predict_proba(X) != first).all()


@pytest.mark.parametrize("scale", [2.0**-900, 2.0**1000])
def test_no_scale_of_a_column_or_of_the_target_matters(scale):
    table = X.assign(size=X["size"] * scale, count=X["count"] / scale)
    expected = regressor().fit(X, Y).predict(X)
    assert_array_equal(regressor().fit(table, Y * scale).predict(table) / scale, expected)


def test_a_large_offset_loses_no_digits_and_an_outlier_stays_bounded():
    model = regressor().fit(X.assign(size=X["size"] + 1e9), Y + 1e9)
    assert model.score(X.assign(size=X["size"] + 1e9), Y + 1e9) > 0.8
    assert abs(model.predict(X.assign(size=-1.7e308)) - 1e9).max() < 20


def test_a_threshold_among_the_rare_values_of_a_column_is_found():
    rng = np.random.default_rng(0)
    x = np.where(rng.random(4000) < 0.95, 0, rng.integers(-40, 40, 4000))
    x[:2] = -1e6, 1e6
    model = classifier(member_params=QUICK | {"max_iter": 40}).fit(x[:, None], x > 20)
    assert model.predict([[0], [8], [33]]).tolist() == [False, False, True]


def test_a_missing_value_can_tell():
    table = X[["size"]].assign(size=X["size"].mask(X["flag"]))
    assert classifier().fit(table, X["flag"]).score(table, X["flag"]) > 0.97


def test_many_categories_teach_through_their_means_and_identifiers_do_not_leak():
    rng = np.random.default_rng(0)
    effects, shops = rng.normal(size=1000), rng.integers(1000, size=100_000)
    table = pd.DataFrame({"shop": shops, "id": np.arange(len(shops))}).astype(str)
    model = regressor(n_estimators=1, member_params=QUICK | {"max_iter": 2})
    model.fit(table, effects[shops] + rng.normal(size=len(shops)))
    assert model.estimators_[0].n_features_in_ < 100
    assert model.score(table.assign(id="new")[:2000], effects[shops[:2000]]) > 0.95
    assert abs(model.predict(pd.DataFrame({"shop": ["new"], "id": ["0"]}))[0]) < 0.3


@pytest.mark.parametrize("n_rows", [1, 20, 64, 65, 300])
def test_few_rows_and_a_class_of_one_train(n_rows):
    labels = np.array(["lone", *LABELS[1:n_rows]])
    model = classifier(n_estimators=9).fit(X[:n_rows], labels)
    assert all(member.classes_.tolist() == sorted(set(labels)) for member in model.estimators_)
    assert_allclose(model.predict_proba(X).sum(axis=1), np.ones(len(X)))
    assert np.isfinite(regressor().fit(X[:n_rows], Y[:n_rows]).predict(X)).all()


def test_constant_columns_alone_give_the_mean():
    assert_allclose(regressor().fit(X[["constant", "void"]], Y).predict(X), Y.mean(), atol=0.2)


def test_a_constant_target_is_predicted_exactly_and_dates_are_no_target():
    assert set(regressor().fit(X, np.full(len(X), 1e-6)).predict(X)) == {1e-6}
    with pytest.raises(ValueError, match="y holds datetime64"):
        regressor().fit(X, pd.date_range("2020", periods=len(X)))


def test_a_common_class_without_weight_leaves_no_fold_empty():
    labels = np.repeat([0, 1, 2], [294, 3, 3])
    model = classifier(n_estimators=8, class_weight={0: 0}).fit(X, labels)
    assert model.predict(X[294:]).tolist() == [1, 1, 1, 2, 2, 2]


def test_four_folds_cover_every_row_but_a_lone_one_and_share_each_class():
    strata = np.repeat([0, 1, 2], [80, 16, 1])
    masks = np.array(held_out_rows(strata, np.arange(97), True, 4, np.random.RandomState(0)))
    assert masks.sum(axis=0).tolist() == [1] * 96 + [0]
    assert [np.bincount(strata[mask]).tolist() for mask in masks] == [[20, 4]] * 4


def test_a_row_without_weight_leaves_no_trace():
    weights, other = np.repeat([2.0, 0.0], [len(X), 50]), mixed(50, seed=2)[0].assign(size=1e9)
    model = classifier().fit(pd.concat([X, other]), [*LABELS, *["absent"] * 50], weights)
    expected = classifier().fit(X, LABELS).predict_proba(X)
    assert_allclose(
        model.predict_proba(X), np.column_stack([np.zeros(len(X)), expected]), atol=1e-4
    )
    assert_array_equal(model.predict(X), model.classes_[1 + expected.argmax(axis=1)])


def test_weights_of_rows_and_of_classes_shift_the_probabilities():
    table, y = np.zeros((800, 1)), np.arange(800) % 4 == 0
    for model, weights, share in [
        (classifier(), None, 0.25),
        (classifier(), 1 + 8 * y, 0.75),
        (classifier(class_weight="balanced"), None, 0.5),
        (classifier(class_weight={True: 9}), None, 0.75),
    ]:
        assert_allclose(model.fit(table, y, weights).predict_proba([[0]])[0, 1], share, atol=0.05)


def test_a_log_link_scales_the_target_and_does_not_centre_it():
    counts = np.random.default_rng(0).poisson(100 * np.exp(Y / 2))
    model = regressor(loss="poisson").fit(X, counts)
    assert (model.target_offset_, model.target_scale_) == pytest.approx((0, counts.mean()))
    assert model.score(X, counts) > 0.7
    with pytest.raises(ValueError, match=r"such as -3\.0"):
        model.fit(X, [-3, *counts[1:]])


@pytest.mark.parametrize(
    "form", [list, np.array, pd.Series, lambda y: pd.Series(y).convert_dtypes()]
)
@pytest.mark.parametrize("missing", [None, np.nan])
def test_missing_targets_are_refused_with_their_count(form, missing):
    with pytest.raises(ValueError, match="3 of its 300 targets"):
        regressor().fit(X, form([missing] * 3 + Y[3:].tolist()))
    with pytest.raises(ValueError, match="3 of its 300 targets"):
        classifier().fit(X, form(np.array([missing] * 3 + LABELS[3:].tolist(), object)))


def test_a_search_reaches_the_members_and_the_loss():
    grid = {"member_params__max_iter": [1, 12], "loss__delta": [0.5]}
    best = GridSearchCV(regressor(loss="huber"), grid, cv=2).fit(X, Y).best_estimator_
    assert (best.estimators_[0].max_iter, best.estimators_[0].loss.settings) == (12, {"delta": 0.5})
    assert QUICK["max_iter"] == 12


@pytest.mark.parametrize(
    "params",
    [
        {"activation": "swiglu"},
        {"activation": "rbf", "weight_init": None},
        {"hidden_layer_sizes": ()},
        {"early_stopping": False},
        {"regularizers__l1": 1e-5},
    ],
    ids=str,
)
def test_the_members_settings_can_be_replaced(params):
    assert regressor(member_params=QUICK | params).fit(X, Y).score(X, Y) > 0.3


@pytest.mark.parametrize("name", ["random_state", "no_such"])
def test_a_setting_that_is_not_the_members_is_refused(name):
    with pytest.raises(ValueError, match=name):
        regressor(member_params={name: 1}).fit(X, Y)


def test_max_time_leaves_a_smaller_ensemble():
    model = regressor(n_estimators=4, max_time=1e-6, n_jobs=1).fit(X, Y)
    assert [member.n_iter_ for member in model.estimators_] == [1]
    assert np.isfinite(model.predict(X)).all()


def test_it_trains_on_a_gpu_and_predicts_on_the_cpu(simulator):
    params = {"hidden_layer_sizes": (3,), "max_iter": 2}
    table, y = X[["count", "flag"]][:6], Y[:6]
    model = regressor(member_params=params, device="cuda").fit(table, y).set_params(device="cpu")
    expected = regressor(member_params=params).fit(table, y).predict(table)
    assert_allclose(model.predict(table), expected, rtol=1e-3)
