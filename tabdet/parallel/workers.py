"""Collectives over workers: every statistic over rows passes through here.

Outside `joined`, the caller holds all rows and each function returns its argument. Inside it,
every worker must make the same calls in the same order, even one that holds no row.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

import torch
from torch import Tensor

from tabdet.parallel.process_group import ProcessGroup

T = TypeVar("T")

_group: ContextVar[ProcessGroup | None] = ContextVar("tabdet_workers", default=None)


@contextmanager
def joined(group: ProcessGroup | None) -> Iterator[None]:
    """Treat the rows of all workers in a group as one table. With None, the caller is alone."""
    token = _group.set(group)
    try:
        yield
    finally:
        _group.reset(token)


def alone() -> bool:
    return _group.get() is None


def rank() -> int:
    group = _group.get()
    return 0 if group is None else group.rank


def total(partial: Tensor) -> Tensor:
    """Add up integers, or floats on a shared grid: sums whose order cannot matter."""
    group = _group.get()
    return partial if group is None else group.reduce(partial)


def largest(partial: Tensor) -> Tensor:
    group = _group.get()
    return partial if group is None else group.reduce(partial, takes_maximum=True)


def highest(rows: Tensor) -> Tensor:
    """The maximum along the first axis, over the rows of all workers."""
    return largest(rows.amax(0) if len(rows) else rows.new_full(rows.shape[1:], -torch.inf))


def count(n_rows: int) -> int:
    return n_rows if alone() else int(total(torch.tensor([n_rows])))


def gather(value: T) -> list[T]:
    """Every worker's value, in order of rank."""
    group = _group.get()
    return [value] if group is None else group.gather(value)


def concatenate(rows: Tensor) -> Tensor:
    """Every worker's rows, in order of rank."""
    if alone():
        return rows
    parts = gather(rows.numpy(force=True))
    return torch.cat([torch.from_numpy(own) for own in parts]).to(rows.device)


def among_equal_hashes(
    hashes: Tensor, rows: Tensor, function: Callable[[Tensor], Tensor]
) -> Tensor:
    """`function(rows)`, which gives a row for each row, and must see all rows of a hash together.

    Each worker is sent one range of hashes, in ascending order of rank, so none holds all rows.
    """
    group = _group.get()
    if group is None:
        return function(rows)
    owners = (((hashes >> 40) + 2**23) * group.size >> 24).int()
    order, counts = owners.argsort(stable=True), owners.bincount(minlength=group.size)
    ones = [1] * group.size
    sent, received = counts.tolist(), group.exchange(counts, ones, ones).tolist()
    answers = group.exchange(function(group.exchange(rows[order], sent, received)), received, sent)
    return torch.empty_like(answers).index_copy_(0, order, answers)
