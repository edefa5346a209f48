"""How the defaults change with the rows and the classes, and the sample that trials run on."""

from itertools import pairwise

import numpy as np
import pytest
import torch

import tabdet
from tabdet.blend import settings as blending
from tabdet.families import FAMILIES
from tabdet.learning import long_tables
from tabdet.learning.prepare import Hardware, Recipe, prepare
from tabdet.objectives import supervised
from tabdet.table.table import Rows
from tabdet.trees import settings as defaults
from tabdet.trees import trial_sample
from tests import cases
from tests.workers.test_same_model import group  # noqa: F401  # a fixture

SIZES = [int(50_000 * 1.01**step) for step in range(700)]  # to 52 million


@pytest.fixture
def small_sample(monkeypatch):
    monkeypatch.setattr(long_tables, "USUAL_ROWS", 500)


def resolved(n_rows, is_tried):
    given = defaults.resolve_folds(defaults.BoostSettings(), n_rows, True)
    settings = given = defaults.resolve_limits(given, n_rows, True, 0)
    if is_tried:
        tried = defaults.with_rate(given, 20.0, min(n_rows, long_tables.USUAL_ROWS), 1)
        settings = defaults.for_all_rows(given, tried, 20.0, n_rows, given.n_members)
    return defaults.with_plain_trees(settings, n_rows)


@pytest.mark.parametrize("is_tried", [True, False])
def test_a_few_more_rows_change_the_defaults_only_a_little(is_tried):
    by_size = [resolved(n_rows, is_tried) for n_rows in SIZES]
    for few, more in pairwise(by_size):
        assert 0 <= few.n_members - more.n_members <= 1
        assert 1 <= few.validation_fraction / more.validation_fraction < 1.03
        assert 1 <= more.max_leaf_nodes / few.max_leaf_nodes < 1.04
        # The trees of all members together: a lower rate makes up for a member that goes.
        effort = (more.n_members / more.learning_rate) / (few.n_members / few.learning_rate)
        assert 0.8 < effort < 1.03 or not is_tried
    assert (by_size[0].n_members, by_size[-1].n_members) == (6, 1)


def test_a_blend_without_folds_loses_its_members_one_at_a_time():
    given = blending.BlendSettings()
    counts = [blending.resolve_folds(given, n_rows, False).n_members for n_rows in SIZES]
    assert list(dict.fromkeys(counts)) == [3, 2, 1]


def problem_of(rows, eval_sets=None, task="regression", **settings):
    family = FAMILIES["Boost"]
    recipe = Recipe(family, task, family.tasks[task][0](random_state=0, **settings))
    setup = prepare(recipe, rows, eval_sets or {}, Hardware())
    return supervised.build(setup.encoding.target, setup.data, setup.settings)[0]


def positions(sample, table):
    """Of the sample's rows in the table."""
    position = {key: at for at, key in enumerate(table.keys.tolist())}
    return torch.tensor([position[key] for key in sample.keys.tolist()])


@pytest.mark.parametrize("settings", [{}, {"time_column": 0}, {"validation_fraction": 0.02}])
def test_sampled_rows_keep_their_folds_and_enough_of_them_validate(small_sample, settings):
    X = cases.pseudo_random(8000, 3)
    whole = problem_of(Rows(X, X[:, 1], offset=X[:, 2]), **settings)
    sample = trial_sample.of_problem(whole, 0)
    rows = positions(sample.data.table, whole.data.table)
    assert 400 < len(rows) < 800 and sample.data.folds[0].valid.sum() > 70
    for own, fold in zip(sample.data.folds, whole.data.folds, strict=True):
        assert torch.equal(own.train, fold.train[rows])
        assert own.valid is fold.valid is None or torch.equal(own.valid, fold.valid[rows])
    assert torch.equal(sample.y, whole.y[:, rows])
    assert torch.equal(sample.offset, whole.offset[:, rows])


def test_the_deciding_eval_set_is_sampled_with_its_own_targets(small_sample):
    first, second, third = (Rows(X, X[:, 1]) for X in np.split(cases.pseudo_random(6000, 3), 3))
    sample = trial_sample.of_problem(problem_of(first, {"a": second, "b": third}), 0)
    assert list(sample.data.eval_sets) == ["b"] and len(sample.data.eval_sets["b"]) < 600
    assert torch.allclose(sample.unscaled(sample.y)[0], sample.data.joined("values")[:, 1].double())


def test_a_rare_class_is_in_the_sample_with_its_own_share_of_the_weight(small_sample):
    X, y = cases.pseudo_random(20_000, 3), np.arange(20_000) < 40
    sample = trial_sample.of_problem(problem_of(Rows(X, y), task="classification"), 0).data
    is_rare, weight = sample.table.target[:, 0] == 1, sample.table.weight
    assert is_rare.sum() == 40 and is_rare[sample.folds[0].valid].any()
    assert (weight[is_rare].sum() / weight.sum()).item() == pytest.approx(40 / 20_000)


def test_a_loss_of_groups_gets_whole_ones(small_sample):
    def loss(raw, y, groups):
        return (raw - y) * (raw - y)

    X = cases.pseudo_random(4000, 3)
    whole = problem_of(Rows(X, X[:, 1], groups=np.arange(4000) // 20), loss=loss)
    groups = trial_sample.of_problem(whole, 0).data.table.groups
    assert len(groups) < 1500 and set(groups.unique(return_counts=True)[1].tolist()) == {20}


def sampled_case(name, **settings):
    """Every kind of trial runs, on a sample."""
    chosen = ["n_pairs", "splitter", "max_leaf_nodes", "learning_rate", "max_subset_levels"]
    return cases.case(name, 1500, **dict.fromkeys(chosen, "auto") | settings)


def test_trials_on_a_sample_give_the_same_bits_in_any_order(small_sample):
    model, X, y, _ = sampled_case("boost-binary")
    order = np.random.RandomState(0).permutation(len(y))
    assert model.fit(X, y).fingerprint_ == model.fit(X.iloc[order], y[order]).fingerprint_
    assert model.settings_["max_leaf_nodes"] in (9, 41)  # 7 or 31, scaled to all rows
    assert type(model)(**model.settings_, verbose=0).fit(X, y).fingerprint_ == model.fingerprint_


@pytest.mark.slow
@pytest.mark.parametrize("name", ["boost-binary", "boost-forecast", "boost-text"])
def test_trials_on_a_sample_give_the_same_bits_on_workers(small_sample, group, name):  # noqa: F811
    model, X, y, _ = sampled_case(name, n_crosses="auto")
    if name == "boost-binary":
        y = np.where(np.arange(len(y)) % 25 == 1, "rare", "common")
    owner = np.arange(len(y)) % 3 * 2 % 4  # The second has no row, and the first none that is rare.
    owner[y.astype(str) == "rare"] = 2

    def make(rank):
        own = owner == rank
        return sampled_case(name, n_crosses="auto")[0], X[own], y[own], {"sharded": True}

    assert {each.fingerprint_ for each in group(3, make)} == {model.fit(X, y).fingerprint_}


@pytest.mark.slow
def test_crosses_are_chosen_on_the_sample_and_learnt_from_all_rows(monkeypatch):
    monkeypatch.setattr(long_tables, "USUAL_ROWS", 6000)
    rng = np.random.RandomState(0)
    X, effects = rng.randint(40, size=(25_000, 2)), rng.normal(size=(40, 40)) * 3
    signal = effects[X[:, 0], X[:, 1]]
    y = signal + rng.normal(size=len(X))
    model = tabdet.BoostRegressor(n_estimators=40, n_members=2, verbose=0).fit(X[1000:], y[1000:])
    assert model.settings_["n_crosses"]
    # The sample has 4 rows to a cell, which would leave an error of over a half.
    assert np.std(model.predict(X[:1000]) - signal[:1000]) < 0.45


def many_classes(n_classes, **settings):
    X = cases.pseudo_random(700, 4)
    y = np.argsort(np.argsort(X[:, 0] + X[:, 3])) * n_classes // len(X)
    model = tabdet.BoostClassifier(n_members=1, n_crosses=0, verbose=0, **settings)
    return model, X[:, :3], y


def test_many_classes_learn_faster_than_three():
    fits = [model.fit(X, y) for model, X, y in (many_classes(3), many_classes(9))]
    few, many = (each.settings_ for each in fits)
    assert many["learning_rate"] > 2 * few["learning_rate"]
    assert (few["patience"], few["max_bins"], few["subsample"]) == (60, 255, 0.7)
    assert (many["patience"], many["max_bins"], many["subsample"]) == (17, 63, 1.0)
    _, X, y = many_classes(9)
    assert tabdet.BoostClassifier(**many, verbose=0).fit(X, y).fingerprint_ == fits[1].fingerprint_


def test_many_classes_keep_every_level_and_the_patience_that_a_given_rate_needs():
    model, X, y = many_classes(9, learning_rate=0.01, n_estimators=2, categorical_features=[2])
    X[:, 2] = np.arange(len(X)) % 100
    used = model.fit(X, y).settings_
    assert (used["max_bins"], used["patience"]) == (100, 60)


def test_many_classes_stop_once_the_loss_only_creeps_down():
    slow = {"learning_rate": 1e-5, "patience": 5, "n_estimators": 30, "max_leaf_nodes": 4}
    fits = [many_classes(n, **slow, splitter="best", n_pairs=0) for n in (3, 9)]
    assert [len(model.fit(X, y).history_["valid_loss"]) for model, X, y in fits] == [30, 6]
