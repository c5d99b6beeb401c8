"""ONNX Runtime gives a tabular model's predictions from its raw columns."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import is_classifier
from sklearn.exceptions import NotFittedError

import nbmlp
from tests.stored.write import path_of
from tests.tabular.tables import classifier, mixed, regressor

onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")

X, Y = mixed()
X_NEW = mixed(seed=1)[0]
DAYS = "01-01", "02-28", "03-01", "12-31"


def as_input(column, is_text):
    if is_text:
        return column.to_numpy(object)
    if column.dtype.kind == "M":
        column = column - pd.Timestamp(0)
    return (column.dt.total_seconds() if column.dtype.kind == "m" else column).to_numpy(float)


def check(model, table):
    proto, frame = nbmlp.to_onnx(model), pd.DataFrame(table).rename(columns=str)
    onnx.checker.check_model(proto, full_check=True)
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    feeds = {x.name: as_input(frame[x.name], "string" in x.type) for x in session.get_inputs()}
    assert list(feeds) == list(frame)
    results = session.run(None, feeds)
    if is_classifier(model):
        assert_array_equal(results[0], model.predict(table))
    expected = model.predict_proba(table) if is_classifier(model) else model.predict(table)
    assert results[-1].shape == expected.shape
    assert_allclose(results[-1], expected, atol=2e-5, rtol=1e-5)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (regressor(), Y),
        (regressor(), np.c_[Y, -(Y**2)]),
        (classifier(), Y > 2),
        (classifier(), np.array(["low", "mid", "top"])[np.digitize(Y, [0.5, 2.5])]),
        (classifier(), np.c_[Y > 2, X["flag"]]),
    ],
    ids=["quantity", "quantities", "binary", "multiclass", "multilabel"],
)
def test_every_task_and_kind_of_column_agrees(model, y):
    check(model.fit(X, y), X_NEW)
    check(model, X_NEW[:1])


def test_a_small_table_a_class_without_weight_and_constant_columns_agree():
    check(regressor().fit(X[:40], Y[:40]), X_NEW)
    check(classifier().fit(X, np.digitize(Y, [0.5, 2.5]), Y > 0.5), X_NEW)
    check(regressor().fit(X[["constant", "void"]], Y), X_NEW[["constant", "void"]])


def test_categories_match_as_in_python():
    rng = np.random.default_rng(0)
    towns = np.array(["New York", "Aa", "aa", "Zürich", *(f"town {n:x}x" for n in range(60))])
    codes = rng.integers(len(towns), size=2000)
    table = pd.DataFrame({"label": towns[codes], "rooms": pd.Categorical(codes % 3)})
    table["doors"] = np.array(["2", "3", "4", "5more"])[codes % 4]
    model = regressor().fit(table, rng.normal(size=len(towns))[codes])
    new = [
        "  new   YORK ",
        " Aa",
        "aa  ",
        "ZÜRICH",
        "New York City",
        "nowhere",
        "",
        None,
        "town 3x",
    ]
    rooms, doors = [0, 1.0, 2, 7, np.nan, 0, 1, 2, 0], ["2", "6", "5more", " 3", "x", *"2345"]
    check(model, pd.DataFrame({"label": new, "rooms": rooms, "doors": doors}))


def test_categories_that_are_dates_or_intervals_agree():
    def table(X):
        months = X["day"].dt.to_period("M").dt.start_time
        return pd.DataFrame(
            {"month": pd.Categorical(months), "size": pd.cut(X["size"], [-1.0, 0, 1])}
        )

    check(regressor().fit(table(X), Y), table(X_NEW))


def test_every_cycle_of_the_calendar_agrees():
    seconds = np.random.default_rng(0).integers(-3e9, 5e9, 1500)
    table = pd.DataFrame({"prediction": pd.to_datetime(seconds, unit="s")})
    when = table["prediction"].dt
    model = regressor().fit(table, when.day + when.day_of_year / 9 + when.hour + when.day_of_week)
    days = pd.to_datetime([f"{year}-{day}" for year in (1900, 2000, 2023, 2024) for day in DAYS])
    check(model, pd.concat([table, pd.DataFrame({"prediction": days})]))


def test_recurring_values_an_exposure_and_known_cases_agree():
    rng = np.random.default_rng(0)
    price, years = rng.integers(100, size=2000), rng.uniform(0.5, 2, 2000)
    counts = rng.poisson(years * rng.uniform(1, 20, 100)[price])
    model = regressor(loss="poisson", exposure=1).fit(np.c_[price / 10, years], counts)
    assert model.preprocessor_.recurring
    check(model, np.c_[np.r_[price[:50] / 10, 0.05, np.nan, 1e300], years[:53]])
    cases = np.repeat(rng.normal(size=(6, 4)), 50, axis=0)
    model = regressor().fit(rng.normal(cases, 0.02), cases[:, 0])
    check(model, np.r_[rng.normal(cases, 0.02), rng.normal(size=(50, 4))])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_model_of_format_1_agrees():
    record = pickle.loads(path_of(1, "tabular").read_bytes())
    check(pickle.loads(record["model"]), pd.DataFrame(record["X"]).astype({2: "datetime64[s]"}))


def test_a_column_that_cannot_be_exported_is_named():
    notes = [f"{'late' if y > 2 else 'fine'} parcel number {n}" for n, y in enumerate(Y)]
    with pytest.raises(ValueError, match="'note' holds free text"):
        nbmlp.to_onnx(regressor().fit(pd.DataFrame({"note": notes}), Y))
    with pytest.raises(ValueError, match="'day' holds dates with a time zone"):
        nbmlp.to_onnx(regressor().fit(X.assign(day=X["day"].dt.tz_localize("UTC")), Y))
    with pytest.raises(NotFittedError):
        nbmlp.to_onnx(regressor())
