"""What pretraining reconstructs: each scaled number, and a fixed code of each category."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from tabdet.exact import streams
from tabdet.tabnet import reference
from tabdet.tabnet.program import Program

_MOST_FLAGS = 16  # for one column


def n_targets(n_levels: Sequence[int]) -> int:
    return sum(min(n, _MOST_FLAGS) or 1 for n in n_levels)


def targets(program: Program, constants: Tensor, X: Tensor) -> Tensor:
    """(targets, rows), NaN where the cell is missing. They are fixed, not learnt embeddings."""
    numbers = X.T[program.numbers]
    scaled = reference.encode_numbers(numbers, constants, 1)[:, 0]
    parts = [torch.where(numbers == numbers, scaled, torch.nan)]
    for column in program.categories:
        levels, n_levels = X[:, column], program.n_levels[column]
        if n_levels <= _MOST_FLAGS:
            codes = torch.eye(n_levels, dtype=torch.float64)
        else:  # Random signs keep many levels apart in few targets, with a flag's total size.
            cells = torch.arange(_MOST_FLAGS * n_levels).view(_MOST_FLAGS, n_levels)
            codes = (streams.draw(streams.stream(0, "codes"), cells) & 1).double() * 0.5 - 0.25
        present = levels == levels
        parts.append(
            torch.where(present, codes[:, torch.where(present, levels, 0.0).long()], torch.nan)
        )
    return torch.cat(parts)
