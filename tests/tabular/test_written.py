"""Numbers, dates and codes that are held as text are read as what they are, or refused."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nbmlp.tabular.columns import read_afresh
from nbmlp.tabular.table import Table
from tests.tabular.tables import mixed, regressor

RNG = np.random.default_rng(0)
AMOUNTS = (RNG.lognormal(7, 2, 200) * RNG.choice([-1, 1], 200)).round(2)
WHOLE = RNG.integers(500, 150_000, 200)
TIMES = pd.Timestamp("2021-01-01") + pd.to_timedelta(RNG.integers(10**6, size=200), "min")
X, Y = mixed()


def read(cells):
    (column,) = read_afresh(Table(pd.DataFrame({"c": list(cells)})), slice(None))
    return column


def seconds(times):
    return (times - pd.Timestamp(0)).total_seconds()


NUMBERS = {
    "plain": (AMOUNTS, str),
    "exponent": (AMOUNTS, "{:.12e}".format),
    "dollars": (WHOLE, "${:,}".format),
    "signed dollars": (AMOUNTS, lambda x: f"{'-' * (x < 0)}${abs(x):,.2f}"),
    "kilograms": (WHOLE, "{} kg".format),
    "per cent": (AMOUNTS, "{}%".format),
    "decimal comma": (AMOUNTS, lambda x: str(x).replace(".", ",")),
    "German": (AMOUNTS, lambda x: f"{x:,.2f} €".translate({44: ".", 46: ","})),
    "French": (AMOUNTS, lambda x: f"{x:,.2f}".translate({44: "\u202f", 46: ",", 45: "\u2212"})),
    "Swiss": (AMOUNTS, lambda x: f"CHF {x:,.2f}".replace(",", "'")),
    "square metres": (WHOLE, "{} m²".format),
    "like years": (1950 + (AMOUNTS % 100).round(2), "{:.2f}".format),
    "currency code": (WHOLE, "USD {:,}".format),
    "en dash": (AMOUNTS, lambda x: str(x).replace("-", "\u2013")),
    "few levels": (WHOLE % 3, "{} months".format),
}


@pytest.mark.parametrize("name", NUMBERS)
@pytest.mark.parametrize("strays", [[], ["?"], ["#DIV/0!", "unknown", "-", None]], ids=len)
def test_numbers_are_read_and_stray_cells_are_missing(name, strays):
    values, write = NUMBERS[name]
    column = read([*map(write, values.tolist()), *strays])
    assert_allclose(column.numbers, [*values, *[np.nan] * len(strays)], rtol=1e-12)
    assert column.names is None


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d %H:%M",
        "%Y-%m-%dT%H:%M:%S.%fZ",
        "%Y/%m/%d %H:%M",
        "%Y%m%dT%H%M%S",
        "%Y-%m-%d %I:%M %p",
        "%H:%M %d/%m/%Y",
        "%d/%m/%Y %H:%M",
        "%m/%d/%Y %I:%M %p",
        "%d.%m.%y %H:%M",
        "%d-%b-%y %H:%M",
        "%B %d, %Y %H:%M",
        "%a, %d %b %Y %H:%M:%S +0200",
    ],
)
def test_dates_are_read_in_the_order_that_the_column_shows(form):
    column = read([*TIMES.strftime(form), "?", "today"])
    assert_array_equal(column.numbers, [*seconds(TIMES), np.nan, np.nan])


@pytest.mark.parametrize("form", ["%H:%M", "%I:%M %p", "%I:%M:%S%p"])
def test_times_of_day_are_read(form):
    assert_array_equal(read(TIMES.strftime(form)).numbers, seconds(TIMES) % 86_400)


def test_one_leading_zero_does_not_make_numbers_codes():
    assert_array_equal(read([*map(str, WHOLE), "007", "?"]).numbers, [*WHOLE, 7, np.nan])


def test_a_second_file_in_the_other_order_of_dates_is_refused():
    model = regressor().fit(X.assign(day=X["day"].dt.strftime("%d/%m/%Y")), Y)
    with pytest.raises(ValueError, match=r"'day' .* cannot be read as those were"):
        model.predict(X.assign(day=X["day"].dt.strftime("%m/%d/%Y")))


def test_a_single_date_or_amount_is_read_as_its_column_was():
    table = X.assign(day=X["day"].dt.strftime("%d/%m/%Y"), size=[f"{x} kg" for x in X["size"]])
    model, rows = regressor().fit(table, Y), np.flatnonzero(X["day"].dt.day <= 12)[:4]
    alone = [model.predict(table.iloc[[row]])[0] for row in rows]
    assert_allclose(alone, model.predict(X.iloc[rows]), rtol=1e-5)
    assert_allclose(alone, regressor().fit(X, Y).predict(X.iloc[rows]), rtol=1e-3)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["03/04/2024", "05/04/2024"] * 9, "'03/04/2024', may have the day or the month first"),
        (["13/04/2024", "04/14/2024", "03/04/2024"], "mixes dates such as '13/04/2024' and '04/14"),
        (TIMES.strftime("%y/%m/%d"), "may begin with the year"),
        (["2024-01-01T10:00Z", "2024-01-01T11:00"], "with and without a time zone"),
        (["1,234", "950"], "'1,234' may have a decimal mark"),
        ([f"{n:,} €".replace(",", ".") for n in [950, *WHOLE]], "may have a decimal mark"),
        ([f"{n} {'kg' if n % 3 else 'g'}" for n in WHOLE], "mixes units.* kg' and .* g'"),
        ([f"{n}k" if n % 3 else str(n) for n in WHOLE], "mixes units"),
        ([f"${n}" if n % 9 else f"(${n})" for n in WHOLE], "mixes units"),
        ([f"{n % 900}{'KM'[n % 2]}" for n in WHOLE], "mixes units"),
        ([f"{'EUR' if n % 3 else 'USD'} {n / 100}" for n in WHOLE], "mixes units"),
        ([f"{n % 28 + 1}/6/{n % 100:02}" for n in WHOLE], "do not show their century"),
        (TIMES.strftime("%y-%m-01"), "may begin with the year"),
        (TIMES.strftime("%Y-%m-%d %H:%M or so"), "cannot read '202"),
    ],
    ids=range(14),
)
def test_an_unclear_column_is_refused_with_a_sample_and_a_remedy(cells, message):
    with pytest.raises(ValueError, match=f"the column 'c' .*{message}.*Convert it"):
        read(cells)


@pytest.mark.parametrize(
    "cells",
    [
        [f"{n:06}" for n in WHOLE],
        [f"shop {n % 100}" for n in WHOLE],
        [f"{n} {'Oak Ave' if n % 2 else 'Main St'}" for n in WHOLE],
        [f"SKU-{n}" for n in WHOLE],
        [f"{n % 40}{'ABCDEF'[n % 6]}" for n in WHOLE],
        [f"{n % 90} {chr(65 + n % 26)}ill Street" for n in WHOLE],
        [f"{n % 5}.{n % 13}.{n % 7}" for n in WHOLE],
        [f"10.0.{n % 256}.{n % 251}" for n in WHOLE],
        [f"555-{n % 9999:04}" for n in WHOLE],
        [str(10**18 + n) for n in WHOLE],
        ["10-19", "20-29", "30-39"] * 9,
        ["Jan", "May", "Dec"] * 9,
        ["16:9", "4:3"] * 9,
        ["2010-11", "2011-12", "2012-13", "2013-14", "2014-15"] * 9,
        ["1st", "2nd", "3rd"] * 9,
    ],
    ids=lambda cells: cells[0],
)
def test_codes_stay_categories(cells):
    column = read(cells)
    assert column.numbers is None
    assert column.names.tolist() == cells


def test_what_is_typed_as_categorical_stays_so():
    table = pd.DataFrame({"a": ["1.5", "2"], "b": ["03/04/2024", "05/04/2024"]}, dtype="category")
    assert [column.numbers for column in read_afresh(Table(table), slice(None))] == [None] * 2


@pytest.mark.parametrize("name", ["size", "count", "flag", "day"])
@pytest.mark.parametrize("as_text", [True, False])
def test_a_stray_cell_gives_the_model_of_a_missing_one(name, as_text):
    cells, is_stray = X[name].astype(object), X.index == 5
    messy = X.assign(**{name: (cells.map(str, "ignore") if as_text else cells).mask(is_stray, "?")})
    model, clean = regressor().fit(messy, Y), X.assign(**{name: cells.mask(is_stray, None)})
    expected = regressor().fit(clean, Y)
    assert_allclose(model.predict(X), expected.predict(X), atol=1e-3)
    assert_allclose(expected.predict(messy), expected.predict(clean), atol=1e-5)


def test_a_second_file_may_differ_in_case_and_spaces():
    model = regressor().fit(X, Y)
    assert_array_equal(
        model.predict(X.assign(colour=" " + X["colour"].str.upper())), model.predict(X)
    )


@pytest.mark.parametrize("codes", [["2", "3", "4", "5more"], ["02134", "02135", "10001", "N1"]])
def test_a_second_file_may_have_only_digits(codes):
    table = pd.DataFrame({"c": codes * 60})
    model = regressor().fit(table, [0, 3, 1, 2] * 60)
    assert_allclose(model.predict(table[:4]), [0, 3, 1, 2], atol=0.2)
    assert_array_equal(model.predict(table[:3].astype(int)), model.predict(table[:3]))


def test_case_still_tells_common_categories_apart():
    table = pd.DataFrame({"genes": ["AA", "Aa", "aa"] * 80})
    assert_allclose(regressor().fit(table, [0, 1, 2] * 80).predict(table[:3]), [0, 1, 2], atol=0.2)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"colour": 1}, "'colour' holds categories that"), ({"size": "n/a"}, "'size'")],
)
def test_a_large_batch_that_is_mostly_unknown_is_warned_of(change, message):
    model = regressor().fit(X, Y)
    with pytest.warns(UserWarning, match=message) as caught:
        model.predict(X.assign(**change))
    assert caught[0].filename == __file__
    model.predict(X[:10].assign(**change))


def test_a_model_says_how_it_read_each_column():
    table = X[["size", "colour", "day", "constant", "void"]].assign(
        price=["?", *(f"${1000 + n:,}" for n in X.index[1:])], id=[f"id{n}" for n in X.index]
    )
    assert regressor().fit(table, Y).describe_columns().T.to_dict("list") == {
        "size": ["numbers", True, ""],
        "colour": ["categories", True, "4 categories"],
        "day": ["dates", True, "cycles: year, month, week, day"],
        "constant": ["numbers", False, "it is constant"],
        "void": ["numbers", False, "it is empty"],
        "price": ["numbers", True, "from text like $1,234.5; missing: '?'"],
        "id": ["categories", False, "it is an identifier"],
    }
