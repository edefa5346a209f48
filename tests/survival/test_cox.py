"""The partial likelihood, the baseline and the concordance index, against their definitions."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from tabdet.learning.baseline import MOST_STEPS, Baseline
from tabdet.objectives.concordance import concordance
from tabdet.objectives.cox import Cox


def rows(seed, n_rows=50, n_times=8):
    """Times and events, risks, and weights."""
    random = np.random.default_rng(seed)
    y = np.stack([random.integers(n_times, size=n_rows), random.random(n_rows) < 0.6])
    return y.astype(float), random.normal(size=n_rows), random.lognormal(size=n_rows)


def evaluate(y, risks, weight):
    y, risks, weight = map(torch.tensor, (y, risks[None], weight))
    objective, out = Cox(y), torch.empty(2, 1, len(weight))
    objective.fill_derivatives(risks, y, weight, out)
    return objective.losses(risks, y, weight).numpy(), *out[:, 0].double().numpy()


def losses(y, risks, weight):
    """By Efron's rule: of d tied events, the l-th meets (d - l) / d of each one's hazard."""
    is_tied = (y[0] == y[0, :, None]) * np.outer(y[1], y[1])  # (event, row)
    gone = np.tril(is_tied, -1).sum(1, keepdims=True) / is_tied.sum(1, keepdims=True).clip(1)
    at_risk = ((y[0] >= y[0, :, None]) - is_tied * gone) * weight
    logs = special.logsumexp(risks[None], 1, at_risk / at_risk.sum(1, keepdims=True))
    logs = is_tied @ logs / is_tied.sum(1).clip(1)
    return (logs - risks) * weight * y[1]


@pytest.mark.parametrize("n_times", [1, 8, 10**6])
def test_against_finite_differences(n_times, kernels):
    y, risks, weight = rows(0, n_times=n_times)
    found = evaluate(y, risks, weight)
    np.testing.assert_allclose(found[0], losses(y, risks, weight), atol=1e-12)
    below, here, above = (
        np.array([losses(y, x, weight).sum() for x in risks + step])
        for step in np.multiply.outer([-1e-3, 0, 1e-3], np.eye(len(risks)))
    )
    expected = (above - below) / 2e-3, (above - 2 * here + below) / 1e-6
    np.testing.assert_allclose(found[1:], expected, rtol=1e-5, atol=1e-6)


def test_late_sets_of_tiny_hazards_keep_their_precision():
    y, risks, weight = rows(1, 500, 40)
    risks = risks - y[0] + 1000  # The last hazards are 1e-17 of the first.
    np.testing.assert_allclose(evaluate(y, risks, weight)[0], losses(y, risks, weight), atol=1e-8)


def test_rows_of_weight_zero_are_in_no_risk_set():
    y, risks, weight = rows(2)
    is_kept = np.arange(50) % 3 > 0
    found = np.array(evaluate(y, np.where(is_kept, risks, 500), weight * is_kept))
    alone = evaluate(y[:, is_kept], risks[is_kept], weight[is_kept])
    np.testing.assert_allclose(found[:, is_kept], alone, rtol=1e-6)
    assert not found[:, ~is_kept].any()


@given(st.integers(0, 999), st.sampled_from([1, 5, 999]), st.sampled_from([0, 1, 1e3]))
@settings(max_examples=30)
def test_kernels_equal_the_specification_in_any_order(seed, n_times, size):
    y, risks, weight = rows(seed, n_times=n_times)
    inputs = y, risks * size, weight**9 * (np.arange(50) % 4 > 0)
    found = np.array(evaluate(*inputs))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TABDET_KERNELS", "torch")
        backwards = np.array(evaluate(*(each[..., ::-1].copy() for each in inputs)))
    assert np.array_equal(found, backwards[:, ::-1]) and np.isfinite(found).all()


@given(st.integers(0, 999), st.sampled_from([1, 5, 999]), st.sampled_from([-9, 0, 9]))
@settings(max_examples=30)
def test_concordance_counts_every_pair(seed, n_times, decimals):
    (times, events), risks, weight = rows(seed, n_times=n_times)
    risks = risks.round(decimals)
    outlasts = (times > times[:, None]) | ((times == times[:, None]) & (events == 0))
    pairs = outlasts * np.outer(weight * events, weight)
    expected = np.average(np.sign(risks[:, None] - risks) / 2 + 0.5, weights=pairs)
    inputs = np.stack([times, events]), risks[None], weight
    assert concordance(*map(torch.tensor, inputs)) == pytest.approx(expected, abs=1e-12)


def test_concordance_without_censoring_is_somers_d():
    (times, _), risks, _ = rows(3)
    inputs = np.stack([times, np.ones(50)]), risks.round()[None], np.ones(50)
    expected = stats.somersd(-times, risks.round()).statistic / 2 + 0.5
    assert concordance(*map(torch.tensor, inputs)) == pytest.approx(expected)


@pytest.mark.parametrize(("n_times", "tolerance"), [(6, 1e-8), (200, 1e-8), (10**6, 0.005)])
def test_equal_risks_give_kaplan_and_meiers_curve(n_times, tolerance):
    y, _, _ = rows(4, 12000, n_times)
    y[0, :3000] = n_times // 3  # a jump, which must stay where it is
    risks, at = torch.full((12000,), 7.0, dtype=torch.float64), np.unique(y[0])
    baseline = Baseline.learn(torch.tensor(y), risks, risks / 7)
    at = np.append(at[:: 1 + len(at) // 500], n_times // 3)
    expected = stats.ecdf(stats.CensoredData.right_censored(y[0], y[1] == 0)).sf.evaluate(at)
    found = baseline(risks[:1, None], torch.tensor(at))[0]
    np.testing.assert_allclose(found, expected, atol=tolerance)
    assert len(baseline.times) <= MOST_STEPS
