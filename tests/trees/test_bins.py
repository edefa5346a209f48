"""Binning by kernels, against NumPy's search; and prediction from the used bins alone."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import tabdet
from tabdet.trees import used_bins
from tabdet.trees.bin_kernels import by_row, fill_bins
from tests import cases


@given(
    seed=st.integers(0, 999),
    n_rows=st.sampled_from([1, 15, 16, 300, 1000]),
    width=st.sampled_from([1, 15, 31, 63, 255]),
    dtype=st.sampled_from([np.float32, np.float64]),
)
@settings(max_examples=60)
def test_a_bin_counts_the_edges_below(seed, n_rows, width, dtype):
    random = np.random.default_rng(seed)
    edges = np.sort(random.normal(size=(9, width)) * np.logspace(-45, 39, 9)[:, None])
    edges[np.arange(width) >= random.integers(width + 1, size=(9, 1))] = np.inf
    # Values at the edges, or as near on either side as their type can be.
    with np.errstate(over="ignore"):
        X = np.take_along_axis(edges, random.integers(width, size=(9, n_rows)), 1).T.astype(dtype)
    X = np.nextafter(X, random.choice([-np.inf, np.inf], X.shape).astype(dtype), X, where=X > 0)
    X[random.random(X.shape) < 0.1] = np.nan
    bins = torch.zeros(9, n_rows + 3, dtype=torch.uint8)
    fill_bins(
        torch.tensor(X[:, ::-1].copy()), torch.arange(9).flip(0), torch.tensor(edges), bins, 3
    )
    for found, own, x in zip(bins.numpy(), edges, X.T.astype(float), strict=True):
        assert np.array_equal(found[3:], (np.searchsorted(own, x) + 1) * (x == x))


@pytest.mark.parametrize("shape", [(1, 1), (8, 64), (10, 1001), (70, 523)])
def test_bins_by_row(shape):
    bins = torch.from_numpy(np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8))
    assert torch.equal(by_row(bins), bins.T)


@pytest.mark.parametrize("name", [name for name in cases.MODELS if name.startswith("boost")])
def test_the_used_bins_give_the_same_predictions(name, monkeypatch):
    model = cases.fit(name)
    expected = cases.all_outputs(model, X := cases.rows_for(model))
    monkeypatch.setattr(used_bins, "pays", lambda *_: True)
    monkeypatch.setattr("tabdet.table.matrix._CELLS_PER_CHUNK", 100)
    assert np.array_equal(cases.all_outputs(model, X), expected)


def test_only_columns_that_trees_use_are_binned():
    X = np.random.default_rng(0).normal(size=(2000, 300)).astype(np.float32)
    y = (X[:, 7] > 0) + 2.0 * (X[:, 200] > 1)
    X[::3, 200], y[::3] = np.nan, y[::3] % 2 + 9
    settings = {"max_leaf_nodes": 4, "max_features": 1, "validation_fraction": None, "verbose": 0}
    model = tabdet.BoostRegressor(n_estimators=9, **settings).fit(X, y)
    binner, _ = used_bins.coarsened(model.module_.binner, model.module_._nodes())
    assert binner.features.numbers.tolist() == [0, 7, 200] and binner.n_bins.max() < 8
    assert np.array_equal(model.predict(X), np.concatenate([*map(model.predict, np.split(X, 20))]))
