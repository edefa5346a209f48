"""Scores for loggers and callbacks. They come from torchmetrics and decide nothing."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import fmean

import torch
from torch import Tensor
from torchmetrics.functional import classification, regression

from tabdet.exact import workers
from tabdet.objectives.monitor import Progress
from tabdet.objectives.problem import Problem
from tabdet.table.target import Target


def metrics(problem: Problem, members: Sequence[Progress]) -> dict[str, float]:
    """Unweighted scores of all members' predictions for their validation rows, pooled."""
    target, members = problem.target, [member for member in members if member.raw]
    if target is None or not members:
        return {}
    scores = {}
    for name in [name for name in members[0].raw if name != "train"]:
        raw = workers.concatenate(torch.cat([member.raw[name].T for member in members]).cpu()).T
        truths = [member.watched[name].truth.T for member in members]
        predicted, y = problem.predictions(raw), workers.concatenate(torch.cat(truths).cpu()).T
        tasks = target.each_task
        shares = predicted.split([task.n_outputs for task in tasks])
        found = list(map(_scores, tasks, shares, y.split(1) if target.tasks else [y]))
        for metric in [metric for metric in found[0] if all(metric in own for own in found)]:
            scores[f"{name}_{metric}"] = fmean(own[metric] for own in found)
    return scores


def _scores(target: Target, predicted: Tensor, y: Tensor) -> dict[str, float]:
    if target.task == "regression":
        errors = regression.mean_squared_error(predicted.T, y.T, squared=False, num_outputs=len(y))
        return {"rmse": errors.mean().item()}
    scores, labels = {}, y[0].long()
    if target.n_outputs > 1:
        scores["accuracy"] = classification.multiclass_accuracy(
            predicted.argmax(0), labels, target.n_outputs, average="micro", validate_args=False
        ).item()
    if target.n_outputs == 2 and labels.min() < labels.max():
        scores["auc"] = classification.binary_auroc(
            predicted[1], labels, validate_args=False
        ).item()
    return scores
