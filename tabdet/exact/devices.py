"""A check, at a device's first use, that it gives the same bits as the CPU."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from tabdet.exact import functions, rng

# Each is called on the matrix from `probe()`.
PRIMITIVES: dict[str, Callable[[Tensor], Tensor]] = {
    "rounding": lambda x: (x * x.T + x) / (x.T + 2.0) + x.float().double(),
    "denormals": lambda x: x * 1e-300 * 1e-15 + x.T * 1e-310,
    "exp": lambda x: functions.exp(x * 700.0),
    "log": lambda x: functions.log(x.abs()),
    "sqrt": lambda x: functions.sqrt(x.abs()),
    "sigmoid": lambda x: functions.sigmoid(x * 40.0),
    "sum": lambda x: functions.sum(x * x * x, 0),
    "matmul": lambda x: functions.matmul(x, x),
    "random streams": lambda x: rng.uniform(1, (x * 2.0**50).long()),
}


def probe() -> Tensor:
    """A square matrix with entries in [-1, 1), large enough for a BLAS to take its fast path."""
    return rng.uniform(0, torch.arange(256 * 256, device="cpu")).view(256, 256) * 2.0 - 1.0


@cache
def check_device(device: torch.device) -> None:
    """The CPU is the reference. `tabdet verify` checks that against recorded hashes."""
    if device.type == "cpu":
        return
    if device.type != "cuda":
        raise ValueError(f"tabdet's models run on the CPU or on CUDA, not on {device}.")
    if faults := differing(lambda primitive, x: primitive(x.to(device)).cpu()):
        raise ValueError(
            f"{device} does not give the CPU's bits for {', '.join(faults)}, so a model trained or "
            'run there would differ. Use device="cpu". Is float64 being emulated, as by '
            "CUBLAS_EMULATE_DOUBLE_PRECISION?"
        )


def differing(run: Callable[[Callable[[Tensor], Tensor], Tensor], Tensor]) -> list[str]:
    """The primitives for which `run(primitive, x)` is not `primitive(x)`, bit for bit."""
    x = probe()
    return [
        name
        for name, primitive in PRIMITIVES.items()
        if not torch.equal(run(primitive, x).view(torch.int64), primitive(x).view(torch.int64))
    ]
