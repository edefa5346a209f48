"""Input preprocessing constants (scales, quantiles, rare levels), learnt from training rows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from tabdet.exact import sums
from tabdet.exact.compiler import kernel, use_kernels
from tabdet.objectives.scale import Scale
from tabdet.table import quantiles
from tabdet.table.matrix import dense
from tabdet.table.table import Table
from tabdet.tabnet import formulas
from tabdet.tabnet.program import COLUMN_CONSTANTS, MEDIAN, N_PIECES, PIECES, SPREAD, Program

_NORMAL_IQR = 1.349
_NARROWEST_PIECE = 1e-12
_MOST_BLOCKS = 16  # Each draws the sample again.
_FEWEST_CELLS_PER_BLOCK = 2**17


def default_constants(program: Program) -> Tensor:
    """For numbers that are roughly standardised already."""
    constants = torch.ones(program.n_constants, dtype=torch.float64)
    starts = torch.arange(N_PIECES, dtype=torch.float64) * (6 / N_PIECES) - 3.0
    pieces = starts, torch.full_like(starts, N_PIECES / 6), (starts < 0).double()
    column = torch.cat([constants.new_tensor([0.0, 1.0, 0.0, 1.0]), *pieces])
    constants[: len(program.numbers) * COLUMN_CONSTANTS] = column.repeat(len(program.numbers))
    constants[program.standardising :][: program.design.n_d] = 0.0
    return constants


def sampled_columns(table: Table, seed: int, among: Tensor | None = None) -> Iterator[np.ndarray]:
    """Those of `quantiles.sampled_columns`, a few at a time, as the sample may be all rows."""
    values = dense(table.values)
    n_blocks = min(_MOST_BLOCKS, 1 + values.numel() // _FEWEST_CELLS_PER_BLOCK)
    for block in values.chunk(n_blocks, 1):
        yield from quantiles.sampled_columns(replace(table, values=block), seed, among)


def learn_constants(program: Program, columns: Iterable[np.ndarray]) -> Tensor:
    """From a sample of each column. The order of its rows does not matter."""
    constants = default_constants(program)
    tables = iter(constants[: len(program.numbers) * COLUMN_CONSTANTS].view(-1, COLUMN_CONSTANTS))
    for column, (n_levels, values) in enumerate(zip(program.n_levels, columns, strict=True)):
        ordered = quantiles.sorted_present(values)
        if not n_levels:
            _describe_numbers(ordered, next(tables))
            continue
        counts = np.bincount(ordered.astype(np.int64), minlength=n_levels)
        ranks, start = np.argsort(-counts, kind="stable").argsort() + 1, program.level_ranks[column]
        is_rare = counts <= _rare_count(counts)
        constants[start : start + len(counts)] = torch.from_numpy(np.where(is_rare, -ranks, ranks))
    return constants


def _rare_count(counts: np.ndarray) -> int:
    """The largest row count at which a level counts as rare.

    Rare levels would overfit their own embeddings, so they share that of unseen levels.
    But where most levels are small, pooling them all would drop the column.
    """
    n_rows = counts.sum()
    limit = min(10, n_rows // 500)
    while limit > 1 and 50 * counts[counts <= limit].sum() > n_rows:
        limit -= 1
    return limit


def _describe_numbers(ordered: np.ndarray, table: Tensor) -> None:
    table[:] = 0.0
    if len(ordered) == 0 or ordered[0] == ordered[-1]:
        table[SPREAD] = 1.0  # Nothing can be learnt here, so every value is coded as 0.
        table[MEDIAN] = float(ordered[0]) + 0.0 if len(ordered) else 0.0
        return
    low, quarter, median, three_quarters, high = (
        float(ordered[(len(ordered) - 1) * i // 4]) for i in range(5)
    )
    half_iqr, half_range = three_quarters * 0.5 - quarter * 0.5, high * 0.5 - low * 0.5
    spread = half_iqr * (2 / _NORMAL_IQR) or half_range or high - low
    clipped = _soft_clipped(ordered, median, spread)
    scale = Scale.of(clipped[:, None])
    inverse_std = 1 / max(scale.unit.item(), 0.1)  # A nearly constant column is not blown up.
    table[:PIECES] = table.new_tensor([median, spread, scale.center.item(), inverse_std])

    ends = quantiles.bin_ends(ordered, N_PIECES + 1)
    knots = clipped[np.concatenate([[0], ends[1:], [len(ordered) - 1]])]
    spaced = clipped[:: -(-len(clipped) // 2000), None]  # These give a good mean.
    knots, spaced = ((each - scale.center) * inverse_std for each in (knots, spaced))
    widths = knots.diff()
    start, inverse_width, mean = (part[: len(widths)] for part in table[PIECES:].chunk(3))
    start[:] = knots[:-1] + 0.0
    inverse_width[:] = torch.where(widths > _NARROWEST_PIECE, widths.reciprocal(), 0.0)
    mean[:] = sums.total(formulas.piece(spaced, start, inverse_width), 0) * (1 / len(spaced))


def _soft_clipped(values: np.ndarray, median: float, spread: float) -> Tensor:
    x = torch.from_numpy(values)
    if not use_kernels(x.device):
        return formulas.soft_clip(x, median, x.new_tensor(spread))
    clipped = np.empty_like(values)
    _soft_clip_kernel(values, median, spread, clipped)
    return torch.from_numpy(clipped)


@kernel
def _soft_clip_kernel(values: np.ndarray, median: float, spread: float, out: np.ndarray) -> None:
    for i in range(len(values)):
        out[i] = formulas.soft_clip(values[i], median, spread)
