"""Work on the CPU does not start CUDA, which a forked child could then not use."""

import pytest

from tests.processes import run_python

# torch as on a machine with a GPU. Only NVML, which counts the cards, is harmless to a fork.
WITH_A_CARD = """
import sys, traceback, torch

calls = []

def noting(name, result=None):
    def note(*args, **kwargs):
        calls.append(name + " from\\n" + "".join(traceback.format_stack(limit=8)))
        return result(*args, **kwargs) if callable(result) else result
    return note

torch.cuda._is_compiled = lambda: True
torch._C._cuda_getCurrentRawStream = noting("stream", sys.exit)
torch.cuda._device_count_nvml = lambda: 1
torch._C._cuda_getDeviceCount = noting("cuInit", 1)
torch.cuda._lazy_init = torch.cuda.random._lazy_init = noting("context", sys.exit)
torch._C._accelerator_getAccelerator = lambda: torch.device("cuda")
torch._C._accelerator_getStream = noting("stream", sys.exit)
# At its first run, the engine asks the driver for its devices, and starts a thread for each.
torch.autograd._engine_run_backward = noting("engine", torch.autograd._engine_run_backward)
"""
WORK = """
import tabdet.training  # first, as Lightning alone would set a variable that hides some calls
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from tests import cases

try:
    for name in ["boost-regressor", "tabnet-fine-tuned", "soft-regressor", "blend-multiclass"]:
        callbacks = [EarlyStopping("valid_loss"), ModelCheckpoint(f"{name}-saved")]
        cases.fit(name, checkpoint_dir=name, callbacks=callbacks).save("model")
        model = tabdet.load("model")
        cases.all_outputs(model, cases.rows_for(model)[:5])
    cases.fit(name, checkpoint_dir=name, callbacks=callbacks, device="cpu")  # This one resumes.
    model, X, y, _ = cases.case("boost-binary")
    tabdet.cross_validate(model, X, y, cv=2)
finally:
    assert not calls, calls[0]

assert torch.cuda.device_count() == 1 and not calls
assert torch.cuda.is_available() and len(calls) == 1
torch.ones(1, requires_grad=True).backward()
assert len(calls) == 2
"""


@pytest.mark.slow
def test_fits_predictions_and_files_leave_cuda_alone(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTORCH_NVML_BASED_CUDA_CHECK", raising=False)
    run_python("-c", WITH_A_CARD + WORK, cwd=tmp_path)
