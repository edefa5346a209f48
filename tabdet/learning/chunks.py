"""Cutting work on many rows or members into pieces that suit the device."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

_CELLS_PER_CHUNK = 2**17
_CELLS_PER_DEVICE_CHUNK = 2**24
_FEWEST_ROWS_PER_CHUNK = 128


def rows_per_chunk(width: int, device: torch.device) -> int:
    """For work that takes `width` numbers for each row. All workers get the same answer."""
    return max(_FEWEST_ROWS_PER_CHUNK, _cells_per_chunk(device) // width)


def member_chunks(n_members: int, n_cells: int, device: torch.device) -> list[slice]:
    """For work that takes `n_cells` numbers for each member."""
    step = max(1, _cells_per_chunk(device) // max(1, n_cells))
    return [slice(first, first + step) for first in range(0, n_members, step)]


def _cells_per_chunk(device: torch.device) -> int:
    return _CELLS_PER_CHUNK if device.type == "cpu" else _CELLS_PER_DEVICE_CHUNK


def in_chunks(function: Callable[[Tensor], Tensor], rows: Tensor, width: int, dim: int) -> Tensor:
    """`function(rows)`, if its result has an entry along `dim` for each row by itself."""
    step = rows_per_chunk(width, rows.device)
    first = function(rows[:step])
    if len(rows) <= step:
        return first
    result = first.new_empty(*first.shape[:dim], len(rows), *first.shape[dim + 1 :])
    for at, (part, out) in enumerate(zip(rows.split(step), result.split(step, dim), strict=True)):
        out.copy_(function(part) if at else first)
    return result
