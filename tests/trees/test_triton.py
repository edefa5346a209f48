"""The Triton kernel, without a GPU: its logic in the interpreter, and that it compiles."""

import pytest
import torch

from tabdet.trees import histograms
from tests.processes import run_python

pytestmark = pytest.mark.slow

triton = pytest.importorskip("triton")

INTERPRETED = """
import torch
from tabdet.trees import histograms
from tabdet.trees.triton_histograms import in_triton

torch.manual_seed(0)
shapes = [(0, 2, 3, 1), (1, 1, 3, 1), (700, 19, 256, 5), (256, 8, 9, 40)]
for n_rows, n_columns, n_bins, n_slots in shapes:
    bins = torch.randint(n_bins, (n_rows, n_columns), dtype=torch.uint8)
    cells = torch.randint(-(2**53), 2**53, (n_rows, 2 + n_slots % 2))
    slots = torch.randint(-1, n_slots, (n_rows,))
    arguments = bins, cells, slots, n_slots, n_bins
    assert torch.equal(in_triton(*arguments), histograms.in_torch(*arguments))
print(histograms._triton_on(torch.device("cpu")) is in_triton)
"""


def test_the_interpreter_gives_the_specification():
    assert run_python("-c", INTERPRETED, TRITON_INTERPRET="1").stdout.strip() == "True"


@pytest.mark.parametrize(("capability", "width"), [(75, 2), (90, 3)])
def test_it_compiles(capability, width, tmp_path, monkeypatch):
    from triton.backends.compiler import GPUTarget

    from tabdet.trees import triton_histograms as module

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    constants = {"ROWS": module.ROWS_PER_PROGRAM, "COLUMNS": module.COLUMNS_PER_PROGRAM}
    constants["WIDTH"] = width
    kinds = ["*u8", *["*i64"] * 3, *["i32"] * 5, *["constexpr"] * 3]
    signature = dict(zip(module.add_rows.arg_names, kinds, strict=True))
    source = triton.compiler.ASTSource(module.add_rows, signature, constants)
    options = {"enable_fp_fusion": False}
    compiled = triton.compile(source, GPUTarget("cuda", capability, 32), options)
    assert compiled.asm["cubin"] and f"sm_{capability}" in compiled.asm["ptx"]
    assert "add.u64" in compiled.asm["ptx"]


@pytest.fixture
def replace_kernel(monkeypatch):
    yield lambda kernel: monkeypatch.setattr("tabdet.trees.triton_histograms.in_triton", kernel)
    histograms._triton_on.cache_clear()


def test_a_kernel_that_cannot_run_is_done_without(replace_kernel):
    def fail(*arguments):
        raise RuntimeError("Failed to find C compiler")

    replace_kernel(fail)
    with pytest.warns(UserWarning, match="C compiler.*model is the same"):
        assert histograms._triton_on(torch.device("cpu")) is None


def test_a_kernel_that_miscounts_is_refused(replace_kernel):
    replace_kernel(lambda *arguments: histograms.in_torch(*arguments).int().long())
    with pytest.raises(ValueError, match="Triton's histograms"):
        histograms._triton_on(torch.device("cpu"))
