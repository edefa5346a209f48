"""Statistics of several targets in which some cells are missing. Such a cell is NaN."""

from __future__ import annotations

from collections.abc import Callable
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tabdet.parallel import workers
from tabdet.table.table import Table
from tabdet.table.target import Target

_LEAST_SHARE = 20  # A column's values fill at least one part in this many of a sample.


def are_in(y: Tensor) -> bool:
    """For y (rows, targets), on any worker. A lone target never has any."""
    return y.shape[1] > 1 and workers.count(int(y.isnan().any())) > 0


def by_target(function: Callable[..., Any], y: Tensor, *others: Tensor) -> Any:
    """`function(y, *others)`, in which each target has only the rows where it has a value.

    `others` are (rows,) or (rows, targets). The result is (targets,), or a tuple of such.
    """
    if not are_in(y):
        return function(y, *others)
    found = []
    for at, known in enumerate((y == y).unbind(1)):
        parts = (each if each.ndim == 1 else each[:, at, None] for each in (y, *others))
        found.append(function(*(each[known] for each in parts)))
    if isinstance(found[0], Tensor):
        return torch.cat(found)
    return tuple(map(torch.cat, zip(*found, strict=True)))


def known_by_score(y: Tensor, target: Target | None) -> list[Tensor]:
    """For each raw score, a mask of the rows that have its target. Without gaps, there is none."""
    if target is None or not are_in(y):
        return []
    sizes = [task.n_scores for task in target.tasks] or [1] * y.shape[1]
    masks = zip((y == y).T.contiguous(), sizes, strict=True)
    return [known for known, size in masks for _ in range(size)]


def ends(y: Tensor) -> Tensor:
    """(2, targets): the highest and the lowest value, over all workers."""
    if y.shape[1] == 1:  # A long column needs no copy.
        return torch.stack([workers.highest(y), -workers.highest(-y)])
    high, low = (workers.highest(torch.where(y == y, each, -torch.inf)) for each in (y, -y))
    return torch.stack([high, -low])


def weight_of_cells(y: Tensor, weight: Tensor) -> Tensor:
    """(rows,): the weights, each times its row's share of y (targets, rows) that is known."""
    if len(y) < 2:
        return weight
    return weight * ((y == y).sum(0).double() / weight.new_tensor(len(y)))


def sample(table: Table, source: int, size: int, among: Tensor) -> tuple[Tensor, Tensor]:
    """The rows of `Table.sample`, and their targets.

    A target with few values gets more rows, in which the others are blanked to stay unbiased.
    """
    rows = table.sample(source, size, among)
    if not are_in(table.target):
        return rows, table.target[rows]
    is_drawn = torch.zeros_like(table.target, dtype=torch.bool)
    is_drawn[rows] = True
    for at, known in enumerate((table.target == table.target).unbind(1)):
        is_drawn[table.sample(source, size // _LEAST_SHARE, among & known), at] = True
    rows = is_drawn.any(1).nonzero()[:, 0]
    return rows, torch.where(is_drawn[rows], table.target[rows], torch.nan)


def filled(y: Tensor) -> Tensor:
    """With a value of its column in each gap, for code whose result there `mean` then drops."""
    return torch.where(y == y, y, ends(y)[0])


def mean(by_cell: np.ndarray, table: Table) -> float:
    """For a score, (rows, targets): the mean over the targets of each one's weighted mean."""
    weight, known = table.weight.numpy(), ~np.isnan(table.target.numpy())
    return fmean(
        np.average(own[rows], weights=weight[rows])
        for own, rows in zip(by_cell.T, known.T, strict=True)
    )
