"""The frame alone, walked on raw rows in plain Python, gives the model's raw scores."""

import re
import sys

import numpy as np
import pandas as pd
import pytest
import torch

import tabdet
from tabdet.table.digests import Digest
from tests import cases
from tests.readable import shop

CALENDAR = {
    "hour": lambda t: t.hour + t.minute / 60 + t.second / 3600,
    "weekday": lambda t: t.day_name(),
    "day of month": lambda t: t.day,
    "month": lambda t: t.month,
    "day of year": lambda t: pd.Timestamp(2000, t.month, t.day).day_of_year,
    "week of month": lambda t: (t.day + 6) // 7,
}


def term(text, row):
    if not text.startswith(("seconds(", "position(")):
        return float(row[text])
    function, name = text[:-1].split("(")
    if function == "position":
        return shop.GRADES.index(row[name])
    return row[name].value / 1e9


def value_of(node, row):
    """From the feature's name. None if it is missing."""
    if node.feature in row:
        return None if pd.isna(row[node.feature]) else row[node.feature]
    if any(pd.isna(row[name]) for name in node.columns):
        return None
    if node.kind == "statistic":
        return row[node.columns[0]]
    if node.kind == "calendar":
        part, name = node.feature.rsplit(" of ", 1)
        return CALENDAR[part](row[name])
    first, sign, second = re.fullmatch(r"(\S+) ([-+*/]) (?:\S+ \* )?(\S+)", node.feature).groups()
    if node.kind == "difference" or isinstance(node.threshold, pd.Timedelta):
        return row[first] - row[second]
    a, b = term(first, row), term(second, row)
    return a * b if sign == "*" else a / b if sign == "/" else a + node.factor * b


def share_to_the_right(node, value):
    width = getattr(node, "width", 0)
    if node.left_levels is not None:
        known = node.left_levels + node.right_levels
        if value is not None and value not in known:
            value = f"<rare {Digest.of([value])[0].hash:x}>"
        if not width:
            return value in node.right_levels if value in known else node.missing == "right"
        value = node.level_values[value if value in known else None]
    if pd.isna(value):
        return node.missing == "right"
    if node.threshold is None:
        return node.missing == "left"
    if not width:
        return value > node.threshold
    t = min(max((value - node.threshold) / width + 0.5, 0), 1)
    return 3 * t**2 - 2 * t**3


def walk(frame, X):
    def descend(nodes, at, row):
        node = nodes[at]
        if node.feature is None:
            return node.value
        right = share_to_the_right(node, value_of(node, row))
        sides = (node.left, 1 - right), (node.right, right)
        return sum(share * descend(nodes, child, row) for child, share in sides if share)

    scores, trees = np.tile(frame.groupby("output")["base"].first(), (len(X), 1)), {}
    for node in frame.itertuples():
        trees.setdefault(node.tree, {})[node.node] = node
    for own, row in zip(scores, X.to_dict("records"), strict=True):
        for nodes in trees.values():
            own[nodes[0].output] += descend(nodes, 0, row)
    return scores


def raw_scores(model, X):
    with torch.no_grad():
        return model.module_(model._encode(X)).numpy()


@pytest.mark.parametrize(
    "name",
    [
        *(f"format1-boost-{each}" for each in ("binary", "features", "multiclass", "quantile")),
        *(f"format1-boost-{each}" for each in ("regressor", "trials", "tweedie")),
        *("format1-soft-features", "format1-soft-regressor"),
        *("format2-boost-features", "format2-boost-forecast", "format2-soft-features"),
    ],
)
def test_saved_models(name):
    model, X = shop.saved(name), cases.table()[0][:40]
    X.loc[:2, "town"], X.loc[2:4, "day"] = "Oban", pd.NaT
    with pytest.warns(UserWarning, match="Oban"):
        expected = raw_scores(model, X)
    np.testing.assert_allclose(walk(model.trees_to_frame(), X), expected, atol=1e-9)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", ["boost", "soft"])
def test_every_kind_of_column(kind):
    model, X = shop.model(kind), pd.concat([shop.table()[0][:50], shop.table(50, seed=1)[0]])
    frame = model.trees_to_frame()
    kinds = {"number", "category", "statistic", "ordered", "datetime", "duration", "calendar"}
    assert kinds | {"difference"} < set(frame["kind"].dropna())
    assert any("<rare" in "".join(each) for each in frame["left_levels"].dropna())
    expected = model.predict(X, offset=0).reshape(len(X), -1)
    np.testing.assert_allclose(walk(frame, X), expected, rtol=1e-9)
    thresholds = frame.dropna(subset="threshold").groupby("kind")["threshold"].agg(list)
    assert set(map(type, thresholds["datetime"])) == {pd.Timestamp}
    assert set(map(type, thresholds["difference"] + thresholds["duration"])) == {pd.Timedelta}
    assert kind == "soft" or set(thresholds["ordered"]) <= set(shop.GRADES)


def test_sums_products_and_ratios_of_an_array_with_an_offset():
    X = (cases.pseudo_random(400, 4) + 1.5) * [1, 1, 100, 2]
    y = X[:, 1] * X[:, 2] / 100 + X[:, 1] / X[:, 3] + abs(X[:, 3] - X[:, 2] / 50)
    settings = cases.TREES | {"n_pairs": 12, "n_members": 1, "max_leaf_nodes": 20}
    model = tabdet.BoostRegressor(**settings, offset_column=0).fit(X, y)
    frame = model.trees_to_frame().replace({"feature": {"column ": "c"}}, regex=True)
    frame["columns"] = [own and [f"c{name[-1]}" for name in own] for own in frame["columns"]]
    assert {"sum", "product", "ratio"} <= set(frame["kind"])
    rows = pd.DataFrame(X[:60], columns=["c0", "c1", "c2", "c3"])
    np.testing.assert_allclose(walk(frame, rows)[:, 0] + X[:60, 0], model.predict(X[:60]))


def test_text_and_crosses_are_named_after_their_columns():
    model = shop.saved("format2-boost-text")
    splits = model.trees_to_frame().dropna(subset="feature")
    assert {"text", "cross"} <= set(splits["kind"])
    shares = dict.fromkeys(model.feature_names_in_, 0.0)
    for node in splits.itertuples():
        for name in node.columns:
            assert name in node.feature
            shares[name] += node.gain / len(node.columns) / splits["gain"].sum()
    np.testing.assert_allclose(list(shares.values()), model.feature_importances_, atol=1e-6)


def test_numbering_depths_and_counts():
    model = shop.saved("format1-boost-multiclass")
    frame = model.trees_to_frame()
    roots = frame[frame["node"] == 0]
    assert list(roots["tree"]) == list(range(len(roots))) and not roots["depth"].any()
    assert not roots.duplicated(["member", "round", "output"]).any() and "width" not in frame
    assert list(roots.groupby("member")["round"].max() + 1) == list(model.n_iter_)
    nodes, splits = frame.set_index(["tree", "node"]), frame[frame["value"].isna()]
    left, right = (
        nodes.loc[list(zip(splits["tree"], splits[side], strict=True))]
        for side in ("left", "right")
    )
    assert list(left["count"].to_numpy() + right["count"].to_numpy()) == list(splits["count"])
    assert list(left["depth"]) == list(right["depth"]) == list(splits["depth"] + 1)


def test_a_model_without_splits():
    X = np.zeros((40, 1))
    model = tabdet.BoostRegressor(**cases.TREES).fit(X, np.arange(40.0))
    np.testing.assert_allclose(
        walk(model.trees_to_frame(), pd.DataFrame(X))[:, 0], model.predict(X)
    )


def test_mistakes_are_named(monkeypatch):
    with pytest.raises(ValueError, match="not fitted"):
        tabdet.BoostRegressor().trees_to_frame()
    model = shop.saved("format2-boost-binary")
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ImportError, match="pip install pandas"):
        model.trees_to_frame()
