"""Category statistics, pairs, and the trials that choose among them."""

import numpy as np
import pandas as pd
import pytest
import torch

import tabdet
from tabdet.derived.statistics import buckets
from tabdet.objectives import supervised
from tabdet.objectives.problem import Data
from tabdet.objectives.settings import RegressionLossSettings
from tabdet.table import folds
from tabdet.table.encoding import learn_encoding
from tabdet.table.table import Rows
from tabdet.trees.categories import Statistics
from tests import cases


def statistics_of(level, y, trains, *prior_rows):
    encoding, table = learn_encoding(Rows(level[:, None], y), "regression", [0])
    data = Data(table, {}, folds.whole(table, 1))
    problem, _ = supervised.build(
        encoding.target, data, RegressionLossSettings(loss="squared_error")
    )
    return Statistics(problem).lookups(0, level.max() + 1, torch.tensor(trains), 0, *prior_rows)[
        0
    ], data


def test_statistics_are_smoothed_means_of_other_training_rows():
    rng = np.random.default_rng(0)
    level, y, trains = rng.integers(5, size=200), rng.normal(size=200), np.arange(200) < 150
    lookup, data = statistics_of(level, y, trains, [10.0])
    z, bucket = (y - y.mean()) / y.std(), buckets(data, 0).numpy()

    def smoothed(rows):
        return z[rows & trains].sum() / ((rows & trains).sum() + 10)

    expected = [smoothed(level == each) for each in range(6)]
    np.testing.assert_allclose(lookup.values, expected, atol=1e-6)
    expected = [[smoothed((level == a) & (bucket != b)) for b in range(8)] for a in range(6)]
    np.testing.assert_allclose(lookup.held_out, expected, atol=1e-6)


@pytest.mark.parametrize(("noise", "least", "most"), [(0.05, 0.98, 1.0), (50, 0.0, 0.2)])
def test_statistics_shrink_as_much_as_the_noise_calls_for(noise, least, most):
    rng = np.random.default_rng(0)
    level = np.arange(2400) % 300
    y = rng.normal(size=300)[level] + noise * rng.normal(size=2400)
    means = pd.Series((y - y.mean()) / y.std()).groupby(level.astype(str)).mean()
    values = statistics_of(level, y, np.ones(2400, bool))[0].values[:-1].numpy()
    assert least < np.polyfit(means, values, 1)[0] < most


def test_thousands_of_levels_are_learnt_and_noise_is_not():
    rng = np.random.default_rng(0)
    shop, visit = rng.integers(2000, size=24_000), rng.integers(20_000, size=24_000)
    X, effect = (
        pd.DataFrame({"shop": shop, "visit": visit}).astype("category"),
        rng.normal(size=2000),
    )
    y = effect[shop] + rng.normal(size=len(X))
    model = tabdet.BoostRegressor(
        validation_fraction=None, n_estimators=60, max_leaf_nodes=7, verbose=0
    )
    model.fit(X[:20_000], y[:20_000])
    assert np.mean((model.predict(X[20_000:]) - y[20_000:]) ** 2) < 1.2  # 1.1 is the least possible
    assert model.feature_importances_[1] < 0.03 and model.history_["train_loss"][-1] > 1


@pytest.mark.parametrize("size", [1, 1e-200, 1e200])
@pytest.mark.slow
def test_trials_find_a_pair_that_trees_cannot_imitate(size):
    X = (cases.pseudo_random(2000, 10) * 10).round()
    y = X[:, 3] == X[:, 7]
    y |= X[:, 3] > X[:, 7] + 8
    model = tabdet.BoostClassifier(n_estimators=60, n_members=2, verbose=0).fit(
        X[:1500] * size, y[:1500]
    )
    assert model.settings_["n_pairs"] > 0 and model.score(X[1500:] * size, y[1500:]) > 0.995
    assert model.feature_importances_[[3, 7]].sum() > 0.9


def test_nothing_is_tried_without_validation_rows():
    X = cases.pseudo_random(500, 3)
    model = tabdet.BoostRegressor(validation_fraction=None, n_estimators=5, verbose=0)
    used = model.fit(X, X[:, 0] * X[:, 1]).settings_
    assert (used["n_pairs"], used["splitter"], used["max_leaf_nodes"]) == (0, "best", 31)


def test_the_chosen_settings_give_the_same_model_without_trials():
    X = cases.pseudo_random(500, 3)
    model = tabdet.BoostRegressor(n_estimators=20, n_members=2, verbose=0).fit(X, X[:, 0] * X[:, 1])
    again = tabdet.BoostRegressor(**model.settings_, verbose=0).fit(X, X[:, 0] * X[:, 1])
    assert model.settings_["n_pairs"] and again.fingerprint_ == model.fingerprint_


def test_only_nearly_separable_classes_get_a_smaller_penalty():
    X = cases.pseudo_random(600, 3)
    by_rule, by_chance = (np.argsort(np.argsort(column)) // 200 for column in X.T[:2])

    def fit(y, **settings):
        model = tabdet.BoostClassifier(n_estimators=20, n_members=1, n_crosses=0, verbose=0)
        return model.set_params(**settings).fit(X[:, ::2], y)

    model, usual = fit(by_rule), fit(by_rule, l2_regularization=1)
    assert (model.settings_["l2_regularization"], usual.settings_["l2_regularization"]) == (0.1, 1)
    assert fit(by_chance).settings_["l2_regularization"] == 1
    assert fit(by_rule, **model.settings_).fingerprint_ == model.fingerprint_
    model.set_params(warm_start=True, n_estimators=25).fit(X[:, ::2], by_rule)
    assert model.settings_["l2_regularization"] == 0.1
