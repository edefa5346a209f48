"""The loss of pretraining."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from tabdet.exact.primitives import Values, where
from tabdet.objectives.base import Derivatives, Pointwise
from tabdet.objectives.classification import MulticlassLogLoss
from tabdet.objectives.composite import Composite, Part


def reconstruction(n_numbers: int, n_labels: Sequence[int]) -> Composite:
    """Squared error on the numbers, then log loss on each category. NaN targets do not count."""
    parts = [Part(_Numbers(), n_numbers, n_numbers, None)] if n_numbers else []
    for n in n_labels:
        parts.append(Part(MulticlassLogLoss(n), n, 1, torch.ones(n, dtype=torch.float64)))
    return Composite(parts)


class _Numbers(Pointwise):
    @staticmethod
    def loss(raw: Values, y: Values, shape: float, size: Values) -> Values:
        return where(y == y, (raw - y) * (raw - y) * 0.5, 0.0)

    @staticmethod
    def derivatives(raw: Values, y: Values, shape: float, size: Values) -> Derivatives:
        return where(y == y, raw - y, 0.0), 1.0

    def start(self, y: Tensor, weight: Tensor, offset: Tensor | None = None) -> Tensor:
        return torch.zeros(len(y), dtype=torch.float64)
