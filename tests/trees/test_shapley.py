from itertools import combinations
from math import comb

import numpy as np
import pandas as pd
import pytest

import tabdet
from tests import cases
from tests.derived.tables import reviews


def worth(forest, bins, known):
    """The raw scores of one row when only some columns are known, by walking every tree."""
    sources = forest._sources()

    def descend(node):
        left, feature = int(forest.left[node]), int(forest.feature[node])
        if left == node:
            return forest.value[node].item()
        if not set(sources[feature]) <= known:
            counts = forest.count[left : left + 2].tolist()
            return (counts[0] * descend(left) + counts[1] * descend(left + 1)) / sum(counts)
        cell = int(bins[feature])
        in_set = np.unpackbits(forest.category_sets[forest.category_set[node]], bitorder="little")[
            cell
        ]
        beyond = (cell - int(forest.missing_right[node])) % 256 > int(forest.threshold[node])
        return descend(left + bool(in_set or beyond))

    totals = np.zeros(len(forest.start))
    for root, output in zip(forest.root.tolist(), forest.output.tolist(), strict=True):
        totals[output] += descend(root)
    return forest.center.numpy() + forest.unit.numpy() * (
        forest.start.numpy() + totals / forest.n_members
    )


def with_three_columns_in_a_cross():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(4, size=(2000, 3)), columns=list("abc"))
    y = rng.normal(size=(4, 4, 4))[X["a"], X["b"], X["c"]]
    X["text"], extra = reviews(2000)[0]["review"], reviews(2000)[1]
    X["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(99, size=2000), "D")
    settings = cases.TREES | {"n_estimators": 2, "max_leaf_nodes": 30, "n_pairs": 2}
    model = tabdet.BoostRegressor(**settings, n_members=2, n_crosses=2)
    model.fit(X, y + extra * 0.5 + (X["day"].dt.day_of_week > 4))
    assert (0, 1, 2) in model.module_._sources() and model.feature_importances_.all()
    return model, X[:12]


@pytest.mark.parametrize("name", ["boost-regressor", "boost-binary", "boost-features", None])
@pytest.mark.slow
def test_values_equal_shapleys_definition(name):
    if name is None:
        model, X = with_three_columns_in_a_cross()
    else:
        model = cases.fit(name, n_estimators=2, max_leaf_nodes=14, n_pairs=3)
        X = cases.table()[0][:12]
    explained, forest, n = model.explain(X).reshape(12, 5, -1), model.module_, 5
    for row in (0, 5, 11):
        bins = forest._bins(model._encode(X))[:, row]
        subsets = [frozenset(s) for size in range(n + 1) for s in combinations(range(n), size)]
        game = {subset: worth(forest, bins, subset) for subset in subsets}
        np.testing.assert_allclose(
            np.atleast_1d(model.expected_value_), game[frozenset()], atol=1e-9
        )
        for column in range(n):
            others = [subset for subset in subsets if column not in subset]
            expected = sum(
                (game[s | {column}] - game[s]) / (n * comb(n - 1, len(s))) for s in others
            )
            np.testing.assert_allclose(explained[row, column], expected, atol=1e-12)


def test_values_of_deep_trees_add_up_to_the_raw_score():
    X = cases.pseudo_random(5000, 25)
    Y = np.stack([np.exp(X).prod(1) ** 0.3, X[:, 0] * X[:, 1] + 2], 1)
    settings = {"n_estimators": 2, "max_leaf_nodes": 600, "min_samples_leaf": 1, "n_pairs": 20}
    model = tabdet.BoostRegressor(**cases.TREES | settings, loss="gamma", validation_fraction=None)
    explained = model.fit(X, Y).explain(X[:40])
    assert explained.shape == (40, 25, 2)
    np.testing.assert_allclose(
        np.exp(explained.sum(1) + model.expected_value_), model.predict(X[:40])
    )


def test_a_column_that_is_never_used_gets_nothing():
    X = np.column_stack([cases.pseudo_random(300, 1), np.ones(300)])
    explained = tabdet.BoostRegressor(**cases.TREES).fit(X, X[:, 0]).explain(X)
    assert explained.shape == (300, 2) and not explained[:, 1].any()
    assert np.corrcoef(explained[:, 0], X[:, 0])[0, 1] > 0.98
