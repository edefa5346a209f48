"""shap's own plots take what `to_shap` gives, and show the rows' own values."""

import pickle
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib import pyplot

import tabdet
from tests import cases
from tests.readable import shop

pytestmark = pytest.mark.slow  # Importing shap takes seconds.


def labels_of(plot, explanation, axis="y", **options):
    import shap

    pyplot.close("all")
    getattr(shap.plots, plot)(explanation, show=False, **options)
    pyplot.gcf().draw_without_rendering()
    labels = [each.get_text() for each in getattr(pyplot.gcf().axes[0], f"get_{axis}ticklabels")()]
    pyplot.close("all")
    return labels


@pytest.mark.parametrize(
    ("name", "outputs"),
    [
        ("format1-boost-binary", "mid"),
        ("format2-boost-forecast", "target"),
        ("format2-soft-features", ["low", "mid", "top"]),
        ("format2-blend-multiclass", ["low", "mid", "top"]),
    ],
)
def test_values_add_up_to_the_raw_scores(name, outputs):
    model, X = shop.saved(name), cases.table()[0][:5]
    found = model.to_shap(X[X.columns[::-1]].assign(extra="x"))
    assert np.array_equal(found.values, model.explain(X))
    assert found.feature_names == list(X.columns) and found.output_names == outputs
    assert np.array_equal(found.data[:, 1], X["ratio"])
    raw = found.base_values + found.values.sum(1)
    if name.endswith("forecast"):
        np.testing.assert_allclose(np.exp(raw), model.predict(X))
    else:
        odds = np.exp(np.c_[np.zeros(5), raw] if raw.ndim == 1 else raw)
        np.testing.assert_allclose(odds / odds.sum(1, keepdims=True), model.predict_proba(X))


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")
def test_plots_show_own_values():
    X = shop.table(40)[0]
    X.loc[0, ["town", "grade", "shop", "member"]] = "$5_$", "good", "new", True
    X.loc[0, ["sent", "wait"]] = pd.Timestamp("2022-03-10"), pd.Timedelta(minutes=90)
    both = shop.model("boost").to_shap(X)
    assert both.output_names == ["target 0", "target 1"] and both.base_values.shape == (40, 2)
    found = pickle.loads(pickle.dumps(both))[:, :, "target 1"]
    shown = {r"\$5_\$ = town", "good = grade", "new = shop", "True = member", "1:30:00 = wait"}
    assert shown | {"2022-03-10 = sent"} <= set(labels_of("waterfall", found[0]))
    assert "good = grade" in labels_of("bar", found[0])
    assert set(labels_of("beeswarm", found)) == set(X.columns)
    grades = labels_of("scatter", found[:, "grade"], "x", color=found[:, "town"])
    assert set(grades) == {*shop.GRADES, "missing"}
    years = labels_of("scatter", found[:, "sent"], "x")
    assert len(years) < 15 and all(2020 < float(each) < 2026 for each in years)


def test_text_and_other_containers():
    model = shop.saved("format2-boost-text")
    X = cases.rows_for(model)[:6]
    found = model.to_shap(X)
    assert list(found.display_data[:, 6]) == list(X["name"])
    assert X["remark"][1].startswith(found.display_data[1, 5].rstrip("…"))
    assert pd.Timestamp(str(found.display_data[0, 7]), tz="UTC") == pd.Timestamp(X["sent"][0])
    for other in (pl.from_pandas(X), X.to_numpy()):
        assert np.array_equal(model.to_shap(other).data, found.data, equal_nan=True)


def test_an_array():
    X = cases.pseudo_random(60, 2)
    found = tabdet.BoostRegressor(**cases.TREES).fit(X, X[:, :1]).to_shap(X)
    assert np.array_equal(found.data, X) and found.shape == (60, 2, 1)
    assert labels_of("bar", found[:, :, 0])[:2] == ["column 0", "column 1"]


def test_attention_is_not_offered_as_shap():
    kinds = [getattr(tabdet, name) for name in tabdet.__all__ if name.startswith("TabNet")]
    assert kinds and not any(hasattr(kind, "to_shap") for kind in kinds)


def test_without_shap(monkeypatch):
    monkeypatch.setitem(sys.modules, "shap", None)
    with pytest.raises(ImportError, match="pip install shap"):
        shop.saved("format2-boost-binary").to_shap(cases.table()[0])
