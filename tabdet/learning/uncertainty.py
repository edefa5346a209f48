"""A regressor's predictive quantiles, whatever its family."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from tabdet.exact.elementary import exp, log
from tabdet.exact.primitives import maximum
from tabdet.learning import count_quantiles
from tabdet.learning.calibration import Calibration
from tabdet.objectives import gaps
from tabdet.resizable import ResizableModule
from tabdet.settings import number
from tabdet.table.matrix import Matrix, Values, beside
from tabdet.table.table import Table

CRPS_LEVELS = (np.arange(100) + 0.5) / 100


class Uncertainty(ResizableModule):
    """A quantile is the prediction, plus the row's spread times a quantile of the calibration.

    The spread comes from a small forest over the row and its prediction, or is constant if that
    forest is empty.
    """

    unit: Tensor  # (targets,)
    variance_power: Tensor  # Under a log link, spreads go on growing where the forest is flat.
    is_conformal: Tensor  # whether it was calibrated on rows that the fit never saw
    dispersion: Tensor | None  # (targets,), if they are counts
    is_rare: Tensor | None  # (targets,), if they are counts
    _optional = ("dispersion", "is_rare")

    def __init__(self, forest: Any, n_targets: int, variance_power: float = 0.0) -> None:
        """`forest` is a `Forest` with a log link, which may be empty."""
        super().__init__()
        self.forest, self.calibration = forest, Calibration()
        self.register_buffer("unit", torch.ones(n_targets, dtype=torch.float64))
        self.register_buffer("variance_power", self.unit.new_tensor(variance_power))
        self.register_buffer("is_conformal", torch.tensor(False))
        self.register_buffer("dispersion", None)
        self.register_buffer("is_rare", None)

    def forward(self, X: Values, predictions: Tensor) -> Tensor:
        """Spreads (rows, targets), for encoded X and its predictions (rows, targets)."""
        spreads = self.trend(predictions) * self.unit
        if not len(self.forest.start):
            return spreads
        return (
            exp(self.forest(beside(X if isinstance(X, Matrix) else X.double(), [predictions])))
            * spreads
        )

    def quantiles(self, X: Values, predictions: Tensor, levels: Tensor, link: str) -> Tensor:
        """(rows, targets, n), for `levels` of shape (targets, 1 or rows, n)."""
        residuals = self.calibration(levels.flatten(1)).view(levels.shape).transpose(0, 1)
        result = predictions[..., None] + self(X, predictions)[..., None] * residuals
        result = maximum(result, 0.0) if link == "log" else result
        if self.dispersion is None:
            return result
        if self.is_conformal:  # Rounding keeps the guarantee, and a family would not.
            return result.round()
        assert self.is_rare is not None
        levels = levels.transpose(0, 1).expand_as(result)
        return count_quantiles.with_counts(
            result.round(), predictions, self.dispersion, self.is_rare, levels
        )

    def interval_levels(self, coverage: float) -> list[float]:
        """The levels of the quantiles at the two ends of a central interval."""
        if not number("(0, 1)").accepts(coverage):
            raise ValueError(f"coverage must be a number in (0, 1), not {coverage!r}.")
        tail = (1 - coverage) / 2
        if self.is_conformal and not self.calibration.supports(tail):
            raise ValueError(
                f"A conformal interval of coverage {coverage} needs {round(1 / tail) - 1} "
                f"calibration rows, but calibrate was given {self.calibration.n_rows}."
            )
        return [tail, 1 - tail]

    def trend(self, predictions: Tensor) -> Tensor:
        if not self.variance_power:
            return torch.ones_like(predictions)
        return exp(log(predictions) * (self.variance_power * 0.5))

    def calibrate(self, table: Table, predictions: Tensor, is_poisson: bool) -> None:
        """Replace the residuals by those of fresh rows."""
        is_count = is_poisson and count_quantiles.are_counts(table.target)
        self.dispersion = torch.zeros_like(self.unit) if is_count else None
        residuals = table.target - predictions
        if not self.unit.all():  # A target that was constant has no spread to scale.
            self.unit = torch.where(self.unit > 0, self.unit, 1.0)
        self.calibration.learn(residuals / self(table.values, predictions), table.weight)
        self.is_conformal.fill_(True)


def mean_crps(quantiles: np.ndarray, table: Table) -> float:
    """From the table's quantiles (rows, targets, levels) at `CRPS_LEVELS`."""
    misses = table.target.numpy()[..., None] - np.ascontiguousarray(quantiles)
    losses = 2 * misses * (CRPS_LEVELS - (misses < 0))
    return gaps.mean(losses.mean(2), table)
