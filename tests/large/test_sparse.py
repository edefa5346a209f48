"""A sparse matrix gives the model and the answers of its dense form, without becoming dense."""

import copy
import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import tabdet
from tabdet.parallel import threads
from tabdet.table import quantiles
from tabdet.table.sparse_matrix import SparseMatrix
from tabdet.trees import sparse_grower
from tabdet.trees.binning import Binner
from tabdet.trees.features import Features
from tabdet.trees.grower import TorchGrower
from tabdet.trees.grower_pool import GrowerPool
from tabdet.trees.sparse_bins import SparseBins
from tests import cases
from tests.trees.test_growth import INTERACTIONS, PENALTIES, assert_same_tree, grow, problem


def table(n_rows=400, n_columns=12, seed=0):
    """Columns of every density, with both signs, gaps, a category, and one of only zeros."""
    random = np.random.default_rng(seed)
    X = np.round(random.normal(size=(n_rows, n_columns)), 2)
    X *= random.random(X.shape) < np.geomspace(1, 0.01, n_columns)
    X[:, 2], X[:, 6], X[:, -1] = random.integers(6, size=n_rows), random.integers(3, size=n_rows), 0
    signal = X[:, 0] * X[:, 1] + (X[:, 2] + X[:, 6]) % 2 + X[:, 3:6].sum(1)
    X[random.random(n_rows) < 0.1, 4] = np.nan
    return X, signal + random.normal(size=n_rows) * 0.1


def outputs(model, X):
    stages = list(getattr(model, "staged_predict", lambda X: [])(X))[:1]
    draws = [model.sample(X, 2)] if hasattr(model, "sample") else []
    return [cases.all_outputs(model, X), *stages, *draws]


@pytest.mark.parametrize("name", [name for name in cases.MODELS if "text" not in name])
def test_the_reference_settings(name, kept_sparse):
    X, signal = table()
    model, _, y, weight = cases.case(name, categorical_features=[2])
    if "monotonic_cst" in cases.MODELS[name].settings:
        model.set_params(monotonic_cst={0: 1, 3: -1})
    y = cases.target_for(
        name, np.abs(signal).round() if y.shape == signal.shape and y.dtype == float else signal
    )
    more = {"sample_weight": weight} | cases.queries(name, cases.table()[0])
    expected = copy.deepcopy(model).fit(X, y, **more)
    model.fit(sparse.csr_array(X), y, **more)
    assert model.fingerprint_ == expected.fingerprint_
    for found, wanted in zip(outputs(model, sparse.csr_array(X)), outputs(model, X), strict=True):
        assert np.array_equal(found, wanted)


@pytest.mark.parametrize(
    "changes",
    [
        {"n_crosses": 2, "n_pairs": 3, "categorical_features": [2, 6], "max_subset_levels": 3},
        {"splitter": "random", "min_samples_leaf": 1, "max_bins": 7},
    ],
)
@pytest.mark.slow
def test_an_eval_set_and_a_warm_start(changes, kept_sparse):
    X, y = table(900)
    found = set()
    for form, other in [
        (np.array, np.array),
        (sparse.csr_array, np.array),
        (sparse.coo_array,) * 2,
    ]:
        for eval_set in (None, (other(X[700:]), y[700:])):
            model = tabdet.BoostRegressor(**cases.TREES | changes, n_members=2, warm_start=True)
            model.fit(form(X[:700]), y[:700], eval_set=eval_set)
            model.set_params(n_estimators=12).fit(form(X[:700]), y[:700], eval_set=eval_set)
            model.calibrate(form(X[700:]), y[700:])
            found.add((eval_set is None, model.fingerprint_))
    assert len(found) == 2


def test_plain_torch_takes_dense_bins(kept_sparse, monkeypatch):
    (X, y), model = (
        table(),
        tabdet.BoostRegressor(**cases.TREES | {"n_members": 1, "n_estimators": 2}),
    )
    expected = model.set_params(validation_fraction=None).fit(X, y).predict(X)
    monkeypatch.setenv("TABDET_KERNELS", "torch")
    assert np.array_equal(model.fit(sparse.csr_array(X), y).predict(sparse.csr_array(X)), expected)


def test_every_format_and_dtype(kept_sparse):
    X = np.random.default_rng(0).poisson(0.3, (200, 6))
    X[100:] = X[:100]  # copies
    y, model = X[:, 0] + X[:, 1] > 0, tabdet.BoostClassifier(**cases.TREES, n_members=1)
    rows, columns = np.repeat(X.nonzero(), X[X > 0], 1)
    firsts = np.searchsorted(rows, np.arange(201))
    repeated = sparse.csr_matrix((np.ones(len(rows)), columns, firsts), X.shape)
    zeros = sparse.csr_array(X + 1.0)
    zeros.data = np.where(zeros.data == 1, -0.0, zeros.data - 1)
    forms = [sparse.csr_array(X).asformat(each) for each in ("csc", "lil", "dok")]
    forms += [
        X,
        repeated,
        zeros,
        sparse.csr_array(X.astype(np.uint8)),
        sparse.csc_matrix(X, dtype="f"),
    ]
    assert len({model.fit(form, y).fingerprint_ for form in forms}) == 1
    assert repeated.nnz == X.sum() and zeros.nnz == X.size
    zeros.data[3] = np.inf
    with pytest.raises(ValueError, match="infinity in column 3"):
        model.fit(zeros, y)


def test_repeated_entries_add_up_as_in_the_dense_form():
    random = np.random.default_rng(0)
    coo = sparse.coo_array((random.normal(size=3000), tuple(random.integers(20, size=(2, 3000)))))
    assert np.array_equal(SparseMatrix.of(coo).dense(), coo.toarray())


@pytest.mark.slow
def test_workers_and_cross_validation():
    X = sparse.random_array((1100, 1000), density=0.02, rng=0, format="csr")
    y, model = X[:, :50].sum(1), tabdet.BoostRegressor(**cases.TREES, n_members=1)
    expected = model.fit(X.toarray(), y).fingerprint_
    assert model.fit(X, y).fingerprint_ == expected
    assert copy.copy(model).set_params(n_workers=2).fit(X, y).fingerprint_ == expected
    first, second = (tabdet.cross_validate(model, own, y, cv=2) for own in (X, X.toarray()))
    assert np.array_equal(first.oof_predictions, second.oof_predictions)


@pytest.mark.slow
def test_a_default_fit_stays_sparse():
    X = sparse.random_array((20_000, 5000), density=0.002, rng=0, format="csr")
    y = X[:, :20].sum(1)
    model = tabdet.BoostRegressor(n_estimators=5, max_bins=15, n_members=2, verbose=0)
    model.fit(X[:2000], y[:2000]).predict_interval(X)  # Load the kernels.
    tracemalloc.start()
    model.fit(X, y).predict_interval(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.shape[0] * X.shape[1] / 2


@given(seed=st.integers(0, 999), n_rows=st.integers(1, 300), max_bins=st.sampled_from([2, 9, 255]))
@settings(max_examples=40)
def test_bins_equal_those_of_the_dense_form(seed, n_rows, max_bins):
    X = torch.from_numpy(table(n_rows, seed=seed)[0])
    binners = [Binner(Features(12, [0, 1, 2, 4, 5, 9, 11])) for _ in range(2)]
    for binner, values in zip(binners, (X, kept := SparseMatrix.of(X.numpy())), strict=True):
        binner.learn(quantiles.by_column(values), max_bins)
    assert torch.equal(binners[0].edges, binners[1].edges)
    assert torch.equal(binners[0](X), binners[0](kept))


@settings(max_examples=100)
@given(
    seed=st.integers(0, 999),
    n_rows=st.sampled_from([1, 5, 300, 2000]),
    n_columns=st.sampled_from([1, 3, 40]),
    n_bins=st.sampled_from([2, 9, 256]),
    categories=st.sampled_from([0, 0.5]),
    n_threads=st.sampled_from([1, 3]),
    max_depth=st.sampled_from([2, 99]),
    min_rows=st.sampled_from([1, 20]),
    constrained=st.booleans(),
    interactions=INTERACTIONS,
    penalties=PENALTIES,
    wide=st.booleans(),
    draws_thresholds=st.booleans(),
    share=st.sampled_from([0.5, 1.0]),
    max_leaves=st.sampled_from([2, 12, 40]),
)
@pytest.mark.slow
def test_the_grower_equals_the_specification(n_threads, share, **shape):
    drawn = max(1, int(shape["n_columns"] * share))
    shape["min_rows"] = min(shape["min_rows"], shape["n_rows"])
    data, *terms = problem(**shape, row_threshold=int(share * 2**32), n_drawn_columns=drawn)
    random, bins = np.random.default_rng(shape["seed"]), data.bins.numpy()
    usual = random.integers(data.n_bins.numpy()).astype(np.uint8)
    bins[:] = np.where(random.random(bins.shape) < random.random(len(usual)) ** 3, bins, usual)
    data.by_column[:] = data.bins.T
    rows = sparse_grower.SparseRows(SparseBins(sparse.csr_array(bins ^ usual), usual), *data[2:])
    trains = torch.arange(len(bins)) % 5 > 0
    expected, expected_raw = grow(TorchGrower, data, *terms, trains)
    with threads.limited_to(n_threads), pytest.MonkeyPatch.context() as patch:
        patch.setattr(sparse_grower, "_WORDS_PER_THREAD", 1)
        tree, raw = grow(lambda _: GrowerPool([rows]), data, *terms, trains)
    assert torch.equal(raw, expected_raw)
    assert_same_tree(tree, expected)
