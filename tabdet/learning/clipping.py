"""Clipping gradients to a length, with sums that round alike everywhere."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from tabdet.exact import sums
from tabdet.exact.elementary import inverse_sqrt
from tabdet.learning import joint_updates


def clip(gradient: Tensor, max_norm: float) -> None:
    """Clip a gradient's L2 norm to `max_norm`, in place."""
    squared_norm = sums.total(gradient * gradient, 0).item()
    if squared_norm > max_norm * max_norm:
        gradient.mul_(max_norm * inverse_sqrt(squared_norm))


def clip_each(gradients: Sequence[Tensor], max_norm: float) -> None:
    """`clip`, but on a GPU for many at once, and without waiting for their norms."""
    # The grid of a sum depends on its length, so padding must not change the bits that it keeps.
    for own in joint_updates.together(gradients, lambda each: sums.sum_bits(len(each))):
        if own[0].is_cpu:
            clip(own[0], max_norm)
            continue
        longest = max(map(len, own))
        zeros = own[0].new_zeros(len(own), longest - min(map(len, own)))
        pieces = [p for g, z in zip(own, zeros, strict=True) for p in (g, z[: longest - len(g)])]
        padded = torch.cat(pieces).view(len(own), longest)
        squared_norms = sums.total(padded * padded, 1)[:, None]
        is_large = squared_norms > max_norm * max_norm
        factors = torch.where(is_large, max_norm * inverse_sqrt(squared_norms), 1.0)
        joint_updates.write_back((padded * factors).flatten(), pieces)
