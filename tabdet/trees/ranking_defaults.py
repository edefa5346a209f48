"""How boosting's defaults differ for ranking. NDCG moves in jumps, so a short patience stops at a
chance dip, and a short trial picks its winner by chance."""

from __future__ import annotations

from dataclasses import replace

from tabdet.objectives.problem import Problem
from tabdet.objectives.ranking import LambdaRank
from tabdet.settings import with_auto
from tabdet.trees.settings import Boost

_PATIENCE, _TRIAL_PATIENCE, _TRIAL_MEMBERS = 100, 40, 4
_LEAST_RATE = 0.07  # At a lower one, progress drowns in those jumps.
_L2 = 0.3  # Hessians are well below 1.


def resolve(settings: Boost, problem: Problem) -> Boost:
    """What no trial decides. It goes before `resolve_limits`."""
    if not _ranks(problem):
        return settings
    return with_auto(settings, patience=_PATIENCE, l2_regularization=_L2)


def for_trial(settings: Boost, problem: Problem) -> Boost:
    return replace(settings, patience=_TRIAL_PATIENCE) if _ranks(problem) else settings


def trial_members(usual: int, problem: Problem) -> int:
    return _TRIAL_MEMBERS if _ranks(problem) else usual


def after_trials(given: Boost, chosen: Boost, problem: Problem) -> Boost:
    if not _ranks(problem) or given.learning_rate != "auto":
        return chosen
    return replace(chosen, learning_rate=max(_LEAST_RATE, float(chosen.learning_rate)))


def _ranks(problem: Problem) -> bool:
    return isinstance(problem.objective, LambdaRank)
