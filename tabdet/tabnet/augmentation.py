"""Data augmentation. All its randomness comes from `noise`, a random int64 for each row."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from tabdet.cuda.elementwise import evaluate
from tabdet.exact import rng
from tabdet.exact.elementary import cos_pi
from tabdet.exact.rng import mix

_MIXING = rng.stream(0, "mixing")
_Donors = Callable[[Tensor], Tensor]  # gives a row for each random int64


def resampled(
    cells_of: Callable[[Tensor], Tensor],
    rows: Tensor,
    noise: Tensor,
    donors: _Donors,
    groups: Tensor,
    rate: float,
    blanking: float = 0.0,
) -> Tensor:
    """The rows, with a share of cells taken from the same column of a random donor row.

    Columns of one group change together. `blanking` of the changed cells become NaN.
    `cells_of` gathers a table's cells, given each one's row.
    """
    words = _cell_words(noise, groups)
    chance = words & (2**31 - 1)
    sources = torch.where(chance < round(rate * 2**31), donors(words), rows[..., None])
    cells = cells_of(sources)
    return torch.where(chance < round(rate * blanking * 2**31), torch.nan, cells)


class Mixup(NamedTuple):
    """In a batch, each row is blended with a partner, and keeps at least half its weight."""

    partners: Tensor
    shares: Tensor  # of the partners; 0 for a row that is not mixed
    noise: Tensor

    @classmethod
    def draw(cls, noise: Tensor, donors: _Donors, rate: float) -> Mixup:
        words = mix(noise ^ _MIXING)
        # Half of a draw from Beta(1/2, 1/2).
        shares = (evaluate(cos_pi, rng.uniform(_MIXING, words)) + 1.0) * 0.25
        is_mixed = (words & (2**31 - 1)) < round(rate * 2**31)
        return cls(donors(words), torch.where(is_mixed, shares, 0.0), words)

    def inputs(self, own: Tensor, other: Tensor, is_category: Tensor, groups: Tensor) -> Tensor:
        """Categories and NaN cannot be blended, so `shares` is their chance of being swapped."""
        shares = self.shares[..., None]
        blended = own * (1.0 - shares) + other * shares
        chance = (_cell_words(self.noise, groups) & (2**31 - 1)).double() * (1 / 2**31)
        either = torch.where(chance < shares, other, own)
        return torch.where(is_category | (blended != blended), either, blended)


def _cell_words(noise: Tensor, groups: Tensor) -> Tensor:
    return mix(noise[..., None] ^ (groups + 1) * 0x9E3779B97F4A7)
