"""Copies of a row stay on one side of every split. Rows that are equal by chance need not."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import KFold, StratifiedKFold

import tabdet
from tabdet.table import folds
from tabdet.table.encoding import learn_encoding
from tabdet.table.table import Rows
from tests import cases

X = cases.pseudo_random(6000, 4)
SCORE = X[:, 0] + X[:, 1] * X[:, 2] + np.random.default_rng(0).normal(size=6000)


def parted(X, y, origin, task="regression", weight=None):
    """The share of a fold's validation rows whose origin also has a row in its training part."""
    table = learn_encoding(Rows(X, y, weight), task, None)[1]
    train, valid = (m.numpy() for m in folds.by_keys(table, 0, 5, 0.2, task != "regression")[0])
    return np.isin(origin[valid], origin[train]).mean()


COPIES = {
    "twice": np.r_[:500, :500],
    "thirty times": np.arange(200).repeat(30),
    "bootstrap": np.random.default_rng(0).integers(500, size=500),
    "one row": np.r_[:500, [7] * 200],
}


@pytest.mark.parametrize("task", ["regression", "classification"])
@pytest.mark.parametrize("digits", [1, 9])
@pytest.mark.parametrize("name", COPIES)
def test_no_fold_parts_copies(name, digits, task):
    rows, y = COPIES[name], SCORE if task == "regression" else SCORE > 1
    assert parted(X.round(digits)[rows], y[rows], rows, task) == 0


def test_copies_may_differ_in_weight():
    rows = COPIES["twice"]
    assert parted(X[rows], SCORE[rows], rows, weight=1 + np.arange(1000) / 1000) == 0


@pytest.mark.parametrize("form", ["codes", "one-hot"])
@pytest.mark.parametrize("target", ["noisy", "counts", "determined"])
def test_folds_part_rows_that_are_equal_by_chance(target, form):
    rng = np.random.default_rng(0)
    codes = rng.integers([2, 3, 4], size=(3000, 3))
    cell, mean = codes @ [12, 4, 1], rng.uniform(0.1, 0.9, 24)
    y = {"noisy": rng.random(3000) < mean[cell], "counts": rng.poisson(mean[cell])}
    table = pd.get_dummies(pd.DataFrame(codes.astype(str))) if form == "one-hot" else codes
    assert parted(table, y.get(target, mean[cell]) * 1.0, cell) == 1


def test_a_table_of_few_kinds_is_learnt_to_its_limit():
    rng = np.random.default_rng(1)
    codes = rng.integers([3, 3], size=(24_000, 2))
    chance = rng.uniform(0.1, 0.9, (3, 3))[tuple(codes.T)]
    y = rng.random(24_000) < chance
    model = cases.quick("Boost", "Classifier").fit(codes[:4000], y[:4000])
    found = log_loss(y[4000:], model.predict_proba(codes[4000:]))
    assert found < log_loss(y[4000:], chance[4000:]) + 0.005
    assert model.validation_scores_["loss"] == pytest.approx(found, rel=0.05)


@pytest.mark.parametrize("family", cases.FAMILIES)
@pytest.mark.slow
def test_an_oversampled_class_does_not_flatter_the_score(family):
    y = SCORE > 1.3
    rows = np.r_[np.flatnonzero(~y[:1200]), np.resize(np.flatnonzero(y[:1200]), 1000)]
    model = cases.quick(family, "Classifier", n_members=5).fit(X[rows], y[rows])
    true = roc_auc_score(y[1200:], model.predict_proba(X[1200:])[:, 1])
    assert model.validation_scores_["auc"] == pytest.approx(true, abs=0.07)


def test_cross_validate_keeps_copies_together_or_warns(no_warnings):
    rows, model = COPIES["twice"], cases.quick("Boost", n_estimators=3)
    result = tabdet.cross_validate(model, X[rows], SCORE[rows], cv=3)
    assert not any(np.isin(rows[test], rows[train]).any() for train, test in result.splits)
    assert sorted(np.concatenate([test for _, test in result.splits])) == list(range(1000))
    with pytest.warns(UserWarning, match="test rows of cv have a copy"):
        tabdet.cross_validate(model, X[rows], SCORE[rows], cv=KFold(2))


@pytest.mark.parametrize(
    ("kind", "splitter"), [("Regressor", KFold), ("Classifier", StratifiedKFold)]
)
def test_without_copies_the_folds_are_those_of_scikit_learn(kind, splitter):
    model, y = cases.quick("Boost", kind, n_estimators=1), (SCORE[:90] > 0) * 1
    result = tabdet.cross_validate(model, X[:90], y, cv=3)
    expected = splitter(3, shuffle=True, random_state=0).split(X[:90], y)
    for (_, test), (_, theirs) in zip(result.splits, expected, strict=True):
        assert np.array_equal(test, theirs)


def test_splits_that_the_user_made_are_warned_of(no_warnings):
    rows, model = COPIES["twice"], cases.quick("Boost", n_estimators=3)
    model.fit(X[rows], SCORE[rows], eval_set=(X[500:700], SCORE[500:700]))
    with pytest.warns(UserWarning, match="50% of the rows of eval_set 'valid' have a copy"):
        model.fit(X[rows], SCORE[rows], eval_set=(X[400:600], SCORE[400:600]))
    with pytest.warns(UserWarning, match="inner_cv's validation rows have a copy"):
        model.set_params(inner_cv=KFold(2)).fit(X[rows], SCORE[rows])


@pytest.mark.parametrize("task", ["regression", "classification"])
@pytest.mark.parametrize("n_values", [4, 10])
def test_a_repeated_table_of_discrete_columns_is_split_like_the_table(n_values, task):
    codes = np.random.default_rng(0).integers(n_values, size=(500, 3))
    y = SCORE[:500] if task == "regression" else SCORE[:500] > 0
    table = learn_encoding(Rows(np.tile(codes, (5, 1)), np.tile(y, 5)), task, None)[1]
    assert (table.units.unique(return_counts=True)[1] % 5 == 0).all()
    assert len(table.units.unique()) > 250


@pytest.mark.parametrize("size", [500, 2500])
def test_a_resampled_table_of_discrete_columns_keeps_its_copies_together(size):
    rng = np.random.default_rng(0)
    codes, rows = rng.integers(4, size=(500, 3)), rng.integers(500, size=size)
    assert parted(codes[rows], SCORE[rows], rows) == 0


LISTS = {
    "random": np.random.default_rng(0).integers(150, size=1500),
    "balanced": np.arange(10).repeat(50),
    "long-tailed": np.random.default_rng(0).zipf(1.3, 1500) % 150,
}


@pytest.mark.parametrize("name", LISTS)
@pytest.mark.slow
def test_a_target_that_follows_from_a_category_is_learnt(name, no_warnings):
    item = LISTS[name]
    table = pd.DataFrame({"item": pd.Categorical(item), "size": item % 3 * (name != "balanced")})
    table["name"] = [f"no. {each}" for each in item]
    assert cases.quick("Boost").fit(table, SCORE[item]).score(table, SCORE[item]) > 0.9


@pytest.mark.slow
def test_many_repeats_are_warned_of_and_groups_decide(no_warnings):
    rows, model = LISTS["random"], cases.quick("Boost")
    with pytest.warns(UserWarning, match="1,500 rows are taken to be copies of 150"):
        assert model.fit(X[rows], SCORE[rows]).validation_scores_["rmse"] > 1
    assert model.fit(X[rows], SCORE[rows], groups=range(1500)).validation_scores_["rmse"] < 0.5
    model.fit(X[rows], SCORE[rows], groups=rows // 3)
    with pytest.warns(UserWarning, match="held-out groups' rows have a copy"):
        model.fit(X[rows], SCORE[rows], groups=np.arange(1500) // 3)


@pytest.mark.filterwarnings("ignore")
def test_series_in_a_catalogue_are_no_copies_unless_it_was_resampled():
    rng = np.random.default_rng(0)
    titles = np.concatenate([np.arange(1500), np.repeat(np.arange(30), 12), np.arange(30, 50)])
    years = np.concatenate([titles[:-20] * 7 % 20, rng.integers(20, size=20)]) * 1.0
    X = pd.DataFrame({"title": titles, "maker": titles // 3 % 600, "medium": titles % 7}).astype(
        str
    )
    for rows, are_copies in ((slice(None), False), (rng.integers(len(X), size=len(X)), True)):
        table = learn_encoding(Rows(X.iloc[rows], years[rows]), "regression")[1]
        assert (len(table.units.unique()) < len(X)) == are_copies
