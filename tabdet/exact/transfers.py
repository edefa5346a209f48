"""Copies to a device that do not stall the host."""

from __future__ import annotations

import torch
from torch import Tensor


def sent(values: Tensor, device: torch.device) -> Tensor:
    """`values.to(device)`, for small tensors in a training loop.

    A plain copy waits until a GPU has done all its queued work. One from pinned memory joins the
    queue, and torch keeps that memory until it is done.
    """
    if device.type != "cuda" or values.is_cuda:
        return values.to(device)
    return values.contiguous().pin_memory().to(device, non_blocking=True)
