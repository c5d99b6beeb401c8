"""However a table is held, it gives one model; and a table that does not match is named."""

import decimal
import functools

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.tabular.tables import mixed, regressor

X, Y = mixed()


@functools.cache
def fitted():
    return regressor().fit(X, Y)


def as_objects(frame, missing=None):
    return frame.astype(object).where(frame.notna(), missing)


def as_polars(frame):
    return pl.DataFrame({name: column.tolist() for name, column in as_objects(frame).items()})


FORMS = {
    "objects": as_objects,
    "objects with NA": lambda X: as_objects(X, pd.NA),
    "objects with NaN": lambda X: as_objects(X, np.nan),
    "nullable": lambda X: X.convert_dtypes(),
    "arrow": lambda X: X.copy().convert_dtypes(dtype_backend="pyarrow"),  # pandas 3.0 overwrites X
    "categorical": lambda X: X.astype(
        {"colour": pd.CategoricalDtype(["x", "red", "blue", "green"])}
    ),
    "empty text": lambda X: X.assign(colour=X["colour"].fillna("")),
    "decimal": lambda X: X.assign(size=X["size"].map(decimal.Decimal)),
    "python dates": lambda X: X.assign(day=X["day"].dt.date),
    "periods": lambda X: X.assign(day=X["day"].dt.to_period("D")),
    "times of day": lambda X: X.assign(wait=(X["wait"] + pd.Timestamp("2000")).dt.time),
    "seconds": lambda X: X.astype({"day": "datetime64[s]", "wait": "timedelta64[ns]"}),
    "sparse column": lambda X: X.astype({"count": pd.SparseDtype(float)}),
    "another index": lambda X: X.set_axis(X.index[::-1] // 2),
    "polars": as_polars,
    "polars categorical": lambda X: as_polars(X).cast({"colour": pl.Categorical, "day": pl.Date}),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_a_frame_gives_the_same_model_and_predictions(form):
    other, expected = FORMS[form](X), fitted().predict(X)
    assert_array_equal(fitted().predict(other), expected)
    assert_array_equal(regressor().fit(other, Y).predict(X), expected)


@pytest.mark.parametrize("form", [np.asarray, lambda X: as_objects(X).to_numpy().tolist()])
def test_an_array_of_objects_gives_the_same_model(form):
    assert_array_equal(regressor().fit(form(X), Y).predict(form(X)), fitted().predict(X))
    with pytest.warns(UserWarning, match="matched by position") as caught:
        assert_array_equal(fitted().predict(form(X)), fitted().predict(X))
    assert caught[0].filename == __file__


def test_masked_values_are_missing():
    numbers = X[["size", "count"]].to_numpy()
    masked = np.ma.masked_equal(np.nan_to_num(numbers, nan=-99), -99)
    assert_array_equal(*(regressor().fit(table, Y).predict(table) for table in (numbers, masked)))


@pytest.mark.parametrize("labels", [X.columns, range(X.shape[1])], ids=["text", "numbers"])
def test_columns_are_matched_by_name(labels):
    table = X.set_axis(labels, axis=1)
    other = table.iloc[:, ::-1].assign(extra=[[]] * len(X))
    assert_array_equal(regressor().fit(table, Y).predict(other), fitted().predict(X))


def test_a_row_alone_gives_the_same_whatever_it_lacks():
    rows = X[X[["count", "colour", "day"]].isna().any(axis=1)][:8]
    alone = [fitted().predict(pd.DataFrame([row])) for row in as_objects(rows).to_dict("records")]
    assert_allclose(np.concatenate(alone), fitted().predict(rows), rtol=1e-6)


def test_a_column_that_begins_with_missing_values_keeps_its_kind():
    table = X.assign(size=X["size"].mask(X.index < 150))
    assert_array_equal(*(regressor().fit(t, Y).predict(X) for t in (table, as_objects(table))))


def test_a_column_that_was_empty_is_passed_over():
    assert_array_equal(fitted().predict(X.assign(void="text")), fitted().predict(X))


def test_whole_number_categories_match_with_and_without_missing_values():
    table = pd.DataFrame({"code": pd.Categorical(X["count"])})
    model, whole = regressor().fit(table, Y), pd.DataFrame({"code": pd.Categorical([0, 1, 2])})
    floats = pd.DataFrame({"code": pd.Categorical([0.0, 1.0, 2.0])})
    assert_array_equal(model.predict(whole), model.predict(floats))
    assert len(set(model.predict(whole))) == 3


@pytest.mark.parametrize("form", [lambda X: X, as_objects, as_polars])
@pytest.mark.parametrize("zone", ["Asia/Tokyo", "-03:30"])
def test_dates_are_read_in_the_time_zone_of_fit(form, zone):
    table = X.assign(day=X["day"].dt.tz_localize(zone))
    model, moved = regressor().fit(table, Y), table.assign(day=table["day"].dt.tz_convert("UTC"))
    assert_array_equal(model.predict(form(moved)), fitted().predict(X))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (X.drop(columns=["flag", "day"]), r"lacks columns .*\['flag', 'day'\]"),
        (X.astype({"size": str}), "'size' held numbers in fit, but now holds categories"),
        (X.assign(colour=1), "'colour' held categories in fit, but now holds numbers"),
        (X.astype({"day": str}), "'day' held dates without a time zone in fit, but now holds cat"),
        (X.assign(day=X["day"].dt.tz_localize("UTC")), "'day' .* now holds dates with a time"),
        (X.assign(wait=X["day"]), "'wait' held durations"),
        (X.to_numpy()[:, 1:], "has 7 features, but TabularMLPRegressor is expecting 8"),
    ],
)
def test_a_table_that_does_not_match_is_refused(table, message):
    with pytest.raises(ValueError, match=message):
        fitted().predict(table)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (X.assign(size=[np.inf, *X["size"][1:]]), "'size' of X: it holds infinity"),
        (
            X.assign(size=["?", *X["size"][1:]]),
            r"'size' of X: it mixes categories such as '\?'",
        ),
        (X.assign(size=[[1]] * len(X)), "'size' of X: it holds a list"),
        (X.assign(size=1j), "'size' of X: it holds a complex"),
        (X.rename(columns={"flag": "size"}), "several columns named 'size'"),
        (X[[]], "needs a row and a column"),
        (as_polars(X).lazy(), "lazy"),
        (X[1:], "299 rows, and y has 300"),
    ],
)
def test_a_bad_table_is_refused_and_the_model_stays_whole(table, message):
    before = fitted().predict(X)
    with pytest.raises((TypeError, ValueError), match=message):
        fitted().fit(table, Y)
    assert_array_equal(fitted().predict(X), before)
