"""Calibrated probabilities and prediction sets."""

from math import ceil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, softmax
from sklearn.metrics import log_loss

import tabdet
from tabdet.learning import platt
from tabdet.learning.member_noise import Pairs
from tests import cases


def classes(n_rows, seed=0, n_classes=3):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 4))
    return X, (2 * X[:, :n_classes] + rng.gumbel(size=(n_rows, n_classes))).argmax(1)


def covered(sets, y):
    return sets[np.arange(len(y)), y].mean()


X, Y = classes(2000)
NEW, NEW_Y = classes(10_000, 1)


@given(st.integers(0, 999), st.sampled_from([2, 3, 6]), st.floats(0.3, 3))
@settings(max_examples=8)
def test_scaling_reaches_the_least_log_loss(seed, n_classes, factor):
    rng = np.random.default_rng(seed)
    logits, offset = rng.normal(size=(2, n_classes, 1500))
    logits[0] = offset[0] = 0
    y = (
        factor * logits + offset + rng.normal(size=(n_classes, 1)) + rng.gumbel(size=logits.shape)
    ).argmax(0)
    weight, own = rng.uniform(0.5, 1.5, len(y)), slice(n_classes == 2, None)

    def loss(x):
        scores = log_softmax(np.c_[x[:n_classes]] * logits + offset + np.c_[x[n_classes:]], 0)
        return -np.average(scores[y, np.arange(len(y))], weights=weight)

    rows = platt.Scored(*map(torch.tensor, (logits[own], offset[own], y[None] * 1.0, weight)))
    common = platt.Scaling.by(platt.fit_factor(rows), rows)
    best = minimize(lambda x: loss(np.repeat([x[0], 0], n_classes)), [1.0])
    assert common.factors[0] == pytest.approx(best.x[0], rel=0.02)  # The prior pulls a little.
    found = [np.r_[[0.0] * (n_classes == 2), each] for each in platt.fit_each_class(rows, common)]
    assert loss(np.concatenate(found)) < minimize(loss, np.ones(2 * n_classes)).fun + 3e-4


@pytest.mark.parametrize("family", cases.FAMILIES)
@pytest.mark.slow
def test_sets_cover_new_rows(family, tmp_path):
    cases.quick(family, "Classifier", n_members=5).fit(X, Y).save(tmp_path / "m")
    model = tabdet.load(tmp_path / "m")
    sets = [model.predict_set(NEW, coverage) for coverage in (0.3, 0.9, 0.97)]
    assert [covered(own, NEW_Y) for own in sets] == pytest.approx([0.3, 0.9, 0.97], abs=0.025)
    assert sets[0].dtype == bool and (sets[0] <= sets[1]).all() and (sets[1] <= sets[2]).all()


@pytest.mark.parametrize("time_column", [None, 1])
def test_sets_cover_where_many_rows_are_alike_and_nearly_certain(time_column):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        y = rng.integers(3, size=600)
        rows = np.c_[y, rng.random(600)]
        model = cases.quick("Boost", "Classifier", n_estimators=30, time_column=time_column)
        model.fit(rows[:300], y[:300])
        for coverage in (0.8, 0.99):
            assert covered(model.predict_set(rows[300:], coverage), y[300:]) > coverage - 0.07


def test_noisy_members_scores_are_moved_to_those_of_their_mean():
    rng = np.random.default_rng(0)
    members = 3 + rng.normal(size=8000) + 2 * rng.normal(size=(6, 8000))  # log odds of the truth
    zeros = torch.zeros(1, 8000, dtype=torch.float64)
    first, second = (
        platt.Scored(torch.tensor(own[None]), zeros, zeros + 1, zeros[0] + 1) for own in members[:2]
    )
    identity = platt.Scaling.by(1.0, first)
    moved = Pairs(first, second, 6).denoised(first.of_true_class(identity), identity)
    covers = [
        np.mean(expit(members.mean(0)) >= np.quantile(p, 0.1)) for p in (moved, expit(members[0]))
    ]
    assert covers[0] == pytest.approx(0.9, abs=0.04) and covers[1] > 0.98


def test_sets_cover_rows_as_they_come_whatever_the_class_weights():
    model = cases.quick("Boost", "Classifier", class_weight={0: 20}, n_members=5).fit(X, Y)
    assert covered(model.predict_set(NEW), NEW_Y) == pytest.approx(0.9, abs=0.025)
    assert model.predict_proba(NEW)[:, 0].mean() > 0.5


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_timid_model_is_sharpened_and_all_its_outputs_agree(n_classes):
    (X, y), (new, new_y) = classes(2000, 0, n_classes), classes(3000, 1, n_classes)
    model = cases.quick("Boost", "Classifier", n_estimators=12).fit(X, y)
    raw = model.explain(new).sum(1) + model.expected_value_
    link = (lambda z: softmax(z, 1)) if n_classes > 2 else (lambda z: expit(np.c_[-z, z]))
    p, factor = model.predict_proba(new), model.module_.unit[0].item()
    np.testing.assert_allclose(link(raw), p, atol=1e-9)
    assert np.array_equal(list(model.staged_predict_proba(new))[-1], p)
    assert log_loss(new_y, p) < 0.98 * log_loss(new_y, link(raw / factor))
    whole = cases.quick("Boost", "Classifier", n_estimators=15).fit(X, y)
    model.calibrate(new, new_y).set_params(warm_start=True, n_estimators=15).fit(X, y)
    np.testing.assert_allclose(model.predict_proba(new), whole.predict_proba(new), atol=1e-9)


def test_a_rare_class_keeps_its_share_while_the_others_are_sharpened():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(12_000, 3))
    y = np.where(rng.random(len(rows)) < 0.02, 2, rows[:, 0] > 0)
    model = cases.quick("Boost", "Classifier", n_members=5, n_estimators=8, learning_rate=0.1)
    p = model.fit(rows[:3000], y[:3000]).predict_proba(rows[3000:])
    assert model.module_.center.any() and p[:, 2].mean() == pytest.approx(0.02, abs=0.006)
    assert log_loss(y[3000:], p) < 1.25 * -(0.02 * np.log(0.02) + 0.98 * np.log(0.98))


def test_rows_that_show_no_fault_change_no_probability_and_give_split_conformal_sets():
    model = cases.quick("Boost", "Classifier").fit(X, Y)
    p, fingerprint = model.predict_proba(NEW), model.fingerprint_
    y = (np.log(p[:500]) + np.random.default_rng(0).gumbel(size=(500, 3))).argmax(1)
    assert np.array_equal(model.calibrate(NEW[:500], y).predict_proba(NEW), p)
    assert model.fingerprint_ != fingerprint
    scores = np.sort(1 - p[np.arange(len(y)), y])
    for coverage in (0.2, 0.9):
        limit = scores[ceil((len(y) + 1) * coverage) - 1]
        assert np.array_equal(model.predict_set(NEW, coverage), 1 - p <= limit)


def test_fresh_rows_undo_a_wrong_prior_and_replace_any_earlier_ones():
    model = cases.quick("Boost", "Classifier", class_weight={0: 20}).fit(X, Y)
    (rows, y), before = classes(1500, 2), log_loss(NEW_Y, model.predict_proba(NEW))
    once = model.calibrate(rows, y).fingerprint_
    model.calibrate(NEW[:99], NEW_Y[:99] // 2)
    assert model.calibrate(rows[::-1], y[::-1]).fingerprint_ == once
    p = model.predict_proba(NEW)
    assert log_loss(NEW_Y, p) < 0.8 * before and p[:, 0].mean() == pytest.approx(1 / 3, abs=0.03)
    assert covered(model.predict_set(NEW), NEW_Y) == pytest.approx(0.9, abs=0.02)


@pytest.mark.slow
def test_small_calibration_sets_cover_on_average_even_where_they_change_the_probabilities():
    model, found = cases.quick("Boost", "Classifier", class_weight={0: 20}).fit(X, Y), []
    for seed in range(2, 32):
        found.append(
            covered(model.calibrate(*classes(59, seed)).predict_set(NEW[:2000]), NEW_Y[:2000])
        )
    assert np.mean(found) == pytest.approx(0.905, abs=0.017)


def test_each_task_s_calibration_follows_its_class_weights():
    y = np.c_[Y == 0, Y == 0]
    model = tabdet.TabNetMultiTaskClassifier(**cases.NETWORK, class_weight=[{True: 8}, None])
    weighted, plain = (p[:, 1].mean() for p in model.fit(X, y).predict_proba(NEW))
    assert weighted > 0.55 and plain == pytest.approx(1 / 3, abs=0.06)


def test_each_task_has_its_sets():
    model = tabdet.TabNetMultiTaskClassifier(**cases.NETWORK).fit(X, np.c_[Y, Y == 1])
    for _ in range(2):
        for sets, y in zip(model.predict_set(NEW), [NEW_Y, (NEW_Y == 1) * 1], strict=True):
            assert covered(sets, y) == pytest.approx(0.9, abs=0.04)
        model.calibrate(NEW[:999], np.c_[NEW_Y, NEW_Y == 1][:999])


def test_what_cannot_give_a_set_says_why():
    model = cases.quick("Boost", "Classifier", validation_fraction=None).fit(X[:99], Y[:99])
    with pytest.raises(ValueError, match="held out no rows"):
        model.predict_set(X)
    with pytest.raises(ValueError, match="needs 9 calibration rows, but calibrate was given 8"):
        model.calibrate(NEW[:8], NEW_Y[:8]).predict_set(X)
    with pytest.raises(ValueError, match="coverage must be a number in"):
        model.predict_set(X, 90)
    old = tabdet.load(Path(__file__).parents[1] / "saved" / "format1-boost-binary.tabdet")
    _, rows, y, _ = cases.case("boost-binary")
    with pytest.raises(ValueError, match=r"tabdet 0\.1 has no prediction sets"):
        old.predict_set(rows)
    sets = old.calibrate(rows, y).predict_set(rows)
    assert covered(sets, np.searchsorted(old.classes_, y)) >= 0.9
