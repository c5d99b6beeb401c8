"""Repeats, few rows, wild targets, trends, text and irrelevant columns do not spoil a model."""

import pickle
import uuid

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.metrics import log_loss, roc_auc_score

import nbmlp
from nbmlp.tabular import repeats
from nbmlp.tabular.folds import held_out_rows
from tests.tabular.tables import QUICK, classifier, mixed, regressor

X, Y = mixed()
MEMORISING = {"hidden_layer_sizes": (64, 64), "learning_rate_init": 0.01}


def noisy(n_rows, seed=0, strength=1.0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 6))
    return X, (rng.random(n_rows) < expit(strength * X[:, 0])).astype(int)


def loss_of(model, strength=1.0):
    X, y = noisy(2000, seed=99, strength=strength)
    return log_loss(y, model.predict_proba(X))


# ---- Repeats and groups


def test_exact_copies_give_the_plain_rows_model_even_beside_an_identifier():
    rows = np.random.default_rng(0).permutation(np.repeat(X.index, 5))
    copies = X.iloc[rows].assign(id=[f"row {n}" for n in range(len(rows))])
    predicted = regressor().fit(copies, Y[rows]).predict(X.assign(id="new"))
    assert_allclose(predicted, regressor().fit(X, Y).predict(X), atol=1e-6)


def test_copies_count_as_weight():
    counts = 1 + 4 * (Y > 2)
    rows = np.repeat(X.index, counts)
    expected = classifier().fit(X, Y > 2, counts).predict_proba(X)
    assert_array_equal(classifier().fit(X.iloc[rows], Y[rows] > 2).predict_proba(X), expected)


def n_kept(arrays, y):
    return len(repeats.merge_copies(arrays, y, np.ones(len(y)))[0])


def test_rows_that_agree_by_chance_are_not_merged():
    rng = np.random.default_rng(0)
    (a, b), shop = rng.integers(4, size=(2, 4000)), rng.integers(400, size=4000)
    assert n_kept([a, b], a ^ b) == 4000
    assert n_kept([shop], np.sqrt(shop)) == 4000
    assert n_kept([shop, -shop], a % 2) == 4000
    assert n_kept([shop % 130, -(shop % 130)], np.sqrt(shop % 130)) == 4000


@pytest.mark.parametrize(("n_copies", "n_left"), [(300, 3300), (1000, 3000)])
def test_only_a_few_copies_in_a_large_table_stay(n_copies, n_left):
    X, y = noisy(3000)
    rows = np.r_[:3000, :n_copies]
    model = classifier(n_estimators=1, member_params=QUICK | {"max_iter": 1})
    assert model.fit(X[rows], y[rows], X_val=X, y_val=y).estimators_[0].t_ == n_left


def test_copies_are_merged_in_a_table_of_skewed_categories():
    rng = np.random.default_rng(0)
    table = np.repeat(rng.geometric(0.6, size=(9, 400)), 5, axis=1)
    assert n_kept(list(table[1:]), table[0] % 2) <= 400


@pytest.mark.parametrize("n_copies", [2, 6, 20])
@pytest.mark.parametrize("change", ["jitter", "one column"])
def test_near_copies_are_grouped(change, n_copies):
    (X, y), rng = noisy(250), np.random.default_rng(1)
    people = np.repeat(np.arange(250), n_copies)
    X = X[people]
    X += rng.normal(size=X.shape) * (0.01 if change == "jitter" else np.eye(6)[5] / 3)
    groups = repeats.group_near_copies(list(X.T), y[people], seed=0)
    assert len(set(zip(groups, people, strict=True))) < 1.15 * 250 < 1.25 * len(set(groups))


@pytest.mark.parametrize("counts", [[50] * 60, [41] * 30 + [1] * 300, [200] * 25], ids=len)
def test_large_groups_of_near_copies_are_found(counts):
    (X, y), people = noisy(len(counts)), np.repeat(np.arange(len(counts)), counts)
    X = X[people] + np.random.default_rng(1).normal(size=(len(people), 6)) * 0.03
    groups = repeats.group_near_copies(list(X.T), y[people], seed=0)
    assert len(set(zip(groups, people, strict=True))) == len(counts) < 1.1 * len(set(groups))


def test_a_large_group_does_not_outweigh_the_others_of_its_class():
    groups, classes = np.r_[[0] * 40, 1:11], np.r_[[0] * 44, [1] * 6]
    totals = np.bincount(groups, repeats.evened(np.ones(50), groups, classes))
    assert_allclose(totals, [44 / 3] + [22 / 3] * 4 + [1] * 6)


def test_a_long_table_of_a_few_groups_is_as_cautious_as_a_small_one():
    (X, y), rng = noisy(30), np.random.default_rng(1)
    copies = np.repeat(X, 100, axis=0) + rng.normal(size=(3000, 6)) * 0.03
    assert loss_of(classifier(member_params=MEMORISING).fit(copies, np.repeat(y, 100))) < 0.75


@pytest.mark.parametrize(
    ("n_cases", "n_copies", "n_columns", "jitter"),
    [(5, 100, 6, 0.03), (10, 1100, 6, 0.03), (20, 50, 1, 0.001)],
)
def test_a_few_cases_are_known_again_and_teach_little_of_new_ones(
    n_cases, n_copies, n_columns, jitter
):
    (X, y), (X_new, y_new), rng = noisy(n_cases, 1), noisy(2000, 99), np.random.default_rng(1)
    X = np.repeat(X[:, :n_columns], n_copies, axis=0)
    y = np.repeat(y, n_copies)
    model = classifier(member_params=MEMORISING).fit(rng.normal(X, jitter), y)
    model = pickle.loads(pickle.dumps(model))
    assert log_loss(y_new, model.predict_proba(X_new[:, :n_columns])) < 1
    assert log_loss(y, model.predict_proba(rng.normal(X, jitter))) < 0.2


def test_a_regressor_knows_a_few_cases_again():
    rng, cases = np.random.default_rng(0), np.repeat(np.arange(6), 100)
    X, y = rng.normal(size=(6, 4))[cases], rng.normal(size=6)[cases]
    assert regressor().fit(rng.normal(X, 0.02), y).score(rng.normal(X, 0.02), y) > 0.99


def test_many_exact_copies_of_a_few_detailed_rows_are_merged():
    X, y = noisy(100)
    assert n_kept(list(np.repeat(X, 50, axis=0).T), np.repeat(y, 50)) == 100


def test_clusters_that_new_rows_will_fall_in_are_not_grouped():
    rng = np.random.default_rng(0)
    bits, shop = rng.integers(2, size=(3000, 6)), rng.integers(40, size=3000)
    grid = bits + rng.normal(size=bits.shape) * 0.02
    visits = np.c_[rng.normal(size=(40, 6))[shop], rng.normal(size=3000)]
    for table, y in (grid, bits.sum(axis=1) % 2), (visits, shop % 2):
        assert len(set(repeats.group_near_copies(list(table.T), y, seed=0))) == 3000


@pytest.mark.parametrize("scale", [1, 80.0])
def test_rows_that_share_a_shop_and_lack_a_rare_outcome_are_not_grouped(scale):
    rng = np.random.default_rng(0)
    shops, ages = rng.normal(size=(20, 4))[rng.integers(20, size=4000)], rng.normal(45, 10, 4000)
    ages[5] = 99_999  # beside which all the others look alike
    y = scale * (rng.random(4000) < 0.03)
    assert len(set(repeats.group_near_copies([*shops.T, ages], y, seed=0))) == 4000


def test_a_common_case_among_many_others_is_not_grouped():
    (X, y), rng = noisy(6000), np.random.default_rng(1)
    X[:2000], y[:2000] = rng.normal(-2, 0.01, (2000, 6)), 0
    assert len(set(repeats.group_near_copies(list(X.T), y, seed=0))) == 6000


def test_the_recurring_values_of_a_single_column_are_not_grouped():
    rng = np.random.default_rng(0)
    steps = rng.integers(200, size=4000)
    y = rng.normal(size=200)[steps] + rng.normal(size=4000) / 10
    assert len(set(repeats.group_near_copies([steps / 10], y, seed=0))) == 4000


def test_counts_of_recurring_cases_are_not_merged():
    rng = np.random.default_rng(0)
    shops = rng.normal(size=(30, 6))[rng.integers(30, size=5000)]
    assert n_kept(list(shops.T), rng.poisson(0.3, 5000).astype(float)) == 5000


def test_large_groups_are_found_if_one_column_varies_more():
    rng, people = np.random.default_rng(0), np.repeat(np.arange(100), 40)
    X, y = rng.normal(size=(100, 12))[people], rng.integers(2, size=100)[people]
    X[:, 0] += rng.uniform(-0.4, 0.4, len(X))
    assert len(set(repeats.group_near_copies(list(X.T), y, seed=0))) == 100


def test_separate_observations_are_not_grouped():
    (X, y), rng = noisy(1000), np.random.default_rng(1)
    replicates = np.repeat(X[:250], 4, axis=0) + rng.normal(size=X.shape) / 100
    for table in X, replicates:
        assert len(set(repeats.group_near_copies(list(table.T), y, seed=0))) == 1000


@pytest.mark.parametrize("jitter", [0.01, 0.25])
def test_near_copies_are_not_learned_by_heart(jitter):
    (X, y), rng = noisy(300), np.random.default_rng(1)
    copies = np.repeat(X, 5, axis=0) + rng.normal(size=(1500, 6)) * jitter
    assert loss_of(classifier(member_params=MEMORISING).fit(copies, np.repeat(y, 5))) < 0.66


def test_groups_are_held_out_whole_and_their_targets_stay_out_of_their_features():
    rng = np.random.default_rng(0)
    people, effects = np.repeat(np.arange(240), 5), rng.normal(size=240)
    table = pd.DataFrame({"person": pd.Categorical(people), "x": rng.normal(size=1200)})
    leaky = regressor().fit(table, effects[people])
    honest = regressor().fit(table, effects[people], groups=[("p", n) for n in people])
    assert leaky.oob_score_ > 0.7
    assert honest.oob_score_ < 0.5


def test_each_fold_leaves_every_class_to_train_on():
    rng = np.random.default_rng(0)
    for _ in range(30):
        strata, groups = (repeats.as_codes(rng.integers(n, size=30)) for n in (9, 6))
        for mask in held_out_rows(strata, groups, True, 8, np.random.RandomState(0)):
            assert set(strata[~mask]) == set(strata)
            assert not set(groups[mask]) & set(groups[~mask])


def test_members_stop_on_raw_validation_rows_and_train_on_all_others():
    X_val, y_val = mixed(100, seed=1)
    model = regressor(n_estimators=1).fit(X, Y, X_val=X_val.astype({"day": str}), y_val=y_val)
    (member,), errors = model.estimators_, (model.predict(X_val) - y_val) / model.target_scale_
    assert member.best_validation_score_ == pytest.approx(-np.mean(errors**2) / 2, rel=1e-3)
    assert member.t_ == member.n_iter_ * len(X)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"groups": np.ones(300)}, "only one group"),
        ({"groups": np.arange(299)}, "300 rows, and groups has 299"),
        ({"groups": [None, *range(299)]}, "groups contains NaN"),
        ({"X_val": X}, "both X_val and y_val"),
        ({"X_val": X[["size"]], "y_val": Y > 2}, "validation data.*lacks columns"),
        ({"X_val": X, "y_val": np.full(300, 7)}, r"validation data.*classes that y lacks: \[7\]"),
    ],
    ids=range(6),
)
def test_bad_groups_and_validation_data_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        classifier().fit(X, Y > 2, **arguments)


# ---- Few rows, wild targets and trends


@pytest.mark.parametrize("n_rows", [10, 30, 64, 200])
def test_few_rows_of_noise_do_little_worse_than_a_constant(n_rows):
    X, y = noisy(n_rows, strength=0)[0], np.arange(n_rows) % 2
    assert loss_of(classifier(member_params=MEMORISING).fit(X, y), strength=0) < 0.74


def test_few_rows_still_teach_a_clear_rule():
    X, X_test = noisy(20)[0], noisy(500, seed=1)[0]
    model = regressor(member_params=MEMORISING).fit(X[:, :2], X[:, 0])
    assert model.score(X_test[:, :2], X_test[:, 0]) > 0.9


def log_cosh(y, z):
    return np.logaddexp(y - z, z - y)


ROBUST = ["huber", "absolute_error", "quantile", log_cosh]


@pytest.mark.parametrize("loss", ROBUST)
@pytest.mark.parametrize("wild", [1e6, -1e30])
def test_a_robust_loss_shrugs_off_wild_targets(loss, wild):
    X = noisy(600)[0][:, :2]
    y = 50 + 10 * X[:, 0]
    spoiled = np.where(np.arange(600) % 200 == 7, wild, y)
    plain = nbmlp.MLPRegressor(
        loss, (), scale_target=True, learning_rate_init=0.03, max_iter=60, random_state=0
    ).set_params(n_iter_no_change=np.inf)
    with pytest.warns(match="Maximum iterations"):
        plain.fit(X, spoiled)
    for model in plain, regressor(loss=loss).fit(X, spoiled):
        assert model.target_scale_ == pytest.approx(y.std(), rel=0.02)
        assert abs(model.predict(X) - y).mean() < 1.5


def test_a_robust_loss_still_learns_a_real_minority_of_large_targets():
    is_large = X.index % 14 == 0
    table, y = pd.DataFrame({"wholesale": is_large}), np.where(is_large, 20_000, 20) + Y
    assert regressor(loss="huber").fit(table, y).score(table, y) > 0.9


def test_the_squared_error_keeps_the_standard_deviation():
    y = np.where(X.index == 7, 1e6, Y)
    assert regressor().fit(X, y).target_scale_ == pytest.approx(y.std())


@pytest.mark.parametrize(
    ("last", "step"),
    [
        ("2023-12-31", "1D"),
        ("2024-03-31 23:00", "2h"),
        ("2024-03-10 23:30", "30min"),
        ("2024-03-06 23:55", "4min"),
    ],
    ids=["year", "month", "week", "day"],
)
def test_a_trend_does_not_fall_when_a_cycle_restarts(last, step):
    times = pd.date_range(end=last, periods=300, freq=step)
    later = pd.DataFrame({"t": times[-1] + (times[1:15] - times[0])})
    model = regressor().fit(pd.DataFrame({"t": times}), np.linspace(100, 200, 300))
    assert_allclose(model.predict(later), 202, rtol=0.06)


# ---- Text and irrelevant columns


def misspelled(word, rng):
    letters = list(word)
    letters[rng.integers(len(letters))] = chr(rng.integers(97, 123))
    return "".join(letters)


@pytest.mark.parametrize("kind", ["names", "phrases", "prose"])
def test_text_contributes(kind):
    rng = np.random.default_rng(0)
    words = ["".join(map(chr, rng.integers(97, 123, 9))) for _ in range(300)]
    chosen = rng.integers(8, size=1200)
    if kind == "names":
        texts = [misspelled(words[n], rng) for n in chosen]
    else:
        n_others = 3 if kind == "phrases" else 15
        texts = [" ".join([*rng.choice(words[8:], n_others), words[n]]) for n in chosen]
    table = pd.DataFrame({"text": texts, "x": rng.normal(size=1200)})
    y = chosen / 2 + table["x"]
    model = regressor().fit(table[:900], y[:900])
    assert model.score(table[900:], y[900:]) > 0.85
    assert model.describe_columns().loc["text", "read_as"] == "text"


@pytest.mark.parametrize(
    "name",
    ["ID-{:04}".format, str, "{:05}".format, lambda n: str(uuid.uuid5(uuid.NAMESPACE_OID, str(n)))],
)
def test_an_identifier_does_no_harm_even_in_a_sorted_file(name):
    order = np.argsort(Y)
    model = regressor().fit(X.iloc[order].assign(id=list(map(name, X.index))), Y[order])
    predicted = model.predict(X.assign(id=list(map(name, X.index + 300))))
    assert_array_equal(predicted, regressor().fit(X, Y).predict(X))


def test_a_rule_is_found_among_many_irrelevant_columns():
    X = np.random.default_rng(0).normal(size=(1400, 150))
    y = (X[:, 3] > 0) & (X[:, 70] > -0.5) | (X[:, 140] > 1)
    model = classifier(member_params=QUICK | {"max_iter": 40}).fit(X[:400], y[:400])
    assert roc_auc_score(y[400:], model.predict_proba(X[400:])[:, 1]) > 0.97
    used = model.describe_columns()["used"]
    assert used[[3, 70, 140]].all()
    assert used.sum() <= 16


def test_many_columns_that_each_tell_a_little_are_all_kept():
    X = np.random.default_rng(0).normal(size=(600, 40))
    assert regressor().fit(X, X.sum(axis=1)).describe_columns()["used"].all()
