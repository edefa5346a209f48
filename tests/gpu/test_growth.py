"""The growth kernels: in the simulator against the specification, and what a round costs."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import tabdet
from tabdet.cuda import driver
from tabdet.trees import cuda_grower, cuda_self_test, fixed_point
from tabdet.trees.booster import Booster
from tabdet.trees.cuda_grower import CudaGrower
from tabdet.trees.grower import BinnedRows, Task, TorchGrower
from tabdet.trees.grower_pool import GrowerPool
from tabdet.verify import checks
from tests import cases
from tests.pretend_gpu import pretend_gpu
from tests.trees.test_growth import assert_same_tree, problem

pytestmark = pytest.mark.slow


def grow(kind, problems, device="cpu"):
    """Two trees for each problem, which is a version of the bins, in one call."""
    tasks = []
    for version, (_, derivatives, growth) in enumerate(problems):
        rows = torch.arange(derivatives.shape[1])
        for trained, own in ((2, growth), (5, growth._replace(column_source=-1, l2=growth.l2 * 3))):
            trains, raw = (rows % trained > 0).to(device), rows.double().to(device)
            tasks.append(Task(version, derivatives.to(device), trains, own, raw, trained == 2))
    versions = [BinnedRows(*(each.to(device) for each in data)) for data, *_ in problems]
    return kind(versions).grow_all(tasks), torch.stack([task.raw for task in tasks]).cpu()


def assert_same(found, expected):
    assert torch.equal(found[1], expected[1])
    for (tree, leaves), (expected_tree, expected_leaves) in zip(found[0], expected[0], strict=True):
        assert_same_tree(tree, expected_tree)
        assert leaves is expected_leaves is None or torch.equal(leaves.cpu(), expected_leaves)


SHAPES = st.fixed_dictionaries(
    {
        "seed": st.integers(0, 999),
        "n_columns": st.sampled_from([1, 3, 20]),
        "n_bins": st.sampled_from([2, 9, 17, 256]),
        "categories": st.sampled_from([0, 0.5]),
        "max_depth": st.sampled_from([2, 99]),
        "min_rows": st.sampled_from([1, 20]),
        "constrained": st.booleans(),
        "wide": st.booleans(),
        "draws_thresholds": st.booleans(),
        "max_leaves": st.sampled_from([2, 3, 12, 40]),
        "row_threshold": st.sampled_from([2**31, 2**32]),
    }
)


@settings(max_examples=50)
@given(
    shapes=st.lists(SHAPES, min_size=1, max_size=2),
    n_rows=st.sampled_from([1, 5, 300, 2500, 20_001]),
    share=st.sampled_from([0.5, 1.0]),
    n_threads=st.sampled_from([1, 3, 8]),
    n_processors=st.sampled_from([1, 7]),
)
def test_kernels_equal_the_specification(shapes, n_rows, share, n_threads, n_processors):
    problems = [
        problem(n_rows=n_rows, n_drawn_columns=max(1, int(own["n_columns"] * share)), **own)
        for own in shapes
    ]
    expected = grow(TorchGrower, problems)
    with pytest.MonkeyPatch.context() as patch, pretend_gpu(patch) as gpu:
        gpu.most_threads = n_threads
        patch.setattr(driver, "n_processors", lambda device: n_processors)
        assert_same(grow(CudaGrower, problems, "cuda"), expected)


def test_blocks_of_as_many_threads_as_on_a_gpu(gpu):
    gpu.most_threads = 1024
    problems = [problem(0, 20_000, 4, 256, categories=0.4, max_leaves=3)]
    assert_same(grow(CudaGrower, problems, "cuda"), grow(GrowerPool, problems))


@pytest.mark.parametrize("tries_per_split", [1, 2])
def test_trees_with_little_room_to_speculate_or_to_share(tries_per_split, gpu, monkeypatch):
    monkeypatch.setattr(cuda_grower, "_TRIES_PER_SPLIT", tries_per_split)
    monkeypatch.setattr(cuda_grower, "_BYTES_PER_BATCH", 0)
    problems = [problem(0, 3000, 4, 30, categories=0.3, max_leaves=60, l2=0.0)]
    assert_same(grow(CudaGrower, problems, "cuda"), grow(GrowerPool, problems))


def test_equal_gains_are_split_in_the_order_of_the_specification(gpu):
    data, derivatives, growth = problem(0, 256 * 10, 2, 256, max_leaves=23, l2=0.0)
    data.by_column[:] = torch.arange(256 * 10) // 10
    data.bins[:] = data.by_column.T
    derivatives[0], derivatives[1] = (data.by_column[0] - 127.5), 1
    problems = [
        (data, derivatives, growth._replace(**fixed_point.from_peaks(2560, 128, 1.0)._asdict()))
    ]
    expected = grow(GrowerPool, problems)
    nodes = expected[0][0].tree.nodes
    assert len(set(nodes["gain"][nodes["left"] > 0])) < 15
    assert_same(grow(CudaGrower, problems, "cuda"), expected)
    assert_same(grow(TorchGrower, problems), expected)


def test_the_workspace_is_as_large_as_estimated(gpu):
    data, derivatives, growth = problem(0, 3000, 6, 200, wide=True, max_leaves=31)
    grow(CudaGrower, [(data, derivatives, growth)], "cuda")
    estimate = cuda_grower.workspace_bytes(3000, 6, int(data.n_bins.sum()), 31, 2)
    assert estimate < gpu.peak_bytes < 1.1 * estimate


@pytest.mark.parametrize("choice", ["numba", "torch"])
@pytest.mark.parametrize("n_rows", [300, 2**21])
def test_scales_are_the_same_on_the_device(choice, n_rows, gpu, monkeypatch):
    monkeypatch.setenv("TABDET_KERNELS", choice)
    sizes = torch.tensor([0.0, 1e-42, 1e-20, 1.0, 2.0, 3e30]).view(2, 1, 3, 1)
    derivatives = (
        torch.tensor(cases.pseudo_random(12, 300)).view(2, 2, 3, -1) ** 9 * sizes
    ).float()
    derivatives[:, 1].abs_()
    expected = [
        fixed_point.choose(two, n_rows, 1.0) for own in derivatives for two in own.unbind(1)
    ]
    assert list(fixed_point.choose_each(derivatives.to("cuda").split(1), n_rows, 1.0)) == expected


def cost_of_a_round(gpu, monkeypatch, n_classes=0, **settings):
    """The most of each count over some rounds of 127 leaves, with validation."""
    X, rounds, step = np.random.default_rng(0).normal(size=(4000, 10)), [], Booster.step
    y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + np.exp(X[:, 3] / 2) + X[:, 4:].sum(1) / 3

    def counted(self):
        with gpu.counting() as counts:
            step(self)
        if self.stage == "training":
            assert all(len(tree.nodes) == 253 for own in self._rounds for tree in own[-1])
            rounds.append(counts)

    monkeypatch.setattr(Booster, "step", counted)
    kind = tabdet.BoostClassifier if n_classes else tabdet.BoostRegressor
    trees = {"n_estimators": 2, "max_leaf_nodes": 127, "min_samples_leaf": 2, "max_bins": 31}
    trees |= {"l2_regularization": 1e-3, "n_members": 1}
    model = kind(**cases.models.UNTRIED | trees | settings, device="cuda", verbose=0)
    model.fit(X, (y + X[:, 9] * 3).argsort().argsort() * n_classes // len(y) if n_classes else y)
    return rounds[0] | rounds[1]


@pytest.mark.parametrize(
    "settings", [{}, {"n_classes": 2}, {"loss": "huber"}, {"loss": "absolute_error"}], ids=str
)
def test_what_a_tree_of_127_leaves_costs(settings, gpu, monkeypatch):
    counts = cost_of_a_round(gpu, monkeypatch, **settings)
    print(counts)
    assert counts["launches"] <= 150 and counts["syncs"] <= 15
    assert not counts["blocking_copies"] and not counts["sorting_scatters"]


def test_members_and_classes_share_launches(gpu, monkeypatch):
    counts = cost_of_a_round(gpu, monkeypatch, n_classes=3, n_members=3)
    print(counts)
    assert counts["launches"] <= 150 and counts["syncs"] <= 15 and counts["add_trees"] == 1


@pytest.mark.parametrize("name", ["boost-features", "boost-quantile"])
def test_the_fallback_neither_blocks_on_copies_nor_sorts(name, gpu, monkeypatch):
    monkeypatch.setenv("TABDET_KERNELS", "torch")
    step = Booster.step

    def checked(self):
        with gpu.counting() as counts:
            step(self)
        assert not counts["blocking_copies"] and not counts["sorting_scatters"]

    monkeypatch.setattr(Booster, "step", checked)
    assert checks.identify(cases.fit(name, device="cuda")) == checks.recorded()[name]
    assert gpu.counts["launches"] > 1000 and not gpu.counts["apply"] + gpu.counts["plan_wave"]


def test_a_device_that_grows_other_trees_is_refused(gpu, monkeypatch):
    load = driver.load

    def without_carry(source, device):
        return load(source.replace("(before + lower < before)", "0"), device)

    monkeypatch.setattr(driver, "load", without_carry)
    with pytest.raises(ValueError, match="CPU's bits in the kernels for trees"):
        cuda_self_test.runs_on(gpu.device)
