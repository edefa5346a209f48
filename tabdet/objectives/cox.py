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
from tabdet.objectives.risk_sets import RiskSets, running_total


class Cox(Objective):
    """Events at one time share one risk set (Breslow's rule), so the rows' order cannot matter.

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
        means = totals.at_risk / np.maximum(totals.weight_at_risk, 1e-300)
        logs = torch.from_numpy(_logs(means)).to(raw.device)
        return (logs[sets.last_set] - (raw[0] - totals.shift)) * (weight * y[1])

    def fill_derivatives(self, raw: Tensor, y: Tensor, weight: Tensor, out: Tensor) -> None:
        sets = self._on(raw.device)
        totals = sets.totals(raw[0], weight)
        at_risk = np.maximum(totals.at_risk, 1e-100)
        steps = totals.events / at_risk
        first, second = (torch.from_numpy(running_total(own)) for own in (steps, steps / at_risk))
        if use_kernels(raw.device):
            tensors = totals.hazards, weight, y[1], sets.last_set, first, second, *out[:, 0]
            _derivatives_kernel(tuple(each.numpy() for each in tensors))
        else:
            first, second = (own.to(raw.device)[sets.last_set] for own in (first, second))
            inputs = totals.hazards, weight, y[1], first, second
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
    hazards, weight, events, last_set, first, second, gradient, hessian = arrays
    for row in range(len(hazards)):
        at = np.uint64(last_set[row])
        gradient[row], hessian[row] = _derivatives(
            hazards[row], weight[row], events[row], first[at], second[at]
        )


def _logs(values: np.ndarray) -> np.ndarray:
    if not use_kernels(torch.device("cpu")):
        return log(torch.from_numpy(values).clamp(min=1e-300)).numpy()
    _logs_kernel(values)
    return values


@kernel
def _logs_kernel(values: np.ndarray) -> None:
    for at in range(len(values)):
        values[at] = log(maximum(values[at], 1e-300))
