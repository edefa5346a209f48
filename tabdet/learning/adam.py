"""Adam from operations that round alike everywhere, and a moving average for any optimiser."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tabdet.exact.compiler import formula, kernel, use_kernels
from tabdet.exact.elementary import inverse_sqrt
from tabdet.exact.primitives import Values, absolute, where
from tabdet.learning import joint_updates
from tabdet.learning.gradient_settings import UpdateFactors
from tabdet.parallel import threads

_EPSILON_SQUARED = 1e-16
_NEGLIGIBLE = 1e-100  # Smaller values become 0, so that they never decay into denormals.
_WEIGHTS_PER_THREAD = 2**14
_State = tuple[Values, Values, Values, Values]  # weight, first and second moment, moving average


class _Step(NamedTuple):
    rate: float
    decay: float
    penalty: float
    beta1: float
    beta2: float
    first_correction: float
    second_correction: float
    averaging: float


@formula
def _flushed(x: Values) -> Values:
    return where(absolute(x) > _NEGLIGIBLE, x, 0.0)


@formula
def _settle(
    weight: Values, average: Values, anchor: Values, pull: Values, averaging: float
) -> tuple[Values, Values]:
    weight = _flushed(weight + (anchor - weight) * pull)
    return weight, _flushed(average + (weight - average) * averaging)


@formula
def _update(step: _Step, state: _State, gradient: Values, factors: Any, anchor: Values) -> _State:
    """One Adam step. `factors` are the fields of `UpdateFactors`."""
    weight, first, second, average = state
    rate_factor, decay_factor, pull = factors
    gradient = gradient + weight * (decay_factor * step.penalty)
    first = _flushed(first * step.beta1 + gradient * (1 - step.beta1))
    second = _flushed(second * step.beta2 + gradient * gradient * (1 - step.beta2))
    scale = inverse_sqrt(second * step.second_correction + _EPSILON_SQUARED)
    direction = first * step.first_correction * scale + weight * (decay_factor * step.decay)
    weight = weight - direction * (rate_factor * step.rate)
    weight, average = _settle(weight, average, anchor, pull, step.averaging)
    return weight, first, second, average


def _averaging(n_steps: int) -> float:
    return max(0.005, 1 / (1 + n_steps / 8))


class AveragedAdam(torch.optim.Optimizer):
    """For flat float64 parameters. Unless `decoupled`, decay is an L2 penalty."""

    def __init__(
        self,
        update_factors: Mapping[Tensor, UpdateFactors],
        lr: float,
        weight_decay: float,
        betas: tuple[float, float],
        *,
        decoupled: bool = True,
    ) -> None:
        defaults = {"lr": lr, "weight_decay": weight_decay, "betas": betas}
        super().__init__(list(update_factors), defaults)
        self._update_factors, self._decoupled = update_factors, decoupled
        for weights in self.param_groups[0]["params"]:
            self.state[weights] = {
                "first": torch.zeros_like(weights),
                "second": torch.zeros_like(weights),
                "average": weights.detach().clone(),
                "step": 0,
                "powers": (1.0, 1.0),  # of the betas, as running products: `**` is not portable
            }
            if update_factors[weights].pulls.any():
                self.state[weights]["anchor"] = weights.detach().clone()

    def average(self, weights: Tensor) -> Tensor:
        return self.state[weights]["average"]

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        result = None if closure is None else closure()
        (group,) = self.param_groups
        learning = [weights for weights in group["params"] if weights.grad is not None]
        steps = {each: self._next_step(each) for each in learning}
        device = group["params"][0].device
        if use_kernels(device):
            n_threads = sum(map(len, learning)) // _WEIGHTS_PER_THREAD
            with threads.limited_to(max(1, min(n_threads, threads.available()))):
                threads.each(lambda each: self._by_kernel(steps[each], each), learning, device)
        else:
            for own in joint_updates.together(learning, steps.get):
                joint_updates.apply(_updated, 4, map(self._operands, own), *steps[own[0]])
        return result

    def _next_step(self, parameter: Tensor) -> _Step:
        (group,), state = self.param_groups, self.state[parameter]
        beta1, beta2 = map(float, group["betas"])
        decay = float(group["weight_decay"])
        state["step"] += 1
        first, second = state["powers"] = state["powers"][0] * beta1, state["powers"][1] * beta2
        return _Step(
            float(group["lr"]),
            decay * self._decoupled,
            decay * (not self._decoupled),
            beta1,
            beta2,
            1 / (1 - first),
            1 / (1 - second),
            _averaging(state["step"]),
        )

    def _operands(self, parameter: Tensor) -> list[Tensor]:
        """A `_State`, the gradient, the anchor and the update factors."""
        state, factors = self.state[parameter], self._update_factors[parameter]
        changing = parameter.detach(), state["first"], state["second"], state["average"]
        anchor = state.get("anchor", factors.pulls)  # Without a pull, any finite values will do.
        assert parameter.grad is not None
        return [*changing, parameter.grad, anchor, *factors]

    def _by_kernel(self, step: _Step, parameter: Tensor) -> None:
        arrays = tuple(each.numpy() for each in self._operands(parameter))
        update = partial(_update_kernel, step, arrays[:4], arrays[6:], *arrays[4:6])
        threads.over_ranges(update, len(parameter), _WEIGHTS_PER_THREAD)


def _updated(*values: Values) -> _State:
    """`_update` of the operands, which the fields of the step follow."""
    weight, first, second, average, gradient, anchor, *factors = values[:9]
    return _update(_Step(*values[9:]), (weight, first, second, average), gradient, factors, anchor)


class Averaging:
    """Gives any optimiser the decay, update factors and moving average of `AveragedAdam`."""

    def __init__(
        self,
        optimizer: torch.optim.Optimizer,
        weight_decay: float,
        update_factors: Mapping[Tensor, UpdateFactors],
    ) -> None:
        self.weight_decay, self._update_factors, self._n_steps = weight_decay, update_factors, 0
        parameters = [each for group in optimizer.param_groups for each in group["params"]]
        self._anchors, self._before, self._averages = (
            {each: each.detach().clone() for each in parameters} for _ in range(3)
        )
        optimizer.register_step_post_hook(self._after_step)

    def average(self, weights: Tensor) -> Tensor:
        return self._averages[weights]

    def state(self) -> tuple[int, list[Tensor]]:
        return self._n_steps, list(self._averages.values())

    @torch.no_grad()
    def restore(self, state: tuple[int, list[Tensor]]) -> None:
        self._n_steps = state[0]
        for each, average in zip(self._before, state[1], strict=True):
            self._before[each].copy_(each)
            self._averages[each].copy_(average)

    @torch.no_grad()
    def _after_step(self, optimizer: torch.optim.Optimizer, *arguments: Any) -> None:
        self._n_steps += 1
        for group in optimizer.param_groups:
            numbers = float(group["lr"]) * self.weight_decay, _averaging(self._n_steps)
            learning = [each for each in group["params"] if each.grad is not None]
            for own in joint_updates.together(learning):
                joint_updates.apply(_settled, 3, map(self._operands, own), *numbers)

    def _operands(self, parameter: Tensor) -> list[Tensor]:
        kept = self._before, self._averages, self._anchors
        factors = self._update_factors[parameter]
        return [parameter.detach(), *(own[parameter] for own in kept), *factors]


def _settled(*values: Values) -> tuple[Values, Values, Values]:
    """The weight, both as the parameter and as the next `before`, and the average."""
    stepped, before, average, anchor, rate_factor, decay_factor, pull, decay, averaging = values
    weight = before + (stepped - before - before * decay_factor * decay) * rate_factor
    weight, average = _settle(weight, average, anchor, pull, averaging)
    return weight, weight, average


@kernel
def _update_kernel(
    step: _Step,
    state: _State,
    factors: Any,
    gradient: np.ndarray,
    anchor: np.ndarray,
    start: int,
    stop: int,
) -> None:
    weights, first, second, average = state
    rate_factors, decay_factors, pulls = factors
    for i in range(np.uint64(start), np.uint64(stop)):
        before = weights[i], first[i], second[i], average[i]
        own_factors = rate_factors[i], decay_factors[i], pulls[i]
        after = _update(step, before, gradient[i], own_factors, anchor[i])
        weights[i], first[i], second[i], average[i] = after
