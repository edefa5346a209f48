"""The loss of pretraining."""

from __future__ import annotations

import torch
from torch import Tensor

from tabdet.exact.compiler import formula
from tabdet.exact.primitives import Values, where
from tabdet.objectives.base import Pointwise


@formula
def _miss(raw: Values, y: Values) -> Values:
    return where(y == y, raw - y, 0.0)


@formula
def _loss(raw: Values, y: Values, shape: float, size: Values) -> Values:
    return _miss(raw, y) * _miss(raw, y) * 0.5


@formula
def _derivatives(raw: Values, y: Values, shape: float, size: Values) -> tuple[Values, Values]:
    return _miss(raw, y), 1.0


class Reconstruction(Pointwise):
    """Half the squared error, over the targets that are not NaN."""

    loss, derivatives = _loss, _derivatives

    def start(self, y: Tensor, weight: Tensor, offset: Tensor | None = None) -> Tensor:
        return torch.zeros(len(y), dtype=torch.float64)
