"""A graph's outputs: what `Fitted` computes, on modules whose kernels are replaced."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

import tabdet.export.arithmetic  # noqa: F401  (It registers its translations.)
from tabdet.export import network, trees
from tabdet.export.tracing import STRING, Traced, blank, node
from tabdet.learning.baseline import curves
from tabdet.learning.fitted import Fitted, Inputs, Runtime
from tabdet.soft.forest import SoftForest
from tabdet.table.target import Target
from tabdet.tabnet.network import TabNet
from tabdet.trees.forest import Forest

_SCORES: dict[type, Callable[[Any, Tensor], Tensor]] = {
    Forest: trees.forest_scores,
    SoftForest: trees.soft_forest_scores,
    TabNet: network.network_scores,
}


def names(fitted: Fitted) -> list[str]:
    if fitted.target.has_classes:
        return ["prediction", "probabilities"]
    if fitted.baseline is not None:
        return ["prediction", "survival"]
    return ["prediction"] if fitted.uncertainty is None else ["prediction", "std", "interval"]


def answers(fitted: Fitted, rows: Inputs, coverage: float) -> list[Any]:
    """In the order of `names`, for traced rows or real ones. Several tasks' probabilities are a
    list, unless they are 0/1 labels. A label is its index in `labels`."""
    # The warning about forecasts is turned off, as it would read the rows' values.
    fitted, target, on = replace(fitted, warned_of={"forecasts"}), fitted.target, Runtime(None, 1)
    if target.has_classes:
        sizes = [task.n_outputs for task in target.each_task]
        by_task = fitted.predictions(rows, on).split(sizes, 1)
        best = [own.argmax(1) + sum(sizes[:at]) for at, own in enumerate(by_task)]
        if target.is_multilabel:
            return [torch.stack(best, 1), torch.stack([own[:, 1] for own in by_task], 1)]
        return [torch.stack(best, 1), list(by_task)] if target.tasks else [best[0], by_task[0]]
    if fitted.baseline is not None:
        risks = fitted.predictions(rows, on)
        return [risks[:, 0], curves(risks, fitted.baseline.log_hazards)]
    if fitted.uncertainty is None:
        found = [fitted.predictions(rows, on)]
    else:
        levels = torch.tensor(fitted.uncertainty.interval_levels(coverage), dtype=torch.float64)
        found = [*fitted.moments(rows, on), fitted.quantiles(rows, levels, on)]
    return [each[:, 0] if target.flat else each for each in found]


def traced(fitted: Fitted, rows: Inputs, coverage: float) -> list[Any]:
    twin = replace(
        fitted, module=_traceable(fitted.module), uncertainty=_traceable(fitted.uncertainty)
    )
    found = answers(twin, rows, coverage)
    if fitted.target.has_classes:
        known = labels(fitted.target)
        dtype = STRING if known.dtype == object else torch.from_numpy(known).dtype
        found[0] = node("Gather", known, found[0], like=blank(dtype, *found[0].shape))
    return found


def labels(target: Target) -> np.ndarray:
    """Of all tasks: bools, int64 or doubles if they are all such, and otherwise their texts."""
    classes = [np.asarray(task.classes) for task in target.each_task]
    kinds = {own.dtype.kind.replace("u", "i") for own in classes}
    for kind, dtype in (("b", np.bool_), ("i", np.int64), ("f", np.float64)):
        if kinds == {kind} and all(np.array_equal(own.astype(dtype), own) for own in classes):
            return np.concatenate(classes).astype(dtype)
    return np.array([text for task in target.each_task for text in task.class_texts()], object)


def _traceable(module: Any) -> Any:
    twin = copy.deepcopy(module)
    for own in twin.modules() if twin is not None else ():
        if scores := _SCORES.get(type(own)):
            own._raw_scores = _once(scores, own)
    return twin


def _once(scores: Callable[[Any, Tensor], Tensor], module: Any) -> Callable[[Traced], Tensor]:
    """Several outputs need a module's scores, which the graph is to compute once."""
    known: dict[str, Tensor] = {}

    def remembered(X: Traced) -> Tensor:
        if X.value not in known:
            known[X.value] = scores(module, X)
        return known[X.value]

    return remembered
