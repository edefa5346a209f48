"""SHAP values of a module that has them: hard or soft trees, or a blend."""

from __future__ import annotations

import copy
from typing import Any

import torch
from torch import Tensor

from tabdet.blend import sampled_shapley
from tabdet.blend.model import Blend, weighted
from tabdet.soft.forest import SoftForest
from tabdet.tabnet.network import TabNet
from tabdet.trees import shapley


@torch.no_grad()
def explain(module: Any, X: Tensor) -> Tensor:
    """(rows, columns, outputs), for encoded rows."""
    if isinstance(module, Blend):
        parts = [_explain_candidate(module, each, X) for each in module.candidates]
        return weighted(parts, module.weights) * module.unit
    if isinstance(module, SoftForest):
        return shapley.explain(module._with_learnt_leaves(), X, module._openings)
    return shapley.explain(module, X)


@torch.no_grad()
def expected_value(module: Any) -> Tensor:
    """(outputs,): what a row's SHAP values are added to."""
    if isinstance(module, Blend):
        parts = [
            sampled_shapley.expected_value(module, each)
            if isinstance(each, TabNet)
            else expected_value(each)
            for each in module.candidates
        ]
        return module.center + module.unit * weighted(parts, module.weights)
    is_soft = isinstance(module, SoftForest)
    return shapley.expected_value(module._with_learnt_leaves() if is_soft else module)


def _explain_candidate(blend: Blend, candidate: Any, X: Tensor) -> Tensor:
    if isinstance(candidate, TabNet):
        return sampled_shapley.explain(blend, candidate, X.double())
    trees = copy.deepcopy(candidate)  # It must know which columns of X its inputs come from.
    trees.derived.assign(int(blend.derived.n_columns or 0), blend.derived.steps)
    return explain(trees, X)
