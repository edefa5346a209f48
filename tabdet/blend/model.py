"""A blend as an `nn.Module`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from tabdet.compiling import Model
from tabdet.derived.columns import Derived
from tabdet.resizable import ResizableModule
from tabdet.soft.learner import SOFT_FOREST
from tabdet.tabnet.learner import TABNET
from tabdet.trees.learner import BOOST

BLENDABLE = {family.name: family for family in (BOOST, TABNET, SOFT_FOREST)}


class Blend(Model, ResizableModule):
    """`forward` maps encoded rows to the weighted mean of the candidates' raw scores.

    The blend computes the derived columns once, and its candidates take them as inputs.
    """

    weights: Tensor  # (candidates,): positive, with a sum of 1
    center: Tensor  # (outputs,): a raw score is center + unit * the weighted mean
    unit: Tensor
    background: Tensor  # (rows, inputs): made-up rows, against which networks are explained

    def __init__(self, candidates: Sequence[Sequence[Any]] = (), link: str = "identity") -> None:
        """`candidates` holds each one's family and structure."""
        super().__init__()
        self.link, self.derived = link, Derived()
        self.candidates = nn.ModuleList(BLENDABLE[name].module(**own) for name, own in candidates)
        for name in ("weights", "center", "unit", "background"):
            self.register_buffer(name, torch.empty(0, dtype=torch.float64))

    @property
    def structure(self) -> dict[str, Any]:
        """The constructor's arguments, with which `load_state_dict` restores this blend."""
        names = {family.module: name for name, family in BLENDABLE.items()}
        candidates = [[names[type(each)], each.structure] for each in self.candidates]
        return {"candidates": candidates, "link": self.link}

    def _raw_scores(self, X: Tensor) -> Tensor:
        X = self.derived(X)
        return self.center + self.unit * weighted([own(X) for own in self.candidates], self.weights)

    def _of_members(self, members: Sequence[int]) -> Blend:
        """Each candidate has already kept just the members that trained on all rows."""
        return self


def weighted(terms: Sequence[Tensor], weights: Tensor | Sequence[float]) -> Tensor:
    """A plain float sum, in the fixed order of the candidates."""
    first, *others = (term * weight for term, weight in zip(terms, weights, strict=True))
    return sum(others, first)
