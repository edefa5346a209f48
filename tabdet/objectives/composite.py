"""Several losses side by side, each on raw scores and targets of its own."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from tabdet.objectives.base import Objective


class Part(NamedTuple):
    objective: Objective
    n_scores: int
    n_targets: int
    class_weights: Tensor | None  # (classes,), if the target is a label. A NaN label weighs 0.


class Composite(Objective):
    """The sum of the parts' losses."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self._parts = parts

    def on(self, rows: Tensor) -> Composite:
        return Composite([part._replace(objective=part.objective.on(rows)) for part in self._parts])

    def start(self, y: Tensor, weight: Tensor, offset: Tensor | None = None) -> Tensor:
        offsets = [None] * len(self._parts) if offset is None else self._by_part(offset)
        parts = zip(self._targets(y, weight), offsets, strict=True)
        return torch.cat([part.start(y, weight, own) for (part, y, weight), own in parts])

    def losses(self, raw: Tensor, y: Tensor, weight: Tensor) -> Tensor:
        parts = zip(self._by_part(raw), self._targets(y, weight), strict=True)
        losses = [part.losses(own, y, weight) for own, (part, y, weight) in parts]
        return sum(losses[1:], losses[0])

    def slopes(self, raw: Tensor, y: Tensor, weight: Tensor) -> Tensor:
        parts = zip(self._by_part(raw), self._targets(y, weight), strict=True)
        return torch.cat([part.slopes(own, y, weight) for own, (part, y, weight) in parts])

    def fill_derivatives(self, raw: Tensor, y: Tensor, weight: Tensor, out: Tensor) -> None:
        parts = zip(self._by_part(raw), self._targets(y, weight), strict=True)
        derivatives = []
        for own, (part, labels, weights) in parts:
            derivatives.append(out.new_empty(2, *own.shape))
            part.fill_derivatives(own, labels, weights, derivatives[-1])
        out[:] = torch.cat(derivatives, 1)

    def _by_part(self, raw: Tensor) -> Sequence[Tensor]:
        return raw.split([part.n_scores for part in self._parts])

    def _targets(self, y: Tensor, weight: Tensor) -> Iterator[tuple[Objective, Tensor, Tensor]]:
        columns = y.split([part.n_targets for part in self._parts])
        for part, own in zip(self._parts, columns, strict=True):
            if part.class_weights is None:
                yield part.objective, own, weight
                continue
            known = own == own
            labels = torch.where(known, own, 0.0)
            factors = part.class_weights.to(y.device)[labels[0].long()] * known[0]
            yield part.objective, labels, weight * factors
