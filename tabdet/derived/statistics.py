"""Statistics of the target that no row sees its own target in.

A statistic is the Newton step of a set of rows, shrunk to 0 when they are few. For squared error
that is a smoothed mean residual. A member's training rows are hashed into buckets, and each gets
the statistic of the other buckets. Its validation rows get that of all buckets, as new rows do.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tabdet.exact import rng, sums
from tabdet.exact.sums import rounder, snap
from tabdet.objectives.problem import Data, Problem
from tabdet.parallel import workers

N_BUCKETS = 8
PRIOR_ROWS = [4**n / 64 for n in range(8)]


class Terms(NamedTuple):
    """The derivatives of each row's loss, on a grid on which their sums are exact."""

    by_row: Tensor  # (rows, 2, outputs): gradients and Hessians
    hessian: Tensor  # (outputs,): of an average row

    @classmethod
    def at(cls, problem: Problem, raw: Tensor | None = None) -> Terms:
        """At raw scores (outputs, rows) that include any offset; by default the best constant."""
        table = problem.data.table
        own, n_rows = torch.arange(len(table)), workers.count(len(table))
        if raw is None:
            raw = problem.start[:, None].repeat(1, len(table))
            if problem.offset is not None:
                raw += problem.offset[:, own]
        derivatives = torch.empty((2, *raw.shape), dtype=torch.float32)
        y = problem.y[:, own].contiguous()
        problem.objective.on(own).fill_derivatives(raw, y, table.weight, derivatives)
        terms = derivatives.double().permute(2, 0, 1)
        terms = snap(terms, rounder(workers.highest(terms.abs()), sums.sum_bits(n_rows)))
        return cls(terms, workers.total(terms[:, 1].sum(0)) * (1 / n_rows) + 1e-30)


class OfLevels(NamedTuple):
    whole: Tensor  # (levels, outputs): from all buckets
    held_out: Tensor  # (levels, buckets, outputs): without each bucket
    weight: Tensor  # (levels, outputs): what `whole` was divided by


def buckets(data: Data, member: int) -> Tensor:
    """(rows,): each row's bucket, hashed from its content so that a warm start keeps it."""
    source = rng.stream(0, "buckets", member % data.n_members)
    return rng.draw(source, data.table.units) % N_BUCKETS


def distinct_trains(data: Data) -> list[Tensor]:
    """Each fold's training rows, or just those of the first if all folds share them."""
    trains = [fold.train for fold in data.folds]
    return trains[:1] if all(own is trains[0] for own in trains) else trains


def training_buckets(data: Data) -> Iterator[Tensor]:
    """For each of `distinct_trains`, its `buckets`, with -1 for the rows that do not train."""
    for member, trains in enumerate(distinct_trains(data)):
        yield torch.where(trains, buckets(data, member), -1)


def of_final_members(by_fold: list[Tensor], data: Data) -> list[Tensor]:
    """A forecast has two folds for each member, and keeps the later ones, which have all rows."""
    return by_fold[-data.n_members :]


def updated(earlier: tuple[Tensor, Tensor], new: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    """Two tables of ascending keys and their (keys, outputs) values as one. The new one wins."""
    is_left = torch.from_numpy(~np.isin(earlier[0].numpy(), new[0].numpy()))
    if not is_left.any():
        return new
    keys, order = torch.cat([earlier[0][is_left], new[0]]).sort(stable=True)
    return keys, torch.cat([earlier[1][is_left], new[1]])[order]


def of_levels(
    levels: Tensor,
    n_levels: int,
    terms: Terms,
    bucket: Tensor,
    prior_rows: Sequence[float] = PRIOR_ROWS,
    reach: int = 0,
) -> OfLevels:
    """`levels` and `bucket` are (rows,). Rows in bucket -1 do not count. A row also counts for the
    levels within `reach` of its own, by half as much with each step.
    """
    cells = torch.where(bucket >= 0, levels * N_BUCKETS + bucket, -1) + 1
    totals = terms.by_row.new_zeros(1 + n_levels * N_BUCKETS, *terms.by_row.shape[1:])
    totals = workers.total(totals.index_add_(0, cells, terms.by_row)[1:])
    totals = totals.unflatten(0, (-1, N_BUCKETS))  # (levels, buckets, 2, outputs)
    whole = totals.sum(1, keepdim=True)
    whole, others = _blurred(whole, reach), _blurred(whole - totals, reach)
    prior = _best_prior(totals, others, terms.hessian, prior_rows)
    return OfLevels(steps(whole, prior)[:, 0], steps(others, prior), whole[:, 0, 1] + prior)


def _blurred(totals: Tensor, reach: int) -> Tensor:
    result = totals.clone() if reach else totals
    for distance in range(1, reach + 1):
        result[distance:] += totals[:-distance] * (1 / 2**distance)
        result[:-distance] += totals[distance:] * (1 / 2**distance)
    return result


def steps(totals: Tensor, prior: Tensor) -> Tensor:
    """For totals (..., 2, outputs)."""
    return (0.0 - totals[..., 0, :]) / (totals[..., 1, :] + prior)


def loss_change(totals: Tensor, taken: Tensor) -> Tensor:
    """(outputs,): to second order, for totals (n, 2, outputs) and the steps (n, outputs) taken."""
    return sums.total(taken * (totals[:, 0] + totals[:, 1] * taken * 0.5), 0)


def _best_prior(
    own: Tensor, others: Tensor, hessian: Tensor, prior_rows: Sequence[float]
) -> Tensor:
    """(outputs,): the shrinkage with the lowest leave-one-bucket-out loss.

    A statistic then means the same whether many rows or few are behind it.
    """
    own, others = own.flatten(0, 1), others.flatten(0, 1)
    losses = [loss_change(own, steps(others, hessian * n_rows)) for n_rows in prior_rows]
    return own.new_tensor(prior_rows)[(-torch.stack(losses)).argmax(0)] * hessian
