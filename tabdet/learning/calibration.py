"""Empirical quantiles of held-out errors, for conformal intervals and prediction sets."""

from __future__ import annotations

from functools import partial

import torch
from torch import Tensor

from tabdet.exact import sums
from tabdet.objectives import gaps
from tabdet.objectives.scale import root_mean_square
from tabdet.resizable import ResizableModule

_MOST_KEPT = 2000
_SLACK = 1e-9  # keeps a level such as 0.95, times 20, from rounding past a whole rank


class Calibration(ResizableModule):
    """Holds n residuals in order, or evenly spaced ones if there are many.

    An upper quantile is the residual of rank ceil(level * (n + 1)), and a lower one that of rank
    floor(level * (n + 1)), as split-conformal prediction requires. Thinning only widens them.
    """

    residuals: Tensor  # (targets, kept), ascending
    ranks: Tensor  # (targets, kept): cumulative weight, with weights scaled to a mean of 1
    own_weights: Tensor
    root_mean_square: Tensor  # (targets,)

    def __init__(self) -> None:
        super().__init__()
        for name in ("residuals", "ranks", "own_weights", "root_mean_square"):
            self.register_buffer(name, torch.empty(0, dtype=torch.float64))

    def learn(self, residuals: Tensor, weight: Tensor) -> None:
        """`residuals` is (rows, targets), with NaN for gaps. Each target needs a value."""
        n_kept = min(len(weight), _MOST_KEPT)
        learnt = gaps.by_target(partial(_in_order, n_kept), residuals, weight)
        self.residuals, self.ranks, self.own_weights, self.root_mean_square = learnt

    @property
    def n_rows(self) -> int:
        """Of the target that has fewest."""
        return round(self.ranks[:, -1].amin().item())

    def supports(self, level: float) -> bool:
        """Whether there are enough residuals for this level's guarantee."""
        return min(level, 1 - level) * (self.n_rows + 1) >= 1 - _SLACK

    def forward(self, levels: Tensor, is_upper: bool = False) -> Tensor:
        """Levels (..., n) in [0, 1] to (targets, n). Clamped to the residuals' range.

        Those under a half are lower bounds, unless `is_upper`.
        """
        wanted = (levels * (self.ranks[:, -1:] + 1)).contiguous()
        upper = torch.searchsorted(self.ranks, wanted - _SLACK)
        first_ranks = self.ranks - self.own_weights + 1
        lower = torch.searchsorted(first_ranks, wanted + _SLACK, right=True) - 1
        chosen = upper if is_upper else torch.where(levels < 0.5, lower.minimum(upper), upper)
        return self.residuals.gather(1, chosen.clamp(0, self.residuals.shape[1] - 1))


def _in_order(n_kept: int, residuals: Tensor, weight: Tensor) -> tuple[Tensor, ...]:
    """The buffers of a `Calibration`. With fewer rows than `n_kept`, some stand twice."""
    n_rows = len(weight)
    weight = weight * (n_rows / sums.total(weight, 0).item())
    weight = sums.on_grid(weight, 0, sums.sum_bits(n_rows))
    weight, by_weight = weight.sort(stable=True)  # Equal residuals must not keep row order.
    residuals = residuals[by_weight] + 0.0
    ordered, order = residuals.T.sort(stable=True)
    kept = torch.arange(n_kept) * (n_rows - 1) // max(1, n_kept - 1)
    parts = ordered, weight[order].cumsum(1), weight[order]
    return *(each[:, kept].contiguous() for each in parts), root_mean_square(residuals, weight)
