"""One tree: against brute force, and the kernels against plain torch."""

from itertools import combinations
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tabdet.exact import rng
from tabdet.exact.sums import rounder
from tabdet.learning.interactions import Interactions
from tabdet.parallel import threads
from tabdet.trees import fixed_point, workspace
from tabdet.trees import growth_rules as rules
from tabdet.trees.drawn_columns import NO_LISTS, draw_for_nodes, lists_of
from tabdet.trees.grower import BinnedRows, Task, TorchGrower
from tabdet.trees.grower_pool import GrowerPool
from tabdet.trees.histograms import fill_histograms
from tests import cases

INTERACTIONS = st.sampled_from([None, None, "pairwise", "no_interactions", "overlapping"])
PENALTIES = st.sampled_from([(0, 0), (0, 0), (1.5, 0), (0, 4.0), (0.5, 2.0)])


def column_lists(kind, n_columns, random):
    """Every third column is made from others too, which may bar it altogether."""
    if kind is None:
        return NO_LISTS
    if kind == "overlapping":
        kind = [np.flatnonzero(random.random(n_columns) < 0.5).tolist() for _ in range(5)]
    sources = [
        tuple({at, *random.integers(n_columns, size=(at % 3 == 2) * (1 + at % 2)).tolist()})
        for at in range(n_columns)
    ]
    return lists_of(Interactions(kind, n_columns), sources)


def problem(
    seed,
    n_rows,
    n_columns,
    n_bins,
    categories=False,
    constrained=False,
    wide=False,
    interactions=None,
    penalties=(0, 0),
    **terms,
):
    """`penalties` are the L1 and the least gain, in the derivatives' units."""
    random = np.random.default_rng(seed)
    bins = random.integers(
        random.integers(2, size=n_columns), n_bins, (n_rows, n_columns), np.uint8
    )
    sizes = np.where(np.arange(n_columns) % 3 == 1, max(2, n_bins // 3), n_bins)
    bins = np.minimum(bins, sizes - 1).astype(np.uint8)
    bins[:, -1], sizes[-1] = bins[:, 0], n_bins  # ties between columns
    gradient = random.normal(size=n_rows) + np.sin(bins[:, 0].astype(float)) * 2
    derivatives = torch.tensor(
        np.stack([gradient, random.uniform(0.1, 1, n_rows)]), dtype=torch.float32
    )
    data = BinnedRows(
        torch.tensor(bins),
        torch.tensor(bins.T.copy()),
        rng.mix(torch.arange(n_rows)),
        torch.tensor(sizes),
        is_category := torch.tensor(random.random(n_columns) < categories),
        torch.tensor(random.integers(-1, 2, n_columns) * float(constrained)) * ~is_category,
        column_lists(interactions, n_columns, random),
    )
    integers = fixed_point.choose(derivatives, n_rows, 1.0)
    if wide:
        integers = integers._replace(cell_words=rules.WIDE, count_shift=0)
    growth = rules.Growth(
        **{
            "row_source": seed,
            "row_threshold": 2**32,
            "column_source": seed,
            "n_drawn_columns": n_columns,
            "max_leaves": 6,
            "max_depth": 99,
            "min_rows": 3,
            **integers._asdict(),
            "l2": integers.hessian_scale,
            "learning_rate": 1.0,
            "max_step": np.inf,
            "largest_leaf": 256.0,
            "leaf_grid": rounder(16.0, 44),
            "draws_thresholds": False,
            "is_constrained": constrained or penalties[0] > 0,
            "l1": penalties[0] * integers.gradient_scale,
            "min_gain": penalties[1] * integers.gradient_scale**2 / integers.hessian_scale,
        }
        | terms
    )
    return data, derivatives, growth


def grow(grower, data, derivatives, growth, trains=None):
    raw = torch.zeros(len(data.bins), dtype=torch.float64)
    trains = torch.ones(len(raw), dtype=torch.bool) if trains is None else trains
    return grower([data]).grow_all([Task(0, derivatives, trains, growth, raw)])[0].tree, raw


def assert_same_tree(tree, expected):
    assert np.array_equal(tree.right_sets, expected.right_sets)
    state = ["gradient", "hessian", "count", "depth", "left", "lowest", "highest"]
    assert np.array_equal(tree.nodes[state], expected.nodes[state])
    splits = expected.nodes["left"] > 0
    assert np.array_equal(tree.nodes[splits], expected.nodes[splits])


def brute_force_tree(bins, gradient, hessian, max_leaves, min_rows):
    """Best-first growth straight from the rows, in floats, with an L2 of 1."""

    def score(rows):
        return gradient[rows].sum() ** 2 / (hessian[rows].sum() + 1)

    def best_split(rows):
        options = [(0, None)]
        for column in bins.T:
            for last in range(bins.max() + 1):
                for left in (column <= last, (column <= last) & (column > 0)):
                    sides = rows & left, rows & ~left
                    if min(side.sum() for side in sides) >= min_rows:
                        options.append((score(sides[0]) + score(sides[1]) - score(rows), sides))
        return max(options, key=lambda option: option[0])

    leaves = [np.ones(len(bins), bool)]
    while len(leaves) < max_leaves:
        splits = [best_split(leaf) for leaf in leaves]
        best = max(range(len(leaves)), key=lambda i: splits[i][0])
        if splits[best][1] is None:
            break
        leaves[best : best + 1] = splits[best][1]
    return sum(leaf * -gradient[leaf].sum() / (hessian[leaf].sum() + 1) for leaf in leaves)


@pytest.mark.parametrize("grower", [TorchGrower, GrowerPool])
@pytest.mark.parametrize("seed", range(8))
def test_tree_equals_brute_force(grower, seed):
    data, derivatives, growth = problem(seed, 150, 4, 9, wide=seed % 2)
    expected = brute_force_tree(data.bins.numpy(), *derivatives.double().numpy(), 6, 3)
    np.testing.assert_allclose(grow(grower, data, derivatives, growth)[1], expected, atol=1e-6)


@pytest.mark.slow
def test_more_leaves_than_a_byte_can_number(monkeypatch):
    monkeypatch.setattr(workspace, "_ROWS_IN_CACHE", 16)
    inputs = problem(0, 3000, 4, 30, categories=0.3, max_leaves=300, l2=0.0)
    (tree, raw), (_, expected) = grow(GrowerPool, *inputs), grow(TorchGrower, *inputs)
    assert len(tree.nodes) == 599 and torch.equal(raw, expected)


@pytest.mark.parametrize("grower", [TorchGrower, GrowerPool])
@pytest.mark.parametrize("seed", range(4))
def test_category_split_is_the_best_subset(grower, seed):
    data, derivatives, growth = problem(seed, 5000, 1, 7, categories=True, max_leaves=2, l2=0.0)
    tree, raw = grow(grower, data, derivatives, growth)
    column, (gradient, hessian) = data.bins[:, 0].numpy(), derivatives.double().numpy()

    def score(left):
        return sum(gradient[s].sum() ** 2 / hessian[s].sum() for s in (left, ~left) if s.any())

    subsets = [subset for size in range(1, 7) for subset in combinations(range(7), size)]
    best = max(score(np.isin(column, subset)) for subset in subsets)
    assert score(np.unpackbits(tree.right_sets[0], bitorder="little")[column] > 0) == pytest.approx(
        best
    )
    assert score((raw > raw.min()).numpy()) == pytest.approx(best)


@settings(max_examples=150)
@given(
    seed=st.integers(0, 999),
    n_rows=st.sampled_from([1, 5, 300, 1024, 9001]),
    n_columns=st.sampled_from([1, 3, 10, 70]),
    n_bins=st.sampled_from([2, 8, 9, 256]),
    categories=st.sampled_from([0, 0.5]),
    n_threads=st.sampled_from([1, 2, 5]),
    max_depth=st.sampled_from([2, 99]),
    min_rows=st.sampled_from([1, 20]),
    constrained=st.booleans(),
    interactions=INTERACTIONS,
    penalties=PENALTIES,
    wide=st.booleans(),
    draws_thresholds=st.booleans(),
    share=st.sampled_from([0.5, 1.0]),
    max_leaves=st.sampled_from([2, 12, 60]),
    rows_in_cache=st.sampled_from([16, 2**14]),  # Few make waves wide, and blocks many.
    cells_by_row=st.sampled_from([0, 2**27]),
    trained=st.sampled_from([2, 5]),
)
@pytest.mark.slow
def test_kernels_equal_the_specification(
    n_threads, share, rows_in_cache, cells_by_row, trained, **shape
):
    drawn = {
        "row_threshold": int(share * 2**32),
        "n_drawn_columns": max(1, int(shape["n_columns"] * share)),
    }
    shape["min_rows"] = min(shape["min_rows"], shape["n_rows"])
    inputs = problem(**shape, **drawn)
    trains = torch.arange(shape["n_rows"]) % trained > 0
    expected, expected_raw = grow(TorchGrower, *inputs, trains)
    with (
        threads.limited_to(n_threads),
        patch.object(workspace, "_ROWS_IN_CACHE", rows_in_cache),
        patch.object(workspace, "_MOST_CELLS_BY_ROW", cells_by_row),
    ):
        tree, raw = grow(GrowerPool, *inputs, trains)
    assert torch.equal(raw, expected_raw)
    assert_same_tree(tree, expected)


@pytest.mark.parametrize("kind", [TorchGrower, GrowerPool])
def test_growers_know_the_leaf_of_every_row(kind):
    data, derivatives, growth = problem(0, 3000, 4, 30, categories=0.3, row_threshold=2**31)
    raw = torch.zeros(3000, dtype=torch.float64)
    task = Task(0, derivatives, torch.arange(3000) % 5 > 0, growth, raw, wants_leaves=True)
    ((tree, leaves),) = kind([data]).grow_all([task])
    assert torch.equal(rules.leaf_value(*rules.states_of(tree.nodes), growth)[leaves], raw)


def test_histograms_add_up_the_rows_of_each_slot():
    random = np.random.default_rng(0)
    bins, cells = (
        random.integers(256, size=(99, 3), dtype=np.uint8),
        random.integers(2**40, size=(99, 2)),
    )
    slots = torch.arange(99) % 3 - 1
    found = fill_histograms(torch.tensor(bins), torch.tensor(cells)[None], slots[None], 2, 256)
    expected = np.zeros((2, 3, 256, 2), int)
    for row in np.flatnonzero(slots >= 0):
        expected[slots[row], np.arange(3), bins[row]] += cells[row]
    assert np.array_equal(found.permute(0, 2, 3, 1), expected)


def test_columns_are_drawn_evenly():
    keys = rng.mix(torch.arange(2000)).numpy()
    drawn = np.eye(5)[draw_for_nodes(keys, np.ones((5, 2000), bool), 2)].max(1)
    assert (drawn.sum(1) == 2).all() and abs(drawn.mean(0) - 0.4).max() < 0.04


def test_plain_torch_grows_small_tables_on_one_thread(monkeypatch):
    """Its threads would spin at the end of each of many short operations."""
    seen, grow_all = [], TorchGrower.grow_all

    def watched(self, tasks):
        seen.append(torch.get_num_threads())
        return grow_all(self, tasks)

    monkeypatch.setenv("TABDET_KERNELS", "torch")
    monkeypatch.setattr(TorchGrower, "grow_all", watched)
    cases.fit("boost-binary", n_estimators=1, n_jobs=2)
    monkeypatch.setattr("tabdet.trees.booster._ROWS_FOR_TORCH_THREADS", 0)
    cases.fit("boost-binary", n_estimators=1, n_jobs=2)
    assert seen == [1, 2]
