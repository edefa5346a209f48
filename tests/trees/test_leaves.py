"""Leaves reach their rows, however far or however small beside others."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.ensemble import HistGradientBoostingRegressor

import tabdet
from tabdet.trees import leaves
from tests import cases

RNG = np.random.default_rng(0)
X = np.column_stack([cases.pseudo_random(4000, 3), np.arange(4000) % 50 == 0])
IS_FAR, SIGNAL = X[:, 3] > 0, np.sin(3 * X[:, 0]) + X[:, 1]
Y = SIGNAL + 0.2 * RNG.normal(size=4000)
ROBUST = [{"loss": "absolute_error"}, {"loss": "quantile", "quantile": 0.8}, {"loss": "huber"}]
trees = pytest.mark.parametrize("family", ["Boost", "SoftForest"])


@given(st.integers(0, 999), st.sampled_from([0.1, 0.5, 0.95]), st.sampled_from([1e-9, 1, 1e9]))
def test_a_leaf_has_the_least_pinball_loss_of_its_rows(seed, level, size):
    rng = np.random.default_rng(seed)
    leaf, weight = rng.integers(4, size=60), rng.integers(4, size=60).astype(float)
    y = rng.standard_t(1, 60).round(rng.integers(3)) * size
    parts = map(torch.tensor, (leaf, np.zeros((1, 60)), y[None], weight))
    found = leaves._quantiles(leaves.Rows(*parts, 0), 4, level)

    def loss(node, value):
        misses = y[leaf == node] - value
        return weight[leaf == node] @ (misses * (level - (misses < 0)))

    for node, value in enumerate(found):
        slack = weight.sum() * abs(value) * 2**-14  # A leaf keeps 16 bits of its residual.
        assert loss(node, value) <= min(loss(node, each) for each in y) * (1 + 1e-9) + slack


@trees
@pytest.mark.parametrize("size", [1e6, 1e9])
@pytest.mark.slow
def test_huge_targets_leave_the_others_their_accuracy(size, family):
    rounds = {"n_estimators": 250, "max_leaf_nodes": 16, "max_features": 1}
    rate = {"learning_rate" if family == "Boost" else "boosting_rate": 0.2}
    model = cases.quick(family, **rounds, **rate).fit(X, np.where(IS_FAR, size, Y))
    assert np.sqrt(np.mean((model.predict(X) - SIGNAL)[~IS_FAR] ** 2)) < 0.12


@trees
@pytest.mark.parametrize("settings", ROBUST, ids=lambda settings: settings["loss"])
@pytest.mark.slow
def test_robust_losses_reach_a_far_group(settings, family):
    y = (10 + Y) * np.where(IS_FAR, 5000, 1)
    ratios = cases.quick(family, **settings).fit(X, y).predict(X) / y
    assert np.median(ratios[IS_FAR]) > 0.9
    if family == "Boost":  # Soft gates let a little of the far group through.
        assert np.median(ratios[~IS_FAR]) == pytest.approx(1, abs=0.03)


@trees
@pytest.mark.slow
def test_the_median_of_a_target_that_is_mostly_zero(family):
    y = np.where(X[:, 0] > 0.9, 500 + 20 * Y, 0)
    predictions = cases.quick(family, loss="absolute_error").fit(X, y).predict(X)
    assert np.median(predictions[y > 0]) == pytest.approx(np.median(y[y > 0]), rel=0.05)
    assert np.median(abs(predictions[y == 0])) < 1


@pytest.mark.parametrize("level", [0.05, 0.5, 0.9])
@pytest.mark.slow
def test_quantiles_are_as_good_as_those_of_scikit_learn(level):
    y, shared = np.exp(Y + RNG.normal(size=4000) / 2), {"loss": "quantile", "quantile": level}
    shared |= {"learning_rate": 0.1, "max_leaf_nodes": 8, "min_samples_leaf": 20}
    ours = tabdet.BoostRegressor(**shared, n_estimators=100, validation_fraction=None, verbose=0)
    losses = []
    for model in (ours, HistGradientBoostingRegressor(**shared)):
        misses = y[2000:] - model.fit(X[:2000], y[:2000]).predict(X[2000:])
        losses.append(np.mean(misses * (level - (misses < 0))))
    assert losses[0] < 1.05 * losses[1]


FADING = {
    "pseudo-Huber": lambda raw, y: torch.sqrt(1 + (raw - y) ** 2),
    "log-cosh": lambda raw, y: torch.logaddexp(raw - y, y - raw),
    "Cauchy": lambda raw, y: torch.log1p((raw - y) ** 2),
}


@pytest.mark.parametrize("family", cases.FAMILIES)
@pytest.mark.parametrize("name", FADING)
@pytest.mark.slow
def test_an_own_loss_whose_curvature_fades(name, family):
    model = cases.quick(family, loss=FADING[name]).fit(X[:2000], Y[:2000] * 3000)
    least = 0.85 if name != "Cauchy" else 0.25 if family == "TabNet" else 0.5
    assert model.score(X[2000:], Y[2000:] * 3000) > least


@pytest.mark.parametrize("stumps", [{"max_depth": 1}, {"max_leaf_nodes": 2}])
@pytest.mark.slow
def test_stumps_are_additive_unless_pairs_are_asked_for(stumps):
    corners = [[a, b, 0, 0] for a in (-0.8, 0.8) for b in (-0.8, 0.8)]

    def interaction(**more):
        model = tabdet.BoostRegressor(n_estimators=60, n_members=1, verbose=0, **stumps, **more)
        return abs(model.fit(X, X[:, 0] * X[:, 1]).predict(corners) @ [1, -1, -1, 1])

    assert interaction() < 1e-12 and interaction(n_pairs=4) > 1
