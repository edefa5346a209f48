"""Missing cells among several targets."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics

import tabdet
from tabdet import plots
from tabdet.learning.calibration import Calibration
from tabdet.objectives.losses import LOSSES
from tabdet.verify.models import UNTRIED
from tests import cases
from tests.workers.test_same_model import fit_in_group

RANDOM = np.random.default_rng(0)
X = np.column_stack([RANDOM.integers(0, 20, (3000, 3)) / 10, RANDOM.normal(size=3000)])
NOISE = np.exp(RANDOM.normal(size=(3000, 3)) * [0.1, 0.4, 0.2])
WHOLE = np.exp(X[:, :3]) * NOISE * [1, 1000, 0.01]
IS_GAP = RANDOM.random(WHOLE.shape) < [0.2, 0.6, 0.3]
IS_GAP[IS_GAP.all(1), 0] = False
Y = np.where(IS_GAP, np.nan, WHOLE)
FLAGS = np.where(IS_GAP, np.nan, np.median(WHOLE, 0) < WHOLE)
OF_NUMBERS = [name for name, loss in LOSSES.items() if loss.task == "regression"]


def make(kind="Regressor", **settings):
    return cases.quick("Boost", kind, **{"n_estimators": 12, "learning_rate": 0.3} | settings)


def by_target(score, truth, found):
    columns = zip(truth.T, found.T, strict=True)
    return np.mean([score(y[y == y], own[y == y]) for y, own in columns])


@pytest.mark.parametrize("loss", OF_NUMBERS)
def test_a_target_learns_as_if_its_rows_were_alone(loss):
    settings = {"subsample": 1.0, "max_features": 1.0, "validation_fraction": None, "n_members": 1}
    settings |= {"loss": loss, "n_estimators": 4, "min_samples_leaf": 10, "huber_delta": 0.5}
    rows, y = X[:400, :3], Y[:400]
    found = make(**settings).fit(rows, y).predict(rows)
    for own, column in zip(found.T, y.T, strict=True):
        known = ~np.isnan(column)
        alone = make(**settings).fit(rows[known], column[known])
        assert own[known] == pytest.approx(alone.predict(rows[known]), rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("family", cases.FAMILIES)
def test_intervals_cover_each_target(family):
    settings = (
        {"max_epochs": 8, "n_d": 12, "n_a": 4} if family == "TabNet" else {"n_estimators": 40}
    )
    model = cases.quick(family, **settings).fit(X[:1500], Y[:1500])
    for _ in range(2):
        low, high = np.moveaxis(model.predict_interval(X[2200:]), 2, 0)
        inside = (low <= WHOLE[2200:]) & (WHOLE[2200:] <= high)
        assert inside.mean(0) == pytest.approx([0.9] * 3, abs=0.06)
        model.calibrate(X[1500:2200], Y[1500:2200])
    assert model.score(X[2200:], WHOLE[2200:]) > 0.7


def test_sets_cover_each_label():
    model = make("Classifier").fit(X[:1500], FLAGS[:1500])
    truth = (np.median(WHOLE, 0) < WHOLE).astype(int)[2200:]
    for _ in range(2):
        sets = np.stack(model.predict_set(X[2200:]), 1)
        inside = np.take_along_axis(sets, truth[..., None], 2)[..., 0]
        assert inside.mean(0) == pytest.approx([0.9] * 3, abs=0.06)
        model.calibrate(X[1500:2200], FLAGS[1500:2200])


def test_calibration_is_that_of_each_target_alone():
    residuals, weight = torch.tensor(Y[:60]), torch.tensor(NOISE[:60, 1])
    levels, joint = torch.linspace(0, 1, 41).double(), Calibration()
    joint.learn(residuals, weight)
    for at, known in enumerate(~IS_GAP[:60].T):
        (alone := Calibration()).learn(residuals[known][:, at, None], weight[known])
        assert torch.equal(joint(levels)[at], alone(levels)[0])
    assert joint.n_rows == (~IS_GAP[:60]).sum(0).min()


def test_scores_skip_gaps():
    rows, y = X[500:800], Y[500:800]
    model = make(n_members=1).fit(X[:500], Y[:500], eval_set=(rows, y))
    found, std = model.predict(rows, return_std=True)
    assert model.score(rows, y) == pytest.approx(by_target(metrics.r2_score, y, found))
    rmse = by_target(metrics.root_mean_squared_error, y, found)
    assert model.validation_scores_["rmse"] == pytest.approx(rmse)
    logs = -0.5 * ((y - found) / std) ** 2 - np.log(std * np.sqrt(2 * np.pi))
    assert model.log_likelihood(rows, y) == pytest.approx(np.nanmean(logs, 0).mean())
    levels = (np.arange(100) + 0.5) / 100
    misses = y[..., None] - model.predict_quantiles(rows, levels)
    pinball = np.maximum(misses * levels, misses * (levels - 1)).mean(2)
    assert model.crps(rows, y) == pytest.approx(2 * np.nanmean(pinball, 0).mean())
    assert np.isfinite(model.rank_families(rows, y)["normal"])
    assert len(plots.calibration(model, rows, y).containers) == 3


def test_the_loss_is_the_mean_over_known_labels():
    rows, y = X[500:800], FLAGS[500:800]
    model = make("Classifier", n_members=1).fit(X[:500], FLAGS[:500], eval_set=(rows, y))
    known = ~np.isnan(y)
    loss = metrics.log_loss(y[known], model.predict_proba(rows)[known])
    assert model.validation_scores_["loss"] == pytest.approx(loss)
    assert model.score(rows, y) == pytest.approx(
        ((model.predict(rows) == y) | ~known).all(1).mean()
    )


def test_cross_validation_skips_gaps():
    result = tabdet.cross_validate(make(), X[:400], Y[:400], cv=2, scoring=["r2", "neg_crps"])
    test = result.splits[0][1]
    assert result.scores["r2"][0] == pytest.approx(result.models[0].score(X[test], Y[test]))
    assert result.scores["neg_crps"][0] == -result.models[0].crps(X[test], Y[test])
    result = tabdet.cross_validate(
        make("Classifier"), X[:400], FLAGS[:400], cv=2, scoring="roc_auc"
    )
    test = result.splits[0][1]
    auc = by_target(metrics.roc_auc_score, FLAGS[test], result.oof_probabilities[test])
    assert result.scores["roc_auc"][0] == pytest.approx(auc)
    with pytest.raises(ValueError, match="'f1_micro' needs all labels"):
        tabdet.cross_validate(make("Classifier"), X, FLAGS, scoring="f1_micro")


@pytest.mark.parametrize("kind", ["Regressor", "Classifier"])
def test_a_target_with_one_value(kind):
    """Some fit holds it out, and then has no row to train on. Another trains on it."""
    for row in range(4):
        y = np.column_stack([WHOLE[:80, 0] > 2, np.where(np.arange(80) == row, 1, np.nan)])
        model = make(kind, n_members=1, validation_fraction=0.5).fit(X[:80], y)
        assert (model.predict(X[:80])[:, 1] == 1).all() and np.isfinite(model.explain(X[:5])).all()
        assert kind == "Regressor" or model.predict_set(X[:5])[1][:, 1].all()


@pytest.mark.parametrize("kind", ["Regressor", "Classifier"])
def test_what_is_refused(kind):
    y = pd.DataFrame(FLAGS[:100], columns=["a", "b", "c"])
    with pytest.raises(ValueError, match="no value in column 'd' of y"):
        make(kind).fit(X[:100], y.assign(d=None))
    with pytest.raises(ValueError, match=r"eval_set.*no value in column 'c' of y"):
        make(kind).fit(X[:100], y, eval_set=(X[:100], y.assign(c=np.nan)))
    y.iloc[3] = np.nan
    with pytest.raises(ValueError, match=r"1 row.* only missing values"):
        make(kind).fit(X[:100], y)
    weight = np.arange(100) != 3
    assert make(kind).fit(X[:100], y, sample_weight=weight).score(X[:100], y, weight) > 0.5


def test_a_function_as_a_regression_loss_is_refused():
    with pytest.raises(ValueError, match="loss that is a function cannot skip"):
        make(loss=lambda raw, y: (raw - y) ** 2).fit(X, Y)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("Regressor", {"loss": "quantile"}),
        ("Classifier", {}),
        ("Classifier", {"class_weight": "balanced"}),
    ],
)
def test_same_bits(kind, settings, tmp_path, monkeypatch):
    rows, signal, weight = cases.table(300)
    y = np.where(IS_GAP[:300], np.nan, np.floor(np.abs(signal[:, None] * [1, 2, 3])))
    y = y if kind == "Regressor" else np.minimum(y, 1)
    settings = settings | UNTRIED | {"n_estimators": 3, "max_subset_levels": 2}
    expected = make(kind, **settings).fit(rows, y, sample_weight=weight).fingerprint_
    # One worker has no gap, one has no value of the second target, and one has no row.
    owners = np.where(IS_GAP[:300, 1], 1, np.where(IS_GAP[:300].any(1), 2, 0))

    def work(rank):
        own = np.flatnonzero(owners == rank)[::-1]
        given = make(kind, **settings), rows.iloc[own], y[own]
        more = {"sample_weight": weight[own], "sharded": True}
        return fit_in_group(tmp_path / "store", rank, 4, *given, **more).fingerprint_

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(work, range(4))) == {expected}
    monkeypatch.setenv("TABDET_KERNELS", "torch")
    assert make(kind, **settings).fit(rows, y, sample_weight=weight).fingerprint_ == expected
