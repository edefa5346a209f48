"""A classifier's prediction sets, whatever its family."""

from __future__ import annotations

from collections.abc import Sequence
from math import ceil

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
        """From probabilities (rows, tasks), beside which may stand the finished model's.

        A gap is NaN. Nothing is known of a task that has only gaps, so its sets hold all classes.
        """
        of_true_class = torch.where(of_true_class.isnan().all(0), 0.0, of_true_class)
        self.calibration.learn(-of_true_class, weight)  # 1 - p would round small ones.
        return self

    def thresholds(self, coverage: float, n_tasks: int) -> Tensor:
        """(tasks,): the least probability that gets a class into the set."""
        levels = self.calibration.ranks.new_tensor([coverage])
        return -self.calibration(levels, is_upper=True).view(-1, n_tasks).amax(0)

    def class_thresholds(self, coverage: float, n_classes: Sequence[int]) -> Tensor:
        """`thresholds` for each column of the probabilities, given each task's classes."""
        if self.is_conformal and not self.calibration.supports(max(coverage, 0.5)):
            raise ValueError(
                f"A conformal set of coverage {coverage} needs "
                f"{ceil(coverage / (1 - coverage) - 1e-9)} calibration rows, but calibrate was "
                f"given {self.calibration.n_rows}."
            )
        by_task = self.thresholds(coverage, len(n_classes))
        return by_task.repeat_interleave(torch.tensor(n_classes))
