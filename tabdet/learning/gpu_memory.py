"""Whether a learner has room on its GPU, for a fit that could take the CPU instead."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch

_RESERVE = 2**28  # for libraries, the allocator's rounding, and chunks of a fixed size
_is_checked = ContextVar("is_checked", default=False)


@contextmanager
def checked() -> Iterator[None]:
    """A fit that was told to use a GPU just tries, as the estimates err on the high side."""
    token = _is_checked.set(True)
    try:
        yield
    finally:
        _is_checked.reset(token)


def require_room(estimate: Callable[[], int], purpose: str, device: torch.device) -> None:
    """`estimate` gives the bytes that are yet to be allocated."""
    if device.type != "cuda" or not _is_checked.get():
        return
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    n_bytes, free = estimate() + _RESERVE, torch.cuda.mem_get_info(device)[0] + cached
    if n_bytes > free:
        raise torch.OutOfMemoryError(
            f"{purpose} would take {n_bytes / 1e9:,.1f} GB, but {free / 1e9:,.1f} GB are free."
        )
