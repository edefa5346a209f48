"""Models learn targets of mean 0 and spread 1, so that no setting depends on their unit."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from tabdet.exact import sums
from tabdet.exact.elementary import power_of_two, sqrt
from tabdet.exact.primitives import clamp
from tabdet.memory import empty
from tabdet.parallel import workers
from tabdet.parallel.row_sums import mean_over_rows


class Scale(NamedTuple):
    center: Tensor  # (columns,)
    unit: Tensor  # (columns,); 0 for a constant, which is then predicted exactly

    @classmethod
    def identity(cls, n_columns: int) -> Scale:
        zeros = torch.zeros(n_columns, dtype=torch.float64)
        return cls(zeros, zeros + 1.0)

    @classmethod
    def of(cls, x: Tensor, weight: Tensor | None = None) -> Scale:
        """The mean and standard deviation of finite x (rows, columns), at any magnitude."""
        high, low = workers.highest(x), -workers.highest(-x.amin(0, True) if len(x) else x)
        middle = torch.where(high == low, high, high * 0.5 + low * 0.5)
        # Within [-1, 1] squares cannot overflow, and a large offset costs no precision.
        size = power_of_two(sums.exponent_above(clamp(high - middle, 1e-307, 4e307)))
        mean = mean_over_rows(x, weight, lambda rows: (rows - middle) / size)

        def squares(rows: Tensor) -> Tensor:
            deviations = (rows - middle) / size - mean
            return deviations * deviations

        variance = mean_over_rows(x, weight, squares)
        return cls(middle + mean * size + 0.0, sqrt(variance) * size)

    def standardise(self, x: Tensor) -> Tensor:
        centered = torch.sub(x, self.center, out=empty(x.shape, "float64", x.device))
        return centered.div_(torch.where(self.unit > 0, self.unit, 1.0))


def root_mean_square(x: Tensor, weight: Tensor) -> Tensor:
    """Of each column of x, at any magnitude. It is the standard deviation of [x, -x]."""
    return Scale.of(torch.cat([x, -x]), torch.cat([weight, weight])).unit
