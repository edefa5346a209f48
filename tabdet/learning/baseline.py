"""A survival model's baseline hazard, which turns a risk into a curve."""

from __future__ import annotations

import copy
import warnings

import numpy as np
import torch
from torch import Tensor

from tabdet.exact.elementary import exp, log
from tabdet.exact.sums import rounder, snap
from tabdet.objectives.risk_sets import RiskSets, running_total
from tabdet.parallel import workers
from tabdet.resizable import ResizableModule

MOST_STEPS, _FEW_STEPS = 4096, 20
_NO_HAZARD = -1e300  # as a logarithm
# On this grid two hazards are equal, or so far apart that no rounding can make a curve rise.
_GRID = rounder(1.0, 30)


def curves(risks: Tensor, log_hazards: Tensor) -> Tensor:
    return exp(0.0 - exp(risks + log_hazards))


class Baseline(ResizableModule):
    """A row outlasts the time t with the chance exp(-exp(risk) * H(t)), for a step function H."""

    times: Tensor  # (steps,), ascending
    log_hazards: Tensor  # (steps,): of H, from each time on
    follow_up: Tensor  # the longest time in training

    def __init__(self) -> None:
        super().__init__()
        for name in ("times", "log_hazards", "follow_up"):
            self.register_buffer(name, torch.zeros(0, dtype=torch.float64))

    @classmethod
    def learn(cls, y: Tensor, risks: Tensor, weight: Tensor) -> Baseline:
        """From rows on all workers. `y` is (2, rows). Equal risks give Kaplan and Meier's curve."""
        sets, result = RiskSets(y, y.device), cls()
        totals = sets.totals(risks, weight)
        events, at_risk = totals.events[1:], np.maximum(totals.at_risk[1:], 1e-100)
        # Tied events leave the set one by one, so the later ones meet a smaller set (Efron's rule).
        leaving = torch.from_numpy(totals.hazard_of_events[1:] / at_risk).clamp(1e-6, 1 - 1e-15)
        hazards = running_total(events / at_risk * (-log(1.0 - leaving) / leaving).numpy())
        n_steps = min(len(hazards), MOST_STEPS)
        kept = np.arange(n_steps) * (len(hazards) - 1) // max(1, n_steps - 1)
        result.times, result.follow_up = sets.times[kept], workers.highest(y[0, :, None])[0]
        logs = log(torch.from_numpy(hazards[kept]).clamp(min=1e-300)) - totals.shift
        result.log_hazards = torch.from_numpy(np.maximum.accumulate(snap(logs, _GRID).numpy()))
        return result

    def at(self, times: Tensor | None) -> Baseline:
        """For export: the hazards at these times in any order, by default a few of its own."""
        if times is None:
            times = self.times[:: -(-len(self.times) // _FEW_STEPS)]
        result = copy.deepcopy(self)
        result.times, result.log_hazards = times, self._log_hazards_at(times)
        return result

    def forward(self, risks: Tensor, times: Tensor) -> Tensor:
        """(rows, times): the chances of outlasting the times, for risks (rows, 1)."""
        return curves(risks, self._log_hazards_at(times))

    def quantiles(self, risks: Tensor, levels: Tensor) -> Tensor:
        """(rows, levels): the first times by which these shares have had the event, or infinity."""
        needed = log((0.0 - log(1.0 - levels)).clamp(min=1e-300)) - risks
        times = torch.cat([self.times, self.times.new_tensor([torch.inf])])
        return times[torch.searchsorted(self.log_hazards, needed)]

    def _log_hazards_at(self, times: Tensor) -> Tensor:
        if (times > self.follow_up).any():
            warnings.warn(
                f"No training row lasted beyond {self.follow_up.item():g}, so the curves stay "
                f"level from there, and are too hopeful at {times.max().item():g}.",
                stacklevel=6,
            )
        steps = torch.cat([self.log_hazards.new_tensor([_NO_HAZARD]), self.log_hazards])
        return steps[torch.searchsorted(self.times, times, right=True)]
