"""The growth kernels: in the simulator against the specification, and what a round costs."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import tabdet
from tabdet.cuda import driver
from tabdet.parallel import workers
from tabdet.trees import cuda_grower, cuda_self_test, fixed_point
from tabdet.trees.booster import Booster
from tabdet.trees.cuda_grower import CudaGrower
from tabdet.trees.grower import BinnedRows, Task, TorchGrower
from tabdet.trees.grower_pool import GrowerPool
from tests import cases, simulated_cuda
from tests.pretend_gpu import pretend_gpu
from tests.trees.test_growth import INTERACTIONS, PENALTIES, assert_same_tree, problem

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
        "interactions": INTERACTIONS,
        "penalties": PENALTIES,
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


def test_more_leaves_than_shared_memory_can_rank(gpu):
    problems = [problem(0, 6000, 3, 120, max_leaves=1100, min_rows=1, l2=0.0)]
    found = grow(CudaGrower, problems, "cuda")
    assert len(found[0][1].tree.nodes) == 2199
    assert_same(found, grow(TorchGrower, problems))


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


class Threads:
    """As much of a group of workers as a grower needs."""

    def __init__(self, size):
        self.parts, self.barrier = {}, threading.Barrier(size, timeout=60)

    def reduce(self, own):
        self.parts[threading.get_ident()] = own
        self.barrier.wait()
        total = torch.stack(list(self.parts.values())).sum(0)
        self.barrier.wait()
        return total


def test_workers_with_uneven_shares_grow_the_trees_of_one(monkeypatch):
    def load(source, device):
        return lambda name, grid, _, words: simulated_cuda.launch(source, name, grid, 2, words)

    monkeypatch.setattr(driver, "load", load)
    monkeypatch.setattr(driver, "n_processors", lambda device: 2)
    simulated_cuda.library_of(cuda_grower.program().source)
    problems = [problem(seed, 3000, 5, 40, 0.3, wide=seed, max_leaves=9) for seed in range(2)]
    expected, group = grow(TorchGrower, problems)[0], Threads(3)

    def work(own):
        shares = [
            (
                data._replace(bins=data.bins[own], by_column=data.bins[own].T.contiguous()),
                d[:, own],
                g,
            )
            for data, d, g in problems
        ]
        with workers.joined(group):
            return grow(CudaGrower, shares)[0]

    with ThreadPoolExecutor(3) as pool:
        for found in pool.map(work, [slice(0), slice(100), slice(100, None)]):
            for (tree, _), (expected_tree, _) in zip(found, expected, strict=True):
                assert_same_tree(tree, expected_tree)


def test_the_workspace_is_as_large_as_estimated(gpu):
    data, derivatives, growth = problem(0, 3000, 6, 200, wide=True, max_leaves=31)
    grow(CudaGrower, [(data, derivatives, growth)], "cuda")
    estimate = cuda_grower.workspace_bytes(3000, 6, int(data.n_bins.sum()), 31, 2)
    assert estimate < gpu.peak_bytes < 1.15 * estimate  # with the table and the scores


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


@pytest.fixture
def rounds(gpu, monkeypatch):
    """The counts of each round, with its validation."""
    found, step = [], Booster.step

    def counted(self):
        with gpu.counting() as counts:
            step(self)
        found.append(counts)

    monkeypatch.setattr(Booster, "step", counted)
    monkeypatch.setattr("tabdet.trees.spread._booster", lambda *arguments: None)
    return found


def fit(n_classes=0, **settings):
    X = np.random.default_rng(0).normal(size=(4000, 10))
    y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + X[:, 3:].sum(1)
    X[:, 0] = X[:, 0].round().clip(-3, 3) + 3
    trees = {"n_estimators": 2, "max_leaf_nodes": 127, "min_samples_leaf": 2, "max_bins": 31}
    trees |= {"l2_regularization": 1e-3, "n_members": 1, "categorical_features": [0]}
    kind = tabdet.BoostClassifier if n_classes else tabdet.BoostRegressor
    model = kind(**cases.TREES | trees | {"device": "cuda"} | settings)
    return model.fit(X, y.argsort().argsort() * n_classes // len(y) if n_classes else y)


@pytest.mark.parametrize(
    "settings",
    [{}, {"n_classes": 2}, {"loss": "absolute_error"}, {"n_classes": 3, "n_members": 3}],
    ids=str,
)
def test_what_a_round_of_127_leaves_costs(settings, rounds):
    """Members and classes share launches, so nine trees meet the target for one."""
    assert (fit(**settings).module_._tree_sizes() == 253).all() and len(rounds) == 2
    for counts in rounds:
        assert counts["launches"] <= 150 and counts["syncs"] <= 15 and counts["add_trees"] == 1
        assert not counts["blocking_copies"] and not counts["sorting_scatters"]


def test_a_tree_of_a_hundred_levels_waits_seldom(gpu):
    data, derivatives, growth = problem(0, 101, 1, 256, max_leaves=127, min_rows=1, l2=0.0)
    data.bins[:, 0] = data.by_column[0] = torch.arange(101) + 1
    derivatives[0], derivatives[1] = torch.arange(101) % 2 - 0.5, 1
    task = Task(0, derivatives, torch.ones(101) > 0, growth, torch.zeros(101).double())
    task = Task(*(each.to("cuda") if torch.is_tensor(each) else each for each in task))
    grower = CudaGrower([BinnedRows(*(each.to("cuda") for each in data))])
    with gpu.counting() as counts:
        ((tree, _),) = grower.grow_all([task])
    assert tree.nodes["depth"].max() == 99 and counts["syncs"] <= 15


@pytest.mark.parametrize(
    "settings", [{"splitter": "random"}, {"loss": "absolute_error"}, {"n_classes": 3}], ids=str
)
def test_the_fallback_shares_waits_and_neither_blocks_on_copies_nor_sorts(
    settings, rounds, monkeypatch
):
    settings = {"max_leaf_nodes": 4, "n_members": 2} | settings
    expected = fit(**settings, device="cpu").fingerprint_
    monkeypatch.setenv("TABDET_KERNELS", "torch")
    assert fit(**settings).fingerprint_ == expected
    for counts in rounds[2:]:
        assert counts["launches"] > 150 and not counts["apply"] + counts["plan_wave"]
        assert counts["waits"] <= (22 if "loss" in settings else 12)
        assert not counts["blocking_copies"] and not counts["sorting_scatters"]


def test_a_device_that_grows_other_trees_is_refused(gpu, monkeypatch):
    load = driver.load

    def without_carry(source, device):
        return load(source.replace("(before + lower < before)", "0"), device)

    monkeypatch.setattr(driver, "load", without_carry)
    with pytest.raises(ValueError, match="CPU's bits in the kernels for trees"):
        cuda_self_test.runs_on(gpu.device)
