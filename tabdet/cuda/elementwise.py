"""A formula over tensors as one kernel, where plain torch would launch one for each operation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from tabdet.cuda import self_test
from tabdet.cuda.program import TYPES, Program, blocks_to_fill
from tabdet.exact import devices, elementary
from tabdet.exact.primitives import Values
from tabdet.exact.symbols import traced

Formula = Callable[..., Any]

_N_THREADS, _BLOCKS_PER_PROCESSOR = 256, 16


def evaluate(
    formula: Formula, *inputs: Tensor | float, dtype: torch.dtype = torch.float64
) -> Tensor:
    """`formula(*inputs)`, which gives one tensor of this dtype. See `fill`."""
    if not _fuses(inputs):
        return formula(*map(_widened, inputs))
    tensors = torch.broadcast_tensors(*(each for each in inputs if isinstance(each, Tensor)))
    result = tensors[0].new_empty(tensors[0].shape, dtype=dtype)
    _launch(formula, [result], inputs)
    return result


def fill(formula: Formula, outputs: Sequence[Tensor], *inputs: Tensor | float) -> None:
    """Write the results of `formula(*inputs)` to `outputs`, on any device.

    The outputs share a shape of at most three axes, to which the inputs broadcast. They are widened
    to 64 bits. Each formula is compiled once, so it should be no new closure.
    """
    if _fuses(inputs):
        _launch(formula, outputs, inputs)
        return
    for output, result in zip(outputs, formula(*map(_widened, inputs)), strict=True):
        output.copy_(result)


@self_test.gate("formulas")
def runs_on(device: torch.device) -> bool:
    """Whether to use CUDA kernels on this device."""
    x = devices.probe()[:32]
    found = torch.empty(2, *x.shape, dtype=torch.float64, device=device)
    _launch(_probe, found.unbind(), [x.to(device), 700.0])
    return torch.equal(
        found.cpu().view(torch.int64), torch.stack(_probe(x, 700.0)).view(torch.int64)
    )


def _probe(x: Values, scale: float) -> tuple[Values, Values]:
    """The last bits show a fused multiply-add, a rough division or a flushed denormal."""
    return elementary.log(elementary.sigmoid(x * scale)), x * 1e-300 * 1e-15


def _fuses(inputs: Sequence[Tensor | float]) -> bool:
    tensors = [each for each in inputs if isinstance(each, Tensor)]
    return runs_on(tensors[0].device) and not any(each.requires_grad for each in tensors)


def _widened(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    return value.double() if value.is_floating_point() else value.long()


def _launch(formula: Formula, outputs: Sequence[Tensor], inputs: Sequence[Tensor | float]) -> None:
    assert outputs[0].ndim <= 3
    shape = (1,) * (3 - outputs[0].ndim) + tuple(outputs[0].shape)
    kinds: list[Any] = []
    arguments: list[Tensor | int | float] = [*shape]
    for each in (*inputs, *outputs):
        if isinstance(each, Tensor):
            kinds.append(each.dtype)
            arguments += [each, *each.expand(shape).stride()]
        else:
            kinds.append(float if isinstance(each, float) else int)
            arguments.append(each)
    n_lines = max(1, shape[0] * shape[1])
    most = blocks_to_fill(outputs[0].device, _BLOCKS_PER_PROCESSOR, n_lines)
    blocks = min(most, -(-shape[2] // _N_THREADS)), n_lines
    program_for(formula, tuple(kinds), len(inputs)).launch("apply", blocks, _N_THREADS, *arguments)


@cache
def program_for(formula: Formula, kinds: tuple[Any, ...], n_inputs: int) -> Program:
    """`kinds` are the dtypes, or Python's types, of the inputs and then of the outputs."""
    parameters, loads, stores = ["Int n0, Int n1, Int n2"], [], []
    body, results = traced(formula, [f"x{i}" for i in range(n_inputs)])
    assert len(results) == len(kinds) - n_inputs
    for i, kind in enumerate(kinds):
        if not isinstance(kind, torch.dtype):
            parameters.append(f"{'double' if kind is float else 'Int'} x{i}")
            continue
        stored = TYPES[str(kind).removeprefix("torch.")]
        parameters.append(f"{stored}* p{i}, Int s{i}_0, Int s{i}_1, Int s{i}_2")
        cell = f"p{i}[i0 * s{i}_0 + i1 * s{i}_1 + i2 * s{i}_2]"
        if i < n_inputs:
            loads.append(f"const {'double' if kind.is_floating_point else 'Int'} x{i} = {cell};")
        else:
            stores.append(f"{cell} = {results[i - n_inputs]};")
    lines = [
        f"KERNEL({_N_THREADS}) apply({', '.join(parameters)}) {{",
        "for (Int line = blockIdx.y; line < n0 * n1; line += gridDim.y) {",
        "const Int i0 = line / n1, i1 = line % n1;",
        "ACROSS_GRID(i2, n2) {",
        *(*loads, body, *stores),
        "}}}",
    ]
    return Program("\n".join(lines))
