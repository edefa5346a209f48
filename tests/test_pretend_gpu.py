"""The code that only a GPU reaches, on a stand-in that keeps a GPU's rules."""

import numpy as np
import pytest
import torch

import tabdet
from tabdet.exact import devices
from tabdet.tabnet import reference
from tabdet.trees import settings as tree_settings
from tabdet.verify import checks
from tests import cases
from tests.pretend_gpu import pretend_gpu
from tests.soft.test_layer import boosted, scores_and_gradients
from tests.training.test_resumption import Counter, Crash, crash

pytestmark = pytest.mark.slow

RECORDED = checks.recorded()


@pytest.fixture
def gpu(monkeypatch):
    with pretend_gpu(monkeypatch) as pretended:
        yield pretended


def test_the_stand_in_keeps_the_rules(gpu):
    there, here = torch.ones(3, device="cuda"), torch.ones(3)
    assert (there + 1).is_cuda and there.cpu().device.type == "cpu" and gpu.n_waits == 1
    for mistake in (lambda: there + here, there.numpy, lambda: here[there.long()]):
        with pytest.raises(AssertionError):
            mistake()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        doubled = there * 2
        with pytest.raises(RuntimeError, match="capturing"):
            doubled.sum().item()
    there.fill_(4)
    graph.replay()
    assert doubled.tolist() == [8, 8, 8]


@pytest.mark.filterwarnings("error:Steps run without")
@pytest.mark.parametrize("name", cases.MODELS)
def test_no_tensor_is_misplaced(name, gpu):
    assert checks.identify(cases.fit(name, device="cuda")) == RECORDED[name]
    assert gpu.n_operations > 1000 and (gpu.n_replays > 0) == name.startswith(("tabnet", "blend"))


def test_a_soft_forest_gives_the_same_gradients(gpu):
    forest, X = boosted("boost-features")
    layer = tabdet.nn.SoftForest.from_forest(forest, 0.5)
    expected = scores_and_gradients(layer, X)
    found = scores_and_gradients(layer.to("cuda"), X.to("cuda"))
    assert all(a.is_cuda and torch.equal(a.cpu(), b) for a, b in zip(found, expected, strict=True))


@pytest.mark.parametrize("name", ["boost-features", "tabnet-options"])
def test_a_fit_goes_on_from_the_cpu(name, gpu, tmp_path):
    with pytest.raises(Crash):
        cases.fit(name, device="cpu", checkpoint_dir=tmp_path, callbacks=[Counter(4, crash)])
    last = Counter()
    model = cases.fit(name, device="cuda", checkpoint_dir=tmp_path, callbacks=[last])
    assert model.fingerprint_ == RECORDED[name]["fingerprint"] and last.steps[0] == 5


@pytest.mark.filterwarnings("error:Steps run without")
def test_a_mask_that_needs_more_steps_than_the_graph_has(gpu, monkeypatch):
    monkeypatch.setattr(reference, "_USUAL_NEWTON_STEPS", 3)
    settings = {"n_members": 1, "learning_rate": 0.2, "max_epochs": 3, "date_features": None}
    found = cases.fit("tabnet-regressor", device="cuda", **settings)
    assert (
        found.fingerprint_ == cases.fit("tabnet-regressor", device="cpu", **settings).fingerprint_
    )
    assert 3 < gpu.n_replays < 3 * 9  # Of the 9 steps with graphs, some replayed only one.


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


def test_a_tree_waits_far_less_often_than_it_splits(gpu):
    X = cases.pseudo_random(3000, 4)
    waits = []
    for n_trees in (1, 3):
        settings = {"n_estimators": n_trees, "max_leaf_nodes": 127, "min_samples_leaf": 2}
        model = tabdet.BoostRegressor(
            **settings, validation_fraction=None, device="cuda", verbose=0
        )
        devices.check_device(gpu.device)
        gpu.n_waits = 0
        assert len(model.fit(X, X.sum(1)).module_.left) == 253 * n_trees
        waits.append(gpu.n_waits)
    assert (waits[1] - waits[0]) / 2 < 30


def test_auto_takes_the_gpu_for_large_tables_and_says_so(gpu, monkeypatch, capsys):
    cases.fit("boost-binary", verbose=1)
    assert "Boosting on cpu" in capsys.readouterr().err and not gpu.n_operations
    monkeypatch.setattr("tabdet.estimators.boost.suits_gpu", lambda *sizes: True)
    assert (
        cases.fit("boost-binary", verbose=1).fingerprint_ == RECORDED["boost-binary"]["fingerprint"]
    )
    assert "Boosting on cuda:0" in capsys.readouterr().err
    cases.fit("boost-own-loss", verbose=1)
    assert "Boosting on cpu" in capsys.readouterr().err
    devices.check_device.cache_clear()
    monkeypatch.setattr(devices, "differing", lambda run: ["matmul"])
    cases.fit("boost-binary", verbose=1)
    assert "Boosting on cpu" in capsys.readouterr().err


@pytest.mark.parametrize(
    "free", [lambda device: (1000, 2**30), lambda device: torch.ones(2).view(3)]
)
def test_auto_leaves_a_full_or_failing_gpu_alone(free, gpu, monkeypatch, capsys):
    monkeypatch.setattr("tabdet.estimators.boost.suits_gpu", lambda *sizes: True)
    monkeypatch.setattr(torch.cuda, "mem_get_info", free)
    cases.fit("boost-binary", verbose=1)
    assert "Boosting on cpu" in capsys.readouterr().err


def test_what_counts_as_large():
    assert tree_settings.suits_gpu(10**7, 10, 2) and not tree_settings.suits_gpu(10**5, 50, 2)
    assert not tabdet.TabNetClassifier()._suits_gpu(10**6, 50, 2)
    assert tabdet.TabNetClassifier(batch_size=4096)._suits_gpu(10**6, 50, 2)


def test_mps_trains_native_networks_alone(monkeypatch, capsys):
    expected = cases.fit("tabnet-multiclass", arithmetic="native")
    monkeypatch.setattr("tabdet.estimators.tabnet.suits_gpu", lambda *sizes: True)
    with pretend_gpu(monkeypatch, "mps") as gpu:
        cases.fit("tabnet-multiclass", verbose=1)
        assert "TabNet on cpu" in capsys.readouterr().err and not gpu.n_operations
        found = cases.fit("tabnet-multiclass", arithmetic="native", verbose=1)
        assert "TabNet on mps" in capsys.readouterr().err and gpu.n_operations > 1000
        for name in ("tabnet-multiclass", "boost-binary"):
            with pytest.raises(ValueError, match="MPS has no float64"):
                cases.fit(name, device="mps")
    X = cases.table()[0]
    np.testing.assert_allclose(found.predict_proba(X), expected.predict_proba(X), atol=1e-4)
