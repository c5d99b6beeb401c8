"""However a table is held, it gives one model; and a table that does not match is named."""

import datetime
import decimal
import functools
import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from dateutil import tz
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
    "pyarrow": lambda X: pa.Table.from_pandas(X),
    "arrow dictionary": lambda X: X.assign(
        colour=pd.arrays.ArrowExtensionArray(pa.array(X["colour"]).dictionary_encode())
    ),
    "bytes": lambda X: X.assign(colour=X["colour"].map(str.encode, na_action="ignore")),
    "spaces": lambda X: X.assign(colour=" " + X["colour"] + "\t"),
    "through a file": lambda X: (
        pd.read_csv(io.StringIO(X.to_csv())).assign(size=X["size"]).iloc[:, 1:]
    ),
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


LABELS = {
    "text": X.columns,
    "numbers": range(X.shape[1]),
    "levels": pd.MultiIndex.from_product([["a", "b"], range(4)]),
    "dates": pd.date_range("2020", periods=8),
    "anything": pd.Index([None, 1, "1", 2.5, "^.*$", "*", (1, "a"), " "], tupleize_cols=False),
}


@pytest.mark.parametrize("labels", LABELS.values(), ids=LABELS)
def test_columns_are_matched_by_name(labels):
    table = X.set_axis(labels, axis=1)
    other = table.iloc[:, ::-1].copy()
    other.insert(0, ("extra", 0), [[]] * len(X))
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


def test_a_gap_does_not_change_the_other_rows_intervals():
    def bands(sizes):
        return pd.DataFrame({"band": pd.cut(sizes, [-9, 0, 1, 9])})

    model = regressor().fit(bands(X["size"]), Y)
    alone = model.predict(bands([-1, 0.5, 2]))
    assert_allclose(model.predict(bands([-1, 0.5, 2, np.nan]))[:3], alone, rtol=1e-6)
    assert (np.diff(alone) > 0.3).all()


@pytest.mark.parametrize(
    ("fitted_as", "given_as"),
    [
        ([0.1, 0.2], np.float32([0.1, 0.2])),
        (["1.50", "2"], [decimal.Decimal("1.5"), 2.0]),
        ([False, True], ["FALSE", "TRUE"]),
        ([2**60, 2**60 + 1], [str(2**60), str(2**60 + 1)]),
        (pd.date_range("2020", periods=2), [datetime.date(2020, 1, 1), datetime.date(2020, 1, 2)]),
        (pd.date_range("2020", periods=2), pd.date_range("2020", periods=2)),
        (pd.to_timedelta([1, 2], "h"), pd.to_timedelta([60, 120], "min")),
    ],
    ids=range(7),
)
def test_categories_match_by_value(fitted_as, given_as):
    codes = X["flag"].astype(int)
    table = pd.DataFrame({"code": pd.Categorical.from_codes(codes, fitted_as)})
    model = regressor().fit(table, codes)
    assert_allclose(model.predict(pd.DataFrame({"code": given_as})), [0, 1], atol=0.1)


ZONES = {
    "Tokyo": "Asia/Tokyo",
    "offset": "-03:30",
    "named offset": datetime.timezone(datetime.timedelta(hours=-8), "PST"),
    "dateutil": tz.gettz("America/New_York"),
    "dateutil's offset": tz.tzoffset("IST", 19800),
}


@pytest.mark.parametrize("fit_as", [lambda X: X, as_objects], ids=["typed", "objects"])
@pytest.mark.parametrize("zone", ZONES.values(), ids=ZONES)
def test_dates_are_read_on_their_own_clock_in_fit_and_converted_to_it_later(fit_as, zone):
    table = X.assign(day=X["day"].dt.tz_localize(zone))
    model = regressor().fit(fit_as(table), Y)
    moved = table.assign(day=table["day"].dt.tz_convert("UTC"))
    for form in table, moved, as_objects(moved), as_polars(moved), moved.astype({"day": str}):
        assert_array_equal(model.predict(form), fitted().predict(X))


def test_offsets_in_text_that_follow_summer_time_keep_the_local_clock():
    table = X.assign(day=X["day"].dt.tz_localize("America/New_York").astype(str))
    assert_array_equal(regressor().fit(table, Y).predict(table), fitted().predict(X))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (X.drop(columns=["flag", "day"]), r"lacks columns .*\['flag', 'day'\]"),
        (X.assign(size=X["colour"]), "'size' of X: it held numbers in fit, but '.*' cannot be"),
        (X[:1].assign(size="3,5"), "'size' of X: it held numbers in fit, but '3,5' cannot be"),
        (X[:1].assign(day="03/04/2024"), "'day' of X: it held dates in fit, but '03/04/2024'"),
        (X.assign(day=X["day"].dt.tz_localize("UTC")), "'day' .* now holds dates with one"),
        (X.assign(wait=X["day"]), "'wait' of X: it held durations in fit, but now holds dates"),
        (X.assign(size=np.inf), "'size' of X: it holds infinity"),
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
        (X.assign(size=[X["day"][0], *X["size"][1:]]), "'size' of X: it mixes dates such as"),
        (X.assign(size=object()), "'size' of X: it holds a object"),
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


def test_a_row_whose_cells_have_no_common_type_predicts_as_in_a_batch():
    ids = pd.array(2**60 + np.arange(50), "int64[pyarrow]")
    table = pd.DataFrame({"id": ids, "x": pd.array(np.linspace(0, 1, 50), "double[pyarrow]")})
    model = regressor().fit(table, np.arange(50))
    assert_allclose(model.predict(table[:1]), model.predict(table)[:1], rtol=1e-5)
