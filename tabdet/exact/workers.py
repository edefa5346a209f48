"""The seam over workers: every statistic over rows passes through here.

Outside `joined`, the caller holds all rows and each function returns its argument. Inside it,
every worker must make the same calls in the same order.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")

_group: ContextVar[Any] = ContextVar("tabdet_workers", default=None)


@contextmanager
def joined(group: Any) -> Iterator[None]:
    """Treat the rows of all processes in a torch.distributed group as one table.

    With None, the caller is alone again.
    """
    token = _group.set(group)
    try:
        yield
    finally:
        _group.reset(token)


def alone() -> bool:
    return _group.get() is None


def rank() -> int:
    return 0 if alone() else dist.get_rank(_group.get())


def total(partial: Tensor) -> Tensor:
    """Add up integers, or floats on a shared grid: sums whose order cannot matter."""
    return partial if alone() else _reduce(partial, dist.ReduceOp.SUM)


def largest(partial: Tensor) -> Tensor:
    return partial if alone() else _reduce(partial, dist.ReduceOp.MAX)


def count(n_rows: int) -> int:
    return sum(gather(n_rows))


def gather(value: T) -> list[T]:
    """Every worker's value, in order of rank."""
    if alone():
        return [value]
    values: list[Any] = [None] * dist.get_world_size(_group.get())
    dist.all_gather_object(values, value, group=_group.get())
    return values


def concatenate(rows: Tensor) -> Tensor:
    """Every worker's rows, in order of rank."""
    return rows if alone() else torch.cat([shard.to(rows.device) for shard in gather(rows.cpu())])


def _reduce(partial: Tensor, operation: Any) -> Tensor:
    result = partial.clone(memory_format=torch.contiguous_format)
    dist.all_reduce(result, operation, group=_group.get())
    return result
