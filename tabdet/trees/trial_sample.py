"""The rows that the trials of a large table run on.

They are chosen by their keys, so neither order nor workers matter, and each keeps its folds.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import torch
from torch import Tensor

from tabdet.exact import rng
from tabdet.learning import long_tables
from tabdet.objectives.problem import Data, Problem
from tabdet.parallel import workers
from tabdet.table.folds import Fold
from tabdet.table.table import Table
from tabdet.table.target import Target
from tabdet.trees import settings as defaults

_Parts = list[tuple[Tensor | None, int]]  # masks of rows, or None for all, and how many to draw


def of_problem(problem: Problem, seed: int) -> Problem:
    """`problem` itself if it is small enough. The start and the scale stay those of all rows."""
    if workers.count(len(problem.data.table)) <= long_tables.USUAL_ROWS:
        return problem
    data, rows = _sampled(problem.data, problem.target, seed, problem.couples_rows)
    offset = None if problem.offset is None else problem.offset[:, rows]
    objective = problem.objective.on(rows)
    return replace(problem, data=data, objective=objective, y=problem.y[:, rows], offset=offset)


def of_data(data: Data, target: Target, seed: int, whole_groups: bool) -> Data:
    """`whole_groups` is for a loss that compares the rows of a group."""
    return _sampled(data, target, seed, whole_groups)[0]


def _sampled(
    data: Data, target: Target | None, seed: int, whole_groups: bool
) -> tuple[Data, Tensor]:
    """Also gives the rows, numbered as in `data`. Of its evaluation sets, only the last is kept."""
    source, size = rng.stream(seed, "trials"), long_tables.USUAL_ROWS
    n_classes = target.n_outputs if target and target.is_classification and not target.tasks else 0

    def sample(table: Table, parts: _Parts) -> tuple[Table, Tensor]:
        draw = partial(table.sample_groups if whole_groups else table.sample, source)
        rare = [] if whole_groups else _rare_classes(table, n_classes)
        taken = _take(table, rows := _rows(table, draw, parts, rare, n_classes))
        if rare:  # Each class gets back its share, since the rare ones are drawn more often.
            counts = [_class_counts(each, n_classes) for each in (table, taken)]
            taken = taken.reweighted(counts[0].double() / counts[1].clamp(min=1).double())
        return taken, rows

    # A large table holds out a small share, of which a plain sample would have too few rows.
    parts: _Parts = [(None, size)]
    for train, valid in data.folds[: min(data.n_members, defaults.trial_members(size))]:
        parts += [] if valid is None else [(train, size - size // 5), (valid, size // 5)]
    table, rows = sample(data.table, parts)
    added = data.added._replace(by_member=tuple(own[rows] for own in data.added.by_member))
    folds, eval_sets = _folds_of(data.folds, rows), {}
    for name, whole in list(data.eval_sets.items())[-1:]:
        eval_sets[name], own = sample(whole, [(None, size)])
        rows = torch.cat([rows, own + sum(map(len, data.tables[:-1]))])
    return replace(data, table=table, eval_sets=eval_sets, folds=folds, added=added), rows


def _rows(
    table: Table, draw: Callable[..., Tensor], parts: _Parts, rare: list[int], n_classes: int
) -> Tensor:
    """About so many rows of each part, and in each a fifth of an even share for every class."""
    found = [draw(size, among) for among, size in parts]
    for k in rare:
        is_in_class = table.target[:, 0] == k
        for among, size in parts:
            own = is_in_class if among is None else is_in_class & among
            found.append(draw(max(1, size // (5 * n_classes)), own))
    return torch.cat(found).unique()


def _class_counts(table: Table, n_classes: int) -> Tensor:
    counts = torch.zeros(n_classes, dtype=torch.int64)
    for labels in table.target[:, 0].split(long_tables.USUAL_ROWS):
        counts += torch.bincount(labels.long(), minlength=n_classes)
    return workers.total(counts)


def _rare_classes(table: Table, n_classes: int) -> list[int]:
    """Those with under a fifth of an even share."""
    counts = _class_counts(table, n_classes).tolist() if n_classes else []
    return [k for k, count in enumerate(counts) if 0 < 5 * n_classes * count < sum(counts)]


def _take(table: Table, rows: Tensor) -> Table:
    offset, groups = (None if each is None else each[rows] for each in (table.offset, table.groups))
    keys, originals = table.keys[rows], cache(lambda: table.originals[rows])
    parts = table.values[rows], table.target[rows], table.weight[rows], offset, groups
    return Table(*parts, None, lambda: keys, originals)


def _folds_of(folds: list[Fold], rows: Tensor) -> list[Fold]:
    """Folds that share their training rows still do, and so share their statistics."""
    trains = {id(fold.train): fold.train[rows] for fold in folds}
    return [
        Fold(trains[id(train)], None if valid is None else valid[rows]) for train, valid in folds
    ]
