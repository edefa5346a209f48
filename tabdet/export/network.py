"""TabNet in a graph: its plain-torch specification, run on a tape of traced blocks."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from tabdet.export.control import in_chunks
from tabdet.tabnet import reference
from tabdet.tabnet.formulas import Dropout
from tabdet.tabnet.network import TabNet

_SLOTS_PER_CHUNK = 2**22


def network_scores(network: TabNet, X: Tensor) -> Tensor:
    if network.arithmetic != "exact":
        raise ValueError(
            f"A TabNet with arithmetic={network.arithmetic!r} cannot be exported, as no other "
            'runtime rounds as torch does. Fit it with arithmetic="exact".'
        )
    program, no_noise = network._program, torch.zeros(0, dtype=torch.int64)
    weights = reference.round_weights(program, torch.stack(list(network.weights)))

    def of_chunk(rows: Tensor) -> Tensor:
        inputs = rows.T[torch.tensor([program.columns] * len(weights))]
        tape: Any = _Tape(inputs)
        reference.fill(program, tape, weights, network.constants, no_noise, Dropout.at(0.0))
        outputs = tape[:, program.outputs : program.outputs + len(network.center)]
        return network._combine(outputs.unbind())

    n_rows = 1 + _SLOTS_PER_CHUNK // (len(weights) * program.n_slots)
    return in_chunks(of_chunk, network.derived(X), n_rows)


class _Tape:
    """Acts as a tensor (members, slots, rows) in which no slot is written twice."""

    def __init__(self, inputs: Tensor) -> None:
        self._slot, self._blocks = inputs[:, :1], {0: inputs}

    def __setitem__(self, index: tuple[slice, slice], value: Tensor | float) -> None:
        _, slots = index
        if not isinstance(value, Tensor):
            copies = torch.zeros(slots.stop - slots.start, dtype=torch.int64)
            value = torch.full_like(self._slot, value)[:, copies]
        self._blocks[slots.start] = value

    def __getitem__(self, index: tuple[slice, slice]) -> Tensor:
        (_, slots), parts = index, []
        for start, block in sorted(self._blocks.items()):
            first, end = max(slots.start - start, 0), min(slots.stop - start, block.shape[1])
            if first < end:
                parts.append(block if end - first == block.shape[1] else block[:, first:end])
        # An operation also slices operands that it lacks.
        return torch.cat(parts or [self._slot], 1)
