"""`l1_regularization` and `min_split_gain`, against LightGBM and against their definitions."""

import numpy as np
import pytest
import torch

import tabdet
from tabdet.trees import growth_rules as rules
from tabdet.trees.grower_pool import GrowerPool
from tests.trees.peers import PLAIN, binned_table
from tests.trees.test_growth import grow, problem

X, Y = binned_table()
MEAN = Y.mean()
# Below a node that LightGBM cannot split on some column, it never tries that column again. So only
# with a single column are its trees sure to be the best ones.
LONE = X[:, :1] * 9 + X[:, 3:4] // 2
ONE_TREE = PLAIN | {"n_estimators": 1, "learning_rate": 1.0, "l2_regularization": 0.0}


def fit(y, plain=PLAIN, weight=None, X=X, **changes):
    kind = tabdet.BoostRegressor if y.dtype == float else tabdet.BoostClassifier
    return kind(**plain | changes).fit(X, y, sample_weight=weight)


def raw_scores(model):
    return model.module_(torch.from_numpy(LONE)).numpy().squeeze()


def fit_lightgbm(y, n_rounds, **changes):
    lightgbm = pytest.importorskip("lightgbm")
    settings = {"learning_rate": 0.5, "num_leaves": 12, "lambda_l2": 1.0, "num_threads": 1}
    # LightGBM estimates a leaf's rows from its Hessians, so it is given no limit on them.
    settings |= {"min_data_in_leaf": 0, "min_data_in_bin": 1, "verbose": -1}
    return lightgbm.train(settings | changes, lightgbm.Dataset(LONE, y), n_rounds)


@pytest.mark.parametrize(("l1", "gain"), [(1, 0), (0, 1), (0.5, 0.5)])
@pytest.mark.parametrize(
    ("objective", "y", "sizes"), [("l2", Y, (150.0, 900.0)), ("binary", Y > 100, (6.0, 8.0))]
)
def test_scores_equal_those_of_lightgbm(objective, y, sizes, l1, gain, kernels):
    l1, gain, same = l1 * sizes[0], gain * sizes[1], {"n_estimators": 3, "min_samples_leaf": 1}
    peer = fit_lightgbm(y, 3, objective=objective, lambda_l1=l1, min_gain_to_split=gain)
    expected = peer.predict(LONE, raw_score=True)
    found = raw_scores(fit(y, X=LONE, l1_regularization=l1, min_split_gain=gain, **same))
    np.testing.assert_allclose(found, expected, atol=1e-4)
    assert abs(raw_scores(fit(y, X=LONE, **same)) - expected).max() > 0.1


def test_gains_of_several_classes_are_those_of_lightgbm():
    y = np.digitize(Y, [97, 104])
    settings = {"objective": "multiclass", "num_class": 3, "num_leaves": 99, "lambda_l2": 0.0}
    peer = fit_lightgbm(y, 1, lambda_l1=0.5, min_gain_to_split=1.5, **settings)
    same = {"max_leaf_nodes": 99, "min_samples_leaf": 1}
    leaves = fit(y, ONE_TREE, X=LONE, l1_regularization=0.5, min_split_gain=1.5, **same).apply(LONE)
    for own, other in zip(leaves.T, peer.predict(LONE, pred_leaf=True).T, strict=True):
        assert 1 < len(set(own)) == len(set(other)) == len({*zip(own, other, strict=True)}) < 99


def squared(raw, y):
    return (raw - y) ** 2 * 50


@pytest.mark.parametrize(
    ("settings", "derivatives"),
    [
        ({"loss": "poisson"}, lambda raw: (MEAN - Y, MEAN + 0 * Y)),
        ({"loss": "gamma"}, lambda raw: (1 - Y / MEAN, Y / MEAN)),
        ({"loss": "huber", "huber_delta": 999.0}, lambda raw: (raw - Y, 1 + 0 * Y)),
        ({"loss": squared}, lambda raw: (100 * (raw - Y), 100 + 0 * Y)),
    ],
)
def test_both_are_in_the_units_of_the_unscaled_loss(settings, derivatives):
    stump = ONE_TREE | settings | {"max_leaf_nodes": 2}
    gradient, hessian = derivatives(fit(Y, stump).trees_to_frame()["base"][0])
    l1 = abs(gradient).mean() * 30

    def step(rows):
        total = gradient[rows].sum()
        return -np.sign(total) * max(abs(total) - l1, 0) / hessian[rows].sum()

    model = fit(Y, stump, l1_regularization=l1)
    sides = [model.apply(X)[:, 0] == leaf for leaf in (1, 2)]
    np.testing.assert_allclose(model.trees_to_frame()["value"][1:], [*map(step, sides)], 1e-4)
    gain = sum(step(rows) ** 2 * hessian[rows].sum() for rows in sides)
    for factor, n_nodes in ((0.999, 3), (1.001, 1)):
        model = fit(Y, stump, l1_regularization=l1, min_split_gain=gain * factor)
        assert len(model.trees_to_frame()) == n_nodes


@pytest.mark.parametrize(
    ("settings", "level", "factor"),
    [({"loss": "absolute_error"}, 0.5, 2), ({"loss": "quantile", "quantile": 0.8}, 0.8, 1)],
)
def test_refitted_leaves_minimise_the_penalised_pinball_loss(settings, level, factor, kernels):
    weight, l1 = np.arange(len(Y)) % 3 / 2 + 0.5, 7.3
    model = fit(Y, ONE_TREE | settings, weight, l1_regularization=l1)
    frame, leaves = model.trees_to_frame(), model.apply(X)[:, 0]
    assert len(set(leaves)) == 12
    for leaf in set(leaves):
        residuals = Y[leaves == leaf] - frame["base"][0]
        steps = np.array([frame["value"][leaf], 0, *residuals])
        gaps = residuals - steps[:, None]
        losses = np.maximum(gaps * level, gaps * (level - 1)) @ weight[leaves == leaf]
        losses = factor * losses + l1 * abs(steps)
        assert losses[0] <= losses.min() + 1e-3
    # At the start, no set of rows has a larger sum of gradients than all that lie above it.
    most = factor * level * (1 - level) * len(Y)
    for l1, splits in ((most / 8, True), (most * 1.01, False)):
        assert fit(Y, ONE_TREE | settings, l1_regularization=l1).apply(X).any() == splits


@pytest.mark.parametrize("loss", ["squared_error", "huber", "quantile"])
def test_l1_shrinks_leaves_under_monotone_constraints(loss):
    plain = PLAIN | {"loss": loss, "monotonic_cst": {0: 1, 3: -1}}
    model, rows = fit(Y, plain, l1_regularization=20.0), X[:60].repeat(16, 0)
    assert 0 < model.predict(X).std() < fit(Y, plain).predict(X).std()
    for column, direction in plain["monotonic_cst"].items():
        rows[:, column] = np.tile(np.arange(1, 17), 60)
        assert (np.diff(model.predict(rows).reshape(60, 16)) * direction >= 0).all()
        rows = X[:60].repeat(16, 0)


def test_each_target_has_its_own_unit():
    both, penalties = np.c_[Y, Y / 9], {"l1_regularization": 30.0, "min_split_gain": 9.0}
    expected = np.stack([fit(own.copy(), **penalties).predict(X) for own in both.T], 1)
    np.testing.assert_allclose(fit(both, **penalties).predict(X), expected, atol=1e-6)


@pytest.mark.parametrize("name", ["l1_regularization", "min_split_gain"])
def test_extreme_values(name):
    for y, value in ((Y, 1e308), (Y * 1e-200, 1.0), (Y * 0, 1.0)):
        np.testing.assert_allclose(fit(y, **{name: value}).predict(X), y.mean(), 1e-6)
    for value in (-1.0, np.nan, np.inf, "auto"):
        with pytest.raises(ValueError, match=f"{name} must be a number"):
            fit(Y, **{name: value})


def test_trees_from_a_checkpoint_without_penalties_load():
    tree, _ = grow(GrowerPool, *problem(0, 99, 3, 9))
    state = rules.to_state([tree])
    state["growth"] = [own[: rules.Growth._fields.index("l1")] for own in state["growth"]]
    assert rules.from_state(state)[0].growth == tree.growth
