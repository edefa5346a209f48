"""What `device="auto"` chooses, on the stand-in."""

import numpy as np
import pytest
from lightning.pytorch.accelerators import CUDAAccelerator

import tabdet
from tabdet.trees import settings as tree_settings
from tabdet.verify import checks
from tests import cases
from tests.pretend_gpu import pretend_gpu

pytestmark = pytest.mark.slow

RECORDED = checks.recorded()


def test_auto_takes_the_gpu_for_large_tables_and_says_so(gpu, monkeypatch, capsys):
    cases.fit("boost-binary", verbose=1)
    assert "Boosting on cpu" in capsys.readouterr().err and not gpu.counts["launches"]
    monkeypatch.setattr("tabdet.estimators.boost.suits_gpu", lambda *sizes: True)
    assert (
        cases.fit("boost-binary", verbose=1).fingerprint_ == RECORDED["boost-binary"]["fingerprint"]
    )
    assert "Boosting on cuda:0" in capsys.readouterr().err
    cases.fit("boost-own-loss", verbose=1)
    assert "Boosting on cpu" in capsys.readouterr().err


def raising(error):
    def fail(*_):
        raise error

    return fail


@pytest.mark.filterwarnings("ignore:The kernels for")
@pytest.mark.parametrize(
    ("name", "fault", "cause"),
    [
        ("tabdet.exact.devices.differing", raising(RuntimeError("an old driver")), "an old driver"),
        ("tabdet.exact.devices.differing", lambda run: ["matmul"], "CPU's bits for matmul"),
        ("tabdet.cuda.driver.load", raising(ImportError()), "without tabdet's CUDA kernels"),
        ("tabdet.cuda.driver.load", lambda *_: lambda *_: None, "CPU's bits in the kernels"),
        ("tabdet.trees.cuda_grower._launch", raising(OSError()), "without tabdet's CUDA kernels"),
    ],
)
def test_auto_needs_a_driver_the_right_bits_and_the_kernels(name, fault, cause, gpu, monkeypatch):
    monkeypatch.setattr("tabdet.estimators.boost.suits_gpu", lambda *sizes: True)
    monkeypatch.setattr(name, fault)
    monkeypatch.setattr(CUDAAccelerator, "setup_device", lambda *_: pytest.fail("on the GPU"))
    with pytest.warns(UserWarning, match=f"moves to the CPU.*{cause}"):
        assert checks.identify(cases.fit("boost-binary")) == RECORDED["boost-binary"]


def test_what_counts_as_large():
    assert tree_settings.suits_gpu(10**7, 10, 2) and not tree_settings.suits_gpu(10**5, 50, 2)
    assert not tabdet.TabNetClassifier()._suits_gpu(10**6, 50, 2)
    assert tabdet.TabNetClassifier(batch_size=4096)._suits_gpu(10**6, 50, 2)


def test_mps_trains_native_networks_alone(monkeypatch, capsys):
    expected = cases.fit("tabnet-multiclass", arithmetic="native")
    monkeypatch.setattr("tabdet.estimators.tabnet.suits_gpu", lambda *sizes: True)
    with pretend_gpu(monkeypatch, "mps") as gpu:
        cases.fit("tabnet-multiclass", verbose=1)
        assert "TabNet on cpu" in capsys.readouterr().err and not gpu.counts["launches"]
        found = cases.fit("tabnet-multiclass", arithmetic="native", verbose=1)
        assert "TabNet on mps" in capsys.readouterr().err and gpu.counts["launches"] > 1000
        for name in ("tabnet-multiclass", "boost-binary"):
            with pytest.raises(ValueError, match="MPS has no float64"):
                cases.fit(name, device="mps")
    X = cases.table()[0]
    np.testing.assert_allclose(found.predict_proba(X), expected.predict_proba(X), atol=1e-4)
