"""Large arrays: whether they can fit, and how they are best made."""

from __future__ import annotations

from functools import cache

import numpy as np
import psutil
import torch
from torch import Tensor


def require_memory(n_bytes: int, purpose: str, advice: str) -> None:
    """Refuse at once what would end in swapping or a kill."""
    if n_bytes > installed_memory():
        raise ValueError(
            f"{purpose} would take {n_bytes / 1e9:,.0f} GB, but this machine has "
            f"{installed_memory() / 1e9:,.0f} GB. {advice}"
        )


@cache
def installed_memory() -> int:
    return int(psutil.virtual_memory().total)


def empty(shape: tuple[int, ...], dtype: str, device: torch.device) -> Tensor:
    """`torch.empty`. NumPy asks for huge pages, which are filled and looked up much faster."""
    if device.type == "cpu":
        return torch.from_numpy(np.empty(shape, dtype))
    return torch.empty(shape, dtype=getattr(torch, dtype), device=device)
