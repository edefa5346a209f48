"""From raw scores to predictions."""

from __future__ import annotations

import torch
from torch import Tensor

from tabdet.exact.elementary import exp
from tabdet.objectives.classification import probabilities
from tabdet.table.target import Target


def predictions(raw: Tensor, target: Target, link: str) -> Tensor:
    """(outputs, rows) to probabilities (classes, rows), or to values (targets, rows)."""
    if target.tasks:
        parts = zip(raw.split([task.n_scores for task in target.tasks]), target.tasks, strict=True)
        return torch.cat([probabilities(own, task.n_outputs) for own, task in parts])
    if target.is_classification:
        return probabilities(raw, target.n_outputs)
    return exp(raw) if link == "log" else raw


def check_offset(offset: Tensor, n_outputs: int) -> None:
    if offset.shape[1] != n_outputs:
        raise ValueError(
            f"offset has {offset.shape[1]} column(s), but the model has {n_outputs} raw score(s)."
        )
