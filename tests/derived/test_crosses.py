import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone

import tabdet
from tabdet.derived import statistics
from tabdet.derived.crosses import Cross, Factor, Relative
from tabdet.objectives.problem import Data
from tabdet.table.encoding import learn_encoding
from tabdet.table.folds import Fold
from tabdet.table.table import Rows
from tests import cases
from tests.derived.tables import rmse, sales


def kinds_of(model):
    return [(step.kind, sorted(step.columns.tolist())) for step in model.module_.derived.steps]


@pytest.mark.parametrize("reach", [0, 2])
def test_a_cell_has_the_shrunk_mean_of_other_rows(reach):
    rng = np.random.default_rng(0)
    X = np.column_stack(
        [rng.choice([1.5, -2, np.nan], 300), rng.choice([0, 1, 2, 3, 9], 300) * 60.0]
    )
    y = rng.integers(-8, 9, 300) + 6.0 * np.isnan(X[:, 0]) + X[:, 1] // 60
    table, trains = learn_encoding(Rows(X, y), "regression")[1], torch.arange(300) < 240
    data = Data(table, {}, [Fold(trains, ~trains)])
    by_row = torch.from_numpy(np.stack([-y, np.ones(300)], 1)[..., None])
    cross = Cross([Factor.plain(0), Factor(reach, 60, 1)])
    terms = statistics.Terms(by_row, torch.ones(1))
    (seen,) = cross.learn(table.values, [terms], data)

    bucket = np.where(trains, statistics.buckets(data, 0), -1)
    level, distance = np.nan_to_num(X[:, 0]), abs(X[:, 1, None] - X[:, 1]) / 60
    weights = (level[:, None] == level) * (distance <= reach) * 0.5**distance
    weights *= (bucket >= 0) & (bucket[:, None] != bucket)
    means = [weights @ y / (weights.sum(1) + prior) for prior in statistics.PRIOR_ROWS]
    assert any(np.allclose(seen[:, 0], own, atol=1e-5) for own in means)
    np.testing.assert_allclose(cross(table.values)[240:], seen[240:], rtol=1e-6)
    assert cross(torch.tensor([[7.0, 0.0], [1.5, 6000.0]]).double()).tolist() == [[0], [0]]


def test_a_relative_number_is_divided_by_its_categorys_median():
    sample = np.array([[*range(1, 12), *range(101, 112), 5000], [0] * 11 + [1] * 11 + [2]], float)
    ratio = Relative([0, 1], is_ratio=True).learn(sample)
    rows = torch.tensor([[12, 0], [53, 1], [202, 2], [202, np.nan], [np.nan, 0]]).double()
    np.testing.assert_array_equal(ratio(rows)[:, 0], [2, 0.5, 2, 2, np.nan])


@pytest.mark.parametrize("family", cases.FAMILIES)
@pytest.mark.slow
def test_a_cross_that_pays_is_found_and_validated_honestly(family):
    (X, y), fresh = sales(3000), sales(2000, 1)
    model = cases.quick(family, **{"max_epochs": 15} if family == "TabNet" else {"n_pairs": 1}).fit(
        X, y
    )
    assert ("cross", [0, 1]) in kinds_of(model) and rmse(model, *fresh) < 0.42
    assert 0.85 < rmse(model, *fresh) / model.validation_scores_["rmse"] < 1.05
    assert model.feature_importances_.sum() == pytest.approx(1)
    if family == "Boost":
        assert (
            clone(model).set_params(**model.settings_).fit(X, y).fingerprint_ == model.fingerprint_
        )


@pytest.mark.slow
def test_a_number_relative_to_its_category_is_found():
    rng = np.random.default_rng(0)
    kind, premium = rng.integers(30, size=3000), rng.normal(size=3000) * 0.3
    X = pd.DataFrame(
        {"kind": kind.astype(str), "price": np.exp(rng.normal(size=30)[kind] + premium)}
    )
    model = cases.quick("Boost", n_pairs=1, categorical_features=["kind"])
    model.fit(X[:2000], premium[:2000])
    assert ("relative", [0, 1]) in kinds_of(model) and rmse(model, X[2000:], premium[2000:]) < 0.07


@pytest.mark.parametrize(
    "settings", [{"max_depth": 1}, {"n_crosses": 0}, {"n_pairs": 0}, {"is_noise": True}]
)
@pytest.mark.filterwarnings("ignore")
def test_no_cross_where_none_is_wanted_or_pays(settings):
    (X, y), settings = sales(1500), {"n_pairs": 1, "n_estimators": 3} | settings
    y = np.random.default_rng(0).permutation(y) if settings.pop("is_noise", False) else y
    model = cases.quick("Boost", **settings).fit(X, y)
    assert kinds_of(model) == [] and model.settings_["n_crosses"] == 0


def test_a_constrained_column_is_in_no_cross():
    X, y = sales(1500)
    model = cases.quick("Boost", n_crosses=3, n_estimators=20, monotonic_cst={"item": 1, "x": 1})
    model.fit(X, y + X["item"] * 0.1)
    steps = np.stack([model.predict(X[:200].assign(item=item)) for item in range(15)])
    assert (np.diff(steps, axis=0) >= 0).all() and steps.std(0).min() > 0


def test_a_warm_start_learns_the_same_crosses_again():
    X, y = sales(1500)
    settings = cases.TREES | {"n_members": 2, "patience": None, "n_crosses": 2}
    whole = tabdet.BoostRegressor(**settings).fit(X, y)
    model = tabdet.BoostRegressor(**settings | {"n_estimators": 3}, warm_start=True).fit(X, y)
    model.set_params(n_estimators=6).fit(X, y)
    assert kinds_of(model) and np.allclose(model.predict(X), whole.predict(X), rtol=0, atol=1e-9)


@pytest.mark.slow
def test_later_dates_keep_the_last_level():
    rng = np.random.default_rng(0)
    day = rng.integers(300, size=3000)
    X = pd.DataFrame({"day": pd.to_datetime(day, unit="D"), "x": rng.normal(size=3000)})
    y = day * 0.04 + rng.normal(size=300)[day] + X["x"] + rng.normal(size=3000) * 0.3
    past, later = (X[day < 270], y[day < 270]), (X[day >= 270], y[day >= 270])
    crossed, plain = (cases.quick("Boost", n_crosses=n).fit(*past) for n in (3, 0))
    assert ("cross", [0]) in kinds_of(crossed)
    assert rmse(crossed, *later) < 1.1 * rmse(plain, *later)


def test_a_warm_start_keeps_the_cells_that_its_rows_lack():
    X, y = sales(3000)
    settings = cases.TREES | {"n_members": 2, "patience": None, "n_crosses": 1, "warm_start": True}
    is_first = X["item"] % 3 > 0
    model = tabdet.BoostRegressor(**settings).fit(X[is_first], y[is_first])
    rows = model._encode(X[X["item"] % 3 == 1])
    before = model.module_.derived(rows)
    X, y = sales(3000, 1)
    is_second = X["item"] % 3 != 1
    model.set_params(n_estimators=7).fit(X[is_second], y[is_second])
    assert before[:, -1].count_nonzero() and torch.equal(model.module_.derived(rows), before)
    assert model.module_.derived(model._encode(X[X["item"] % 3 == 0]))[:, -1].all()
    with pytest.raises(ValueError, match="n_crosses is 0"):
        model.set_params(n_estimators=8, n_crosses=0).fit(X, y)
