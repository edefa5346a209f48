"""Integer histograms in plain torch."""

from __future__ import annotations

import torch
from torch import Tensor

from tabdet.exact.scatters import add_at

_CELLS_PER_CHUNK = 2**22


def fill_histograms(
    bins: Tensor, cells: Tensor, slots: Tensor, n_slots: int, n_bins: int
) -> Tensor:
    """(slots, words, columns, bins): the sums of `cells` (trees, rows, words) by `slots` (trees,
    rows), skipping slot -1."""
    (n_rows, n_columns), n_words = bins.shape, cells.shape[2]
    size, slots, cells = n_columns * n_bins, slots.flatten(), cells.flatten(0, 1)
    sums = cells.new_zeros(n_slots * n_words * size)
    starts = torch.arange(0, size, n_bins, device=bins.device)
    for some in (slots >= 0).nonzero()[:, 0].split(max(1, _CELLS_PER_CHUNK // n_columns)):
        index = slots[some, None] * (n_words * size) + starts
        index += bins.index_select(0, some % max(1, n_rows))
        for word, terms in enumerate(cells.index_select(0, some).unbind(1)):
            add_at(sums[word * size :], index.flatten(), terms[:, None].expand_as(index).flatten())
    return sums.view(n_slots, n_words, n_columns, n_bins)
