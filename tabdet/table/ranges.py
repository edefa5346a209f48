"""The least and greatest value of each column, and how far other rows lie beyond them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch

from tabdet.parallel import workers
from tabdet.table import matrix
from tabdet.table.schema import Schema
from tabdet.table.table import Table

Ranges = list[list[float] | None]  # None for a category, or a column without values


def ranges_of(table: Table, schema: Schema, earlier: Ranges | None = None) -> Ranges:
    """Over all workers, and widened to hold the `earlier` ones."""
    ends = workers.largest(torch.from_numpy(matrix.ends(table.values) * [[-1], [1]])).T.tolist()
    result: Ranges = []
    earlier = earlier or [None] * len(ends)
    for (minus_low, high), levels, before in zip(ends, schema.levels, earlier, strict=True):
        low, high = min([-minus_low, *(before or ())]), max([high, *(before or ())])
        result.append([low + 0.0, high + 0.0] if low <= high and not levels else None)
    return result


def n_beyond(values: np.ndarray, span: Sequence[float], margin: float) -> int:
    """How many values lie outside the span, by more than this share of its width."""
    slack = (span[1] * 0.5 - span[0] * 0.5) * 2 * margin
    values = values.astype(np.float64, copy=False)
    return int(np.count_nonzero((values < span[0] - slack) | (values > span[1] + slack)))
