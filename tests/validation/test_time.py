"""`time_column`, and what a model without one says of forecasts."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import tabdet
from tests import cases

every_family = pytest.mark.parametrize("family", cases.FAMILIES)
RNG = np.random.default_rng(0)
DAY = np.arange(2400) // 2
X = pd.DataFrame({"day": pd.Timestamp("2020-01-01") + pd.to_timedelta(DAY, "D")})
X = X.assign(price=RNG.normal(size=2400), is_new=(DAY >= 900) & (RNG.random(2400) < 0.5))
NOISE = np.where(DAY < 800, 0.2, 1.0)
Y = X.price.to_numpy() + NOISE * RNG.normal(size=2400)
PAST, FUTURE = slice(2000), slice(2000, None)


@every_family
@pytest.mark.slow
def test_the_latest_rows_give_the_scores_and_the_spread(family):
    model = cases.quick(family, time_column="day", validation_fraction=0.2).fit(X[PAST], Y[PAST])
    assert model.validation_scores_["rmse"] == pytest.approx(1.0, abs=0.1)
    assert 0.85 < cases.coverage(model, X[FUTURE], Y[FUTURE]) < 0.95
    assert len(model.n_iter_) == model.settings_["n_members"] == 2


@every_family
@pytest.mark.slow
def test_the_model_trains_on_the_latest_rows_too(family):
    y = Y + 3 * X.is_new  # No row before the validation rows is new.
    model = cases.quick(family, time_column="day", validation_fraction=0.2).fit(X[PAST], y[PAST])
    with_it, without = (model.predict(X[FUTURE].assign(is_new=each)) for each in (True, False))
    assert np.mean(with_it - without) > 1.5


@every_family
@pytest.mark.parametrize("slope", [0, 1])
@pytest.mark.slow
def test_a_change_of_level_within_the_validation_rows_is_learnt(slope, family):
    y = slope * X.price + 10 * (DAY >= 810) + np.random.default_rng(1).normal(size=2400)
    model = cases.quick(family, time_column="day", validation_fraction=0.2)
    model.fit(X[PAST].drop(columns="is_new"), y[PAST])
    later = X[FUTURE].drop(columns="is_new")
    predictions, (low, high) = model.predict(later), model.predict_interval(later).T
    assert np.mean(predictions) == pytest.approx(10, abs=3 if family == "TabNet" else 0.5)
    assert ((low < predictions) & (predictions < high)).all()
    assert family != "Boost" or cases.coverage(model, later, y[FUTURE]) > 0.8


def test_a_high_rate_is_not_doubled():
    y = 5 * np.sin(3 * X.price) + 0.1 * np.random.default_rng(1).normal(size=2400)
    model = cases.quick("Boost", time_column="day", learning_rate=1.0).fit(X[PAST], y[PAST])
    assert np.std(model.predict(X[FUTURE]) - y[FUTURE]) < 1.3 * model.validation_scores_["rmse"]


def test_the_score_is_that_of_a_model_of_the_earlier_rows():
    model = cases.quick("Boost", time_column="day", validation_fraction=0.25, n_members=1)
    steps = np.where(DAY[PAST] < 750, 0.0, 5.0) + X.price[PAST]
    assert model.fit(X[PAST], steps).validation_scores_["rmse"] == pytest.approx(5, abs=0.1)


@every_family
@pytest.mark.slow
def test_order_and_form_of_the_times_do_not_matter(family):
    model, order = cases.quick(family, time_column="day"), RNG.permutation(400)
    expected = model.fit(X[:400], Y[:400]).fingerprint_
    model.set_params(time_column=0).fit(X.iloc[order].to_numpy(object), Y[order])
    assert model.fingerprint_ == expected


@pytest.mark.parametrize(
    ("table", "settings", "message"),
    [
        (X, {"time_column": "date"}, "time_column.*date"),
        (X.assign(day="Monday"), {}, "time_column.*dates or numbers"),
        (X.assign(day=X.day.mask(DAY == 3)), {}, "time_column.*missing"),
        (X.assign(day=1.0), {}, "time_column has a single value"),
        (X, {"inner_cv": KFold(2)}, "inner_cv cannot go with"),
    ],
)
def test_times_that_order_nothing_are_refused(table, settings, message):
    with pytest.raises(ValueError, match=message):
        cases.quick("Boost", **{"time_column": "day"} | settings).fit(table, Y)


@every_family
@pytest.mark.slow
def test_a_warm_start_validates_only_on_later_rows(family):
    model = cases.quick(family, time_column="day", warm_start=True).fit(X[:1900], Y[:1900])
    more = {"n_estimators": 300} if family == "Boost" else {}
    for n_rows in (1900, 1910):
        with pytest.raises(ValueError, match=f"later than all.*there are {n_rows - 1900}"):
            model.set_params(**more).fit(X[:n_rows], Y[:n_rows])
    y = Y + 4 * (np.arange(2400) >= 1900)
    assert model.fit(X[PAST], y[PAST]).validation_scores_["rmse"] > 3.5


@pytest.mark.parametrize("is_moved", [False, True])
def test_cross_validate_tests_only_on_later_rows(is_moved):
    order, model = RNG.permutation(600), cases.quick("Boost", time_column="day", n_estimators=2)
    if is_moved:
        reverse = FunctionTransformer(lambda table: table.iloc[:, ::-1])
        model = make_pipeline(reverse, model.set_params(time_column=2))
    result = tabdet.cross_validate(model, X.iloc[order], Y[order], cv=3)
    assert [len(train) for train, _ in result.splits] == [150, 300, 450]
    assert all(DAY[order][train].max() < DAY[order][test].min() for train, test in result.splits)


@every_family
@pytest.mark.slow
def test_a_model_validated_at_random_warns_of_forecasts_once(family, no_warnings, tmp_path):
    model = cases.quick(family).fit(X[:600], Y[:600])
    model.predict(X[FUTURE]), model.predict_interval(X[300:605])
    model.save(tmp_path / "model")
    for each in (model, tabdet.load(tmp_path / "model")):
        with pytest.warns(UserWarning, match="'day' are well beyond.*time_column"):
            each.predict_interval(X[FUTURE])
        each.predict_interval(X[FUTURE])


def test_a_model_validated_on_later_rows_does_not(no_warnings):
    model, later = cases.quick("Boost"), (X[600:800], Y[600:800])
    assert model.fit(X[:600], Y[:600], eval_set=later).predict_interval(X[FUTURE]).shape == (400, 2)
    model.set_params(time_column="day").fit(X[:600], Y[:600]).predict_interval(X[FUTURE])
