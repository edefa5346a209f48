import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.model_selection import TimeSeriesSplit

import tabdet
from tests import cases


def patients(seed=0, n_rows=1500):
    """The hazard is exp(risk)."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, 3))
    risk = X[:, 0] + (X[:, 1] > 0)
    # The last bit of NumPy's exp differs between processors, and would draw other folds.
    time, end = random.exponential(np.exp(-risk)).round(7), random.uniform(0, 3, n_rows)
    return X, np.column_stack([np.minimum(time, end), time <= end]), risk


X, Y, _ = patients()
NEW_X, NEW_Y, RISK = patients(1)
TIME, EVENT = Y[:, 0], Y[:, 1] > 0
AT_ONE_HALF = np.exp(-np.exp(RISK) * 0.5).mean()  # the true mean curve


def survival(**settings):
    return cases.quick("Boost", "Survival", **{"n_estimators": 60} | settings)


@pytest.fixture(scope="module")
def model():
    return survival().fit(X, Y)


def test_risks_and_curves_are_near_the_truth(model, no_warnings):
    assert np.corrcoef(model.predict(NEW_X), RISK)[0, 1] > 0.95
    assert 0.72 < model.score(NEW_X, NEW_Y) < 0.8
    assert abs(model.validation_scores_["concordance"] - model.score(NEW_X, NEW_Y)) < 0.03
    times = np.array([0.1, 0.5, 1, 2])
    misses = model.predict_survival(NEW_X, times) - np.exp(-np.outer(np.exp(RISK), times))
    assert abs(misses).mean() < 0.05 and abs(misses.mean(0)).max() < 0.025
    np.testing.assert_allclose(model.explain(X).sum(1) + model.expected_value_, model.predict(X))


def test_curves_never_rise_and_quantiles_invert_them(model):
    times, levels = np.append(0, np.sort(TIME)), np.array([0.01, 0.3, 0.5, 0.9])
    curves, quantiles = (
        model.predict_survival(X[:99], times),
        model.predict_quantiles(X[:99], levels),
    )
    assert (curves[:, 0] == 1).all() and (np.diff(curves) <= 0).all() and curves.min() >= 0
    assert np.array_equal(model.predict_survival(X[:99], times[::-1]), curves[:, ::-1])
    n_above = (curves[..., None] > 1 - levels).sum(1)
    assert (
        np.array_equal(quantiles, np.append(times, np.inf)[n_above]) and np.isinf(quantiles).any()
    )


def test_times_beyond_training_are_reported(model):
    with pytest.warns(UserWarning, match="No training row lasted beyond 2.9") as caught:
        model.predict_survival(X, [1, 50])
    assert caught[0].filename == __file__
    for times in ([-1], [np.nan], [[1]], ["1"], [np.timedelta64(1, "D")]):
        with pytest.raises(ValueError, match="times must be a list of numbers"):
            model.predict_survival(X, times)


def test_every_form_of_y_gives_one_model():
    forms = [
        Y,
        Y.tolist(),
        list(zip(TIME, EVENT, strict=True)),
        np.rec.fromarrays([EVENT, TIME], names="status,days"),
        np.array(list(zip(TIME, EVENT, strict=True)), [("t", float), ("e", int)]),
        pd.DataFrame({"t": TIME, "e": EVENT}),
        pd.DataFrame({"e": EVENT, "t": TIME}),
        pl.DataFrame({"e": EVENT, "t": TIME}),
    ]
    assert len({survival(n_estimators=2).fit(X, y).fingerprint_ for y in forms}) == 1


def test_a_members_trees_know_nothing_of_its_validation_rows():
    def first_trees(y):
        settings = {"n_members": 1, "patience": None, "n_estimators": 3, "subsample": 1.0}
        return survival(**settings).fit(X, y, groups=np.arange(len(X)) % 2).predict(X)

    changed = [np.where(np.arange(len(X))[:, None] % 2 == side, NEW_Y, Y) for side in (0, 1)]
    assert sum(np.allclose(first_trees(y), first_trees(Y), atol=1e-6) for y in changed) == 1


def test_few_events_and_few_times_train_sensibly():
    rare = np.column_stack([TIME.clip(max=0.01), EVENT & (TIME < 0.01)])
    coarse = np.column_stack([TIME.round(), EVENT])
    for y in (rare, coarse, np.column_stack([TIME, np.ones(len(X))])):
        model = survival().fit(X, y)
        assert np.corrcoef(model.predict(NEW_X), RISK)[0, 1] > 0.5
        happened = np.mean((y[:, 0] <= y[:, 0].min() + 0.01) * y[:, 1])
        found = 1 - model.predict_survival(NEW_X, y[:, 0].min() + 0.01).mean()
        assert found == pytest.approx(happened, rel=0.25)


@pytest.mark.filterwarnings("ignore:No member validates")
@pytest.mark.parametrize("has_eval_set", [False, True])
def test_overfitted_risks_do_not_steepen_the_curves(has_eval_set):
    """The columns are noise, so the mean curve on new rows should be that of no trees at all."""
    noise, more = np.random.default_rng(2).normal(size=(1500, 5)), {}
    if has_eval_set:
        more["eval_set"] = noise[500:], Y[500:]
    model = survival(patience=None, n_members=5, n_estimators=25, min_samples_leaf=3)
    found = model.fit(noise[:500], Y[:500], **more).predict_survival(noise[500:], 0.5).mean()
    order = np.argsort(TIME[:500])  # Kaplan and Meier's estimate, which these rows can teach
    without_trees = np.prod(1 - (EVENT[order] / np.arange(500, 0, -1))[TIME[order] <= 0.5])
    assert found == pytest.approx(without_trees, abs=0.035)


@pytest.mark.parametrize(("unit", "word"), [(1 / 30, "more"), (7, "fewer")])
def test_an_eval_set_in_another_unit_does_not_move_the_curves(unit, word):
    model = survival(patience=None, validation_fraction=None, n_estimators=20)
    expected = model.fit(X, Y).predict_survival(NEW_X, 0.5)
    with pytest.warns(UserWarning, match=f"eval_set 'valid' have far {word} events"):
        model.fit(X, Y, eval_set=(NEW_X, NEW_Y * [unit, 1]))
    assert np.array_equal(model.predict_survival(NEW_X, 0.5), expected)


def test_curves_of_badly_overfitted_risks_bring_a_warning():
    model = survival(patience=None, learning_rate=0.5, min_samples_leaf=2, n_estimators=40)
    with pytest.warns(UserWarning, match="validation rows have far fewer events"):
        model.fit(X[:300], Y[:300])


def test_curves_last_as_long_as_the_training_rows(no_warnings):
    """The held-out rows are many, and joined too late to have long times."""
    X, _, risk = patients(4, 60_000)
    time, end = np.random.default_rng(5).exponential(np.exp(-risk)), np.linspace(6, 0, len(X))
    y = np.column_stack([np.minimum(time, end), time <= end])
    settings = {"inner_cv": TimeSeriesSplit(2), "n_members": 1, "validation_fraction": "auto"}
    model = survival(n_estimators=40, learning_rate=0.5, **settings).fit(X, y)
    found = model.predict_survival([[-1.5, -1, 0]], 4).item()
    assert found == pytest.approx(np.exp(-4 * np.exp(-1.5)), abs=0.06)


def test_a_few_held_out_sites_do_not_move_the_curves_of_known_ones():
    site = np.arange(len(X)) % 4
    risk = X[:, 0] + np.array([-1.5, -0.5, 0.5, 1.5])[site]
    y = np.column_stack([np.random.default_rng(6).exponential(np.exp(-risk)), np.ones(len(X))])
    frame = pd.DataFrame({"x": X[:, 0], "site": site.astype(str)})
    model = survival(n_members=4, validation_fraction=0.25).fit(frame, y, groups=site)
    found = model.predict_survival(frame, 1).mean()
    assert found == pytest.approx(np.exp(-np.exp(risk)).mean(), abs=0.04)


def test_heavy_ties_still_give_the_size_of_an_effect():
    time = np.ceil(np.random.default_rng(3).exponential(4 * np.exp(-X[:, 0])))
    model = survival(n_estimators=100).fit(X, np.column_stack([time.clip(max=3), time <= 3]))
    assert 0.8 < np.polyfit(X[:, 0], model.predict(X), 1)[0] < 1.1


def test_a_forecast_validates_on_a_share_of_the_events(no_warnings):
    """The latest rows have had no time for one."""
    signed_up = np.arange(len(X))
    end = np.where(signed_up > 1100, 1e-6, 9)
    y = np.column_stack([TIME.clip(max=end), EVENT & (end > TIME)])
    model = survival(time_column=3).fit(np.column_stack([X, signed_up]), y)
    assert model.score(np.column_stack([NEW_X, signed_up]), NEW_Y) > 0.72


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_a_forecasts_last_period_has_its_share_of_the_events(container):
    signed_up = np.linspace(0, 3, len(X))
    time = np.random.default_rng(7).exponential(np.exp(-RISK))
    y = np.column_stack([time.clip(max=3 - signed_up), time < 3 - signed_up])
    model = survival(time_column=3, n_estimators=2)
    edges = model.fit(container(np.column_stack([NEW_X, signed_up])), y).module_.binner.edges[3]
    last = edges[edges.isfinite()].max().item()
    assert y[signed_up > last, 1].sum() == pytest.approx(y[:, 1].sum() / 25, abs=2)


@pytest.mark.parametrize("groups", [None, np.arange(1500) // 3])
def test_too_few_events_to_validate(groups):
    def with_events(n):
        return np.column_stack([TIME, np.arange(len(X)) % (len(X) // n) == 0])

    with pytest.warns(UserWarning, match="few events: a member validates on 1"):
        survival(n_members=6, n_estimators=1).fit(X, with_events(3), groups=groups)
    with pytest.raises(ValueError, match="too few events"):
        survival().fit(X, with_events(1), groups=groups)


def test_rows_without_an_event_have_no_score(model):
    with pytest.warns(UserWarning, match="no event"):
        assert np.isnan(model.score(X, Y * [1, 0]))


def test_an_offset_shifts_the_hazard():
    model = survival().fit(X[:, 1:], Y, offset=X[:, 0])
    assert np.corrcoef(model.predict(NEW_X[:, 1:], offset=NEW_X[:, 0]), RISK)[0, 1] > 0.98
    plain, doubled = (model.predict_survival(X[:, 1:], 1, offset=o) for o in (0, np.log(2)))
    np.testing.assert_allclose(doubled, plain**2)


def test_offsets_too_far_apart_to_add_up_are_refused():
    y, offset = np.vstack([[1e-9, 1], Y[1:]]), np.append(35, X[1:, 0])  # That row leaves first.
    model = survival().fit(X[:, 1:], y, offset=offset)
    found = model.predict_survival(NEW_X[:, 1:], 0.5, offset=NEW_X[:, 0]).mean()
    assert found == pytest.approx(AT_ONE_HALF, abs=0.03)
    with pytest.raises(ValueError, match=r"may differ by at most 40\. These go from .* to 105"):
        survival().fit(X[:, 1:], y, offset=offset * 3)


def test_cross_validation_stratifies_by_event():
    y = np.rec.fromarrays([EVENT, TIME])
    result = tabdet.cross_validate(survival(n_estimators=9), X, y, cv=3)
    assert np.ptp([EVENT[test].sum() for _, test in result.splits]) <= 1
    both = zip(result.models, result.splits, strict=True)
    expected = [model.score(X[test], Y[test]) for model, (_, test) in both]
    assert result.scores["concordance"].tolist() == expected and result.oof_predictions.ndim == 1


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (TIME, "two columns"),
        (np.column_stack([TIME, Y]), "two columns"),
        (Y * [1, 0], "no event in y"),
        (Y - [1, 0], "Times must not be negative"),
        (np.add(Y, [0, 1]), "Events must be 1 or True"),
        (Y[:, ::-1], "The time comes first"),
        (np.where(Y > 2, np.nan, Y), "missing"),
        (np.where(Y > 2, np.inf, Y), "infinity"),
        (pd.DataFrame({"t": pd.to_timedelta(TIME, "D"), "e": EVENT}), "Count them in a unit"),
        (
            pd.DataFrame({"t": TIME, "e": np.where(EVENT, "dead", "alive")}),
            "Events must be 1 or True .* Compare it with the value",
        ),
    ],
)
def test_bad_input(y, message):
    with pytest.raises(ValueError, match=message):
        survival().fit(X, y)


def test_an_eval_set_needs_an_event():
    with pytest.raises(ValueError, match="no event in the y of eval_set 'valid'"):
        survival().fit(X, Y, eval_set=(NEW_X, NEW_Y * [1, 0]))
