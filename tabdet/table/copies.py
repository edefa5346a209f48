"""Finding duplicated rows, which a validation split must keep together to avoid leakage.

Rows with equal inputs are a *cell*, and those that also share their target are a *kind*. A cell
of several kinds is *mixed*. The rows of a kind count as copies of one row, unless there is evidence
that equal rows also arise by chance, as in a table of a few discrete columns. Future data will then
repeat training rows too, so validation rows may do the same.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import gcd, prod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tabdet.exact import rng
from tabdet.parallel import workers
from tabdet.table import runs
from tabdet.table.keys import Content, Parts, row_hashes

HARMLESS_SHARE = 0.02  # of validation rows that have a copy in training
# Rows per distinct row. A bootstrap sample or an oversampled class has under 2.
MANY_REPEATS = 4
_KINDS_IN_A_COMMON_CELL = 8
_FEWEST_KINDS_TO_JUDGE = 10
_ROWS_IN_A_FULL_CELL = 20


class _Kinds(NamedTuple):
    """Of the rows that share their cell. Each tensor is (rows,), and describes the row's kind."""

    least_hash: Tensor
    n_rows: Tensor
    n_in_cell: Tensor  # the kinds in its cell
    rank: Tensor  # of the row within it
    opens_cell: Tensor  # 1 for one row of each cell
    n_lone: int  # the other rows, of all workers. Each is a kind and a cell.

    @property
    def n_cells(self) -> int:
        return _count(self.opens_cell) + self.n_lone


def units(parts: Parts, keys: Tensor, is_category: Sequence[bool]) -> Tensor:
    """(rows,): the `keys`, except that copies all get the same. `parts` are as for `row_keys`,
    with a `Content` as "values"."""
    cells = row_hashes({name: parts[name] for name in ("values", "offset")})
    targets = row_hashes({"target": parts["target"]})
    if not _count(
        workers.among_equal_hashes(cells, rng.draw_each(0, cells).bitwise_xor_(targets), _repeats)
    ):
        return keys
    # Most rows of a large table are alone in their cell, and need only be counted.
    is_lone = workers.among_equal_hashes(cells, cells, _are_lone) > 0
    shared = (~is_lone).nonzero()[:, 0]
    rows = torch.stack([each[shared] for each in (cells, targets, row_hashes(parts), keys)], 1)
    described = workers.among_equal_hashes(rows[:, 0], rows, _describe_kinds)
    kinds, own_keys = _Kinds._make([*described.T, _count(is_lone)]), rows[:, 3]
    n_times = _times_repeated(kinds)
    kinds = kinds._replace(n_rows=kinds.n_rows // n_times)
    if n_times > 1:  # The rows of the table that was repeated.
        own_keys = rng.draw(kinds.least_hash, kinds.rank // n_times)
    assert isinstance(parts["values"], Content)
    opens_cell = is_lone.index_put((shared,), kinds.opens_cell > 0)
    is_dense = _is_dense(parts["values"], opens_cell, kinds, n_times, is_category)
    n_lone = workers.among_equal_hashes(targets, torch.stack([targets, is_lone], 1), _count_lone)
    coincide = all(is_category) and _coincide(kinds)
    by_chance = _are_equal_by_chance(kinds, rows[:, 1], n_lone[shared], is_dense, coincide)
    return keys.index_put((shared,), torch.where(by_chance, own_keys, kinds.least_hash))


def n_shared(units: Tensor, first: Tensor, second: Tensor) -> int:
    """How many rows in the mask `second` have a copy among those in `first`."""

    def find(rows: Tensor) -> Tensor:
        own, in_first = rows.numpy().T
        return torch.from_numpy(np.isin(own, own[in_first > 0])).long()

    found = workers.among_equal_hashes(units, torch.stack([units, first.long()], 1), find)
    return _count(found[second])


def n_distinct(units: Tensor) -> int:
    def mark_firsts(own: Tensor) -> Tensor:
        is_first = np.zeros(len(own), np.uint8)
        is_first[np.unique(own.numpy(), return_index=True)[1]] = 1
        return torch.from_numpy(is_first)

    return _count(workers.among_equal_hashes(units, units, mark_firsts))


def _times_repeated(kinds: _Kinds) -> int:
    """k if the table is k copies of a smaller one, else 1. A noiseless, balanced design gives 1."""
    if kinds.n_lone:
        return 1
    counts = _distinct(kinds.n_rows)
    is_design = len(counts) == 1 and not _count(kinds.n_in_cell > 1)
    is_small = _count(kinds.rank == 0) < _FEWEST_KINDS_TO_JUDGE
    return 1 if is_design or is_small else gcd(*counts.tolist())


def _are_equal_by_chance(
    kinds: _Kinds, targets: Tensor, n_lone: Tensor, is_dense: bool, coincide: bool
) -> Tensor:
    """`n_lone` counts the lone rows that have a row's target."""
    is_first, is_mixed = kinds.rank == 0, kinds.n_in_cell > 1
    facts = torch.stack([is_mixed, ~is_mixed, kinds.n_rows == 1], 1) & is_first[:, None]
    # Count the cells with this row's target: mixed ones, pure ones, and those with it only once.
    n_mixed, n_pure, n_once = workers.among_equal_hashes(
        targets, torch.cat([targets[:, None], facts], 1), _totals_by_target
    ).T
    n_pure, n_once = n_pure + n_lone, n_once + n_lone
    is_everywhere = (n_mixed > 1) & (2 * n_mixed >= kinds.n_cells - n_pure)
    # If targets seldom recur across cells but often within one, those repeats are true copies.
    is_unique = is_first & (n_mixed == 1) & (n_pure == 0)
    n_repeated = _count(is_unique & (kinds.n_rows > 1))
    if n_repeated >= _FEWEST_KINDS_TO_JUDGE and 4 * n_repeated > _count(is_unique):
        return is_everywhere
    # If its repeats were chance, a target found in many cells would occur just once in some.
    is_oversampled = (n_once == 0) & (n_mixed >= _FEWEST_KINDS_TO_JUDGE) & (n_mixed > 2 * n_pure)
    is_common = kinds.n_in_cell >= _KINDS_IN_A_COMMON_CELL
    return is_everywhere | is_common | (~is_oversampled & is_dense) | ((n_once > 0) & coincide)


def _coincide(kinds: _Kinds) -> bool:
    """For a table without measurements: whether its few repeats are just common descriptions.

    Copying never makes a mixed cell, so many of those show that separate rows do get equal inputs.
    Resampling such a table would repeat far more of its kinds.
    """
    is_first, opens_cell, is_mixed = kinds.rank == 0, kinds.opens_cell > 0, kinds.n_in_cell > 1
    n_mixed, n_repeated = _count(opens_cell & is_mixed), _count(is_first & (kinds.n_rows > 1))
    has_mixed = n_mixed >= _FEWEST_KINDS_TO_JUDGE and 20 * n_mixed >= n_repeated
    return has_mixed and 10 * n_repeated <= _count(is_first) + kinds.n_lone


def _is_dense(
    values: Content, opens_cell: Tensor, kinds: _Kinds, n_times: int, is_category: Sequence[bool]
) -> bool:
    """Whether the columns take so few values that equal rows are expected by chance."""
    n_cells = kinds.n_cells
    rows_per_cell = workers.count(len(values.hashes)) / n_times / n_cells
    numbers = (values.column(at) for at, is_levels in enumerate(is_category) if not is_levels)
    if rows_per_cell <= 2 and any(len(_distinct(column)) > 1 for column in numbers):
        return False  # Most tables end here, before every column is sorted.
    cells = opens_cell.nonzero()[:, 0]
    sizes = [len(_distinct(values.column(at)[cells])) for at in range(len(is_category))]
    # Columns that nearly identify the cell: a measurement, or a category such as a product's code.
    naming = [column for column, size in enumerate(sizes) if 2 * size > n_cells > 1]
    has_others = sum(size > 1 for size in sizes) > len(naming)
    # Random sampling gives unequal counts.
    is_uneven = len({*_distinct(kinds.n_rows), *[1] * bool(kinds.n_lone)}) > 1
    is_full = is_uneven and rows_per_cell >= _ROWS_IN_A_FULL_CELL
    if not naming:
        is_grid = rows_per_cell >= MANY_REPEATS and prod(sizes) <= MANY_REPEATS * n_cells
        return is_grid or is_full
    if not all(is_category[column] for column in naming):
        return is_full and len(naming) == 1 and not has_others
    # Rows listed by level, such as prices by product, where other columns do not identify a level.
    is_list = 2 * len(_distinct(values.hashes_without(naming)[cells])) <= n_cells
    return not has_others or (is_list and is_uneven and rows_per_cell > 2)


def _count(mask: Tensor) -> int:
    return workers.count(int(mask.count_nonzero()))


def _distinct(values: Tensor) -> np.ndarray:
    return np.unique(np.concatenate(workers.gather(np.unique(values.numpy()))))


def _repeats(hashes: Tensor) -> Tensor:
    """Whether any two hashes are equal, as one flag repeated for every row."""
    ordered = np.sort(hashes.numpy())
    return torch.full((len(hashes),), bool((ordered[1:] == ordered[:-1]).any()), dtype=torch.uint8)


def _are_lone(hashes: Tensor) -> Tensor:
    order = np.argsort(hashes.numpy())
    ordered, is_lone = hashes.numpy()[order], np.ones(len(hashes), np.uint8)
    repeats = np.flatnonzero(ordered[1:] == ordered[:-1])
    is_lone[order[repeats]] = is_lone[order[repeats + 1]] = 0
    return torch.from_numpy(is_lone)


def _count_lone(rows: Tensor) -> Tensor:
    """From each row's target and whether it is lone: for the others, the lone rows with theirs."""
    targets, is_lone = rows.numpy()[:, 0], rows.numpy()[:, 1] > 0
    ordered, others, counts = targets[is_lone], targets[~is_lone], np.zeros(len(rows), np.int64)
    ordered.sort()
    counts[~is_lone] = ordered.searchsorted(others, "right") - ordered.searchsorted(others)
    return torch.from_numpy(counts)


def _describe_kinds(rows: Tensor) -> Tensor:
    """From each row's cell, target, hash and key to the columns of `_Kinds`."""
    order = np.lexsort(rows.numpy().T[::-1])
    cells, targets, hashes, _ = rows.numpy()[order].T
    opens_cell = runs.starts(cells)
    opens_kind = opens_cell | runs.starts(targets)
    kind, cell = opens_kind.cumsum() - 1, opens_cell.cumsum() - 1
    first = np.flatnonzero(opens_kind)[kind]
    counts = np.bincount(kind)[kind], np.bincount(cell[opens_kind])[cell]
    result = np.empty((len(order), len(_Kinds._fields) - 1), np.int64)
    rank = np.arange(len(order)) - first
    result[order] = np.column_stack([hashes[first], *counts, rank, opens_cell])
    return torch.from_numpy(result)


def _totals_by_target(rows: Tensor) -> Tensor:
    distinct, inverse = np.unique(rows[:, 0].numpy(), return_inverse=True)
    index = torch.from_numpy(inverse)
    return rows.new_zeros(len(distinct), 3).index_add_(0, index, rows[:, 1:])[index]
