"""Checks and corrections of a model whose training has ended, whatever its family."""

from __future__ import annotations

import warnings
from collections.abc import Sequence

from sklearn.exceptions import ConvergenceWarning
from torch import Tensor, nn

from tabdet.exact.elementary import log
from tabdet.learning.early_stopping import Progress
from tabdet.objectives.problem import Problem
from tabdet.parallel.row_sums import total_over_rows

_STILL_IMPROVING = 0.005  # of the validation loss, over the last tenth of the fit


def fall_back_to_constant(problem: Problem, members: Sequence[Progress], may_change: bool) -> None:
    """Members that validate worse than the best constant become it, if they `may_change`."""
    n_members = problem.data.n_members
    losers = [i for i, member in enumerate(members[:n_members]) if member.loses_to_start()]
    if losers and problem.data.refits and members[0].misses_level():
        may_change = False  # The level has changed, which the twins have learnt.
    for index in losers if may_change else ():
        for member in members[index::n_members]:  # with its twin
            member.return_to_start()
    if len(losers) == n_members:
        outcome = "The model is that constant" if may_change else "The model is kept as it is"
        warnings.warn(
            f"No member validates as well as the best constant. {outcome}. Either the columns say "
            "little about the target, or training needs other settings, such as a lower "
            "learning_rate.",
            ConvergenceWarning,
            stacklevel=1,
        )


def warn_if_cut_short(
    problem: Problem, members: Sequence[Progress], history: dict[str, list[float]], limit: str
) -> None:
    """`limit` is the name of the setting."""
    losses = history.get(f"{problem.data.decider}_loss", [])
    validating = members[: problem.data.n_members]
    if len(losses) < 2 or not any(member.is_cut_short for member in validating):
        return
    before = min(losses[: len(losses) * 9 // 10])
    if before - min(losses) > _STILL_IMPROVING * abs(before):
        warnings.warn(
            f"The fit reached its limit of {limit} while the validation loss was still improving, "
            f"from {before:.4g} to {min(losses):.4g} in its last tenth. Raise {limit}.",
            ConvergenceWarning,
            stacklevel=1,
        )


def shift_to_total(problem: Problem, members: Sequence[Progress], model: nn.Module) -> Tensor:
    """(outputs,): what to add to log-linked raw scores for predictions to add up to the targets.

    Only the Poisson loss aims at that total, and stopping early and averaging logarithms fall
    short of it. The members' validation scores are shifted here, and the model by the caller.
    """
    table, predictions = problem.data.table, problem.predictions_by(model)
    observed, predicted = (total_over_rows(x, table.weight) for x in (table.target, predictions))
    shift = log((observed / predicted).clamp(1e-100, 1e100))
    for member in members:
        if problem.data.decider is not None and member.best_scores:
            member.rescore(member.best_raw + shift[:, None].to(member.best_raw.device))
    return shift
