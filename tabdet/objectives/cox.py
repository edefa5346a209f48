"""Cox's partial likelihood. A raw score is the logarithm of a row's relative hazard."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from tabdet.cuda import elementwise
from tabdet.exact.compiler import formula, kernel, use_kernels
from tabdet.exact.elementary import log
from tabdet.exact.primitives import Values, maximum
from tabdet.objectives.base import Arrays, Derivatives, Objective
from tabdet.objectives.risk_sets import BySet, RiskSets


class Cox(Objective):
    """Events at one time leave their risk set in equal parts (Efron's rule), so in no order.

    The loss is measured from that of equal hazards, so it does not grow with the number of rows.
    """

    max_step = 2.0
    compares_rows = True

    def __init__(self, y: Tensor) -> None:
        """`y` is (2, rows): times and events."""
        self._y, self._risk_sets = y, dict[torch.device, RiskSets]()

    def on(self, rows: Tensor) -> Cox:
        return Cox(self._y[:, rows.cpu()])

    def start(self, y: Tensor, weight: Tensor, offset: Tensor | None = None) -> Tensor:
        return y.new_zeros(1)

    def losses(self, raw: Tensor, y: Tensor, weight: Tensor) -> Tensor:
        sets = self._on(raw.device)
        totals = sets.totals(raw[0], weight)
        logs = torch.zeros(len(sets.times) + 1, dtype=torch.float64)
        _mean_logs(totals.by_set, logs.numpy())
        return (logs.to(raw.device)[sets.cells >> 1] - (raw[0] - totals.shift)) * (weight * y[1])

    def fill_derivatives(self, raw: Tensor, y: Tensor, weight: Tensor, out: Tensor) -> None:
        sets = self._on(raw.device)
        totals = sets.totals(raw[0], weight)
        sums = torch.empty(2, 2 * len(sets.times) + 2, dtype=torch.float64)
        _running_sums(totals.by_set, sums.numpy())
        if use_kernels(raw.device):
            tensors = totals.hazards, weight, y[1], sets.cells, *sums, *out[:, 0]
            _derivatives_kernel(tuple(each.numpy() for each in tensors))
        else:
            inputs = totals.hazards, weight, y[1], *sums.to(raw.device)[:, sets.cells]
            elementwise.fill(_derivatives, out[:, 0].unbind(), *inputs)

    def _on(self, device: torch.device) -> RiskSets:
        if device not in self._risk_sets:
            self._risk_sets[device] = RiskSets(self._y, device)
        return self._risk_sets[device]


@formula
def _derivatives(
    hazard: Values, weight: Values, event: Values, first: Values, second: Values
) -> Derivatives:
    expected = hazard * first
    return expected - weight * event, maximum(expected - hazard * hazard * second, 0.0)


@kernel
def _derivatives_kernel(arrays: Arrays) -> None:
    hazards, weight, events, cells, first, second, gradient, hessian = arrays
    for row in range(len(hazards)):
        at = np.uint64(cells[row])
        gradient[row], hessian[row] = _derivatives(
            hazards[row], weight[row], events[row], first[at], second[at]
        )


@kernel
def _running_sums(sets: BySet, out: np.ndarray) -> None:
    """(2, cells): over the events that a row has been at risk for, the sums of 1 / the hazard at
    risk and of its square. It goes in order of time, on the CPU whatever the device."""
    first = second = 0.0
    for k in range(len(sets.n_events)):
        out[0, 2 * k + 1], out[1, 2 * k + 1] = first, second
        for left in range(sets.n_events[k], 0, -1):
            share, weight = left / sets.n_events[k], sets.events[k] / sets.n_events[k]
            inverse = 1.0 / (sets.hazard_of_others[k] + sets.hazard_of_events[k] * share)
            first, second = first + weight * inverse, second + weight * inverse * inverse
            out[0, 2 * k + 1] += weight * inverse * share
            out[1, 2 * k + 1] += weight * (inverse * share) * (inverse * share)
        out[0, 2 * k], out[1, 2 * k] = first, second


@kernel
def _mean_logs(sets: BySet, out: np.ndarray) -> None:
    """(sets,): over a time's events, the mean logarithm of the mean hazard at risk."""
    for k in range(len(sets.n_events)):
        for left in range(sets.n_events[k], 0, -1):
            share = left / sets.n_events[k]
            hazard = sets.hazard_of_others[k] + sets.hazard_of_events[k] * share
            weight = maximum(sets.others[k] + sets.events[k] * share, hazard)
            out[k] += log(hazard / weight) / sets.n_events[k]
