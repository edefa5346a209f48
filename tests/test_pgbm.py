"""PGBM's scripts, with a changed import."""

import pickle
import warnings

import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

import tabdet
from tabdet.compat import PGBM, PGBMRegressor, pgbm_draws, translation

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("one_thread")]

RNG = np.random.default_rng(0)
ALL_X = RNG.uniform(size=(1600, 3))
NOISE = 0.3 + ALL_X[:, 1]
ALL_Y = 20 + 6 * ALL_X[:, 0] + NOISE * RNG.normal(size=1600)
X, Y, NEW_X, NEW_Y = ALL_X[:1000], ALL_Y[:1000], ALL_X[1000:], ALL_Y[1000:]
WEIGHT = RNG.uniform(0.1, 3, 1000)
SMALL = {"n_estimators": 30, "max_leaves": 4, "verbose": 0}


def squares(yhat, y, sample_weight=None):
    return yhat - y, torch.ones_like(yhat)


def weighted_squares(yhat, y, sample_weight=None):
    return (yhat - y) * sample_weight, sample_weight


def mean_square(yhat, y, sample_weight=None):
    return (yhat - y).pow(2).mean()


def worst_miss(yhat, y, sample_weight=None):
    assert sample_weight is None
    return (yhat - y).abs().max()


@pytest.fixture(scope="module")
def model():
    return PGBMRegressor(**SMALL).fit(X, Y)


def test_a_plain_fit_gives_honest_and_repeatable_draws(model):
    draws, mean, variance = model.predict_dist(NEW_X, 400, output_sample_statistics=True)
    assert draws.shape == (400, 600) and np.array_equal(mean, model.predict(NEW_X))
    low, high = np.quantile(draws, [0.05, 0.95], 0)
    assert np.mean((low < NEW_Y) & (high > NEW_Y)) == pytest.approx(0.9, abs=0.04)
    assert np.corrcoef(variance, NOISE[1000:])[0, 1] > 0.7
    assert model.rmseloss_metric(mean, NEW_Y) < 0.95 and model.score(NEW_X, NEW_Y) > 0.75
    twin = pickle.loads(pickle.dumps(model))
    assert np.array_equal(twin.predict_dist(NEW_X[::-7], 50), draws[:50, ::-7])


@pytest.mark.parametrize("name", pgbm_draws.FAMILIES)
def test_each_distribution_has_the_rows_moments(name):
    mean, std = torch.tensor([5.0, 40.0, -1.0]).double(), torch.tensor([3.0, 8.0, 1.0]).double()
    draws = pgbm_draws.quantiles(name, mean, std, pgbm_draws.even_levels(10_000))
    assert draws.isfinite().all()
    np.testing.assert_allclose(draws.mean(0)[:2], mean[:2], rtol=0.01)
    expected = mean.sqrt() if name == "poisson" else std
    np.testing.assert_allclose(draws.std(0)[:2], expected[:2], rtol=0.05)


def test_crps_is_that_of_the_empirical_distribution(model):
    draws = model.predict_dist(NEW_X, 7)
    expected = np.abs(draws - NEW_Y).mean(0) - np.abs(draws - draws[:, None]).mean((0, 1)) / 2
    np.testing.assert_allclose(model.crps_ensemble(draws, NEW_Y), expected)
    with pytest.raises(ValueError, match="n_forecasts, 600"):
        model.crps_ensemble(draws.T, NEW_Y)


def test_the_learner_finds_the_distribution_and_the_useful_column(model, tmp_path):
    learner = pickle.loads(pickle.dumps(model)).learner_
    learner.distribution = "gumbel"
    skewed = learner.predict_dist(NEW_X.repeat(3, 0), 1)[0]
    learner.distribution = "normal"
    assert learner.optimize_distribution(NEW_X.repeat(3, 0), skewed)[0] == "gumbel"
    learner.save(tmp_path / "model")
    assert torch.equal(PGBM().load(tmp_path / "model").predict_dist(X), learner.predict_dist(X))
    for y in (NEW_Y, None):
        found = learner.permutation_importance(torch.tensor(NEW_X), y, 2)
        assert found.shape == (3, 2) and found[0].min() > 10 * found[1:].abs().max()
    assert learner.feature_importance[0] > 0.9


@pytest.mark.parametrize(
    ("objective", "weight", "weight_in_effect"),
    [
        ({"objective": squares}, WEIGHT, None),
        ({"objective": weighted_squares}, WEIGHT, WEIGHT),
        ({"objective": mean_square, "derivatives": "approx"}, None, None),
    ],
)
def test_an_objective_trains_like_the_built_in_one(objective, weight, weight_in_effect):
    common, rows = SMALL | {"reg_lambda": 0}, {"X": X, "y": Y, "eval_set": (NEW_X, NEW_Y)}
    own = PGBMRegressor(**common, **objective).fit(**rows, sample_weight=weight)
    stock = PGBMRegressor(**common).fit(**rows, sample_weight=weight_in_effect)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(own)).predict(X), stock.predict(X), 1e-4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"objective": lambda p, y, w: ((p - y).cumsum(0), w)}, "depends on other rows"),
        ({"objective": lambda p, y, w: (p - torch.tensor(Y), w)}, "any subset of rows"),
        ({"objective": lambda p, y, w: ((p - y) * w * w, w)}, "multiply by sample_weight"),
        ({"objective": mean_square}, "gradient, hessian"),
        ({"metric": "mae"}, "metric"),
        ({"distribution": "cauchy"}, "distribution"),
    ],
)
def test_what_cannot_be_honoured_is_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        PGBMRegressor(**settings).fit(X, Y, sample_weight=WEIGHT)


@pytest.mark.parametrize("patience", [5, None])
def test_the_metric_on_the_eval_set_chooses_the_round(patience):
    model = PGBMRegressor(metric=worst_miss, n_estimators=60, verbose=0)
    learner = model.fit(X, Y, (NEW_X, NEW_Y), early_stopping_rounds=patience).learner_
    n_rounds = len(model.estimator_.history_["valid_metric"])
    assert n_rounds == (learner.best_iteration + 5 if patience else 60) > learner.best_iteration
    assert len(learner.validation_metrics) == len(learner.train_metrics) == learner.best_iteration
    assert learner.best_score == pytest.approx(np.abs(model.predict(NEW_X) - NEW_Y).max())


@pytest.mark.parametrize("eval_set", [None, (NEW_X, NEW_Y)])
def test_a_saved_model_predicts_and_goes_on(eval_set, tmp_path, no_warnings):
    first = PGBMRegressor(squares, **SMALL | {"n_estimators": 5}).fit(X, Y, eval_set)
    first.save(tmp_path / "model")
    second = PGBMRegressor(squares, init_model=tmp_path / "model", verbose=0)
    assert np.array_equal(second.predict_dist(X), first.predict_dist(X))
    assert second.fit(X, Y).learner_.best_iteration == 10
    assert second.score(X, Y) > first.score(X, Y) + 0.1 and second.predict_dist(X).std(0).all()
    assert np.array_equal(tabdet.load(tmp_path / "model").predict(X), first.predict(X))


def test_a_script_for_the_plain_class(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(translation, "_already_named", set())
    params = SMALL | {"checkpoint": True, "device": "gpu", "tree_correlation": 0.03, "lambda": 1}
    params["monotone_constraints"] = torch.tensor([-1, 0, 0])
    with pytest.warns(UserWarning, match="tree_correlation .*, lambda"):
        PGBM().train((torch.tensor(X), Y[:, None]), squares, worst_miss, params)
    low, high = PGBM().load("checkpoint").predict(np.array([[0.0, 0.5, 0.5], [1.0, 0.5, 0.5]]))
    assert high <= low


def test_searches(model):
    search = GridSearchCV(clone(model), {"n_estimators": np.array([1, 10])}, cv=2).fit(X, Y)
    assert search.best_estimator_.learner_.best_iteration == 10


def test_min_split_gain_is_a_fall_in_the_sum_of_squares():
    def has_splits(gain):
        model = PGBMRegressor(**SMALL, min_split_gain=gain).fit(X, Y, eval_set=(NEW_X, NEW_Y))
        return model.predict(X).std() > 1e-9

    upper = X[:, 0] > 0.5
    best = (Y[upper].mean() - Y[~upper].mean()) ** 2 * upper.sum() * (~upper).mean()
    with warnings.catch_warnings(action="ignore"):
        assert has_splits(best * 0.9) and not has_splits(best * 1.1)
