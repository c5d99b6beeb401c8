"""Intervals, out-of-fold results, importances, several targets and exposures."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn.metrics import accuracy_score, r2_score

from nbmlp import Loss
from nbmlp.tabular.table import Table
from tests.tabular.tables import QUICK, classifier, mixed, regressor

X, Y = mixed(600)
X_NEW, Y_NEW = mixed(seed=1)


def uneven(n_rows, seed):
    """Give rows whose noise is five times as large where the second column is positive."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 3))
    return X, 1000 + 10 * X[:, 0] + np.where(X[:, 1] > 0, 10, 2) * rng.normal(size=n_rows)


def coverage(bounds, y):
    return np.mean((bounds[..., 0] <= y) & (y <= bounds[..., 1]), axis=0)


# ---- Uncertainty


@pytest.mark.parametrize("loss", ["squared_error", "huber", "gaussian", "gaussian_mixture"])
def test_intervals_cover_their_share_and_follow_the_noise(loss):
    model = pickle.loads(pickle.dumps(regressor(n_estimators=8, loss=loss).fit(*uneven(3000, 0))))
    X, y = uneven(4000, 1)
    bounds, is_noisy = model.predict(X, quantiles=[0.05, 0.95]), X[:, 1] > 0
    assert coverage(bounds, y) == pytest.approx(0.9, abs=0.025)
    assert coverage(bounds[is_noisy], y[is_noisy]) == pytest.approx(0.9, abs=0.05)
    prediction, std = model.predict(X, return_std=True)
    assert_array_equal(prediction, model.predict(X))
    assert_allclose([np.median(std[is_noisy]), np.median(std[~is_noisy])], [10, 2], rtol=0.3)


def test_a_distribution_gives_the_members_mixture():
    X, y = uneven(500, 0)
    model = regressor(loss="gaussian").fit(X, y)
    encoded = next(model._encoded(Table(X[:5]))[0])
    each = [m.predict(encoded[:, : m.n_features_in_], return_std=True) for m in model.estimators_]
    means, stds = np.array(each, float).swapaxes(0, 1) * model.target_scale_
    means += model.target_offset_
    weights = model.estimator_weights_
    upper = model.predict(X[:5], quantiles=[0.9])[:, 0]
    assert_allclose(weights @ stats.norm.cdf(upper, means, stds), 0.9, atol=1e-5)
    variance = weights @ (stds**2 + (means - weights @ means) ** 2)
    assert_allclose(model.predict(X[:5], return_std=True)[1], np.sqrt(variance), rtol=1e-5)


def test_the_quantile_loss_gives_its_own_levels():
    model, (X, y) = regressor(loss="quantile").fit(*uneven(2000, 0)), uneven(2000, 1)
    assert coverage(model.predict(X, quantiles=[0.1, 0.9]), y) == pytest.approx(0.8, abs=0.05)
    with pytest.raises(ValueError, match=r"cannot predict 0\.2"):
        model.predict(X, quantiles=[0.2])


def test_a_small_table_and_validation_rows_give_intervals_too():
    (X, y), (X_val, y_val), (X_new, y_new) = uneven(80, 0), uneven(500, 1), uneven(2000, 2)
    for options in {}, {"X_val": X_val, "y_val": y_val}:
        quantiles = regressor().fit(X, y, **options).predict(X_new, quantiles=[0.05, 0.95, 0.9999])
        assert coverage(quantiles, y_new) == pytest.approx(0.9, abs=0.06)
        assert (np.diff(quantiles) > 0).all()


@pytest.mark.parametrize("loss", ["squared_error", "tweedie"])
def test_rare_large_targets_count_and_low_quantiles_are_the_usual_zero(loss):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(4000, 2)), (rng.random(4000) < 0.015) * rng.gamma(2, 1000, 4000)
    model = regressor(n_estimators=8, loss=loss).fit(X, y)
    assert np.median(model.predict(X, return_std=True)[1]) == pytest.approx(y.std(), rel=0.3)
    low, middle, top = model.predict(X, quantiles=[0.05, 0.5, 0.995]).T
    assert set(low) == set(middle) == {0}
    assert np.median(top) == pytest.approx(np.quantile(y, 0.995), rel=0.3)


@pytest.mark.parametrize("groups", [None, np.arange(3000) % 10], ids=["late", "groups"])
def test_intervals_follow_the_noise_when_time_runs_out_or_groups_are_few(groups):
    X, y = uneven(3000, 0)
    model = regressor(max_time=1e-6 if groups is None else None).fit(X, y, groups=groups)
    std = model.predict(X, return_std=True)[1]
    assert std[X[:, 1] > 0].mean() > 1.3 * std[X[:, 1] < 0].mean()


def test_known_cases_follow_the_weights_and_the_loss_beside_many_categories():
    rng, cases = np.random.default_rng(0), np.repeat(np.arange(50), 20)
    X = pd.DataFrame(rng.normal(rng.normal(size=(50, 4))[cases], 0.01))
    X["site"], y = pd.Categorical(cases % 40), rng.normal(size=50)[cases]
    is_spoiled = np.arange(1000) % 20 == 0
    for loss, weights in ("squared_error", 1 - 0.999 * is_spoiled), ("absolute_error", None):
        model = regressor(loss=loss).fit(X, y + 5 * is_spoiled, weights)
        prediction, std = model.predict(X, return_std=True)
        assert r2_score(y, prediction) > 0.98
        assert np.median(std) < 0.7


def test_bad_requests_for_uncertainty_are_refused():
    model = regressor().fit(X, Y)
    with pytest.raises(ValueError, match="between 0 and 1"):
        model.predict(X, quantiles=[5, 95])
    with pytest.raises(ValueError, match="not both"):
        model.predict(X, quantiles=[0.5], return_std=True)
    model.set_params(member_params__early_stopping=False).fit(X, Y)
    with pytest.raises(ValueError, match="no held-out errors"):
        model.predict(X, return_std=True)


# ---- Out-of-fold results


def test_out_of_fold_predictions_follow_the_users_rows():
    rows = np.random.default_rng(0).permutation(np.r_[:600, :600])
    model = regressor(n_estimators=8).fit(X.iloc[rows], Y[rows], rows != 7)
    assert_array_equal(np.isnan(model.oob_prediction_), rows == 7)
    score = r2_score(Y[rows][rows != 7], model.oob_prediction_[rows != 7])
    assert model.oob_score_ == pytest.approx(score)
    assert 0.7 < score < model.score(X, Y)


def test_out_of_fold_probabilities_are_not_flattered():
    labels = np.random.default_rng(0).choice(["a", "b", "c"], len(X))
    model = classifier(n_estimators=8, member_params={"max_iter": 30}).fit(X, labels)
    assert_allclose(model.oob_decision_function_.sum(axis=1), 1, rtol=1e-6)
    decisions = model.classes_[model.oob_decision_function_.argmax(axis=1)]
    assert model.oob_score_ == accuracy_score(labels, decisions) < 0.42


def test_out_of_fold_results_can_be_left_out():
    for model in regressor(oob_score=False).fit(X, Y), regressor().fit(X, Y, X_val=X, y_val=Y):
        assert not hasattr(model, "oob_score_")
        assert not hasattr(model, "oob_prediction_")


def test_the_kind_that_does_better_gets_the_weight():
    rng = np.random.default_rng(0)
    price, effects = rng.integers(200, size=(4000, 1)) / 10, rng.normal(size=200)
    y = effects[np.rint(10 * price[:, 0]).astype(int)]
    model = regressor().fit(price, y + rng.normal(size=4000) / 3)
    assert model.estimator_weights_[1] > 0.9
    assert model.score(price.astype("float32"), y) > 0.9


# ---- Importances


@pytest.mark.parametrize(("make", "y"), [(regressor, Y), (classifier, Y > 2)])
def test_noise_and_identifiers_rank_last(make, y):
    noise = np.random.default_rng(5).normal(size=len(X))
    table = X.assign(noise=noise, id=[f"row {n}" for n in range(len(X))])
    importances = pd.Series(make(n_estimators=8).fit(table, y).feature_importances_, table.columns)
    assert importances.sum() == pytest.approx(1)
    assert set(importances.nlargest(4).index) == {"size", "colour", "flag", "day"}
    assert importances["noise"] < 0.02
    assert not importances[["id", "constant", "void"]].any()


# ---- Several targets


@pytest.mark.parametrize("n_rows", [150, 600])
def test_each_of_several_targets_keeps_its_units(n_rows):
    def targets(X, y):
        return pd.DataFrame({"y": y, "large": 1e6 * X["size"], "flat": 3.0})

    model = regressor(n_estimators=8).fit(X[:n_rows], targets(X, Y)[:n_rows])
    expected = targets(X_NEW, Y_NEW).to_numpy()
    assert (r2_score(expected, model.predict(X_NEW), multioutput="raw_values") > 0.6).all()
    bounds = model.predict(X_NEW, quantiles=[0.05, 0.95])
    assert_allclose(coverage(bounds, expected), [0.9, 0.9, 1], atol=0.08)
    assert model.oob_prediction_.shape == (n_rows, 3)


def test_several_labels_are_learned_from_any_form():
    labels, expected = (np.c_[y > 2, X["flag"], 0 * y] for X, y in ((X, Y), (X_NEW, Y_NEW)))
    model = classifier(n_estimators=8).fit(X, labels)
    assert min(model.score(X_NEW, expected), model.oob_score_) > 0.8
    assert model.predict_proba(X_NEW).shape == (300, 3)
    for form in sparse.csr_array(labels), pd.DataFrame(labels > 0):
        assert_array_equal(classifier(n_estimators=8).fit(X, form).predict(X), model.predict(X))


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (classifier(), {"y": np.c_[Y > 2, np.digitize(Y, [0, 2])]}, "only 0 and 1"),
        (classifier(class_weight="balanced"), {"y": np.c_[Y > 2, Y > 1]}, "y is multilabel"),
        (classifier(), {"y": np.c_[Y > 2, Y > 1], "X_val": X, "y_val": Y > 2}, "y_val has shape"),
        (regressor(), {"y": Y, "X_val": X, "y_val": np.c_[Y, Y]}, "y_val has shape"),
        (regressor(loss=Loss(lambda y, z, t: t * (y - z) ** 2)), {"y": Y}, "does not predict"),
    ],
    ids=range(5),
)
def test_targets_that_do_not_fit_are_refused(model, arguments, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, **arguments)


# ---- Exposure


def claims(n_rows, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"age": rng.normal(size=n_rows), "years": rng.uniform(0.1, 9, n_rows)})
    means = table["years"] * np.exp(1 + table["age"] / 2)
    return table, rng.poisson(means), means


def test_a_count_is_proportional_to_its_exposure():
    (X, y, _), (X_new, y_new, means) = claims(3000, 0), claims(3000, 1)
    model = regressor(n_estimators=8, loss="poisson", exposure="years").fit(X, y)
    model = pickle.loads(pickle.dumps(model))
    assert r2_score(means, model.predict(X_new)) > 0.98
    assert model.oob_score_ > 0.85
    assert_allclose(model.predict(X_new.assign(years=1)) * X_new["years"], model.predict(X_new))
    bounds = model.predict(X_new, quantiles=[0.05, 0.95])
    assert coverage(bounds, y_new) == pytest.approx(0.9, abs=0.03)
    assert bounds.min() == 0
    assert model.describe_columns().loc["years", "used"]
    validated = model.set_params(n_estimators=2).fit(X, y, X_val=X_new, y_val=y_new)
    assert r2_score(means, validated.predict(X_new)) > 0.97


@pytest.mark.parametrize(
    ("params", "years", "message"),
    [
        ({"loss": "squared_error"}, 1, "needs a loss with a log link"),
        ({"exposure": "days"}, 1, "no column 'days'"),
        ({}, 0, "exposure of 0"),
        ({}, -1, "'years', is negative or missing"),
        ({}, np.nan, "'years'"),
        ({}, "long", "holds text"),
    ],
)
def test_a_bad_exposure_is_refused(params, years, message):
    X, y, _ = claims(50, 0)
    with pytest.raises(ValueError, match=message):
        regressor(**{"loss": "poisson", "exposure": "years"} | params).fit(X.assign(years=years), y)


def test_an_exposure_can_be_named_by_its_position():
    X, y, _ = claims(100, 0)
    by_label, by_position = (regressor(loss="poisson", exposure=e).fit(X, y) for e in ("years", 1))
    assert_array_equal(by_position.predict(X), by_label.predict(X))


def test_own_stopping_keeps_the_scouts_as_members():
    model = regressor(member_params=QUICK | {"early_stopping": True}).fit(X, Y)
    assert {member.t_ / member.n_iter_ for member in model.estimators_} == {450}
