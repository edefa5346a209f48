"""How boosting's defaults differ from four classes on, where a round grows a tree for each."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tabdet.exact.primitives import clamp
from tabdet.learning.early_stopping import Plateau
from tabdet.objectives.classification import FEW_CLASSES, MulticlassLogLoss
from tabdet.objectives.problem import Problem
from tabdet.settings import with_auto
from tabdet.trees import settings as defaults
from tabdet.trees.settings import Boost, BoostSettings

_MOST_HASTE = 3.5
_LEAST_PROGRESS = 0.001
_FEWEST_BINS, _ROWS_PER_CLASS_AND_BIN = 63, 5
_TRIAL_ROUNDS, _TRIAL_PATIENCE, _ROWS_FOR_ONE_TRIAL_MEMBER = 40, 4, 10_000
# Pairs and large trees make every round dearer, and pairs also make the members more alike.
# Random splits may lose a little, since members and a lower rate average out their noise.
_LEAST_GAINS, _LEAST_GAIN_OF_LARGE_TREES = {"n_pairs": 0.03, "splitter": -0.025}, 0.01


def are_in(problem: Problem) -> bool:
    return isinstance(problem.objective, MulticlassLogLoss) and len(problem.start) > FEW_CLASSES


def haste(problem: Problem) -> float:
    """The factor on the learning rate, and the divisor of the patience and the L2 penalty."""
    return min((len(problem.start) - 1) / 2, _MOST_HASTE) if are_in(problem) else 1.0


def resolve(settings: Boost, problem: Problem, n_rows: int, n_levels: Sequence[int]) -> Boost:
    """What no trial decides. It goes before `resolve_limits`."""
    if not are_in(problem):
        return settings
    if settings.learning_rate == "auto" and defaults.suits_trials(n_rows):
        settings = with_auto(settings, patience=round(defaults.patience(n_rows) / haste(problem)))
    # On few rows, most of a tree's time goes to scanning bins. Categories keep all their levels.
    n_bins = max(n_rows // (len(problem.start) * _ROWS_PER_CLASS_AND_BIN), *n_levels)
    n_bins = int(clamp(n_bins, _FEWEST_BINS, defaults.MAX_BINS))
    # A class has few rows, and at a high rate the noise of drawing them costs more than it gains.
    return with_auto(settings, max_bins=n_bins, subsample=1.0)


def plateau(problem: Problem, settings: BoostSettings) -> Plateau | None:
    """The loss can creep down for hundreds of rounds."""
    if not are_in(problem) or problem.metric or settings.patience is None:
        return None
    return Plateau(_LEAST_PROGRESS, int(settings.patience))


def before_trials(settings: Boost, problem: Problem) -> Boost:
    """A class's Hessians are smaller the more classes there are, and so is the penalty."""
    return with_auto(settings, l2_regularization=round(10 / haste(problem)) / 10)


def in_order(options: dict[str, list[Any]]) -> dict[str, list[Any]]:
    """Random splits often win, and then make the other trials cheaper."""
    return dict(sorted(options.items(), key=lambda option: option[0] != "splitter"))


def shortened(settings: Boost, stretch: float) -> Boost:
    """For a trial. At a higher rate, its score would show mostly noise."""
    n_rounds = min(int(_TRIAL_ROUNDS * stretch), int(settings.n_estimators))
    return replace(settings, learning_rate=0.3, n_estimators=n_rounds, patience=_TRIAL_PATIENCE)


def trial_members(n_rows: int) -> int:
    return 2 if n_rows < _ROWS_FOR_ONE_TRIAL_MEMBER else 1


def least_gain(name: str, value: Any, is_cut_short: bool) -> float | None:
    """The share of the score that a change must gain, or None if it is not worth a trial, as
    smaller trees are not if the best trial so far `is_cut_short` by its limit of rounds."""
    if name == "max_leaf_nodes" and value > defaults.PLAIN_LEAVES:
        return _LEAST_GAIN_OF_LARGE_TREES
    if name == "max_leaf_nodes" and is_cut_short:
        return None
    return _LEAST_GAINS.get(name, defaults.LEAST_GAIN)
