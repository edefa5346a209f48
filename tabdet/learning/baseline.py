"""A survival model's baseline hazard, which turns a risk into a curve."""

from __future__ import annotations

import copy
import warnings

import numpy as np
import torch
from torch import Tensor, nn

from tabdet.exact.elementary import exp, log
from tabdet.exact.sums import rounder, snap
from tabdet.learning import held_out
from tabdet.learning.ensemble_learner import EnsembleLearner
from tabdet.objectives.problem import Data
from tabdet.objectives.risk_sets import RiskSets
from tabdet.parallel import workers
from tabdet.parallel.row_sums import scalar_total_over_rows, total_over_rows
from tabdet.resizable import ResizableModule
from tabdet.table import copies

MOST_STEPS, _FEW_STEPS = 4096, 20
_PRIOR_UNITS = 10.0  # imagined rows or groups with events, which have just as many as expected
_MOST_RATIO = 2.0  # of held-out events to those expected. Beyond it, more than a level is wrong.
_MOST_EXPECTED = 10.0  # events of one row, so that one that lasts far too long cannot decide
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
        _, events, _, of_events, of_others = (each[1:] for each in totals.by_set)
        # Tied events leave the set bit by bit, so the later ones meet a smaller set.
        at_risk = of_events + of_others
        leaving = torch.from_numpy(of_events / at_risk).clamp(1e-6, 1 - 1e-15)
        steps = events / at_risk * (-log(1.0 - leaving) / leaving).numpy()
        hazards = np.add.accumulate(steps)  # strictly in order, so it rounds alike everywhere
        kept = _steps_to_keep(np.add.accumulate(events))
        result.times, result.follow_up = sets.times[kept], workers.highest(y[0, :, None])[0]
        logs = log(torch.from_numpy(hazards[kept]).clamp(min=1e-300)) - totals.shift
        result.log_hazards = torch.from_numpy(np.maximum.accumulate(snap(logs, _GRID).numpy()))
        return result

    def count_events(self, y: Tensor, risks: Tensor, weight: Tensor) -> list[float]:
        """The weight of other rows' events, and the weight that is expected."""
        times, events = y[0].clamp(max=self.follow_up.item()), y[1] * (y[0] <= self.follow_up)
        until, before = (exp(risks + self._log_hazards_at(times, own)) for own in (True, False))
        # An event came at some point within its step. This is the mean of the hazard until then.
        step = (until - before).clamp(1e-6, 700.0)
        expected = torch.where(events > 0, before + (1.0 - step / (exp(step) - 1.0)), until)
        terms = torch.stack([events, expected.clamp(max=_MOST_EXPECTED)], 1)
        return total_over_rows(terms, weight).tolist()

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

    def _log_hazards_at(self, times: Tensor, inclusive: bool = True) -> Tensor:
        if (times > self.follow_up).any():
            warnings.warn(
                f"No training row lasted beyond {self.follow_up.item():g}, so the curves stay "
                f"flat from there, and are too optimistic at {times.max().item():g}.",
                stacklevel=6,
            )
        steps = torch.cat([self.log_hazards.new_tensor([_NO_HAZARD]), self.log_hazards])
        return steps[torch.searchsorted(self.times, times.contiguous(), right=inclusive)]


def _steps_to_keep(events: np.ndarray) -> np.ndarray:
    """Half are even in their number, and half in `events`, a running total, so no jump moves."""
    if len(events) <= MOST_STEPS:
        return np.arange(len(events))
    shares = np.arange(MOST_STEPS // 2) / (MOST_STEPS // 2 - 1)
    by_number = (shares * (len(events) - 1)).astype(int)
    return np.union1d(by_number, np.searchsorted(events, shares * events[-1]))


def from_fit(learner: EnsembleLearner, model: nn.Module) -> Baseline:
    """Training rows that lasted long have too low a risk, which would make all curves fall too
    fast. So held-out rows correct the level. They cannot give the shape too: their risks are those
    of single members, and their times may end sooner."""
    problem, data, table = learner.problem, learner.problem.data, learner.problem.data.table
    result = Baseline.learn(table.target.T, problem.predictions_by(model)[:, 0], table.weight)
    if not held_out.has_rows(learner) or data.refits:  # A forecast's members are other models.
        return result
    own, risks = held_out.table_of(data), held_out.by_row(learner, problem.predictions)[0][:, 0]
    rows = ~risks.isnan()
    y, weight = own.target[rows].T, own.weight[rows]
    observed, expected = result.count_events(y, risks[rows], weight)
    # A held-out group has an effect of its own, so all its events are one piece of evidence.
    n_units = copies.n_distinct(own.units[rows][y[1] > 0])
    prior = scalar_total_over_rows(y[1] * weight) / n_units * _PRIOR_UNITS
    ratio = (observed + prior) / (expected + prior)
    if 1 / _MOST_RATIO <= ratio <= _MOST_RATIO:
        result.log_hazards += snap(log(risks.new_tensor(ratio)), _GRID)
    else:
        _warn_of_level(data, ratio > 1)
    return result


def _warn_of_level(data: Data, has_more: bool) -> None:
    rows, advice = "The validation rows", "The trees may have too few rows, or stop too late."
    if data.eval_sets:
        rows = f"The rows of eval_set {data.stop_set!r}"
        advice += " Check that both sets have one unit of time, and are sampled and weighted alike."
    warnings.warn(
        f"{rows} have far {'more' if has_more else 'fewer'} events than the model expects, so its "
        f"curves go by the training rows alone, and may be wrong. {advice}",
        stacklevel=1,
    )
