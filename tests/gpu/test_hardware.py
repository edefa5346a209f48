"""The promise on a real GPU. `make gpu` runs these."""

import pytest
import torch

import tabdet
from tabdet.verify import checks
from tests import cases
from tests.training.test_resumption import Counter, Crash, crash

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.filterwarnings("error:Steps run without", "error:The kernels for"),
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
]
RECORDED = checks.recorded()
every_family = pytest.mark.parametrize(
    "name", ["boost-features", "tabnet-options", "soft-features"]
)


@pytest.mark.parametrize("name", cases.MODELS)
def test_cuda_gives_the_recorded_model(name):
    assert checks.identify(cases.fit(name, device="cuda")) == RECORDED[name]


@every_family
@pytest.mark.parametrize(("first", "second"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_a_fit_goes_on_from_the_other_device(name, first, second, tmp_path):
    with pytest.raises(Crash):
        cases.fit(name, device=first, checkpoint_dir=tmp_path, callbacks=[Counter(4, crash)])
    last = Counter()
    model = cases.fit(name, device=second, checkpoint_dir=tmp_path, callbacks=[last])
    assert checks.identify(model) == RECORDED[name] and last.steps[0] == 5


@every_family
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
def test_two_gpus(name):
    assert checks.identify(cases.fit(name, device="cuda", n_workers=2)) == RECORDED[name]
    for device in ("cuda:0", "cuda:1"):
        assert checks.identify(cases.fit(name, device=device)) == RECORDED[name]


def test_overlapping_fits():
    found = []
    for device in ("cpu", "cuda"):
        model, X, y, _ = cases.case("tabnet-regressor", device=device, max_epochs=6)
        result = tabdet.cross_validate(model, X, y, cv=4, n_jobs=2)
        found.append([each.fingerprint_ for each in result.models])
    assert found[0] == found[1]


def test_native_arithmetic():
    X = cases.table()[0]
    here, there = (
        cases.fit("tabnet-multiclass", arithmetic="native", device=d) for d in ("cpu", "cuda")
    )
    assert abs(here.predict_proba(X) - there.predict_proba(X)).max() < 1e-2
