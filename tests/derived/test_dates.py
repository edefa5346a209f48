import numpy as np
import pandas as pd
import pytest
import torch

import tabdet
from tabdet.derived import dates
from tests import cases
from tests.derived.tables import rmse

DAYS = pd.date_range("2021-01-01", periods=900)


def seconds_of(times):
    return np.asarray(times, "datetime64[s]").astype(np.float64)


def parts_of(times, n_cycles=0.9):
    return dates.calendar(0, seconds_of(times), n_cycles, False).parts[:, 0].tolist()


def test_parts_equal_those_of_pandas():
    seconds = np.random.default_rng(0).uniform(-6e10, 2e11, 20_000)
    seconds[:4] = -0.5, 0, 951_782_400, -2_203_891_201  # 29 February 2000, 28 February 1900
    times = pd.DatetimeIndex(np.floor(seconds).astype("datetime64[s]"))
    in_leap_year = pd.to_datetime({"year": 2000, "month": times.month, "day": times.day})
    expected = [
        times.hour + times.minute / 60 + times.second / 3600,
        times.day_of_week,
        times.day - 1,
        times.month - 1,
        in_leap_year.dt.day_of_year - 1,
        (times.day - 1) // 7,
    ]
    found = dates.calendar_parts(torch.from_numpy(seconds))
    np.testing.assert_allclose(np.stack(found), np.stack(expected), atol=1e-12)


def test_cycles_are_sines_and_cosines_and_a_gap_stays_one():
    hours = np.append(np.arange(0, 24, 0.25), np.nan)
    calendar = dates.Calendar(0, [(dates.HOUR, dates.COSINE), (dates.HOUR, dates.SINE)])
    found, angles = calendar(torch.from_numpy(hours[:, None] * 3600)), hours * np.pi / 12
    np.testing.assert_allclose(found, np.stack([np.cos(angles), np.sin(angles)], 1), atol=1e-12)


def test_only_parts_that_vary_and_recur_are_taken():
    assert parts_of(pd.date_range("2024-01-01", periods=48, freq="h")) == [dates.HOUR]
    assert parts_of(DAYS[:14]) == [dates.WEEKDAY]
    assert dates.WEEKDAY not in parts_of(DAYS[::7]) and dates.MONTH in parts_of(DAYS[:400])
    assert dates.MONTH not in parts_of(DAYS[:400], n_cycles=1.9)
    assert parts_of(pd.DatetimeIndex([DAYS[0]] * 3)) == []


@pytest.mark.parametrize("family", cases.FAMILIES)
@pytest.mark.slow
def test_weekends_and_waiting_times_are_learnt(family):
    wait = np.random.default_rng(0).integers(10, size=len(DAYS))
    X = pd.DataFrame({"ordered": DAYS, "sent": DAYS + pd.to_timedelta(wait, "D")})
    y = 4.0 * (DAYS.day_of_week >= 5) + wait
    model = cases.quick(family).fit(X[::2], y[::2])
    assert rmse(model, X[1::2], y[1::2]) < 0.25 * y.std()
    assert model.settings_["date_features"] == ["ordered", "sent"]
    assert model.explain(X[:3]).shape == (3, 2) and model.feature_importances_.shape == (2,)


def test_a_forecast_sees_the_weekend_unless_that_is_turned_off():
    X, y = pd.DataFrame({"day": DAYS}), 4.0 * (DAYS.day_of_week >= 5)
    for setting, is_learnt in (("auto", True), (None, False)):
        model = cases.quick("Boost", time_column="day", date_features=setting, n_estimators=50)
        assert (rmse(model.fit(X[:800], y[:800]), X[800:], y[800:]) < 0.1) == is_learnt


def test_every_form_of_an_instant_gives_one_model():
    times = pd.date_range("2024-03-01", periods=200, freq="437min", tz="UTC")
    tokyo, y = times.tz_convert("Asia/Tokyo"), np.asarray(times.hour, float)
    forms = [times, tokyo, times.tz_localize(None), [each.isoformat() for each in tokyo]]
    model = tabdet.BoostRegressor(**cases.TREES, n_members=1, time_column="at")
    assert len({model.fit(pd.DataFrame({"at": own}), y).fingerprint_ for own in forms}) == 1
    assert len({model.predict({"at": list(own)}).tobytes() for own in forms}) == 1


def test_a_constrained_date_gets_no_parts():
    X, y = pd.DataFrame({"day": DAYS}), np.arange(900) / 100 - 4.0 * (DAYS.day_of_week >= 5)
    model = tabdet.BoostRegressor(**cases.TREES, monotonic_cst=[1]).fit(X, y)
    assert (np.diff(model.predict(X)) >= 0).all() and model.settings_["date_features"] == []
    with pytest.raises(ValueError, match="monotonic_cst could not hold"):
        model.set_params(date_features=["day"]).fit(X, y)


@pytest.mark.parametrize("name", ["boost-regressor", "tabnet-regressor", "soft-regressor"])
def test_a_module_takes_one_number_for_a_date_also_once_reloaded(name):
    model, X = cases.fit(name), cases.table()[0]
    twin = type(model.module_)(**model.module_.structure)
    twin.load_state_dict(model.module_.state_dict())
    rows = model._encode(X)
    assert rows.shape == X.shape and twin.derived.steps
    assert np.array_equal(twin(rows)[:, 0].detach(), model.predict(X))
    with pytest.raises(ValueError, match=r"X must be \(rows, 5\)"):
        twin(rows[:, :4])


def test_a_later_word_among_dates_that_came_as_text_is_missing(tmp_path):
    days = np.arange("2024-01-01", "2024-07-01", dtype="datetime64[D]")
    y, model = np.arange(len(days)), tabdet.BoostRegressor(**cases.TREES)
    model.fit({"day": days.astype(str)}, y).save(tmp_path / "m.tabdet")
    with pytest.warns(UserWarning, match="1 of 2 rows .* 'unknown'"):
        found = tabdet.load(tmp_path / "m.tabdet").predict({"day": ["2024-05-02", "unknown"]})
    assert np.array_equal(found, model.predict({"day": ["2024-05-02", None]}))
    with pytest.raises(ValueError, match="Found text"):
        model.fit({"day": days}, y).predict({"day": ["2024-05-02", "unknown"]})


@pytest.mark.parametrize("swing", [0, 3])
def test_a_forecast_has_seasons_only_where_they_pay(swing):
    rng, day = np.random.default_rng(0), np.arange(1400)
    X = pd.DataFrame({"day": pd.to_datetime(day, unit="D")})
    y = swing * np.sin(day * 2 * np.pi / 365.25) + 2 * (day % 7 == 0) + rng.normal(size=1400) * 0.5
    model = cases.quick("Boost", time_column="day").fit(X[:1200], y[:1200])
    parts = model.module_.derived.steps[0].parts[:, 0].tolist()
    assert dates.WEEKDAY in parts and (dates.MONTH in parts) == bool(swing)
    assert rmse(model, X[1200:], y[1200:]) < 0.7
