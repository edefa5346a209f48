"""Formulas as CUDA kernels, in the simulator."""

import numpy as np
import pytest
import torch

from tabdet.cuda import driver, elementwise
from tabdet.cuda.program import Program
from tabdet.exact import elementary, rng
from tabdet.exact.primitives import where

UGLY = [0.0, -0.0, 5e-324, -1e-310, 1e-300, 709.5, -745.0, 1e300, -np.inf, np.inf]


def several(x, keys, shift):
    word = rng.draw(shift, keys)
    chosen = where((word & 1) == 0, elementary.softplus(x), elementary.sigmoid(x))
    return elementary.exp(x), elementary.sqrt(elementary.exp(x * 0.5)), chosen, word


def test_a_formula_is_one_launch_with_the_bits_of_torch(gpu):
    x = torch.tensor([*UGLY[:-2], *np.random.default_rng(0).normal(0, 9, 292)]).view(2, 1, -1)
    keys = torch.arange(3)[:, None] - 2**62
    inputs = x.to("cuda"), keys.to("cuda"), -7
    kinds = torch.float64, torch.float32, torch.float64, torch.int64
    outputs = [torch.empty(150, 3, 2, dtype=kind, device="cuda").permute(2, 1, 0) for kind in kinds]
    assert elementwise.runs_on(gpu.device)
    with gpu.counting() as counts:
        elementwise.fill(several, outputs, *inputs)
    assert counts == {"launches": 1, "apply": 1}
    for found, expected in zip(outputs, several(x, keys, -7), strict=True):
        expected = expected.to(found.dtype).expand(2, 3, 150)
        assert found.cpu().numpy().tobytes() == expected.numpy().tobytes()


def test_gradients_flow_and_empty_tensors_pass(gpu):
    x = torch.tensor(UGLY).double().to("cuda")
    assert elementwise.evaluate(elementary.exp, x[:0]).shape == (0,)
    assert elementwise.evaluate(elementary.exp, x.requires_grad_()).requires_grad


def test_a_formula_cannot_branch(gpu):
    with pytest.raises(TypeError, match="use `where`"):
        elementwise.evaluate(lambda x: x if x > 0 else 0.0, torch.ones(2, device="cuda"))


@pytest.mark.parametrize("error", [ImportError("No module"), RuntimeError("CUDA error")])
def test_kernels_that_cannot_run_are_done_without(error, gpu, monkeypatch):
    def fail(*arguments):
        raise error

    monkeypatch.setattr(driver, "load", fail)
    x = torch.tensor(UGLY).double()
    with pytest.warns(UserWarning, match=f"{error}.*same model"):
        found = elementwise.evaluate(elementary.exp, x.to("cuda"))
    assert torch.equal(found.cpu(), elementary.exp(x))


def test_kernels_can_be_turned_off(gpu, monkeypatch):
    monkeypatch.setenv("TABDET_KERNELS", "torch")
    assert not elementwise.runs_on(gpu.device) and not gpu.counts


def test_a_device_that_rounds_otherwise_is_refused(gpu, monkeypatch):
    load = driver.load

    def rounding_otherwise(source, device):
        return load(source.replace(" / v", " * (1.0 - 1e-16) / v"), device)

    monkeypatch.setattr(driver, "load", rounding_otherwise)
    with pytest.raises(ValueError, match=r"CPU's bits.*TABDET_KERNELS=torch"):
        elementwise.runs_on(gpu.device)


SUMS = """
KERNEL(8) add_up(Int* total, Int barriers) {
  __shared__ Int terms[8];
  terms[threadIdx.x] = *total + 1;
  if (threadIdx.x < barriers) __syncthreads();
  if (threadIdx.x == 0) for (int k = 0; k < 8; k++) *total += terms[k];
}
"""


def test_the_simulator_shows_faults_at_barriers(gpu):
    gpu.most_threads, program = 8, Program(SUMS)

    def add_up(start, barriers):
        total = torch.tensor([start], device="cuda")
        program.launch("add_up", (1,), 8, total, barriers)
        return total.item() == start + 8 * (start + 1)

    assert all(add_up(start, 8) for start in range(9))
    assert not all(add_up(start, 0) for start in range(9))
    with pytest.raises(AssertionError, match="different barriers"):
        add_up(0, 4)
