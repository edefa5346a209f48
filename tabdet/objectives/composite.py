"""Several losses side by side, each on raw scores and targets of its own."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tabdet.exact.transfers import sent
from tabdet.objectives.base import Objective


class Part(NamedTuple):
    objective: Objective
    n_scores: int
    n_targets: int
    class_weights: Tensor | None  # (classes,), if the target is a label. A NaN label weighs 0.


class Composite(Objective):
    """The sum of the parts' losses."""

    def __init__(self, parts: Sequence[Part], typical_loss: float = 1.0) -> None:
        self._parts, self._typical_loss = parts, typical_loss
        self.max_step = min((part.objective.max_step for part in parts), default=self.max_step)
        if any(part.objective.leaf_rule != "newton" for part in parts):
            self.leaf_rule = "backtracking"  # This suits any loss.

    @property
    def typical_loss(self) -> float:
        return self._typical_loss

    def on(self, rows: Tensor) -> Composite:
        parts = [part._replace(objective=part.objective.on(rows)) for part in self._parts]
        return Composite(parts, self._typical_loss)

    def start(self, y: Tensor, weight: Tensor, offset: Tensor | None = None) -> Tensor:
        parts = self._by_part(offset, y, weight)
        return torch.cat([part.start(y, weight, own) for part, own, y, weight in parts])

    def losses(self, raw: Tensor, y: Tensor, weight: Tensor) -> Tensor:
        losses = self.losses_by_task(raw, y, weight)
        return sum(losses[1:], losses[0])

    def losses_by_task(self, raw: Tensor, y: Tensor, weight: Tensor) -> list[Tensor]:
        return [part.losses(*own) for part, *own in self._by_part(raw, y, weight)]

    def slopes(self, raw: Tensor, y: Tensor, weight: Tensor) -> Tensor:
        return torch.cat([part.slopes(*own) for part, *own in self._by_part(raw, y, weight)])

    def fill_derivatives(self, raw: Tensor, y: Tensor, weight: Tensor, out: Tensor) -> None:
        derivatives = []
        for part, scores, labels, weights in self._by_part(raw, y, weight):
            derivatives.append(out.new_empty(2, *scores.shape))
            part.fill_derivatives(scores, labels, weights, derivatives[-1])
        out[:] = torch.cat(derivatives, 1)

    def _by_part(self, raw: Tensor | None, y: Tensor, weight: Tensor) -> Iterator[tuple[Any, ...]]:
        """Each part's objective, with its own raw scores, targets and row weights."""
        sizes = [part.n_scores for part in self._parts]
        scores = [None] * len(sizes) if raw is None else raw.split(sizes)
        targets = y.split([part.n_targets for part in self._parts])
        for part, own, labels in zip(self._parts, scores, targets, strict=True):
            if part.class_weights is None:
                yield part.objective, own, labels, weight
                continue
            known = labels == labels
            labels = torch.where(known, labels, 0.0)
            factors = sent(part.class_weights, y.device)[labels[0].long()] * known[0]
            yield part.objective, own, labels, weight * factors
