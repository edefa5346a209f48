"""From what single members say of held-out rows, to what their mean would say.

One member's logits are noisier than the finished model's. Rows that two members held out show what
averaging changes.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from tabdet.exact import sums
from tabdet.exact.elementary import exp, log, sigmoid
from tabdet.learning import held_out, platt
from tabdet.learning.platt import Scaling, Scored

_FEWEST_ROWS = 100
_ROWS_TO_TRUST = 300


class Pairs(NamedTuple):
    """One task's rows that two members held out."""

    first: Scored
    second: Scored
    n_members: int

    def factor_ratio(self) -> float:
        """How much higher the best factor is for the members' mean than for one."""
        if len(self.first.weight) < _FEWEST_ROWS:
            return 1.0
        ratio = max(1.0, platt.fit_factor(self._averaged()) / platt.fit_factor(self._alone()))
        return exp(log(ratio) * held_out.extrapolation(self.n_members))

    def denoised(self, of_true_class: Tensor, scaling: Scaling) -> Tensor:
        """Single members' probabilities (rows,), moved to the distribution of their mean's.

        Each moves as far as those of about its rank do, in log odds, when two members are averaged.
        """
        if (n_pairs := len(self.first.weight)) < _FEWEST_ROWS:
            return of_true_class
        alone, averaged = (
            _log_odds(rows.of_true_class(scaling)).sort(stable=True)[0]
            for rows in (self._alone(), self._averaged())
        )
        moves = averaged - (alone[::2] + alone[1::2]) * 0.5
        running = sums.on_grid(moves, 0, sums.sum_bits(n_pairs)).cumsum(0)
        running = torch.cat([running.new_zeros(1), running])
        n_below = torch.searchsorted(of_true_class.sort(stable=True)[0], of_true_class.contiguous())
        rank = n_below * n_pairs // len(n_below)
        reach = torch.minimum(rank, n_pairs - 1 - rank) // 2
        move = (running[rank + reach + 1] - running[rank - reach]) / (2 * reach + 1).double()
        trust = n_pairs / (n_pairs + _ROWS_TO_TRUST)
        move = move * (trust * held_out.extrapolation(self.n_members))
        return sigmoid(_log_odds(of_true_class) + move)

    def _alone(self) -> Scored:
        both = Scored(*(torch.cat(each, -1) for each in zip(self.first, self.second, strict=True)))
        return both._replace(weight=both.weight * 0.5)

    def _averaged(self) -> Scored:
        return self.first._replace(raw=(self.first.raw + self.second.raw) * 0.5)


def _log_odds(p: Tensor) -> Tensor:
    return log(p.clamp(min=1e-300) / (1.0 - p).clamp(min=1e-16))
