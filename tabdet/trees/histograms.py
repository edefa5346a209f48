"""Integer histograms in plain torch."""

from __future__ import annotations

import torch
from torch import Tensor

from tabdet.exact.scatters import add_at

_CELLS_PER_CHUNK = 2**22


def fill_histograms(
    bins: Tensor, cells: Tensor, slots: Tensor, n_slots: int, n_bins: int
) -> Tensor:
    """(slots, columns, bins, words): the sums of `cells` (rows, words), skipping slot -1."""
    n_columns = bins.shape[1]
    sums = cells.new_zeros(n_slots * n_columns * n_bins, cells.shape[1])
    columns = torch.arange(n_columns, device=bins.device)
    for rows in (slots >= 0).nonzero()[:, 0].split(max(1, _CELLS_PER_CHUNK // n_columns)):
        index = (slots[rows, None] * n_columns + columns) * n_bins + bins[rows]
        add_at(sums, index.flatten(), cells[rows].repeat_interleave(n_columns, 0))
    return sums.view(n_slots, n_columns, n_bins, -1)
