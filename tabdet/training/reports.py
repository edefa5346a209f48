"""Scores for loggers and callbacks. They come from torchmetrics and decide nothing."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torchmetrics.functional import classification, regression

from tabdet.objectives.monitor import Progress
from tabdet.objectives.problem import Problem


def metrics(problem: Problem, members: Sequence[Progress]) -> dict[str, float]:
    """Unweighted scores of all members' predictions for their validation rows, pooled."""
    target, members = problem.target, [member for member in members if member.raw]
    if target is None or not members:
        return {}
    scores = {}
    for name in [name for name in members[0].raw if name != "train"]:
        predicted = problem.predictions(
            torch.cat([member.raw[name] for member in members], 1).cpu()
        )
        y = torch.cat([member.watched[name].truth for member in members], 1).cpu()
        if target.task == "regression":
            errors = regression.mean_squared_error(
                predicted.T, y.T, squared=False, num_outputs=len(y)
            )
            scores[f"{name}_rmse"] = errors.mean().item()
        elif target.n_outputs > 1:
            labels = y[0].long()
            scores[f"{name}_accuracy"] = classification.multiclass_accuracy(
                predicted.argmax(0), labels, target.n_outputs, average="micro", validate_args=False
            ).item()
            if target.n_outputs == 2 and labels.min() < labels.max():
                auc = classification.binary_auroc(predicted[1], labels, validate_args=False)
                scores[f"{name}_auc"] = auc.item()
    return scores
