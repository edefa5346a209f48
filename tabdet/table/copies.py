"""Which rows are copies of one another, and so must not be parted by a validation split.

Rows with equal inputs are a *cell*, and those that also share their target are a *kind*. A kind
is copies of one row unless there is a sign that such rows also meet by chance, as they do in a
table of a few discrete columns. New rows will then repeat the old ones, so validation rows may.
The signs rest on which kinds there are, since copying does not change that.
"""

from __future__ import annotations

from collections.abc import Mapping
from math import prod

import numpy as np
import torch
from torch import Tensor

from tabdet.exact import workers
from tabdet.exact.streams import mix
from tabdet.table.keys import row_hashes

HARMLESS_SHARE = 0.02  # of validation rows that have a copy in training
_KINDS_IN_A_COMMON_CELL = 8
_FEWEST_KINDS_TO_JUDGE = 10
_ROWS_FOR_A_GRID, _ROWS_FOR_ANY_TABLE = 4, 20  # in the mean cell of a dense table


def units(parts: Mapping[str, Tensor | None], keys: Tensor) -> Tensor:
    """(rows,): the `keys`, except that copies all get the same. `parts` are as for `row_keys`."""
    cells = row_hashes({name: parts[name] for name in ("values", "offset")})
    targets = row_hashes({"target": parts["target"]})
    if not workers.count(
        int(workers.among_equal_hashes(cells, mix(cells) ^ targets, _repeats).any())
    ):
        return keys
    rows = torch.stack([cells, targets, row_hashes(parts)], 1)
    unit, n_equal, n_kinds, opens_kind, opens_cell = workers.among_equal_hashes(
        cells, rows, _describe_kinds
    ).T
    facts = torch.stack([n_kinds > 1, n_kinds == 1, n_equal == 1], 1) * opens_kind[:, None]
    rows = torch.cat([targets[:, None], facts], 1)
    # Cells that have the row's target beside others; that have it alone; that have it just once.
    mixed, pure, single = workers.among_equal_hashes(targets, rows, _totals_by_target).T
    n_cells = workers.count(int(opens_cell.sum()))
    is_everywhere = (mixed > 1) & (2 * mixed >= n_cells - pure)
    by_chance = is_everywhere | (n_kinds >= _KINDS_IN_A_COMMON_CELL)
    assert parts["values"] is not None
    n_distinct = workers.count(int(opens_kind.sum()))
    is_even = int(workers.highest(n_equal.double())) * n_distinct == workers.count(len(keys))
    if _is_dense(parts["values"], opens_cell > 0, n_cells, is_even):
        # Chance would leave a target that is scattered among others alone in some cell.
        is_oversampled = (single == 0) & (mixed >= _FEWEST_KINDS_TO_JUDGE) & (mixed > 2 * pure)
        by_chance |= ~is_oversampled
    return torch.where(by_chance | (n_equal == 1), keys, unit)


def n_shared(units: Tensor, first: Tensor, second: Tensor) -> int:
    """How many rows in the mask `second` have a copy among those in `first`."""

    def find(rows: Tensor) -> Tensor:
        own, in_first = rows.numpy().T
        return torch.from_numpy(np.isin(own, own[in_first > 0])).long()

    found = workers.among_equal_hashes(units, torch.stack([units, first.long()], 1), find)
    return workers.count(int(found[second].sum()))


def _repeats(hashes: Tensor) -> Tensor:
    """For every row, whether any two are equal."""
    ordered = np.sort(hashes.numpy())
    return torch.full((len(hashes),), bool((ordered[1:] == ordered[:-1]).any()), dtype=torch.uint8)


def _describe_kinds(rows: Tensor) -> Tensor:
    """From each row's cell, target and hash: its kind's least hash and rows, its cell's kinds, and
    whether it is the first of its kind and of its cell."""
    order = np.lexsort(rows.numpy().T[::-1])
    cells, targets, hashes = rows.numpy()[order].T
    opens_cell, opens_kind = np.ones((2, len(order)), bool)
    opens_cell[1:] = cells[1:] != cells[:-1]
    opens_kind[1:] = opens_cell[1:] | (targets[1:] != targets[:-1])
    kind, cell = opens_kind.cumsum() - 1, opens_cell.cumsum() - 1
    counts = np.bincount(kind)[kind], np.bincount(cell[opens_kind])[cell]
    result = np.empty((len(order), 5), np.int64)
    result[order] = np.column_stack([hashes[opens_kind][kind], *counts, opens_kind, opens_cell])
    return torch.from_numpy(result)


def _totals_by_target(rows: Tensor) -> Tensor:
    distinct, inverse = np.unique(rows[:, 0].numpy(), return_inverse=True)
    index = torch.from_numpy(inverse)
    return rows.new_zeros(len(distinct), 3).index_add_(0, index, rows[:, 1:])[index]


def _is_dense(values: Tensor, opens_cell: Tensor, n_cells: int, is_even: bool) -> bool:
    """Whether the columns take so few values that the cells fill up.

    If all kinds have equally many rows, chance is not the cause, but a full grid may be.
    """
    n_rows = workers.count(len(values))
    if n_rows < _ROWS_FOR_A_GRID * n_cells:
        return False
    shares = workers.gather([np.unique(column) for column in values[opens_cell].numpy().T])
    sizes = [len(np.unique(np.concatenate(column))) for column in zip(*shares, strict=True)]
    is_discrete = 2 * max(sizes) <= n_cells
    if n_rows >= _ROWS_FOR_ANY_TABLE * n_cells and not is_even:
        return is_discrete or sum(size > 1 for size in sizes) <= 1
    return is_discrete and prod(sizes) <= _ROWS_FOR_A_GRID * n_cells
