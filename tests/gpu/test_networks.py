"""TabNet and soft forests on the stand-in."""

import pytest
import torch

import tabdet
from tabdet.tabnet import reference
from tabdet.verify import checks
from tests import cases
from tests.soft.test_layer import boosted, scores_and_gradients

pytestmark = pytest.mark.slow

RECORDED = checks.recorded()


def test_a_soft_forest_gives_the_same_gradients(gpu):
    forest, X = boosted("boost-features")
    layer = tabdet.nn.SoftForest.from_forest(forest, 0.5)
    expected = scores_and_gradients(layer, X)
    found = scores_and_gradients(layer.to("cuda"), X.to("cuda"))
    assert all(a.is_cuda and torch.equal(a.cpu(), b) for a, b in zip(found, expected, strict=True))


@pytest.mark.filterwarnings("error:Steps run without")
def test_a_mask_that_needs_more_steps_than_the_graph_has(gpu, monkeypatch):
    monkeypatch.setattr(reference, "_USUAL_NEWTON_STEPS", 3)
    settings = {"n_members": 1, "learning_rate": 0.2, "max_epochs": 3, "date_features": None}
    found = cases.fit("tabnet-regressor", device="cuda", **settings)
    assert (
        found.fingerprint_ == cases.fit("tabnet-regressor", device="cpu", **settings).fingerprint_
    )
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
