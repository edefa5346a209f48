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
    """`function(rows)`, which gives a row for each, and must see all rows of a hash together."""
    routes = Routes(hashes)
    return routes.from_owners(function(routes.to_owners(rows)))


class Routes:
    """Each worker owns one range of hashes, in ascending order of rank, so none holds all rows."""

    def __init__(self, hashes: Tensor) -> None:
        self._group = group = _group.get()
        self.are_local = group is None
        if group is not None:
            owners = (((hashes >> 40) + 2**23) * group.size >> 24).int()
            self._order, ones = owners.argsort(stable=True), [1] * group.size
            counts = owners.cpu().bincount(minlength=group.size)
            self._sent = counts.tolist()
            self._received = group.exchange(counts, ones, ones).tolist()

    def to_owners(self, rows: Tensor) -> Tensor:
        """From a row for each of the caller's hashes, to the rows of all hashes that it owns."""
        if self._group is None:
            return rows
        return self._group.exchange(rows[self._order], self._sent, self._received)

    def from_owners(self, rows: Tensor) -> Tensor:
        """The inverse."""
        if self._group is None:
            return rows
        answers = self._group.exchange(rows, self._received, self._sent)
        return torch.empty_like(answers).index_copy_(0, self._order, answers)
