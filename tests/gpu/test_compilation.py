"""What NVRTC makes of the kernels for real cards, and how they are handed to the driver."""

import ctypes
import re
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from tabdet.cuda import driver, elementwise
from tabdet.cuda.program import Program, text_of
from tabdet.objectives.base import Pointwise
from tabdet.soft import descent
from tabdet.trees import cuda_grower
from tests.gpu.assembly import CARDS, arithmetic_in, assert_rounds_as_written

bindings = pytest.importorskip("cuda.bindings.driver")

pytestmark = pytest.mark.slow

every_card = pytest.mark.parametrize("capability", CARDS, ids=str)


@every_card
def test_trees_have_no_fused_multiply_add_and_add_in_shared_memory(capability):
    ptx = assert_rounds_as_written(cuda_grower.program().source, capability)
    filling = re.search(r"\.entry fill_histograms.*?\n}\n\t*(// \.globl|\Z|\0)", ptx, re.DOTALL)[0]
    assert "atom.shared.add.u32" in filling and len(re.findall(r"atom\S*\.u64", filling)) == 1
    assert "mul.rn.f64" in ptx


@every_card
def test_formulas_have_no_fused_multiply_add(capability):
    real, single = torch.float64, torch.float32
    for loss in Pointwise.__subclasses__():
        kinds = real, real, real, float, real
        for formula, outputs in (
            (loss._weighted_loss, [real]),
            (loss._weighted_derivatives, [single] * 2),
        ):
            program = elementwise.program_for(formula, (*kinds, *outputs), len(kinds))
            assert "mul.rn.f64" in assert_rounds_as_written(program.source, capability)
    assert_rounds_as_written(Program(text_of("trees/exponents.cu")).source, capability)


def test_the_check_would_see_one(monkeypatch):
    source = Program("KERNEL(1) k(double* x) { x[0] = x[1] * x[2] + x[3]; }").source
    assert arithmetic_in(source, (7, 5))[0] == {"mul.rn.f64", "add.rn.f64"}
    monkeypatch.setattr(driver, "_OPTIONS", ())
    assert arithmetic_in(source, (7, 5))[0] == {"fma.rn.f64"}


@pytest.mark.parametrize(
    "program", [cuda_grower.program(), descent.program()], ids=["trees", "soft"]
)
def test_records_have_the_compilers_layout(program):
    sizes = "".join(
        f'static_assert(sizeof({name}) == {kind.itemsize}, "{name}");\n'
        for name, kind in program.records.items()
        if kind.names
    )
    assert "sizeof(Task)" in sizes or "sizeof(Frame)" in sizes
    driver.compiled(program.source + sizes, (7, 5))


def test_an_error_in_the_source_is_shown():
    with pytest.raises(RuntimeError, match='identifier "nothing" is undefined'):
        driver.compiled("__global__ void k() { nothing(); }", (7, 5))


def test_a_launch_reaches_the_driver_in_torchs_context_and_stream(monkeypatch):
    success, contexts, launches = bindings.CUresult.CUDA_SUCCESS, [], []

    def load(code):
        assert code.startswith(b"\x7fELF") and contexts == ["context of 1"]
        return success, "module"

    def launch(kernel, *arguments):
        *shape, stream, addresses, _ = arguments
        pointers = (ctypes.POINTER(ctypes.c_int64) * 2).from_address(addresses)
        launches.append((kernel, shape, int(stream), [each[0] for each in pointers], [*contexts]))
        return (bindings.CUresult.CUDA_ERROR_LAUNCH_FAILED if launches[1:] else success,)

    for name, function in {
        "cuDeviceGet": lambda index: (success, index),
        "cuDevicePrimaryCtxRetain": lambda index: (success, f"context of {index}"),
        "cuCtxPushCurrent": lambda context: (contexts.append(context) or success,),
        "cuCtxPopCurrent": lambda: (success, contexts.pop()),
        "cuModuleLoadData": load,
        "cuModuleGetFunction": lambda module, name: (success, name),
        "cuLaunchKernel": launch,
    }.items():
        monkeypatch.setattr(bindings, name, function)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (7, 5))
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: SimpleNamespace(cuda_stream=9))
    run = driver.load.__wrapped__(
        Program("KERNEL(1) k(Int a, Int b) {}").source, torch.device("cuda:1")
    )
    run("k", (2, 3, 4), 5, np.array([-6, 2**40]))
    assert launches == [(b"k", [2, 3, 4, 5, 1, 1, 0], 9, [-6, 2**40], ["context of 1"])]
    with pytest.raises(RuntimeError, match="CUDA error: CUDA_ERROR_LAUNCH_FAILED"):
        run("k", (1, 1, 1), 1, np.array([0, 0]))
    assert not contexts
