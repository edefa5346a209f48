"""Exact totals over the rows that are still at risk at each time of an event, on all workers."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tabdet.cuda import elementwise
from tabdet.exact import sums
from tabdet.exact.compiler import formula, kernel, use_kernels
from tabdet.exact.elementary import ROUNDER, exp, power_of_two, to_integer
from tabdet.exact.primitives import Values, indicator, maximum, minimum
from tabdet.exact.scatters import add_at
from tabdet.exact.sums import snap
from tabdet.objectives.base import Arrays
from tabdet.parallel import workers


class BySet(NamedTuple):
    """Each is (sets,). A set's rows have their event at its time, or are the others."""

    n_events: np.ndarray
    events: np.ndarray  # their weight
    others: np.ndarray
    hazard_of_events: np.ndarray
    hazard_of_others: np.ndarray


class Totals(NamedTuple):
    """Hazards are weighted, and relative to that of the raw score `shift`."""

    shift: float
    hazards: Tensor  # (rows,)
    by_set: BySet


class RiskSets:
    """Set 0 has all rows and no event. Set k has the rows that last until `times[k - 1]`."""

    def __init__(self, y: Tensor, device: torch.device) -> None:
        """`y` is (2, rows), on the CPU: times and events."""
        own = np.unique(y[0].numpy()[y[1].numpy() > 0])
        self.times = torch.from_numpy(np.unique(np.concatenate(workers.gather(own))))
        last_set = torch.searchsorted(self.times, y[0].contiguous(), right=True)
        self.cells = (last_set * 2 + y[1].long()).to(device)  # (rows,): odd for events
        self._bits = min(50, 62 - sums.headroom(workers.count(len(last_set))))

    def totals(self, raw: Tensor, weight: Tensor) -> Totals:
        """Both are (rows,). Rows of weight 0 are in no set."""
        on_kernels = use_kernels(raw.device)
        if on_kernels:
            peaks = raw.new_tensor(_peaks_kernel(raw.numpy(), weight.numpy()))
        else:
            both = torch.stack([torch.where(weight > 0, raw, -torch.inf), weight], 1)
            peaks = both.amax(0) if len(both) else both.new_full((2,), -torch.inf)
        shift, heaviest = workers.largest(peaks).tolist()
        # The last sets hold only rows of low hazard, which one integer would round away.
        coarse, fine = (power_of_two(self._bits - n) for n in (sums.exponent_above(heaviest), 0))
        scales = 1 / coarse / fine, coarse, fine
        hazards, units = torch.empty_like(raw), self.cells.new_zeros(len(self.times) * 2 + 2, 5)
        if on_kernels:
            arrays = tuple(each.numpy() for each in (raw, weight, self.cells, hazards, units))
            _totals_kernel(arrays, shift, *scales)
        else:
            terms = units.new_empty(5, len(raw))
            elementwise.fill(_terms, (hazards, *terms), raw, weight, shift, *scales)
            add_at(units, self.cells, terms.T)
        found = workers.total(units).numpy(force=True).reshape(-1, 2, 5)
        events = found[:, 1]  # (sets, words); `words` is (words, events or others, sets)
        words = np.stack([events.T, ((found[:, 0] + events)[::-1].cumsum(0)[::-1] - events).T], 1)
        of_hazards, of_weights = np.ascontiguousarray((words[:4:2] + words[1::2] / fine) / coarse)
        return Totals(shift, hazards, BySet(events[:, 4].copy(), *of_weights, *of_hazards))


@formula
def _two_words(x: Values, coarse: float, fine: float) -> tuple[Values, Values]:
    scaled = x * coarse
    return to_integer(scaled), to_integer((scaled - snap(scaled, ROUNDER)) * fine)


@formula
def _hazard(raw: Values, weight: Values, shift: float, least: float) -> Values:
    """At `least`, or a set could seem to hold no hazard at all."""
    return maximum(exp(minimum(raw - shift, 0.0)) * weight, indicator(weight > 0.0) * least)


@formula
def _words(hazard: Values, weight: Values, coarse: float, fine: float) -> tuple[Values, ...]:
    """The last counts the row."""
    first, second = _two_words(hazard, coarse, fine), _two_words(weight, coarse, fine)
    return first[0], first[1], second[0], second[1], to_integer(indicator(weight > 0.0))


def _terms(
    raw: Values, weight: Values, shift: float, least: float, coarse: float, fine: float
) -> tuple[Values, ...]:
    hazard = _hazard(raw, weight, shift, least)
    return hazard, *_words(hazard, weight, coarse, fine)


@kernel
def _peaks_kernel(raw: np.ndarray, weight: np.ndarray) -> tuple[float, float]:
    highest = heaviest = -np.inf
    for row in range(len(raw)):
        highest = max(highest, raw[row] if weight[row] > 0 else -np.inf)
        heaviest = max(heaviest, weight[row])
    return highest, heaviest


@kernel
def _totals_kernel(arrays: Arrays, shift: float, least: float, coarse: float, fine: float) -> None:
    raw, weight, cells, hazards, units = arrays
    for row in range(len(raw)):
        hazards[row] = _hazard(raw[row], weight[row], shift, least)
    for row in range(len(raw)):
        cell = np.uint64(cells[row])
        words = _words(hazards[row], weight[row], coarse, fine)
        for at in range(5):
            units[cell, at] += words[at]
