"""Scoring blends on the rows that the candidates' members held out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import fsum

import torch
from torch import Tensor

from tabdet.blend.model import weighted
from tabdet.exact import sums
from tabdet.learning import early_stopping, held_out
from tabdet.learning.early_stopping import EarlyStopper
from tabdet.objectives.problem import Problem
from tabdet.table.folds import Fold

_FEWEST_PAIRS = 30
_NOISE = 0.4  # in squared standard errors

Shares = tuple[int, ...]  # by candidate; a weight is a share over their sum


class Judge:
    """Scores are those that decide a stop, and better when lower."""

    def __init__(
        self, problem: Problem, members: Sequence[EarlyStopper], raw: Sequence[Sequence[Tensor]]
    ) -> None:
        """`raw` is by candidate and member: (outputs, validation rows), with any offset."""
        data, self._problem = problem.data, problem
        self._members = members[:1] if data.members_share_validation else members
        self._raw = [list(map(problem.scaled, own)) for own in raw]
        self._of_pairs: EarlyStopper | None = None
        if data.members_share_validation:
            return
        self._pairs, device = [], raw[0][0].device
        for own in self._raw:
            both = held_out.first_and_second(data, [each.T.cpu() for each in own])
            has_two = ~both[1][:, 0].isnan()
            self._pairs.append([each[has_two].T.contiguous().to(device) for each in both])
        if has_two.sum() >= _FEWEST_PAIRS:
            paired = replace(problem, data=replace(data, folds=[Fold(~has_two, has_two)]))
            (self._of_pairs,) = early_stopping.for_members(
                paired, [1], None, device, only_stop_set=True
            )

    def raw_of(self, member: int, shares: Shares) -> Tensor:
        """(outputs, the member's validation rows), scaled."""
        return _mean([own[member] for own in self._raw], shares)

    def score(self, shares: Shares) -> float:
        """The mean of the members' scores."""
        scores = [each.score_of(self.raw_of(at, shares)) for at, each in enumerate(self._members)]
        return fsum(scores) / len(scores)

    def score_of_constant(self) -> float:
        return fsum(each.score_of_start() for each in self._members) / len(self._members)

    def forecast(self, shares: Shares) -> float:
        """The score of the members' mean. `score` alone would undervalue noisy candidates, and
        reward blending for removing noise that the members' mean removes anyway."""
        if self._of_pairs is None:
            return self.score(shares)
        first, second = (_mean(own, shares) for own in zip(*self._pairs, strict=True))
        alone, again, averaged = map(
            self._of_pairs.score_of, (first, second, (first + second) * 0.5)
        )
        gain = (alone + again) * 0.5 - averaged
        return self.score(shares) - gain * held_out.extrapolation(len(self._members))

    def are_alike(self, first: Shares, second: Shares) -> bool:
        """Whether the losses of two blends differ by less than chance makes them."""
        members = list(enumerate(self._members))
        changes = torch.cat(
            [
                each.losses_of(self.raw_of(at, first)) - each.losses_of(self.raw_of(at, second))
                for at, each in members
            ]
        )
        total, squares = (sums.total(each, 0).item() for each in (changes, changes * changes))
        if self._problem.metric is None:
            weight = fsum(own.total_weight for _, each in members for own in each.watched.values())
            total = (self.forecast(first) - self.forecast(second)) * weight
        return total * total < _NOISE * squares


def weights_of(shares: Shares) -> list[float]:
    return [share / sum(shares) for share in shares]


def _mean(by_candidate: Sequence[Tensor], shares: Shares) -> Tensor:
    pairs = zip(by_candidate, weights_of(shares), strict=True)
    return weighted(*zip(*((own, weight) for own, weight in pairs if weight), strict=True))
