"""On the stand-in, the reference models have the CPU's fingerprints."""

from itertools import product

import pytest

from tabdet.verify import checks
from tests import cases
from tests.gpu.assembly import CARDS, assert_rounds_as_written
from tests.training.test_resumption import Counter, Crash, crash

pytestmark = pytest.mark.slow

RECORDED = checks.recorded()


@pytest.mark.filterwarnings("error:Steps run without", "error:The kernels for")
@pytest.mark.parametrize("name", cases.MODELS)
def test_the_bits_are_the_cpus_and_no_kernel_fuses(name, gpu):
    assert checks.identify(cases.fit(name, device="cuda")) == RECORDED[name]
    assert not gpu.counts["sorting_scatters"] + gpu.counts["captures_open_to_collection"]
    pytest.importorskip("cuda.bindings")
    assert len(gpu.sources) > 2
    for source, capability in product(gpu.sources, CARDS):
        assert_rounds_as_written(source, capability)
    assert gpu.counts["launches"] > 100 and (gpu.counts["replays"] > 0) == name.startswith(
        ("tabnet", "blend")
    )


@pytest.mark.parametrize("name", ["boost-features", "tabnet-options"])
def test_a_fit_goes_on_from_the_cpu(name, gpu, tmp_path):
    with pytest.raises(Crash):
        cases.fit(name, device="cpu", checkpoint_dir=tmp_path, callbacks=[Counter(4, crash)])
    last = Counter()
    model = cases.fit(name, device="cuda", checkpoint_dir=tmp_path, callbacks=[last])
    assert model.fingerprint_ == RECORDED[name]["fingerprint"] and last.steps[0] == 5
