"""Which rows each member of a model trains on, and which it holds out to stop early."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.model_selection import PredefinedSplit
from torch import Tensor

from tabdet.exact import rng
from tabdet.parallel import workers
from tabdet.table import quantiles, runs
from tabdet.table.columns import take_rows
from tabdet.table.matrix import dense
from tabdet.table.sparse_matrix import SparseMatrix, gathered
from tabdet.table.table import Rows, Table

# With fewer rows than this, a validation loss is noise and the rows are better spent training.
_FEWEST_ROWS_TO_SPLIT = 30


class Fold(NamedTuple):
    train: Tensor  # (rows,), bool
    valid: Tensor | None


def whole(table: Table, n_members: int) -> list[Fold]:
    return [Fold(torch.ones(len(table), dtype=torch.bool), None)] * n_members


def by_keys(
    table: Table,
    seed: int,
    n_members: int,
    share: float,
    stratify: bool,
    informative: Tensor | None = None,
) -> list[Fold]:
    """Members hold out consecutive slices of the shuffled rows, keeping `Table.units` whole.

    If the slices add up to more than all rows, they start evenly spaced, and overlap.
    With `stratify` each class is sliced by itself, and always keeps a training row. So are the
    units in the mask `informative`, of which each member holds out at least one.
    """
    units = table.units
    by_class = stratify and table.groups is None
    strata, least = (table.target[:, 0], 0) if by_class else (informative, 1)
    shuffled = rng.draw_each(rng.stream(seed, "folds"), units)
    rows = shuffled[:, None] if strata is None else torch.stack([shuffled, strata.long()], 1)
    firsts = np.arange(n_members) * min(share, 1 / n_members)
    in_slices = partial(_in_slices, firsts, share, least)
    held_out = workers.among_equal_hashes(shuffled, rows, in_slices)
    folds = [Fold(own == 0, own > 0) for own in held_out.T.contiguous()]
    n_held_out = min(workers.count(int((~fold.train).sum())) for fold in folds)
    if table.groups is not None and n_held_out == 0:
        raise ValueError(
            "groups holds a single group, so none can be held out to stop early. "
            "Pass an eval_set or validation_fraction=None."
        )
    too_few = n_held_out == 0 or workers.count(len(table)) < _FEWEST_ROWS_TO_SPLIT
    return whole(table, n_members) if too_few else folds


def by_time(
    table: Table,
    times: Tensor,
    n_members: int,
    share: float,
    after: float,
    informative: Tensor | None,
) -> list[Fold]:
    """`n_members` folds that hold out the latest rows, then as many that train on all rows. Rows
    with equal times stay together, and only those later than `after` can be held out.

    `share` is of the rows in the mask `informative`, if there is one.
    """
    if workers.count(len(table)) < _FEWEST_ROWS_TO_SPLIT:
        return whole(table, n_members)
    ordered = quantiles.sorted_sample(table, times)
    if informative is not None:
        own = quantiles.sorted_sample(table, times, informative)
        ordered = own if own[0] < own[-1] else ordered
    distinct, n_before = np.unique(ordered, return_index=True)
    if len(distinct) == 1:
        raise ValueError("time_column has a single value, so no rows are later than others.")
    cut = float(distinct[1:][abs(n_before[1:] - len(ordered) * (1 - share)).argmin()])
    if (n_later := workers.count(int((times > after).sum()))) < _FEWEST_ROWS_TO_SPLIT:
        raise ValueError(
            "With time_column, warm_start can only validate on rows that are later than all of the "
            f"last fit's. It needs {_FEWEST_ROWS_TO_SPLIT}, and there are {n_later}. Fit afresh, "
            "or pass an eval_set or validation_fraction=None."
        )
    valid = (times >= cut) & (times > after)
    return [Fold(~valid, valid)] * n_members + whole(table, n_members)


def by_splitter(splitter: Any, table: Table, rows: Rows, n_members: int | None) -> list[Fold]:
    """The last `n_members` splits; by default, those with nearly the most training rows."""
    X = gathered(table.values if isinstance(table.values, SparseMatrix) else dense(table.values))
    y, groups, kept = table.target, rows.groups, table.kept
    shares = workers.gather(len(table))
    if not workers.alone():  # A splitter goes by position, so it must see all rows, in order.
        y = workers.concatenate(y)
        kept = np.concatenate(workers.gather(np.ones(len(table), bool) if kept is None else kept))
        groups = None if groups is None else np.concatenate(workers.gather(np.asarray(groups)))
    labels = y.squeeze(1).numpy() if y.shape[1] else None
    cells = X.csr if isinstance(X, SparseMatrix) else dense(X).numpy()
    splits = split_kept_rows(splitter, cells, labels, groups, kept)
    if not splits or not all(len(train) and len(valid) for train, valid in splits):
        raise ValueError("inner_cv must give splits that have training and validation rows.")
    if n_members is None:
        most = max(len(train) for train, _ in splits)
        splits = [split for split in splits if 10 * len(split[0]) >= 9 * most]
    elif n_members > len(splits):
        raise ValueError(f"n_members is {n_members}, but inner_cv gives {len(splits)} splits.")
    else:
        splits = splits[-n_members:]
    rank = workers.rank()
    return [Fold(*(_mask(part, len(X)).split(shares)[rank] for part in split)) for split in splits]


def split_kept_rows(
    splitter: Any, X: Any, y: Any, groups: Any, keep: np.ndarray | None
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Run a splitter on the rows of positive weight. `X` and `y` already hold only those rows."""
    if keep is not None and groups is not None:
        groups = take_rows(groups, np.flatnonzero(keep))
    if keep is not None and isinstance(splitter, PredefinedSplit):
        splitter = PredefinedSplit(splitter.test_fold[keep])
    return list(splitter.split(X, y, groups))


def _in_slices(firsts: np.ndarray, share: float, least: int, rows: Tensor) -> Tensor:
    """(rows, members), uint8. `rows` are one worker's range of units, with any classes beside.

    A member's slice of a class's distinct units starts at its share `firsts`, and may wrap around.
    It has at least `least` units, if that leaves one to train on.
    """
    units, by_class = rows.numpy()[:, 0], rows.shape[1] > 1
    strata = np.unique(rows.numpy()[:, 1]).tolist() if by_class else [0]
    places = {
        k: np.flatnonzero(rows.numpy()[:, 1] == k) if by_class else slice(None) for k in strata
    }
    ordered = {k: runs.distinct(units[own]) for k, own in places.items()}
    by_worker = workers.gather({k: len(own) for k, own in ordered.items()})
    result = np.zeros((len(firsts), len(units)), np.uint8)
    for k, place in places.items():
        sizes, own, distinct = [each.get(k, 0) for each in by_worker], units[place], ordered[k]
        size, n_before = sum(sizes), sum(sizes[: workers.rank()])
        for valid, first in zip(result, firsts.tolist(), strict=True):
            start, stop = (int(size * at + 0.5) for at in (first, first + share))
            stop = start + min(max(stop - start, least), size - 1)
            for turn in (n_before, n_before + size):
                low, high = max(0, start - turn), min(len(distinct), stop - turn)
                if low < high:
                    valid[place] |= (distinct[low] <= own) & (own <= distinct[high - 1])
    return torch.from_numpy(result).T


def _mask(positions: np.ndarray, n_rows: int) -> Tensor:
    mask = np.zeros(n_rows, dtype=bool)
    mask[positions] = True
    return torch.from_numpy(mask)
