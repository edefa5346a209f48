"""AdamW with a moving average of the weights, from operations that round alike everywhere."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tabdet.exact import threads
from tabdet.exact.compiler import formula, kernel, use_kernels
from tabdet.exact.elementary import inverse_sqrt
from tabdet.exact.primitives import Values, absolute, where

_BETA1, _BETA2 = 0.9, 0.95
_EPSILON_SQUARED = 1e-16
_NEGLIGIBLE = 1e-100  # Decaying values are flushed here, long before they turn denormal.
_WEIGHTS_PER_THREAD = 2**14


class _Step(NamedTuple):
    rate: float
    decay: float
    first_correction: float
    second_correction: float
    averaging: float


@formula
def _flushed(x: Values) -> Values:
    return where(absolute(x) > _NEGLIGIBLE, x, 0.0)


@formula
def _update(
    step: _Step,
    weight: Values,
    gradient: Values,
    first: Values,
    second: Values,
    average: Values,
    rate_factor: Values,
    decay_factor: Values,
    pull: Values,
    anchor: Values,
) -> tuple[Values, Values, Values, Values]:
    first = _flushed(first * _BETA1 + gradient * (1 - _BETA1))
    second = _flushed(second * _BETA2 + gradient * gradient * (1 - _BETA2))
    scale = inverse_sqrt(second * step.second_correction + _EPSILON_SQUARED)
    direction = first * step.first_correction * scale + weight * (decay_factor * step.decay)
    weight = weight - direction * (rate_factor * step.rate)
    weight = _flushed(weight + (anchor - weight) * pull)
    return weight, first, second, _flushed(average + (weight - average) * step.averaging)


class AveragedAdamW(torch.optim.Optimizer):
    """For flat float64 parameters of one length.

    `rate_factors`, `decay_factors` and `pulls` have an entry for each weight. A pull moves a weight
    that share of the way back to its initial value after every step.
    """

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float,
        weight_decay: float,
        rate_factors: Tensor,
        decay_factors: Tensor,
        pulls: Tensor,
    ) -> None:
        super().__init__(
            params,
            {
                "lr": lr,
                "weight_decay": weight_decay,
                "betas": (_BETA1, _BETA2),
                "rate_factors": rate_factors,
                "decay_factors": decay_factors,
                "pulls": pulls,
            },
        )
        for weights in self.param_groups[0]["params"]:
            self.state[weights] = {
                "first": torch.zeros_like(weights),
                "second": torch.zeros_like(weights),
                "average": weights.detach().clone(),
                "anchor": weights.detach().clone(),
                "step": 0,
                "powers": (1.0, 1.0),  # of the betas, as running products: `**` is not portable
            }

    def average(self, weights: Tensor) -> Tensor:
        return self.state[weights]["average"]

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        result = None if closure is None else closure()
        (group,) = self.param_groups
        learning = [weights for weights in group["params"] if weights.grad is not None]
        n_threads = sum(map(len, learning)) // _WEIGHTS_PER_THREAD
        with threads.limited_to(max(1, min(n_threads, threads.available()))):
            threads.each(self._step, learning, group["decay_factors"].device)
        return result

    def _step(self, parameter: Tensor) -> None:
        (group,), state = self.param_groups, self.state[parameter]
        state["step"] += 1
        first, second = state["powers"] = state["powers"][0] * _BETA1, state["powers"][1] * _BETA2
        averaging = max(0.005, 1 / (1 + state["step"] / 8))
        step = _Step(
            float(group["lr"]),
            float(group["weight_decay"]),
            1 / (1 - first),
            1 / (1 - second),
            averaging,
        )
        changing = parameter.detach(), state["first"], state["second"], state["average"]
        fixed = group["rate_factors"], group["decay_factors"], group["pulls"], state["anchor"]
        tensors: Any = (changing[0], parameter.grad, *changing[1:], *fixed)
        if use_kernels(parameter.device):
            _update_kernel(step, *(tensor.numpy() for tensor in tensors))
        else:
            for tensor, updated in zip(changing, _update(step, *tensors), strict=True):
                tensor.copy_(updated)


@kernel
def _update_kernel(
    step: _Step,
    weights: np.ndarray,
    gradient: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    average: np.ndarray,
    rate_factors: np.ndarray,
    decay_factors: np.ndarray,
    pulls: np.ndarray,
    anchor: np.ndarray,
) -> None:
    for i in range(len(weights)):
        weights[i], first[i], second[i], average[i] = _update(
            step,
            weights[i],
            gradient[i],
            first[i],
            second[i],
            average[i],
            rate_factors[i],
            decay_factors[i],
            pulls[i],
            anchor[i],
        )
