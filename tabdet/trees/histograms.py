"""Integer histograms on any device: in plain torch, or by Triton where that runs."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec

import torch
from torch import Tensor

from tabdet.exact import rng

Histograms = Callable[[Tensor, Tensor, Tensor, int, int], Tensor]

_CELLS_PER_CHUNK = 2**22


def fill_histograms(
    bins: Tensor, cells: Tensor, slots: Tensor, n_slots: int, n_bins: int
) -> Tensor:
    """(slots, columns, bins, words): the sums of `cells` (rows, words), skipping slot -1."""
    wants_triton = bins.is_cuda and os.environ.get("TABDET_KERNELS") != "torch"
    fill = wants_triton and _triton_on(bins.device)
    return (fill or in_torch)(bins, cells, slots, n_slots, n_bins)


def in_torch(bins: Tensor, cells: Tensor, slots: Tensor, n_slots: int, n_bins: int) -> Tensor:
    n_columns = bins.shape[1]
    sums = cells.new_zeros(n_slots * n_columns * n_bins, cells.shape[1])
    columns = torch.arange(n_columns, device=bins.device)
    for rows in (slots >= 0).nonzero()[:, 0].split(max(1, _CELLS_PER_CHUNK // n_columns)):
        index = (slots[rows, None] * n_columns + columns) * n_bins + bins[rows]
        sums.index_add_(0, index.flatten(), cells[rows].repeat_interleave(n_columns, 0))
    return sums.view(n_slots, n_columns, n_bins, -1)


@cache
def _triton_on(device: torch.device) -> Histograms | None:
    """None if Triton cannot run. A device on which it runs but miscounts is refused."""
    if find_spec("triton") is None:
        return None
    words = rng.mix(torch.arange(3000 * 8)).view(3000, 8)
    probe = (words[:, :5] & 7).byte(), words[:, 5:7] >> 14, words[:, 7] % 4 - 1
    try:
        from tabdet.trees.triton_histograms import in_triton

        bins, cells, slots = (part.to(device) for part in probe)
        found = in_triton(bins, cells, slots, 3, 8).cpu()
    except Exception as error:  # Triton needs a C compiler, and fails in many ways without one.
        reason = f"Triton's kernel does not run here ({type(error).__name__}: {error})"
        warnings.warn(f"{reason}, so histograms are slower. The model is the same.", stacklevel=1)
        return None
    if not torch.equal(found, in_torch(*probe, 3, 8)):
        raise ValueError(
            f"{device} does not give the CPU's bits for Triton's histograms. Set "
            'TABDET_KERNELS=torch to do without them, or use device="cpu".'
        )
    return in_triton
