"""A classifier's prediction sets, whatever its family."""

from __future__ import annotations

import torch
from torch import Tensor

from tabdet.learning.calibration import Calibration
from tabdet.resizable import ResizableModule


class PredictionSets(ResizableModule):
    """A set holds the classes that are at least as probable as the true class was for a given
    share of held-out rows."""

    is_conformal: Tensor  # whether those were rows that the fit never saw

    def __init__(self, is_conformal: bool = False) -> None:
        super().__init__()
        self.calibration = Calibration()
        self.register_buffer("is_conformal", torch.tensor(is_conformal))

    def learn(self, of_true_class: Tensor, weight: Tensor) -> PredictionSets:
        """From probabilities (rows, tasks). Negated, and not taken from 1, none is rounded."""
        self.calibration.learn(-of_true_class, weight)
        return self

    def thresholds(self, coverage: float) -> Tensor:
        """(tasks,): the least probability that gets a class into the set."""
        levels = self.calibration.ranks.new_tensor([coverage])
        return -self.calibration(levels, is_upper=True)[:, 0]
