"""A blend's weights, and that it is a whole model."""

from itertools import permutations, product

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch import Callback
from scipy.special import softmax
from sklearn.base import clone

import tabdet
from benchmarks import hard_tables
from tabdet.blend import default_list, judge
from tabdet.blend.learner import BLEND
from tabdet.blend.selection import Selection, Trained
from tabdet.blend.settings import BlendRegressorSettings
from tabdet.learning.gradient_settings import GradientSettings
from tabdet.learning.prepare import Hardware, Recipe, prepare
from tabdet.objectives import supervised
from tabdet.stages import Fit
from tabdet.table.table import Rows
from tabdet.verify.checks import identify
from tabdet.verify.models import UNTRIED, log_cosh
from tests import cases

TREES = {"model": "Boost", "n_estimators": 40, "learning_rate": 0.2, "max_leaf_nodes": 6} | UNTRIED
NETWORK = {"model": "TabNet", "n_d": 8, "n_a": 4, "max_epochs": 12, "batch_size": 64}
SOFT = TREES | {"model": "SoftForest", "n_estimators": 12, "max_epochs": 1, "learning_rate": 0.01}
SOFT |= {"boosting_rate": 0.4}


def blend(*estimators, kind="Regressor", **settings):
    settings = {"n_members": 2, "n_jobs": 1, "verbose": 0} | settings
    return getattr(tabdet, f"Blend{kind}")(estimators=[*estimators] or [TREES, NETWORK], **settings)


def steps_and_slopes(n_rows, seed=0):
    """Trees suit one part of this target, and networks the other. Column 3 is noise."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (n_rows, 4))
    return X, np.floor(3 * X[:, 0]) % 2 + X[:, 1] - X[:, 2] + 0.2 * rng.normal(size=n_rows)


X, Y = steps_and_slopes(1200)
NEW, NEW_Y = steps_and_slopes(5000, 1)


def weights(model):
    return np.array([entry.weight for entry in model.leaderboard_])


@pytest.fixture(scope="module")
def fitted():
    return blend().fit(X, Y)


def test_it_is_the_weighted_mean_of_models_that_could_be_fitted_alone(fitted):
    shared = {"n_members": 2, "validation_fraction": 0.2, "verbose": 0}
    alone = [
        kind(**{name: v for name, v in own.items() if name != "model"}, **shared).fit(X, Y)
        for kind, own in [(tabdet.BoostRegressor, TREES), (tabdet.TabNetRegressor, NETWORK)]
    ]
    assert weights(fitted).min() > 0 and weights(fitted).sum() == pytest.approx(1)
    each = np.array([model.predict(NEW) for model in alone])
    np.testing.assert_allclose(fitted.predict(NEW), weights(fitted) @ each, atol=1e-12)
    importances = weights(fitted) @ [model.feature_importances_ for model in alone]
    np.testing.assert_allclose(fitted.feature_importances_, importances, atol=1e-12)
    for entry, model in zip(fitted.leaderboard_, alone, strict=True):
        assert entry.score == pytest.approx(model.validation_scores_["loss"])
        assert fitted.score(NEW, NEW_Y) > model.score(NEW, NEW_Y)
        assert fitted.crps(NEW, NEW_Y) < model.crps(NEW, NEW_Y)
    assert cases.coverage(fitted, NEW, NEW_Y) == pytest.approx(0.9, abs=0.03)


def test_the_weights_are_nearly_the_best_on_a_grid():
    model = blend(TREES, NETWORK, TREES | {"max_depth": 1}).fit(X, Y, eval_set=(NEW, NEW_Y))
    with torch.no_grad():
        each = np.array([own(torch.tensor(NEW))[:, 0] for own in model.module_.candidates])
    grid = np.array([w for w in product(range(21), repeat=len(each)) if sum(w) == 20]) / 20
    least = ((grid @ each - NEW_Y) ** 2).mean(1).min()
    found = np.mean((model.predict(NEW) - NEW_Y) ** 2)
    assert len(each) > 1 and found < 1.005 * least
    assert model.validation_scores_["loss"] == pytest.approx(found)


@pytest.mark.slow
def test_few_validation_rows_mislead_it_less_than_greedy_steps_alone(monkeypatch):
    noisy = {"n_estimators": 8, "learning_rate": 0.6, "max_leaf_nodes": 40, "max_features": 1}
    equals = [TREES | noisy | {"random_state": seed} for seed in range(3)]
    model, samples = blend(*equals, n_members=1, patience=None), range(2, 10)

    def mean_score():
        fits = (model.fit(X[:400], Y[:400], eval_set=steps_and_slopes(20, at)) for at in samples)
        return np.mean([each.score(NEW, NEW_Y) for each in fits])

    guarded = mean_score()
    monkeypatch.setattr(judge, "_NOISE", 0.0)
    assert guarded > mean_score()


def test_weights_allow_for_the_noise_that_averaging_members_removes():
    recipe = Recipe(BLEND, "regression", BlendRegressorSettings(n_crosses=0))
    setup = prepare(recipe, Rows(NEW, NEW_Y), {}, Hardware())
    problem, settings = supervised.build(setup.encoding.target, setup.data, setup.settings)
    rng = np.random.default_rng(0)
    bias, noise = rng.normal(size=len(NEW)), rng.normal(size=(6, len(NEW)))
    errors = [[bias] * 6, noise]  # The members of one candidate err alike, and of the other apart.
    masks = [fold.valid.numpy() for fold in setup.data.folds]
    candidates = [
        Trained(
            None, {}, [torch.tensor((NEW_Y + e)[None, m]) for e, m in zip(own, masks, strict=True)]
        )
        for own in errors
    ]
    learner = Selection(problem, settings, candidates, torch.device("cpu"))
    while not learner.is_done:
        learner.step()
    assert judge.weights_of(learner._chosen)[1] == pytest.approx(6 / 7, abs=0.06)


def test_a_useless_candidate_is_dropped_and_the_leaderboard_says_so(tmp_path):
    model = blend(("poor", TREES | {"n_estimators": 1, "learning_rate": 0.01}), TREES, TREES)
    model.set_params(stopping_metric="mae").fit(X, Y).save(tmp_path / "m")
    model = tabdet.load(tmp_path / "m")
    assert len(model.module_.candidates) < 3 and model.leaderboard_[0].weight == 0
    board = pd.DataFrame(model.leaderboard_)
    assert list(board.name) == ["poor", "Boost", "Boost 2"]
    assert board.score[1] == pytest.approx(model.validation_scores_["mae"]) == board.score[2]
    lines = [line.split() for line in str(model.leaderboard_).splitlines()]
    assert lines[0] == ["candidate", "valid_mae", "weight"] and lines[1][::2] == ["poor", "0.000"]


def test_without_held_out_rows_the_weights_are_equal():
    model = blend(validation_fraction=None, n_members=1).fit(X[:200], Y[:200])
    assert list(weights(model)) == [0.5, 0.5] and np.isnan(model.leaderboard_[0].score)
    with pytest.raises(ValueError, match="held out no rows"):
        model.predict_interval(X)


def test_sampled_attributions_are_near_those_of_all_orders():
    model = blend(NETWORK).fit(X, Y)
    background, rows = model.module_.background.numpy(), NEW[:20]
    assert not (background[:, None] == X).all(2).any()
    exact = np.zeros_like(rows)
    for order in permutations(range(4)):
        mixed = np.tile(background, (len(rows), 1, 1))
        before = model.expected_value_
        for column in order:
            mixed[:, :, column] = rows[:, column, None]
            after = model.predict(mixed.reshape(-1, 4)).reshape(len(rows), -1).mean(1)
            exact[:, column], before = exact[:, column] + (after - before) / 24, after
    found = model.explain(rows)
    assert abs(found - exact).max() < 0.05 and abs(found[:, 3]).mean() < 0.1 * abs(found).mean()


@pytest.mark.slow
def test_attributions_add_up_with_text_dates_crosses_and_calibration():
    _, X, y, _ = cases.case("boost-text")
    model = blend(TREES, NETWORK, SOFT, kind="Classifier", text_features=[5, 6], n_crosses=2)
    labels = cases.labels(y - 1, 3)
    model.set_params(validation_fraction=None, n_members=1).fit(X, labels).calibrate(X, labels)
    assert (model.module_.unit != 1).all() and model.explain(X[:9]).shape == (9, 8, 3)
    logits = model.explain(X[:9]).sum(1) + model.expected_value_
    np.testing.assert_allclose(softmax(logits, 1), model.predict_proba(X[:9]), atol=1e-9)


@pytest.mark.slow
def test_counts_with_an_offset_column_keep_their_total():
    exposure = np.random.default_rng(0).uniform(0.2, 2, len(X))
    counts = np.random.default_rng(1).poisson(exposure * np.exp(0.7 * Y))
    rows = np.c_[np.log(exposure), X]
    grouped = NETWORK | {"grouped_features": [[2, 3]]}
    model = blend(TREES, grouped, loss="poisson", offset_column=0).fit(rows, counts)
    assert model.predict(rows).sum() == pytest.approx(counts.sum())
    raw = model.explain(rows[:9]).sum(1) + model.expected_value_
    np.testing.assert_allclose(np.exp(raw), model.predict(rows[:9]))
    assert model.module_.candidates[-1].structure["grouped_features"] == [[1, 2]]
    before = model.validation_scores_["loss"]
    model.set_params(warm_start=True, estimators=[TREES | {"n_estimators": 60}, grouped])
    assert model.fit(rows, counts).validation_scores_["loss"] < 1.005 * before


@pytest.mark.parametrize("name", ["three copies", "groups", "drift", "heavy weights"])
@pytest.mark.slow
def test_intervals_cover_and_scores_are_true_on_hard_tables(name):
    seeds = range(4 if name == "drift" else 1)  # Its coverage swings by 4 points between draws.
    tasks = (hard_tables.GENERATORS[name](np.random.RandomState(at), 3000, 10_000) for at in seeds)
    found = [hard_tables.honesty(hard_tables.fit(blend(), task), task) for task in tasks]
    covered, claimed_over_true = np.mean(found, 0)
    assert 0.86 <= covered <= 0.94 and 0.85 <= claimed_over_true <= 1.15


def test_only_boosting_stays_under_a_constraint():
    with pytest.warns(UserWarning, match="leaves out TabNet"):
        model = blend(monotonic_cst=[1, 0, 0, 0]).fit(X, Y)
    rising = np.c_[np.linspace(-1, 1, 200), np.zeros((200, 3))]
    assert [entry.name for entry in model.leaderboard_] == ["Boost"]
    assert np.diff(model.predict(rising)).min() >= 0
    with pytest.raises(ValueError, match="Only boosting can honour monotonic_cst"):
        blend(NETWORK, monotonic_cst=[1, 0, 0, 0]).fit(X, Y)


@pytest.mark.parametrize(
    ("estimators", "message"),
    [
        ([], "estimators must be a list"),
        ([tabdet.BoostClassifier()], r"estimators\[0\]: A BoostClassifier is not for regression"),
        (["Boost", tabdet.BlendRegressor()], r"estimators\[1\]: A candidate must be one of Boost,"),
        ([tabdet.BoostRegressor], "A candidate must be"),
        ([{"model": "Boost", "depth": 3}], "no setting 'depth'"),
        (["Boost", tabdet.TabNetRegressor(n_d=0)], "n_d must be"),
        ([tabdet.BoostRegressor(time_column=0)], "time_column.*Set it on the blend"),
        (["TabNet", tabdet.BoostRegressor(monotonic_cst=[1, 0, 0, 0])], "Set it on the blend"),
        (["TabNet", tabdet.BoostRegressor(loss="gamma")], "the link differs"),
        ([{"model": "TabNet", "pretrainer": "file"}], "must be a TabNetPretrainer"),
    ],
)
def test_a_wrong_list_is_refused(estimators, message):
    with pytest.raises(ValueError, match=message):
        tabdet.BlendRegressor(estimators=estimators, verbose=0).fit(X[:99], Y[:99] + 9)


def test_a_dict_keeps_a_setting_that_equals_the_default():
    listed = [TREES | {"quantile": 0.5, "categorical_features": [3]}, TREES]
    model = blend(*listed, loss="quantile", quantile=0.9, categorical_features=(3,))
    median, upper = model.fit(X[:300].round(1), Y[:300]).leaderboard_
    assert median.score > 1.2 * upper.score


def test_a_blend_of_stumps_has_no_interactions():
    days = np.datetime64("2024-01-01") + np.random.default_rng(0).integers(300, size=(600, 2))
    rows = pd.DataFrame(days, columns=["start", "end"])
    y = abs((rows["end"] - rows["start"]).dt.days)
    assert blend(TREES | {"max_depth": 1}).fit(rows, y).score(rows, y) < 0.5


def test_a_candidate_s_own_loss_must_be_set_again_after_loading(tmp_path):
    model = blend(TREES | {"loss": log_cosh}, TREES | {"n_estimators": 1})
    model.fit(X[:99], Y[:99]).save(tmp_path / "m")
    with pytest.warns(UserWarning, match="so loss of this BlendRegressor"):
        model = tabdet.load(tmp_path / "m")
    assert model.estimators == [TREES, TREES | {"n_estimators": 1}]
    with pytest.raises(ValueError, match="In the candidate Boost: Its loss was a function"):
        model.set_params(warm_start=True).fit(X[:99], Y[:99])


def test_it_takes_the_settings_on_which_its_estimators_agree():
    agreed = {"loss": "gamma", "n_members": 1}
    model = blend(TREES | agreed, SOFT | agreed, n_members="auto").fit(X[:200], Y[:200] + 9)
    assert {name: model.settings_[name] for name in agreed} == agreed
    with pytest.warns(UserWarning, match="Boost has 1, which is ignored"):
        blend(TREES | {"n_members": 1}).fit(X[:99], Y[:99])


@pytest.mark.slow
def test_estimators_and_a_fitted_pretrainer_are_saved_and_left_unchanged(tmp_path):
    X, y, _ = cases.table()
    encoder = tabdet.TabNetPretrainer(**cases.NETWORK).fit(X)
    trees = tabdet.BoostRegressor(**cases.TREES)
    network = tabdet.TabNetRegressor(pretrainer=encoder, **cases.NETWORK)
    model = blend(trees, ("tuned", network), validation_fraction=None).fit(X[X.columns[::-1]], y)
    assert not hasattr(trees, "_fitted") and model._result.origin["pretrainer"]
    model.save(tmp_path / "m")
    loaded = tabdet.load(tmp_path / "m")
    assert loaded.estimators[1][1].pretrainer.fingerprint_ == encoder.fingerprint_
    assert clone(loaded).fit(X, y).fingerprint_ == model.fingerprint_


def test_the_reference_model_keeps_both_kinds_of_candidate():
    assert weights(cases.fit("blend-multiclass")).min() > 0


def test_settings_give_the_same_model_again(fitted):
    again = tabdet.BlendRegressor(**fitted.settings_, verbose=0).fit(X, Y)
    assert again.fingerprint_ == fitted.fingerprint_


@pytest.mark.slow
def test_pretraining_learns_nothing_of_the_targets_from_their_statistics(monkeypatch):
    X = cases.case("boost-text")[1]
    y = X["remark"].str.startswith("Très").to_numpy(bool, na_value=False) + X["ratio"] * 0.1
    seen, start = [], Fit._start_next
    monkeypatch.setattr(Fit, "_start_next", lambda fit: (start(fit), seen.append(fit.current)))
    short = NETWORK | {"max_epochs": 1}
    blend(short | {"pretrainer": {"max_epochs": 1}}, text_features=[5], n_crosses=0).fit(X, y)

    def highest_correlation(stage):
        (table,) = [each.problem.data.table for each in seen if each and each.stage.endswith(stage)]
        values = pd.DataFrame(table.values[:, statistics])
        return values.corrwith(pd.Series(table.target[:, 0])).abs().max()

    data = seen[0].problem.data
    statistics = slice(data.inputs.shape[1] - 2, data.inputs.shape[1])
    assert highest_correlation("pretraining") < 0.2 < 0.7 < highest_correlation("TabNet")


@pytest.mark.slow
def test_it_resumes_within_every_stage(tmp_path, monkeypatch):
    pretrained = NETWORK | {"max_epochs": 2, "pretrainer": {"max_epochs": 3}}
    model = blend(TREES | {"n_estimators": 9}, pretrained, SOFT)
    whole = clone(model).fit(X[:400], Y[:400])
    step, stages = Fit.step, []

    def crash_once_in_each_stage(fit):
        if fit.current and fit.current.n_steps == 2 and fit.current.stage not in stages:
            stages.append(fit.current.stage)
            raise KeyboardInterrupt
        step(fit)

    monkeypatch.setattr(Fit, "step", crash_once_in_each_stage)
    for _ in range(7):
        with pytest.raises(KeyboardInterrupt):
            model.set_params(checkpoint_dir=tmp_path).fit(X[:400], Y[:400])
    model.fit(X[:400], Y[:400])
    assert stages[1:3] == [f"candidate 2 of 3, TabNet{part}" for part in (": pretraining", "")]
    assert outcome(model) == outcome(whole)


def outcome(model):
    return model.fingerprint_, model.leaderboard_, model.history_, model.validation_scores_


@pytest.mark.slow
def test_there_is_one_progress_bar_and_a_module_for_lightning(capsys):
    model, X, y, weight = cases.case("blend-multiclass", verbose=1, callbacks=Callback())
    model.fit(X, y, sample_weight=weight)
    shown = capsys.readouterr().err
    assert shown.count("\n") == 1 and "1 of 2, Boost" in shown and "2 of 2, TabNet" in shown
    settings = {
        k: v for k, v in cases.MODELS["blend-multiclass"].settings.items() if k != "verbose"
    }
    module = tabdet.BlendModule("classification", **settings)
    data = tabdet.TableDataModule(X, y, sample_weight=weight)
    tabdet.Trainer(enable_progress_bar=False).fit(module, datamodule=data)
    assert identify(module.to_estimator()) == identify(model)


@pytest.mark.slow
def test_cross_validation_and_several_targets():
    result = tabdet.cross_validate(blend(), X, np.c_[Y, 1000 * X[:, 0]], cv=2, scoring="r2")
    assert result.scores["r2"].min() > 0.85
    assert result.models[0].predict_interval(X[:3]).shape == (3, 2, 2)


@pytest.mark.slow
def test_a_hopeless_default_candidate_gives_up_and_its_settings_repeat_that(monkeypatch):
    rows = np.random.default_rng(0).uniform(size=(600, 1))
    y = np.floor(rows[:, 0] * 40) % 2  # Trees can learn so many steps, and networks cannot.
    trees = TREES | {"max_leaf_nodes": 60, "min_samples_leaf": 1}
    listed = [trees, NETWORK | {"max_epochs": 500, "patience": 500}]
    monkeypatch.setattr(default_list, "entries", lambda *_: listed)
    model = tabdet.BlendRegressor(n_members=1, verbose=0).fit(rows, y)
    assert model.settings_["estimators"][1]["max_epochs"] < 200
    again = tabdet.BlendRegressor(**model.settings_, verbose=0).fit(rows, y)
    assert again.leaderboard_ == model.leaderboard_


@pytest.mark.slow
def test_more_effort_lengthens_the_list(one_thread, monkeypatch):
    monkeypatch.setattr(GradientSettings, "epochs_for", lambda *_: 20)  # to be quick
    names = []
    for effort in ("low", "medium", "high"):
        model = tabdet.BlendClassifier(effort=effort, n_members=1, patience=1, verbose=0)
        assert model.fit(X[:90], X[:90, 0] > 0).score(NEW, NEW[:, 0] > 0) > 0.9
        names.append({entry.name for entry in model.leaderboard_})
    assert names[0] < names[1] < names[2]
