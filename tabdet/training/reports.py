"""The usual scores, for loggers and callbacks. They are what `history_` would hold."""

from __future__ import annotations

from collections.abc import Sequence
from math import fsum

from tabdet.learning.early_stopping import Progress
from tabdet.objectives.metrics import usual
from tabdet.objectives.problem import Problem

_LOGGED = "rmse", "accuracy", "auc"


def metrics(problem: Problem, members: Sequence[Progress]) -> dict[str, float]:
    """The members' mean scores on each validation set, but for those that they record anyway."""
    members = [member for member in members if member.raw]
    if problem.target is None or not members:
        return {}
    recorded = [metric.name for metric in problem.reported]
    wanted = [m for m in usual(problem.target) if m.name in _LOGGED and m.name not in recorded]
    scores = {}
    for name in [name for name in members[0].raw if name != "train"]:
        own = [(each.watched[name], problem.predictions(each.raw[name])) for each in members]
        for metric in wanted:
            values = [metric.score(rows.truth, predicted, rows.weight) for rows, predicted in own]
            scores[f"{name}_{metric.name}"] = fsum(values) / len(values)
    return scores
