"""The seam over workers: every statistic over rows passes through here.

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

from tabdet.exact.team import Team

T = TypeVar("T")

_team: ContextVar[Team | None] = ContextVar("tabdet_workers", default=None)


@contextmanager
def joined(team: Team | None) -> Iterator[None]:
    """Treat the rows of all workers in a team as one table. With None, the caller is alone."""
    token = _team.set(team)
    try:
        yield
    finally:
        _team.reset(token)


def alone() -> bool:
    return _team.get() is None


def rank() -> int:
    team = _team.get()
    return 0 if team is None else team.rank


def total(partial: Tensor) -> Tensor:
    """Add up integers, or floats on a shared grid: sums whose order cannot matter."""
    team = _team.get()
    return partial if team is None else team.reduce(partial)


def largest(partial: Tensor) -> Tensor:
    team = _team.get()
    return partial if team is None else team.reduce(partial, takes_maximum=True)


def highest(rows: Tensor) -> Tensor:
    """The maximum along the first axis, over the rows of all workers."""
    return largest(rows.amax(0) if len(rows) else rows.new_full(rows.shape[1:], -torch.inf))


def count(n_rows: int) -> int:
    return n_rows if alone() else int(total(torch.tensor([n_rows])))


def gather(value: T) -> list[T]:
    """Every worker's value, in order of rank."""
    team = _team.get()
    return [value] if team is None else team.gather(value)


def concatenate(rows: Tensor) -> Tensor:
    """Every worker's rows, in order of rank."""
    if alone():
        return rows
    return torch.cat([torch.from_numpy(own) for own in gather(rows.numpy(force=True))]).to(
        rows.device
    )


def among_equal_hashes(
    hashes: Tensor, rows: Tensor, function: Callable[[Tensor], Tensor]
) -> Tensor:
    """`function(rows)`, which gives a row for each row, and must see all rows of a hash together.

    Each worker is sent one range of hashes, in ascending order of rank, so none holds all rows.
    """
    team = _team.get()
    if team is None:
        return function(rows)
    owners = (((hashes >> 40) + 2**23) * team.size >> 24).int()
    order, counts = owners.argsort(stable=True), owners.bincount(minlength=team.size)
    ones = [1] * team.size
    sent, received = counts.tolist(), team.exchange(counts, ones, ones).tolist()
    answers = team.exchange(function(team.exchange(rows[order], sent, received)), received, sent)
    return torch.empty_like(answers).index_copy_(0, order, answers)
