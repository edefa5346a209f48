"""Trying a metric on right and wrong predictions: whether it runs, and which way is better."""

from __future__ import annotations

from math import isfinite, isnan, nan

import torch
from torch import Tensor

from tabdet.exact import rng
from tabdet.objectives import gaps
from tabdet.objectives.truth import HIGHER, LOWER, UNKNOWN, Metric, Score, Truth
from tabdet.table.table import Table
from tabdet.table.target import SURVIVAL, Target

_ROWS, _ROWS_AT_AN_END = 1000, 20
_TIE = 1e-9  # of the largest score: a smaller difference may be rounding
_MARGIN = 1e-9  # keeps predictions off the ends of a range, where logarithms fail


def find_sign(metric: Metric, target: Target, table: Table, may_fail: bool = False) -> int:
    """UNKNOWN unless the wrong predictions that score differently from the right one all agree."""
    score, predictions = _trial(metric, target, table)
    right, *wrong = scores = [
        _tried(score, each) if may_fail else score(each) for each in predictions
    ]
    tie = _TIE * max((abs(each) for each in scores if isfinite(each)), default=0.0)
    signs = {LOWER if each > right else HIGHER for each in wrong if abs(each - right) > tie}
    return signs.pop() if len(signs) == 1 else UNKNOWN


def can_score(metric: Metric, target: Target, table: Table) -> bool:
    """Whether it gives a number for any of the predictions."""
    score, predictions = _trial(metric, target, table)
    return any(not isnan(_tried(score, each)) for each in reversed(predictions))


def _trial(metric: Metric, target: Target, table: Table) -> tuple[Score, list[Tensor]]:
    """The metric on some rows, and predictions for them. The first is right."""
    truth = Truth.of(table, _rows(target, table))
    score, y = metric.on(truth), truth.y
    if target.has_classes:
        predictions = _probabilities(y, target, (truth.keys() & 1).bool())
    else:
        predictions = _risks(y) if target.task == SURVIVAL else _values(y)
    return score, predictions


def _tried(score: Score, predictions: Tensor) -> float:
    try:
        return score(predictions)
    except Exception:  # A function need not cope with such extreme predictions, or these rows.
        return nan


def _rows(target: Target, table: Table) -> Tensor:
    source = rng.stream(0, "direction")
    rows = [(table.sample if table.groups is None else table.sample_groups)(source, _ROWS)]
    if target.has_classes or target.task == SURVIVAL:  # A rare class or event must be among them.
        for column, ends in zip(table.target.T, gaps.ends(table.target).T, strict=True):
            rows += [table.sample(source, _ROWS_AT_AN_END, column == end) for end in ends]
    return torch.cat(rows).unique()


def _probabilities(y: Tensor, target: Target, is_in_half: Tensor) -> list[Tensor]:
    """Right, wrong, and half wrong, for scores to which the names of classes make no difference."""

    def sure_of(indices: Tensor, n_classes: int) -> Tensor:
        is_chosen = torch.arange(n_classes)[:, None] == indices % n_classes
        return is_chosen.double() * (1 - _MARGIN * n_classes) + _MARGIN

    sizes = [task.n_outputs for task in target.each_task]
    return [torch.cat(list(map(sure_of, y + shift, sizes))) for shift in (0, 1, is_in_half)]


def _values(y: Tensor) -> list[Tensor]:
    """Right, in reverse order, too low and too high. All lie within the range of y."""
    high, low = gaps.ends(y.T)[:, :, None]
    room = torch.where(high > low, 0.0, torch.where(high == 0, 1.0, high.abs() * 0.5))
    low, high = low - room, high + room
    margin = (high - low) * _MARGIN
    guesses = y, high - (y - low), y * 0.5 + low * 0.5, y * 0.5 + high * 0.5
    return [each.clamp(low + margin, high - margin) for each in guesses]


def _risks(y: Tensor) -> list[Tensor]:
    """Early events highest and censored rows lowest, and the reverse."""
    times, events = y
    risks = torch.where(events > 0, 1.0 - times / (gaps.ends(y.T)[0, 0] + 1e-300), -1.0)[None]
    return [risks, -risks]
