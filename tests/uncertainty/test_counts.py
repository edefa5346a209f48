"""The quantiles and samples of a Poisson model are counts."""

import numpy as np
import pytest
import torch
from scipy import stats

from tabdet.learning import count_quantiles
from tests import cases

RNG = np.random.default_rng(0)
X = RNG.normal(size=(8000, 2))
LEVELS = np.array([0.003, 0.1, 0.45, 0.8, 0.9999])


@pytest.mark.parametrize(
    ("dispersion", "family"),
    [
        (0.0, stats.poisson),
        (0.5, lambda mean: stats.nbinom(2, 2 / (2 + mean))),
        (-1 / 40, lambda mean: stats.binom(40, mean / 40)),
    ],
)
def test_quantiles_equal_those_of_scipy(dispersion, family):
    means = torch.tensor(RNG.uniform(0, 4, (300, 1)) ** 2)
    levels = torch.tensor(LEVELS).expand(300, 1, 5)
    terms = means.new_tensor([dispersion]), torch.tensor([False])
    found = count_quantiles.with_counts(levels * 0, means, *terms, levels)
    assert np.array_equal(found[:, 0], family(means.numpy()).ppf(LEVELS))


@pytest.mark.parametrize("family", cases.FAMILIES)
@pytest.mark.parametrize(("size", "shape"), [(0.1, 1e6), (2, 1.5), (200, 20)])
@pytest.mark.slow
def test_samples_are_counts_like_the_targets(size, shape, family):
    rng = np.random.default_rng(1)
    y = rng.poisson(size * np.exp(0.5 * X[:, 0]) * rng.gamma(shape, 1 / shape, 8000))
    model = cases.quick(family, loss="poisson").fit(X[:4000], y[:4000])
    draws, quantiles = model.sample(X[4000:], 5), model.predict_quantiles(X[4000:], LEVELS)
    assert all((each == each.round()).all() and each.min() >= 0 for each in (draws, quantiles))
    assert (np.diff(quantiles) >= 0).all()
    assert stats.ks_2samp(draws.ravel(), y[4000:]).statistic < 0.03
    assert cases.coverage(model, X[4000:], y[4000:]) > 0.88


@pytest.mark.parametrize("seed", range(4))
def test_rare_events_give_intervals_for_a_long_exposure(seed):
    y = np.random.default_rng(seed).poisson(0.03 * np.exp(0.3 * X[:3000, 0]))
    model = cases.quick("Boost", loss="poisson").fit(X[:3000], y, offset=np.zeros(3000))
    for offset in np.log([200, 5000]):
        expected = stats.poisson(model.predict(X[:50], offset=offset)[:, None]).ppf([0.05, 0.95])
        assert abs(model.predict_interval(X[:50], offset=offset) - expected).max() <= 1


def test_rates_are_not_rounded():
    y = RNG.poisson(2, 1000) / 3
    draws = (
        cases.quick("Boost", loss="poisson").fit(X[:1000], y * np.exp(X[:1000, 0])).sample(X[:50])
    )
    assert (draws != draws.round()).mean() > 0.5


def test_calibrated_quantiles_are_counts_that_cover():
    y = RNG.poisson(3 * np.exp(0.5 * X[:, 0]))
    model = cases.quick("Boost", loss="poisson").fit(X[:2000], y[:2000])
    intervals = model.calibrate(X[2000:4000], y[2000:4000]).predict_interval(X[4000:])
    assert (intervals == intervals.round()).all() and cases.coverage(
        model, X[4000:], y[4000:]
    ) > 0.9
