"""TabNet and soft forests on the stand-in."""

import copy
from contextlib import nullcontext
from functools import partial

import pytest
import torch

import tabdet
from tabdet.cuda import driver
from tabdet.learning import joint_updates
from tabdet.learning.adam import AveragedAdam, Averaging
from tabdet.learning.clipping import clip_each
from tabdet.learning.gradient_descent import GradientLearner
from tabdet.learning.gradient_settings import UpdateFactors
from tabdet.tabnet import graph_pass, reference
from tabdet.verify import checks
from tests import cases
from tests.pretend_gpu import pretend_gpu
from tests.soft.test_layer import boosted, mixed_rows, random_trees, scores_and_gradients

pytestmark = pytest.mark.slow

RECORDED = checks.recorded()
SMALL = {"n_steps": 1, "n_independent": 0, "date_features": None}


class Enough(Exception):
    pass


def four_steps(fit, monkeypatch, counting=nullcontext):
    """The second of three members stops halfway. Gives the counts of a step before and of one
    after that, neither of which records a graph or starts an epoch; and the last weights."""
    step, counts = GradientLearner.step, []

    def counted(learner):
        assert learner.steps_per_epoch > 4 and len(learner.active) == 3 - learner.n_steps // 2
        with counting() as own:
            step(learner)
        counts.append(own)
        if learner.n_steps == 2:
            learner.members[1]._limit = 0
        if learner.n_steps == 4:
            raise Enough(counts[1], counts[3], torch.cat([*learner.weights]).detach().cpu())

    with monkeypatch.context() as patch, pytest.raises(Enough) as stop:
        patch.setattr(graph_pass, "_STEPS_BEFORE_RECORDING", 0)
        patch.setattr(GradientLearner, "step", counted)
        fit()
    return stop.value.args


def counts_of_a_step(model, X, y, monkeypatch):
    """They must not depend on the number of members, nor the weights on the device."""

    def fit_on(device):
        return partial(copy.deepcopy(model).set_params(device=device, batch_size=50).fit, X, y)

    *_, expected = four_steps(fit_on("cpu"), monkeypatch)
    with pretend_gpu(monkeypatch) as gpu:
        of_three, of_two, found = four_steps(fit_on("cuda"), monkeypatch, gpu.counting)
    assert torch.equal(found, expected) and of_three == of_two
    assert of_three["sorting_scatters"] == 0
    return of_three


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("tabnet-options", {"loss": "huber"}),
        ("tabnet-options", {"arithmetic": "native"}),
        ("tabnet-multitask", {}),
        ("tabnet-text", {"pretrainer": None, "resampling": 0.1}),  # Members differ in columns.
        ("pretraining", {}),
    ],
)
@pytest.mark.filterwarnings("error:Steps run without")
def test_a_networks_step_waits_once_and_serves_all_members(name, settings, monkeypatch):
    settings = SMALL | settings | {"n_members": 3}
    if name == "pretraining":
        model, X, y = tabdet.TabNetPretrainer(**cases.NETWORK | settings), cases.table()[0], None
    else:
        model, X, y, _ = cases.case(name, **settings)
    counts = counts_of_a_step(model, X, y, monkeypatch)
    assert counts["syncs"] <= 1 and 0 < counts["launches"] < 1000 and counts["graphed"] < 1500


def test_a_soft_forests_step_never_waits_and_serves_all_members(monkeypatch):
    model, X, y, _ = cases.case("soft-features", n_members=3, n_estimators=2, max_epochs=1)
    model.fit(X, y).set_params(warm_start=True, max_gradient_norm=0.01)
    counts = counts_of_a_step(model, X, y, monkeypatch)
    assert counts["syncs"] == 0 and counts["launches"] < 300
    assert counts["add_scores"] == counts["add_gradients"] == 1


@pytest.mark.parametrize("is_built_in", [True, False])
def test_joint_updates_give_each_member_its_own_bits(is_built_in, gpu, monkeypatch):
    monkeypatch.setattr(joint_updates, "MOST_JOINED", 100)
    lengths = [30, 17, 33, 32, 120, 20]  # Their norms are summed on three grids.

    def trained(device):
        numbers = torch.tensor(cases.pseudo_random(7, sum(lengths))).to(device)
        own = [each.clone() for each in numbers.split(lengths, 1)]
        members = {torch.nn.Parameter(each[0]): UpdateFactors(*each[1:4].abs()) for each in own}
        if is_built_in:
            optimizer = averaging = AveragedAdam(members, 0.1, 0.2, (0.9, 0.95))
        else:
            optimizer = torch.optim.SGD(members, 0.5)
            averaging = Averaging(optimizer, 0.2, members)
        for step in range(3):
            for member, (weights, each) in enumerate(zip(members, own, strict=True)):
                weights.grad = None if member == step else each[4 + step] * (member * 0.3)
            clip_each([each.grad for each in members if each.grad is not None], 1.5)
            optimizer.step()
        return torch.cat([*members, *map(averaging.average, members)]).detach().cpu()

    assert torch.equal(trained("cuda"), trained("cpu"))


def on_both_devices(layer, X):
    expected = scores_and_gradients(layer, X)
    found = scores_and_gradients(layer.to("cuda"), X.to("cuda"))
    assert all(each.is_cuda for each in found)
    return [[each.cpu().numpy().tobytes() for each in own] for own in (found, expected)]


def test_a_soft_forest_gives_the_same_gradients(gpu):
    forest, X = boosted("boost-features")
    found, expected = on_both_devices(tabdet.nn.SoftForest.from_forest(forest, 0.5), X)
    assert found == expected and gpu.counts["add_gradients"] > 2


@pytest.mark.parametrize(
    ("n_rows", "depth", "width"), [(0, 2, 0.3), (1, 1, 0), (70, 6, 1e-3), (70, 4, 0.3), (9, 9, 0.9)]
)
def test_the_descent_equals_the_specification(n_rows, depth, width, gpu, monkeypatch):
    layer = random_trees(mixed_rows(), depth=depth, gate_width=width)
    layer.widths.data[::3] = 0
    monkeypatch.setattr("tabdet.soft.passes.use_kernels", lambda device: False)
    found, expected = on_both_devices(layer, mixed_rows(n_rows, 1))
    assert found == expected and gpu.counts["add_gradients"] == 1 + bool(n_rows)


def test_the_descent_takes_no_memory_for_pairs_of_rows_and_nodes(gpu):
    layer = random_trees(mixed_rows(), 1, depth=8, gate_width=5).to("cuda")
    X = mixed_rows(2000).to("cuda")
    scores_and_gradients(layer, X[:1])
    gpu.peak_bytes = before = gpu.n_bytes
    scores_and_gradients(layer, X)
    assert gpu.peak_bytes - before < len(X) * len(layer._source.left)  # a byte for each


def test_plain_torch_descends_if_the_kernels_cannot(gpu, monkeypatch):
    def fail(*arguments):
        raise RuntimeError("CUDA error")

    monkeypatch.setattr(driver, "load", fail)
    with pytest.warns(UserWarning, match="kernels for soft forests"):
        found, expected = on_both_devices(random_trees(mixed_rows()), mixed_rows())
    assert found == expected


@pytest.mark.filterwarnings("error:Steps run without")
def test_a_mask_that_needs_more_steps_than_the_graph_has(gpu, monkeypatch):
    monkeypatch.setattr(reference, "_USUAL_NEWTON_STEPS", 3)
    settings = {"n_members": 1, "learning_rate": 0.2, "max_epochs": 3, "date_features": None}
    found, expected = (
        cases.fit("tabnet-regressor", device=on, **settings) for on in ("cuda", "cpu")
    )
    assert found.history_ == expected.history_ and found.fingerprint_ == expected.fingerprint_
    assert 3 < gpu.counts["replays"] < 3 * 9  # Of the 9 steps with graphs, some replayed only one.


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("torch.cuda.CUDAGraph", lambda: torch.ones(2).view(3)),
        ("tests.pretend_gpu._Graph.replay", lambda self: None),
    ],
)
def test_steps_go_on_if_a_graph_fails_or_is_empty(name, fault, gpu, monkeypatch):
    monkeypatch.setattr(name, fault)
    with pytest.warns(UserWarning, match="without a CUDA graph"):
        model = cases.fit("tabnet-multiclass", device="cuda")
    assert model.fingerprint_ == RECORDED["tabnet-multiclass"]["fingerprint"]
