"""Scores for loggers and callbacks. They come from torchmetrics and decide nothing."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torchmetrics.functional import classification, regression

from tabdet.table.target import Target
from tabdet.training.monitor import Progress
from tabdet.training.problem import Problem


def metrics(
    target: Target | None, problem: Problem, members: Sequence[Progress]
) -> dict[str, float]:
    """Unweighted scores of all members' predictions for their validation rows, pooled."""
    members = [member for member in members if member.raw]
    if target is None or not members:
        return {}
    scores = {}
    for name in [name for name in members[0].raw if name != "train"]:
        raw = torch.cat([member.raw[name] for member in members], 1).cpu()
        y = torch.cat([member.watched[name].y for member in members], 1).cpu()
        if target.task == "regression":
            errors = regression.mean_squared_error(raw.T, y.T, squared=False, num_outputs=len(y))
            scores[f"{name}_rmse"] = (errors * problem.scale.unit).mean().item()
        elif target.n_outputs > 1:
            labels = y[0].long()
            predicted = (raw[0] > 0).long() if len(raw) == 1 else raw.argmax(0)
            scores[f"{name}_accuracy"] = classification.multiclass_accuracy(
                predicted, labels, target.n_outputs, average="micro", validate_args=False
            ).item()
            if len(raw) == 1 and labels.min() < labels.max():
                auc = classification.binary_auroc(raw[0].sigmoid(), labels, validate_args=False)
                scores[f"{name}_auc"] = auc.item()
    return scores
