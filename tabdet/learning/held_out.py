"""What a fit's members predicted for the rows that they held out."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from tabdet.exact import sums
from tabdet.learning.ensemble_learner import EnsembleLearner
from tabdet.objectives.problem import Data
from tabdet.table.table import Table


def has_rows(learner: EnsembleLearner) -> bool:
    return bool(learner.problem.data.stop_set) and all(m.best_scores for m in learner.validating)


def table_of(data: Data) -> Table:
    """The table that the held-out rows are in."""
    return data.eval_sets.get(data.stop_set or "", data.table)


def by_row(learner: EnsembleLearner, convert: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
    """Two tensors (rows of `table_of`, any): from a member that held the row out, and from a
    second one. They are NaN where there is none. `convert` takes scaled raw scores."""
    data = learner.problem.data
    best = [member.best_raw for member in learner.validating]
    if data.members_share_validation:  # No member saw these rows, so they judge the members' mean.
        best = [sums.mean_in_order(best)]
    return first_and_second(data, [convert(raw).T.cpu() for raw in best])


def first_and_second(data: Data, results: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """As `by_row`, from each member's (validation rows, any)."""
    shape = 2, len(table_of(data)), results[0].shape[1]
    first, second = torch.full(shape, torch.nan, dtype=torch.float64)
    for fold, own in zip(data.folds, results, strict=False):
        rows = slice(None) if data.eval_sets else fold.valid
        second[rows], first[rows] = first[rows], own
    return first, second


def extrapolation(n_members: int) -> float:
    """Averaging two members removes half of the variance in which they differ, and averaging n
    removes (n - 1) / n. So what a second member changes, all change by this many times."""
    return 2 - 2 / n_members
