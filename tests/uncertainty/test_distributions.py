import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import tabdet
from tabdet.learning import distributions
from tabdet.learning.calibration import Calibration
from tests import cases


def heteroscedastic(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (n_rows, 3))
    std = np.where(X[:, 2] > 0, 2.0, 0.3)
    return X, 20 + 3 * X[:, 0] + X[:, 1] ** 2 + rng.normal(size=n_rows) * std, std


X, y, _ = heteroscedastic(6000, 0)
X_NEW, Y_NEW, STD = heteroscedastic(10_000, 1)
SETTINGS = cases.TREES | {"n_estimators": 1000}


@pytest.fixture(scope="module")
def model():
    return tabdet.BoostRegressor(**SETTINGS).fit(X, y)


def covered(model, X=X_NEW, y=Y_NEW, coverage=0.9):
    bounds = model.predict_interval(X, coverage)
    return (bounds[..., 0] <= y) & (y <= bounds[..., 1])


@pytest.mark.parametrize("learning_rate", [0.01, 0.3])
@pytest.mark.slow
def test_intervals_cover_in_the_quiet_and_the_noisy_half(learning_rate):
    model = tabdet.BoostRegressor(**SETTINGS | {"learning_rate": learning_rate}).fit(X, y)
    for half in (STD < 1, STD > 1):
        assert 0.88 < covered(model)[half].mean() < 0.92
        mean, std = model.predict(X_NEW[half], return_std=True)
        assert 0.92 < ((Y_NEW[half] - mean) / std).std() < 1.08


@pytest.mark.slow
def test_an_eval_set_and_a_network_calibrate_too():
    model = tabdet.BoostRegressor(**SETTINGS).fit(X[:4000], y[:4000], eval_set=(X[4000:], y[4000:]))
    assert 0.87 < covered(model).mean() < 0.93
    assert (
        0.87
        < covered(tabdet.TabNetRegressor(**cases.NETWORK | {"max_epochs": 8}).fit(X, y)).mean()
        < 0.93
    )


def test_quantiles_follow_skewed_noise_and_never_cross():
    noise, levels = np.random.default_rng(0).exponential(size=len(X)), np.linspace(0.01, 0.99, 99)
    quantiles = (
        tabdet.BoostRegressor(**SETTINGS).fit(X, noise).predict_quantiles(X_NEW[:500], levels)
    )
    assert quantiles.shape == (500, 99) and (np.diff(quantiles) >= 0).all()
    np.testing.assert_allclose(quantiles.mean(0)[4:95], -np.log(1 - levels[4:95]), atol=0.12)


def test_several_targets_and_a_constant_one():
    Y = np.stack([y * 1e100, np.full(len(y), 0.1)], 1)
    model = tabdet.BoostRegressor(**SETTINGS, n_members=2).fit(X, Y)
    assert (
        model.predict_quantiles(X[:7], [0.1, 0.5, 0.9]).shape
        == model.sample(X[:7], 3).shape
        == (7, 2, 3)
    )
    assert 0.87 < covered(model, y=Y_NEW[:, None] * 1e100)[:, 0].mean() < 0.93
    assert set(model.predict_interval(X)[:, 1].ravel()) == {0.1}


def test_samples_are_seeded_independent_and_follow_the_quantiles(model):
    rows = X_NEW[[0, 0, 1]]
    draws = model.sample(rows, 20_000, random_state=3)
    assert np.array_equal(draws[2, :5], model.sample(rows[2:], 5, random_state=3)[0])
    assert not np.array_equal(draws[:, :5], model.sample(rows, 5))
    assert abs(np.corrcoef(draws)[0, 1:]).max() < 0.03
    below = draws[..., None] < model.predict_quantiles(rows, [0.1, 0.7])[:, None]
    np.testing.assert_allclose(below.mean(1), [[0.1, 0.7]] * 3, atol=0.015)


def test_scores_agree_with_closed_forms(model):
    mean, std = model.predict(X_NEW, return_std=True)
    z = (Y_NEW - mean) / std
    normal_crps = std * (z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - np.pi**-0.5)
    assert model.crps(X_NEW, Y_NEW) == pytest.approx(normal_crps.mean(), rel=0.005)
    densities = stats.norm.logpdf(Y_NEW, mean, std)
    assert model.log_likelihood(X_NEW, Y_NEW, sample_weight=STD) == pytest.approx(
        np.average(densities, weights=STD)
    )
    np.testing.assert_allclose(model.predict_dist(X_NEW).log_prob(torch.tensor(Y_NEW)), densities)


def test_scorers_work_in_scikit_learn():
    pipeline = make_pipeline(StandardScaler(), tabdet.BoostRegressor(**cases.TREES))
    split, fitted = (
        [(np.arange(500), np.arange(500, 900))],
        copy.deepcopy(pipeline).fit(X[:500], y[:500]),
    )
    rows = fitted[0].transform(X[500:900]), y[500:900]
    for scorer, expected in (
        (tabdet.scorers.neg_crps, -fitted[1].crps(*rows)),
        (tabdet.scorers.log_likelihood, fitted[1].log_likelihood(*rows)),
    ):
        assert cross_val_score(pipeline, X, y, scoring=scorer, cv=split) == [expected]


@pytest.mark.parametrize("family", distributions.NAMES)
@pytest.mark.slow
def test_each_family_has_the_asked_moments(family):
    mean, std = torch.tensor([[3.0, 40.0], [2.5, 9.0]], dtype=torch.float64)
    distribution = distributions.match(family, mean, std)
    grid = torch.arange(
        -2000, 2000, 1.0 if distribution.support.is_discrete else 0.002, dtype=torch.float64
    )[:, None]
    grid = grid[
        distribution.support.check(grid[:, 0] - 1e-3 * (not distribution.support.is_discrete))
    ]
    mass = distribution.log_prob(grid).exp().nan_to_num() * (grid[1] - grid[0])
    torch.testing.assert_close((mass * grid).sum(0), mean, rtol=1e-3, atol=0)
    variance = mean if family == "poisson" else std * std
    torch.testing.assert_close((mass * (grid - mean) ** 2).sum(0), variance, rtol=0.01, atol=0)
    assert distribution.sample((5,)).shape == (5, 2)


def test_ranking_recognises_the_noise():
    rng, model = np.random.default_rng(0), tabdet.BoostRegressor(**SETTINGS, n_members=1)
    for family, target in (
        ("laplace", rng.laplace(size=6000)),
        ("log_normal", rng.lognormal(0, 0.7, 6000)),
        ("negative_binomial", rng.negative_binomial(2, 0.3, 6000)),
    ):
        ranking = model.fit(X[:4000], target[:4000]).rank_families(X[4000:], target[4000:])
        assert next(iter(ranking)) == family and len(ranking) == 10
    assert ranking["log_normal"] == -np.inf
    with pytest.raises(ValueError, match="positive predictions"):
        model.fit(X, -y).predict_dist(X, "gamma")


@given(st.integers(1, 3000), st.integers(1, 49))
def test_calibration_takes_the_conformal_ranks(n_rows, percent):
    calibration = Calibration()
    ranks = torch.arange(n_rows, 0, -1, dtype=torch.float64)
    calibration.learn(ranks[:, None], torch.ones_like(ranks))
    low, high = calibration(torch.tensor([percent / 100, 1 - percent / 100], dtype=torch.float64))[
        0
    ]
    wanted = percent * (n_rows + 1) // 100
    assert calibration.supports(percent / 100) == (wanted >= 1)
    slack = n_rows > 2000  # Thinning may only widen.
    assert (
        0 <= max(1, wanted) - low <= slack and 0 <= high - min(n_rows, n_rows + 1 - wanted) <= slack
    )


def test_calibrate_restores_coverage_after_a_shift(model, tmp_path):
    shifted = Y_NEW + np.random.default_rng(0).normal(1, 2, len(Y_NEW))
    calibrated = copy.deepcopy(model).calibrate(X_NEW[:2000], shifted[:2000])
    assert covered(model, y=shifted).mean() < 0.7
    assert 0.88 < covered(calibrated, X_NEW[2000:], shifted[2000:]).mean() < 0.92
    assert np.array_equal(calibrated.predict(X), model.predict(X))
    backwards = copy.deepcopy(model).calibrate(X_NEW[1999::-1], shifted[1999::-1])
    calibrated.save(tmp_path / "model")
    assert (
        model.fingerprint_ != backwards.fingerprint_ == tabdet.load(tmp_path / "model").fingerprint_
    )


def test_without_held_out_rows_the_error_says_what_to_do():
    model = tabdet.BoostRegressor(**cases.TREES, validation_fraction=None).fit(X, y)
    with pytest.raises(ValueError, match=r"calibrate\(X, y\)"):
        model.predict_interval(X)
    with pytest.raises(ValueError, match="needs 19 calibration rows"):
        model.calibrate(X_NEW[:18], Y_NEW[:18]).predict_interval(X)
    assert 0.88 < covered(model.calibrate(X_NEW[:2000], Y_NEW[:2000])).mean() < 0.92


@pytest.mark.parametrize(
    ("method", "argument"),
    [
        ("predict_interval", 90),
        ("predict_quantiles", [0.5, 1]),
        ("predict_dist", "cauchy"),
        ("sample", 0),
    ],
)
def test_bad_arguments_are_named(model, method, argument):
    with pytest.raises(ValueError, match="must be"):
        getattr(model, method)(X, argument)
