"""The members' mean scores, for the history, the loggers and the finished model."""

from __future__ import annotations

from collections.abc import Sequence
from math import fsum

from tabdet.learning.early_stopping import EarlyStopper
from tabdet.objectives.problem import Problem

_NOT_LOGGED = "mae", "log_loss"  # They would add little to the loss and the other metrics.


def mean_scores(members: Sequence[EarlyStopper]) -> dict[str, float]:
    return _means([member.scores for member in members if member.scores])


def final_scores(problem: Problem, members: Sequence[EarlyStopper]) -> dict[str, float]:
    """The members' mean loss and metrics on the deciding rows, each at the state that it keeps."""
    name, found = problem.data.stop_set, []
    if name is None:
        return {}
    for member in [member for member in members if member.best_scores]:
        names = ["loss", *(metric.name for metric in problem.reported)]
        recorded = {each: member.best_scores[f"{name}_{each}"] for each in names}
        found.append(recorded | member.metrics_of(member.best_raw, name, problem.usual))
    return _means(found)


def logged_scores(problem: Problem, members: Sequence[EarlyStopper]) -> dict[str, float]:
    """For loggers: the members' latest mean metrics on each validation set. They decide nothing."""
    recorded = [metric.name for metric in problem.reported]
    wanted = [m for m in problem.usual if m.name not in (*_NOT_LOGGED, *recorded)]
    members = [member for member in members if member.raw]
    scores: dict[str, float] = {}
    names = [name for member in members[:1] for name in member.raw]
    for name in [name for name in names if name != "train" or name in problem.data.eval_sets]:
        means = _means([member.metrics_of(member.raw[name], name, wanted) for member in members])
        scores |= {f"{name}_{metric}": mean for metric, mean in means.items()}
    return scores


def _means(scores: Sequence[dict[str, float]]) -> dict[str, float]:
    names = scores[0] if scores else {}
    return {name: fsum(own[name] for own in scores) / len(scores) for name in names}
