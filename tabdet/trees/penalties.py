"""`l1_regularization` and `min_split_gain`, from the target's own units to those of the trees."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from tabdet.exact.elementary import exp
from tabdet.objectives.classification import MulticlassLogLoss
from tabdet.objectives.custom import CustomLoss
from tabdet.objectives.problem import Problem
from tabdet.objectives.regression import Pinball
from tabdet.trees.settings import BoostSettings

_LARGEST = 1e60  # beyond any sum of scaled gradients, and any gain


class Penalties:
    """The settings refer to the loss of true raw scores, but trees see that of scaled ones."""

    def __init__(self, problem: Problem, settings: BoostSettings) -> None:
        self._objective, (center, unit) = problem.objective, problem.scale
        self._given = float(settings.l1_regularization), float(settings.min_split_gain)
        # Each (outputs,): what a scaled 1 truly is, of a gradient and of a step.
        self._gradient = self._step = torch.where(unit > 0, unit, 1.0)
        if isinstance(self._objective, CustomLoss):
            self._gradient = self._step * self._objective.curvature
        elif problem.link == "log":  # Targets are divided by exp(center).
            self._gradient = exp(center * (2 - problem.variance_power))
        elif isinstance(self._objective, MulticlassLogLoss):
            # LightGBM's Hessians are larger by classes / (classes - 1), and its gains smaller.
            self._step = self._step * (1 - 1 / len(unit))
        # Absolute error is twice the pinball loss of the median.
        self._of_pinball = 2.0 if getattr(settings, "loss", None) == "absolute_error" else 1.0

    @property
    def l1_of_quantiles(self) -> float:
        """The L1 penalty on the pinball loss, whose gradient has the unit of the rows' weights."""
        return self._given[0] / self._of_pinball

    def scaled(self, raw: Tensor, y: Tensor, weight: Tensor) -> list[tuple[float, float]]:
        """Both for each output, to go with the derivatives at these scores."""
        if not any(self._given):
            return [(0.0, 0.0)] * len(raw)
        gradient = self._gradient
        if isinstance(self._objective, Pinball):  # Its derivatives have a factor for each round.
            sizes: Any = self._objective.sizes(raw, y, weight).cpu()
            level, ones = self._objective.shape, torch.ones_like(gradient)
            slope = self._objective.derivatives(ones, ones * 0.0, level, sizes)[0]
            gradient = ones * ((1 - level) * self._of_pinball) / slope
        l1, gain = (torch.full_like(gradient, each) / gradient for each in self._given)
        both = torch.stack([l1, gain / self._step], 1).nan_to_num(0.0).clamp(max=_LARGEST)
        return list(map(tuple, both.tolist()))
