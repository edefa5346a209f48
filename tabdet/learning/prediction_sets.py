"""A classifier's prediction sets, whatever its family."""

from __future__ import annotations

import torch
from torch import Tensor

from tabdet.learning.calibration import Calibration
from tabdet.resizable import ResizableModule


class PredictionSets(ResizableModule):
    """A set holds the classes that are at least as probable as the true class was for a given
    share of held-out rows.

    The finished model's own probabilities for those rows can lower that threshold. It has trained
    on them, so that is rare. But where many rows are alike, a slight difference from the members
    that validated would put them all below it.
    """

    is_conformal: Tensor  # whether those were rows that the fit never saw

    def __init__(self, is_conformal: bool = False) -> None:
        super().__init__()
        self.calibration = Calibration()
        self.register_buffer("is_conformal", torch.tensor(is_conformal))

    def learn(self, of_true_class: Tensor, weight: Tensor) -> PredictionSets:
        """From probabilities (rows, tasks), beside which may stand the finished model's."""
        self.calibration.learn(-of_true_class, weight)  # 1 - p would round small ones.
        return self

    def thresholds(self, coverage: float, n_tasks: int) -> Tensor:
        """(tasks,): the least probability that gets a class into the set."""
        levels = self.calibration.ranks.new_tensor([coverage])
        return -self.calibration(levels, is_upper=True).view(-1, n_tasks).amax(0)
