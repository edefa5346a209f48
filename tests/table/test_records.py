"""Lists of dicts, dicts of lists, a dict as one row, and Arrow's run-end encoding."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import tabdet
from tabdet.table.columns import take_rows
from tabdet.table.rows import read_weights
from tabdet.table.schema import Schema
from tabdet.training.data import TableDataModule
from tests import cases

X, Y, _ = cases.table(120)
WITHOUT_GAPS = [{k: v for k, v in row.items() if not pd.isna(v)} for row in X.to_dict("records")]
FORMS = {
    "records": X.to_dict("records"),
    "records without their gaps": WITHOUT_GAPS,
    "lists": X.to_dict("list"),
    "series": dict(X.set_axis(range(120, 0, -1)).items()),
    "runs": pa.table({name: pc.run_end_encode(pa.array(own)) for name, own in X.items()}),
}


@pytest.mark.parametrize("form", FORMS)
def test_they_read_like_a_frame(form):
    (schema, values), rows = Schema.infer(X), np.array([77, 3, 50])
    assert Schema.infer(FORMS[form])[0] == schema
    np.testing.assert_array_equal(schema.encode(FORMS[form]), values)
    np.testing.assert_array_equal(schema.encode(take_rows(FORMS[form], rows)), values[rows])
    share = TableDataModule(FORMS[form], Y).share(1, 2).rows.X
    np.testing.assert_array_equal(schema.encode(share), values[60:])


def test_the_order_of_columns_does_not_follow_the_order_of_rows():
    rows = [{"b": 1}, {"a": 2}, {"c": 3, "a": 4}]
    assert Schema.infer(rows)[0].names == Schema.infer(rows[::-1])[0].names == ("a", "b", "c")


@pytest.mark.parametrize("kind", ["Regressor", "Classifier"])
def test_a_dict_is_a_row(kind):
    table, y = X.assign(shift=Y / 9), Y if kind == "Regressor" else np.median(Y) < Y
    settings = {"n_estimators": 20, "validation_fraction": 0.3, "offset_column": "shift"}
    model = cases.quick("Boost", kind, **settings).fit(table, y)
    own = (
        ["predict_interval", "sample"] if kind == "Regressor" else ["predict_proba", "predict_set"]
    )
    for at, row in enumerate(table.head(4).to_dict("records")):
        given = {"note": None} | dict(reversed(row.items()))
        for method in (getattr(model, name) for name in ["predict", "explain", *own]):
            np.testing.assert_array_equal(method(given), method(table)[at : at + 1], strict=True)
    given["Town"] = given.pop("town")
    with pytest.raises(ValueError, match="missing columns that were present at fit: 'town'"):
        model.predict(given)


def test_only_x_can_be_a_row():
    assert take_rows({"a": "xy", "b": None}, np.array([0, 0])) == {"a": ["xy"] * 2, "b": [None] * 2}
    with pytest.raises(ValueError, match="sample_weight is a dict, so each entry must be a list"):
        read_weights({0: 1.0, 1: 2.0}, 2)


def test_records_are_imputed_as_an_array():
    pretrainer = tabdet.TabNetPretrainer(**cases.NETWORK).fit(X)
    filled = pretrainer.impute(WITHOUT_GAPS)
    assert filled[:, [0, 2]].tolist() == pretrainer.impute(X).to_numpy()[:, [0, 2]].tolist()
    assert pretrainer.impute(FORMS["records"][0]).shape == (1, X.shape[1])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"a": [1.5], "b": 2}, "mixes the two: 'a' is a list and 'b' is a int"),
        ({"a": "xy", "b": ["z", "w"]}, "mixes the two: 'b' is a list and 'a' is a str"),
        ({"a": 1, "b": {2}}, "'b' is a set"),
        ({1: 1, "1": 2}, "duplicate column names"),
        ({"a": {0: 1.5}}, "'a' is a dict"),
        ({"a": [1, 2], "b": [3]}, "'a' has 2, 'b' has 1"),
        ({1: [1], "1": [2]}, "duplicate column names"),
        ({}, "0 sample"),
    ],
)
def test_dicts_that_are_no_table(table, message):
    with pytest.raises(ValueError, match=message):
        Schema.infer(table)
