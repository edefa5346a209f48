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
        inputs, members = rows.T[torch.tensor(program.columns)], []
        for own in zip(weights, network.constants, strict=True):
            tape: Any = _Tape(inputs)
            reference.fill(program, tape, *own, no_noise, Dropout.at(0.0))
            members.append(tape[program.outputs : program.outputs + len(network.center)])
        return network._combine(members)

    return in_chunks(of_chunk, network.derived(X), 1 + _SLOTS_PER_CHUNK // program.n_slots)


class _Tape:
    """Acts as a tensor (slots, rows) in which no slot is written twice."""

    def __init__(self, inputs: Tensor) -> None:
        self._row, self._blocks = inputs[:1], {0: inputs}

    def __setitem__(self, slots: slice | int, value: Tensor | float) -> None:
        if isinstance(slots, int):  # Only the backward pass reads single slots again.
            return
        if not isinstance(value, Tensor):
            value = torch.full_like(self._row, value)[torch.zeros(slots.stop - slots.start).long()]
        self._blocks[slots.start] = value

    def __getitem__(self, slots: slice | int) -> Tensor:
        if isinstance(slots, int):
            return self[slots : slots + 1][0]
        parts = []
        for start, block in sorted(self._blocks.items()):
            first, end = max(slots.start - start, 0), min(slots.stop - start, len(block))
            if first < end:
                parts.append(block if end - first == len(block) else block[first:end])
        return torch.cat(parts or [self._row])  # An operation also slices operands that it lacks.
