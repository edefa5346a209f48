"""From a learner that has stopped to a `Fitted`, with the checks that every family shares."""

from __future__ import annotations

from collections.abc import Callable

from torch import Tensor, nn

from tabdet.exact.elementary import log
from tabdet.learning.ensemble_learner import EnsembleLearner
from tabdet.learning.fitted import Fitted
from tabdet.learning.member_scores import final_scores
from tabdet.learning.prepare import Setup
from tabdet.objectives.base import where_known
from tabdet.parallel.row_sums import total_over_rows

_STILL_IMPROVING = 0.005  # of the validation loss, over the last tenth of the fit

Warn = Callable[[str], object]


def finalize(setup: Setup, learner: EnsembleLearner, warn: Warn) -> Fitted:
    """It lacks the spread, calibration or baseline. The learner's members are changed to match."""
    problem, data, origin = learner.problem, learner.problem.data, setup.origin | learner.notes
    if problem.target is not None:
        may_change = (
            setup.recipe.warm_start is None and setup.stops_early and learner.can_be_constant
        )
        _fall_back_to_constant(learner, may_change, warn)
    _warn_if_cut_short(learner, warn)
    model = learner.result()
    if data.refits:  # The first half of the members only validated.
        model = model._of_members(range(data.n_members, len(data.folds)))
    model.derived.assign(data.n_columns, setup.derivations)
    importances = learner.importances(model.eval())
    if problem.link == "log":
        origin = origin | {"center": model.center.tolist()}  # A warm start undoes the shift.
        model.center.add_(_shift_to_total(learner, model))
    return Fitted(
        setup.encoding,
        model,
        setup.as_reported(learner.settings),
        learner.history,
        learner.n_iter(model),
        importances,
        None,
        final_scores(problem, learner.validating),
        origin,
    )


def _fall_back_to_constant(learner: EnsembleLearner, may_change: bool, warn: Warn) -> None:
    """Members that validate worse than the best constant become it, if they `may_change`."""
    members, data = learner.members, learner.problem.data
    losers = [i for i, member in enumerate(learner.validating) if member.loses_to_start()]
    if losers and data.refits and members[0].misses_level():
        may_change = False  # The target's level has moved, and the twins have learnt the new one.
    for index in losers if may_change else ():
        for member in members[index :: data.n_members]:  # with its twin
            member.return_to_start()
    if len(losers) == data.n_members:
        outcome = "The model is that constant" if may_change else "The model is kept as it is"
        warn(
            f"No member validates as well as the best constant. {outcome}. Either the columns say "
            "little about the target, or training needs other settings, such as a lower "
            "learning_rate."
        )


def _warn_if_cut_short(learner: EnsembleLearner, warn: Warn) -> None:
    data, limit = learner.problem.data, learner.limit_setting
    losses = learner.history.get(f"{data.stop_set}_loss", [])
    if len(losses) < 2 or not any(each.is_cut_short for each in learner.validating):
        return
    before = min(losses[: len(losses) * 9 // 10])
    if before - min(losses) > _STILL_IMPROVING * abs(before):
        warn(
            f"The fit reached its limit of {limit}={getattr(learner.settings, limit)} while the "
            f"validation loss was still improving, from {before:.4g} to {min(losses):.4g} in its "
            f"last tenth. Raise {limit}."
        )


def _shift_to_total(learner: EnsembleLearner, model: nn.Module) -> Tensor:
    """(outputs,): what to add to log-linked raw scores for predictions to add up to the targets.

    Only the Poisson loss aims at that total, and stopping early and averaging logarithms fall
    short of it. The members' validation scores are shifted here, and the model by the caller.
    """
    data, predictions = learner.problem.data, learner.problem.predictions_by(model)
    table = data.table
    known = (where_known(table.target, each) for each in (table.target, predictions))
    observed, predicted = (total_over_rows(each, table.weight) for each in known)
    shift = log((observed / predicted).clamp(1e-100, 1e100))
    for member in learner.members:
        if data.stop_set is not None and member.best_scores:
            member.rescore(member.best_raw + shift[:, None].to(member.best_raw.device))
    return shift
