"""Which levels a model keeps, their order, and the warnings about them."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tabdet
from tabdet.table import levels
from tabdet.table.encoding import learn_encoding
from tabdet.table.schema import Schema
from tabdet.table.table import Rows
from tests import cases

GRADES = ["poor", "fair", "good", "fine", "best"]


def fit(X, y, **settings):
    return tabdet.BoostRegressor(**cases.TREES | {"n_members": 2} | settings).fit(X, y)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("n_rows_each", [1, 3])
def test_a_file_holds_no_rare_value(n_rows_each, tmp_path):
    people = np.repeat(np.arange(400), n_rows_each)
    X = pd.DataFrame({"email": [f"person{at}@example.org" for at in people]})
    X["note"] = [
        f"call {at} about the parcel that went missing on the way to Cork" for at in people
    ]
    X["x"] = np.random.default_rng(0).normal(size=len(X))
    fit(X, X["x"]).save(tmp_path / "model")
    content = (tmp_path / "model").read_bytes()
    assert b"example.org" not in content and b"parcel" not in content
    kept = tabdet.load(tmp_path / "model")._fitted.encoding.schema.levels
    assert len(kept[0]) == (0 if n_rows_each == 1 else 400)


def test_hashed_levels_are_matched_and_keep_their_places():
    names = [f"n{at:02}" for at in range(50)]
    schema, values = Schema.infer({"c": names * 2 + names[:3] * 3})
    assert levels.named(schema.levels[0]) == names[:3] and values[:50, 0].tolist() == [*range(50)]
    np.testing.assert_array_equal(
        schema.encode({"c": ["n40", "n01", "n50"]})[:, 0], [40, 1, np.nan]
    )


@pytest.mark.filterwarnings("ignore")
def test_rows_that_differ_only_in_a_dropped_value_are_no_copies():
    X = {"id": [f"id{at}" for at in range(200)], "x": [0.5, 1.5] * 100}
    encoding, table = learn_encoding(Rows(X, [0.0, 1.0] * 100), "regression")
    assert encoding.schema.levels[0] == () and table.originals is table.keys


@pytest.mark.filterwarnings("ignore")
def test_imputation_names_only_what_it_knows():
    X = pd.DataFrame({"id": [f"id{at // 2}" for at in range(200)], "x": np.arange(200.0)})
    X["grade"] = pd.Categorical.from_codes(np.arange(200) // 40, GRADES, ordered=True)
    X["day"] = pd.date_range("2024-01-01", periods=200).strftime("%Y-%m-%d")
    X.loc[7, ["id", "grade", "day"]] = None
    filled = tabdet.TabNetPretrainer(**cases.NETWORK).fit(X).impute(X).loc[7]
    assert pd.isna(filled["id"]) and filled["grade"] in GRADES
    assert len(filled["day"]) == 10 and "2024-01-01" <= filled["day"] <= "2024-07-18"


def test_ordered_categories_in_every_container():
    codes = np.random.default_rng(0).choice([0, 1, 3, 4], 300)
    series = pd.Series(pd.Categorical.from_codes(codes, GRADES, ordered=True))
    forms = [series, pa.array(series), pl.Series(list(series), dtype=pl.Enum(GRADES))]
    models = [fit({"grade": own}, codes * 1.0, monotonic_cst=[1], n_estimators=20) for own in forms]
    assert len({model.fingerprint_ for model in models}) == 1
    found = models[0].predict({"grade": GRADES})
    assert (np.diff(found) >= 0).all() and np.allclose(found[[0, 1, 3, 4]], [0, 1, 3, 4], atol=0.05)
    unordered = Schema.infer({"grade": series}, categorical_features=["grade"])[0]
    assert unordered.levels == (("best", "fair", "fine", "poor"),) and unordered.n_levels == (4,)


def test_unseen_categories_give_a_warning_unless_they_are_usual(no_warnings):
    X = pd.DataFrame({"town": ["Ayr", "Ely"] * 60, "street": [f"s{at % 50}" for at in range(120)]})
    model = fit(X, np.arange(120.0) % 2)
    model.predict(X.assign(street="new"))
    with pytest.warns(UserWarning, match="2 of 3 rows .* column 'town' .* never saw.*'Rye'"):
        model.predict(X[:3].assign(town=["Rye", "Ely", "Rye"]))
    X.loc[0, "town"] = "Rye"
    assert len(tabdet.cross_validate(model, X, np.arange(120.0) % 2, cv=2).splits) == 2


@pytest.mark.parametrize(
    ("cells", "finding"),
    [
        (["Oslo", "OSLO", "Bergen"], "only in case or spacing .'OSLO', 'Oslo'"),
        (["New York", "New  York "], "only in case or spacing"),
        ([f"2024-01-{day}" for day in range(10, 30)] + ["soon"], "not valid .'soon'"),
        ([f"2024-02-{day}" for day in range(10, 31)], "not valid .'2024-02-30'"),
        ([f"{day}/01/2024" for day in range(10, 30)], "not written as 2024-12-31"),
    ],
)
def test_warnings_at_fit(cells, finding, no_warnings):
    with pytest.warns(UserWarning, match=finding):
        Schema.infer({"c": cells})
    assert Schema.infer({"c": cells}, categorical_features=["c"])[0].kinds == ("category",)


def test_iso_text_is_dates(no_warnings):
    cells = ["1970-01-02", "1970-01-01 00:01", "1970-01-01T01:00:00.25+01:00", "", None]
    schema, values = Schema.infer({"c": [*cells, "1970-01-01T00:00:01.000000005Z"]})
    assert schema.kinds == ("datetime",)
    np.testing.assert_array_equal(values[:, 0], [86400, 60, 0.25, np.nan, np.nan, 1 + 5e-9])
    with pytest.warns(UserWarning, match="column 'c' of X that is not a date .*'02/01/1970'"):
        schema.encode({"c": ["1970-01-02", "02/01/1970"]})


def test_a_long_enum_is_a_plain_category():
    shops = [f"shop {n * 7 % 50}" for n in range(50)]
    schema = Schema.infer(pl.DataFrame({"shop": pl.Series(shops * 9, dtype=pl.Enum(shops))}))[0]
    assert not schema.ordered and schema.levels == (tuple(sorted(shops)),)


def test_a_lone_sentence_among_few_levels_is_hashed():
    sentence = "Rang twice about the overdue rent, and was rather rude"
    schema, values = Schema.infer({"note": [sentence, "ok", "ok", "late"]})
    assert [level for level in schema.levels[0] if level.isascii()] == ["late", "ok"]
    assert schema.encode({"note": [sentence]})[0] == values[0]


@pytest.mark.slow
def test_another_order_is_another_run(tmp_path):
    grades, y = pd.Series(list("abcde") * 40), np.arange(200) % 5
    for is_ordered in (True, False):
        X = pd.DataFrame({"grade": pd.Categorical(grades, ordered=is_ordered)})
        model = tabdet.BoostRegressor(**cases.TREES)
        expected = model.fit(X, y).fingerprint_
        assert model.set_params(checkpoint_dir=tmp_path).fit(X, y).fingerprint_ == expected
