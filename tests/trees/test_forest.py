import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

import tabdet
from tests import cases

PLAIN = {"validation_fraction": None, "subsample": 1, "max_features": 1, "verbose": 0}


@pytest.mark.parametrize("task", ["regression", "binary", "multiclass"])
def test_boosting_equals_scikit_learn_where_bins_are_unambiguous(task):
    rng = np.random.default_rng(0)
    X = rng.integers(20, size=(3000, 4)).astype(float)
    y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2] / 100 + rng.normal(size=len(X))
    X[rng.random(X.shape) < 0.1] = np.nan
    weight = rng.uniform(0.5, 1.5, len(X))
    weight /= weight.mean()
    shared = {
        "learning_rate": 0.3,
        "max_leaf_nodes": 8,
        "min_samples_leaf": 30,
        "l2_regularization": 2,
    }
    ours, theirs = tabdet.BoostRegressor, HistGradientBoostingRegressor
    if task != "regression":
        ours, theirs = tabdet.BoostClassifier, HistGradientBoostingClassifier
        y = np.digitize(y, [1] if task == "binary" else [0, 1.5])
    models = ours(n_estimators=5, **shared, **PLAIN), theirs(max_iter=5, **shared)
    found, expected = (cases.outputs(m.fit(X, y, sample_weight=weight), X) for m in models)
    np.testing.assert_allclose(found, expected, atol=1e-5)  # Both keep gradients in float32.


def test_missing_values_learn_their_side_or_follow_the_majority(kernels):
    x = np.arange(100.0)[:, None]
    model = tabdet.BoostRegressor(n_estimators=1, learning_rate=1, l2_regularization=0, **PLAIN)
    for minority in (x[:, 0] < 30, x[:, 0] > 70):
        assert model.fit(x, minority).predict([[np.nan]]) == pytest.approx(0, abs=1e-6)
        gappy = np.where(minority[:, None] & (x % 2 == 0), np.nan, x)
        assert model.fit(gappy, minority).predict([[np.nan]]) == pytest.approx(1)


def test_limits_on_a_tree_hold():
    X, y, _ = cases.table()
    forest = (
        tabdet.BoostRegressor(
            n_estimators=1, max_leaf_nodes=None, max_depth=3, min_samples_leaf=9, **PLAIN
        )
        .fit(X, y)
        .module_
    )
    is_leaf = forest.left == torch.arange(len(forest.left))
    assert 5 <= is_leaf.sum() <= 8
    assert forest.count[is_leaf].min() >= 9 and forest.count[is_leaf].sum() == len(X)


def test_subsample_draws_its_share_of_rows():
    model = cases.fit("boost-binary", 4000, subsample=0.3, validation_fraction=None)
    counts = model.module_.count[model.module_.root] / (cases.table(4000)[2] > 0).sum()
    assert (counts - 0.3).abs().max() < 0.03 and len(counts.unique()) > 1


def test_prediction_retraces_training():
    """Training updates scores by partitioning rows, and prediction by walking the saved nodes."""
    model, X, y, _ = cases.case("boost-regressor", n_members=1, patience=None)
    model.fit(X[:300], y[:300], eval_set=(X[300:], y[300:]))
    error = np.mean((model.predict(X[300:]) - y[300:]) ** 2)
    assert model.history_["valid_loss"][-1] == pytest.approx(error, rel=1e-12)


def test_more_categories_than_bins():
    rng = np.random.default_rng(0)
    level = np.concatenate([rng.integers(8, size=3000), np.arange(8, 600)])
    model = tabdet.BoostRegressor(
        categorical_features=[0], max_subset_levels=999, learning_rate=0.5, n_estimators=30, **PLAIN
    )
    model.fit(level[:, None], np.where(level < 8, level % 3, 7))
    np.testing.assert_allclose(
        model.predict([[3], [4], [5], [599], [9999]]), [0, 1, 2, 7, 7], atol=0.01
    )


def test_importances_name_the_columns_that_matter():
    X = cases.pseudo_random(2000, 4)
    model = tabdet.BoostRegressor(n_estimators=60, **PLAIN).fit(X, 2 * X[:, 3] + X[:, 1])
    np.testing.assert_allclose(model.feature_importances_, [0, 0.2, 0, 0.8], atol=0.03)


def test_forest_is_a_plain_module():
    X = cases.pseudo_random(300, 3)
    model = tabdet.BoostRegressor(**cases.TREES).fit(X, X[:, 0])
    twin = tabdet.nn.Forest()
    twin.load_state_dict(model.module_.state_dict())
    assert np.array_equal(twin.to("cpu")(torch.tensor(X))[:, 0], model.predict(X))
    assert twin(torch.empty(0, 3)).shape == (0, 1)
    with pytest.raises(ValueError, match=r"\(rows, 3\)"):
        twin(torch.zeros(5, 4))
    with pytest.raises(TypeError, match="float64"):
        twin.float()(torch.tensor(X))


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "poisson", "log_loss"])
@pytest.mark.parametrize("splitter", ["best", "random"])
@pytest.mark.slow
def test_monotone_constraints_hold_against_the_data(loss, splitter):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 4))
    y = abs(3 + X[:, 0] + np.sin(5 * X[:, 0]) - X[:, 1] * X[:, 2] - X[:, 1] + X[:, 3] * X[:, 2])
    X[rng.random(X.shape) < 0.1] = np.nan
    kind = tabdet.BoostClassifier if loss == "log_loss" else tabdet.BoostRegressor
    settings = cases.TREES | {
        "n_estimators": 40,
        "max_leaf_nodes": 31,
        "n_pairs": 4,
        "splitter": splitter,
    }
    model = kind(loss=loss, monotonic_cst={0: 1, 1: -1}, n_members=2, **settings)
    model.fit(X, y > 3 if loss == "log_loss" else y)
    for column, direction in ((0, 1), (1, -1)):
        grid = np.repeat(X[:50], 200, 0)
        grid[:, column] = np.tile(np.linspace(-4, 4, 200), 50)
        steps = np.diff(cases.outputs(model, grid).reshape(50, 200, -1)[..., -1]) * direction
        assert steps.min() >= 0 and steps.sum(1).mean() > 0.2


@pytest.mark.parametrize(
    ("name", "constraints", "message"),
    [
        ("boost-regressor", {"town": 1}, "no order"),
        (
            "boost-regressor",
            pd.Series({"town": 1, "size": 0, "ratio": 0, "day": 0, "flag": 0}),
            "no order",
        ),
        ("boost-regressor", {"age": 1}, "lacks"),
        ("boost-regressor", [1, 0], "each of the 5"),
        ("boost-multiclass", {"size": 1}, "three or more"),
    ],
)
def test_impossible_constraints_are_refused(name, constraints, message):
    with pytest.raises(ValueError, match=message):
        cases.fit(name, monotonic_cst=constraints)


@pytest.mark.parametrize("name", ["boost-regressor", "boost-features"])
@pytest.mark.slow
def test_stages_equal_shorter_fits(name, kernels):
    model, X = cases.fit(name, patience=None), cases.table()[0]
    stages = list(getattr(model, "staged_predict_proba", model.staged_predict)(X))
    assert len(stages) == 6 and np.array_equal(stages[-1], cases.outputs(model, X))
    shorter = cases.fit(name, patience=None, n_estimators=2)
    for buffer in ("unit", "center"):  # Every stage of a classifier has its final calibration.
        getattr(shorter.module_, buffer).copy_(getattr(model.module_, buffer))
    assert np.array_equal(stages[1], cases.outputs(shorter, X))
    assert np.array_equal(list(model.staged_predict(X))[-1], model.predict(X))
