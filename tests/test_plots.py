"""What is drawn is what the model says."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import tabdet
from tabdet import plots
from tests import cases
from tests.readable import shop

X, SIGNAL, _ = cases.table()


@pytest.fixture(autouse=True)
def figures_render_and_close():
    yield
    for number in pyplot.get_fignums():
        pyplot.figure(number).canvas.draw()
    pyplot.close("all")


@pytest.mark.parametrize("name", ["boost-trials", "tabnet-multitask"])
def test_learning_curves(name):
    model = cases.fit(name, metrics=["log_loss"])
    for score in ("loss", "log_loss"):
        drawn = {line.get_label(): line for line in plots.learning_curves(model, score).lines}
        assert list(drawn) == ["train", "valid"]
        assert drawn["valid"].get_ydata().tolist() == model.history_[f"valid_{score}"]
    with pytest.raises(ValueError, match="no score 'rmse'"):
        plots.learning_curves(model, "rmse")


def test_importances_are_sorted_and_named():
    frame = X.rename(columns={"size": "$\\size$"})
    model = tabdet.BoostRegressor(**cases.TREES).fit(frame, SIGNAL)
    given = pyplot.subplots()[1]
    ax = plots.importances(model, top=3, ax=given)
    order = np.argsort(-model.feature_importances_)[:3]
    assert ax is given and [bar.get_width() for bar in ax.patches] == list(
        model.feature_importances_[order]
    )
    labels = [label.get_text().replace("\\$", "$") for label in ax.get_yticklabels()]
    assert labels == list(frame.columns[order])


def test_masks():
    model = cases.fit("tabnet-regressor")
    first, second, overall = (ax.images[0].get_array().T for ax in plots.masks(model, X[:30]))
    assert np.array_equal(np.stack([first, second], 1), model.masks(X[:30]))
    assert np.array_equal(overall, model.explain(X[:30]))
    with pytest.raises(ValueError, match="no masks"):
        plots.masks(cases.fit("boost-binary"), X)


def test_intervals_mark_the_rows_outside():
    model = tabdet.BoostRegressor(**cases.TREES).fit(X, np.column_stack([SIGNAL, -SIGNAL]))
    ax = plots.intervals(
        model, X, np.column_stack([SIGNAL, -SIGNAL]), 0.5, along=X["ratio"], target=1
    )
    assert len(plots.intervals(model, X).collections) == 1
    low, high = model.predict_interval(X, 0.5)[:, 1].T
    outside = (low > -SIGNAL) | (high < -SIGNAL)
    assert np.array_equal(ax.collections[-1].get_offsets(), np.c_[X["ratio"], -SIGNAL][outside])
    assert np.array_equal(np.sort(ax.lines[0].get_ydata()), np.sort(model.predict(X)[:, 1]))


def test_calibration_of_a_regressor():
    model = cases.fit("boost-regressor")
    asked, found = plots.calibration(model, X, SIGNAL).containers[0].lines[0].get_data()
    for coverage, share in zip(asked, found, strict=True):
        low, high = model.predict_interval(X, coverage).T
        assert share == np.mean((low <= SIGNAL) & (high >= SIGNAL))


@pytest.mark.parametrize("name", ["boost-binary", "boost-multiclass"])
def test_labels_drawn_from_the_model_lie_on_the_diagonal(name):
    model, rows = cases.fit(name), cases.table(20_000)[0]
    chances = np.random.default_rng(0).random((len(rows), 1))
    y = model.classes_[(model.predict_proba(rows).cumsum(1) < chances).sum(1)]
    line, _, (bars,) = plots.calibration(model, rows, y).containers[0].lines
    claimed, observed = line.get_data()
    errors = np.array([high - low for (_, low), (_, high) in bars.get_segments()]) / 4
    assert (
        len(claimed) > 3 and (abs(claimed - observed) < 3.5 * errors).all() and errors.max() < 0.05
    )


@pytest.mark.parametrize(
    ("step", "form", "inches"),
    [("5D", "dates", None), ("7h", "text", 3), ("20min", "zoned", 4), ("40D", "objects", 2.5)],
)
def test_date_labels_do_not_overlap(step, form, inches):
    days = pd.Series(pd.date_range("2023-11-20", periods=50, freq=step))
    forms = {"dates": days, "text": days.astype(str), "objects": days.dt.date}
    along = forms.get(form, days.dt.tz_localize("Asia/Tokyo"))
    ax = inches and pyplot.subplots(figsize=(inches, 3))[1]
    ax = plots.intervals(shop.saved("format2-boost-regressor"), X[:50], along=along, ax=ax)
    ax.figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in ax.get_xticklabels()]
    assert len(boxes) > 1 and not any(a.overlaps(b) for a, b in pairwise(boxes))


def test_survival_curves():
    model = cases.fit("boost-survival")
    lines = plots.survival_curves(model, X[:3]).lines
    times = lines[0].get_xdata()
    assert np.array_equal(
        [each.get_ydata() for each in lines], model.predict_survival(X[:3], times)
    )
    by_flag = {each.get_label(): each for each in plots.survival_curves(model, X, X["flag"]).lines}
    expected = model.predict_survival(X[X["flag"]], times).mean(0)
    assert list(by_flag) == ["False", "True"] and np.allclose(by_flag["True"].get_ydata(), expected)
    assert plots.survival_curves(model, X[:40]).get_legend() is None
    with pytest.raises(ValueError, match="belong to BoostSurvival"):
        plots.survival_curves(cases.fit("boost-binary"), X)
    with pytest.raises(ValueError, match="regressors and classifiers"):
        plots.calibration(model, X, SIGNAL)
