"""Rows of frames and series are matched by their indexes, and predictions go back to their rows."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nbmlp.dask import DaskMLPClassifier, DaskMLPRegressor
from tests.estimators.cases import assert_same_weights, few_epochs, problem, some_weights

pytestmark = [few_epochs, pytest.mark.usefixtures("client")]
N_ROWS = 120
LABELS = np.random.default_rng(0).permutation(N_ROWS)
FEATURES, TARGETS = problem("regression", N_ROWS)
X = pd.DataFrame(FEATURES, LABELS).add_prefix("x")
Y = pd.Series(TARGETS, LABELS)
WEIGHTS = pd.Series(some_weights(N_ROWS), LABELS)


def regressor():
    return DaskMLPRegressor(
        hidden_layer_sizes=(7,), max_iter=2, learning_rate_init=0.05, random_state=0
    )


def lazy(values, npartitions=3, **options):
    return dd.from_pandas(values, npartitions=npartitions, **options)


def in_files(values, *cuts):
    """Number the rows afresh in each partition, as `read_csv` does."""
    pieces = np.split(np.arange(N_ROWS), cuts)
    return dd.from_map(lambda rows: values.iloc[rows].reset_index(drop=True), pieces)


@pytest.fixture(scope="module")
def model(client):
    return regressor().fit(lazy(X), lazy(Y), lazy(WEIGHTS))


def test_pandas_targets_weights_and_validation_data_follow_a_sorted_frame(model):
    given = {"X_val": lazy(X, 2), "y_val": Y[::-1], "sample_weight_val": WEIGHTS}
    mixed = regressor().fit(lazy(X), Y, WEIGHTS[::-1], **given)
    assert_same_weights(mixed, model)
    assert mixed.validation_scores_[-1] == pytest.approx(model.score(X, Y, WEIGHTS))


def test_an_array_is_refused_beside_a_frame_that_from_pandas_has_reordered(model):
    with pytest.raises(ValueError, match="X and y may not line up"):
        regressor().fit(lazy(X), Y.to_numpy())
    with pytest.raises(ValueError, match="sample_weight may not line up"):
        model.score(lazy(X) * 1, Y, WEIGHTS.tolist())
    for table in dd.from_pandas(X, npartitions=3, sort=False), lazy(X.reset_index(drop=True)):
        assert model.score(table, Y.to_numpy()) == pytest.approx(model.score(X, Y))


def test_dask_targets_and_weights_follow_a_pandas_frame():
    expected = regressor().fit(X, Y.to_numpy(), WEIGHTS.to_numpy())
    assert_same_weights(regressor().fit(X, lazy(Y), lazy(WEIGHTS, 2)), expected)
    assert_same_weights(regressor().fit(X, Y, lazy(WEIGHTS)), expected)


def relabelled(index):
    return lazy(X.set_axis(index)), Y.set_axis(index), WEIGHTS.set_axis(index)


MATCHED = {
    "Dask X": lambda: (lazy(X), Y, WEIGHTS[::-1]),
    "pandas X": lambda: (X, lazy(Y), lazy(WEIGHTS, 2)),
    "a frame as y": lambda: (lazy(X), Y.to_frame(), WEIGHTS),
    "other partitions": lambda: (lazy(X.rename(str)), lazy(Y.rename(str), 5), WEIGHTS.rename(str)),
    "shuffled": lambda: (lazy(X).shuffle("x0"), Y, WEIGHTS),
    "empty partitions": lambda: (
        lazy(X).repartition(divisions=[-9, -5, 50, 200], force=True),
        Y,
        WEIGHTS,
    ),
    "dates": lambda: relabelled(pd.to_datetime(LABELS, unit="D")),
    "repeated labels in one order": lambda: relabelled(np.arange(N_ROWS) // 7),
    "row numbers": lambda: (
        in_files(X, 50),
        in_files(Y, 20, 20, 90),
        WEIGHTS.reset_index(drop=True),
    ),
    "no Dask": lambda: (X, Y.reset_index(drop=True), WEIGHTS),
}


@pytest.mark.parametrize("case", MATCHED)
def test_a_score_matches_the_rows(model, case):
    assert model.score(*MATCHED[case]()) == pytest.approx(model.to_local().score(X, Y, WEIGHTS))


def test_weights_follow_y_where_X_has_no_index():
    model = regressor().fit(FEATURES, TARGETS)
    expected = pytest.approx(model.score(FEATURES, TARGETS, WEIGHTS))
    assert model.score(da.from_array(FEATURES, 50), Y, lazy(WEIGHTS)) == expected
    assert model.score(lazy(X).to_dask_array(), lazy(Y), WEIGHTS) == expected
    assert model.score(X.sort_index().to_numpy(), lazy(Y), WEIGHTS) == expected


REFUSED = {
    "only the first has the label 0": lambda: (lazy(X), Y.set_axis(LABELS + 1)),
    "repeat labels": lambda: relabelled(LABELS // 2)[:2],
    "their indexes differ": lambda: (in_files(X, 50), Y),
    "different levels": lambda: (lazy(X), Y.set_axis(pd.MultiIndex.from_arrays([LABELS] * 2))),
    "another index": lambda: (lazy(X), lazy(Y, 2, sort=False)),
    r"partition \d has another": lambda: (lazy(X), lazy(Y.set_axis(LABELS + 1), 2)),
    "they have 120 and 119 rows": lambda: (X, lazy(Y.iloc[1:])),
}


@pytest.mark.parametrize("message", REFUSED)
def test_indexes_that_cannot_be_matched_are_refused(model, message):
    for method in regressor().fit, model.score:
        with pytest.raises(ValueError, match=f"X and y do not line up: .*{message}"):
            method(*REFUSED[message]())


def merged(table):
    others = pd.DataFrame({"key": range(5), "other": range(5)})
    return table.merge(lazy(others, 2), on="key", broadcast=False)


FRAMES = {
    "plain": lambda table: table,
    "repartitioned": lambda table: table.repartition(npartitions=2),
    "sorted": lambda table: table.sort_values("x0"),
    "repeated labels": lambda table: table.set_index("key"),
    "shuffled": lambda table: table.shuffle("key", ignore_index=True),
    "merged": merged,
    "empty partitions": lambda table: table[table["row"] < 25].repartition(npartitions=3),
}


@pytest.mark.parametrize("case", FRAMES)
def test_predictions_are_assigned_to_their_own_rows(model, case):
    table = FRAMES[case](lazy(X.assign(row=LABELS, key=LABELS % 5), 6))
    predictions = model.predict(table[list(X)])
    assert isinstance(predictions, da.Array)
    table = table.assign(p=predictions)
    for view in table, table[["row", "p"]], table[table["row"] > 9][["row", "p"]]:
        result = view.compute()
        assert len(result)
        assert_allclose(result["p"], model.predict(X.loc[result["row"]]))


@pytest.mark.parametrize(
    ("scale", "index", "change"),
    [
        (1, LABELS, lambda table: table.sample(frac=1, random_state=0)),
        (2, LABELS, lambda table: table.sample(frac=1, random_state=0)),
        (1, LABELS, lambda table: table.reset_index(drop=True)),
        (1, LABELS // 7, lambda table: table.sample(frac=1, random_state=0).reset_index(drop=True)),
        (2, LABELS // 7, lambda table: table),
    ],
)
def test_predictions_follow_rows_that_are_reordered_afterwards(model, scale, index, change):
    table = lazy(X.set_axis(index))
    result = change(table).assign(p=model.predict(scale * table)).compute()
    assert_allclose(result["p"], model.predict(scale * result[list(X)]))


def test_predictions_are_refused_for_rows_that_changed_partition(model):
    with pytest.raises(ValueError, match="made from other rows"):
        lazy(X).shuffle("x0").assign(p=model.predict(lazy(X))).compute()


def test_labels_probabilities_and_spreads_are_assigned_to_a_frame_from_files(tmp_path):
    lazy(X.assign(key=LABELS % 5), 6).to_parquet(tmp_path)
    classifier = DaskMLPClassifier(max_iter=2).fit(X, np.where(Y > 0, "yes", "no"))
    gaussian = regressor().set_params(loss="gaussian").fit(X, Y)
    for table in dd.read_parquet(tmp_path), merged(dd.read_parquet(tmp_path)):
        features = table[list(X)] / 2
        table["label"] = classifier.predict(features)
        table["chance"] = classifier.predict_proba(features)[:, 1]
        table["std"] = gaussian.predict(features, return_std=True)[1]
        result = table.compute()
        features = result[list(X)] / 2
        assert_array_equal(result["label"], classifier.predict(features))
        assert_allclose(result["chance"], classifier.predict_proba(features)[:, 1])
        assert_allclose(result["std"], gaussian.predict(features, return_std=True)[1])


def test_predictions_from_a_frame_still_behave_as_an_array(model):
    table, expected = lazy(X), model.predict(X.sort_index())
    predictions = model.predict(table).compute_chunk_sizes()
    assert_allclose(da.ones(N_ROWS) - predictions, 1 - expected)
    assert_allclose(X.assign(p=predictions)["p"], expected)
    with pytest.raises(ValueError, match="partitions do not match"):
        lazy(X, 2).assign(p=predictions)
    predictions[predictions < 0] = 0
    assert_allclose(table.assign(p=predictions).compute()["p"], expected.clip(0))
