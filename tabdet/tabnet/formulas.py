"""The elementwise arithmetic of the network, for tensors and kernels alike."""

from __future__ import annotations

from typing import NamedTuple

from tabdet.exact.compiler import formula
from tabdet.exact.elementary import inverse_sqrt, log, sqrt
from tabdet.exact.primitives import Values, clamp, indicator, maximum, where

# Newton's method for a mask's threshold only ever raises it, and stops below this step.
SMALLEST_STEP = 1 / 2**30
MOST_NEWTON_STEPS = 100

_WORD = 2**32 - 1
_ENTROPY_FLOOR = 1e-10


class Dropout(NamedTuple):
    threshold: int  # on a 32-bit hash; 0 drops nothing
    scale: float

    @classmethod
    def at(cls, rate: float) -> Dropout:
        return cls(round(rate * 2**32), 1 / (1 - rate))


@formula
def soft_clip(x: Values, median: Values, spread: Values) -> Values:
    """Centre, scale, and bend into (-3, 3), so that outliers do not coarsen a row's grid."""
    z = clamp((x - median) / spread, -1e9, 1e9)
    return z * inverse_sqrt(z * z * (1 / 9) + 1.0)


@formula
def piece(z: Values, start: Values, inverse_width: Values) -> Values:
    return clamp((z - start) * inverse_width, 0.0, 1.0)


@formula
def kept(noise: Values, slot: Values, dropout: Dropout) -> Values:
    """Dropout's factor (0 or `scale`), hashed from a row's noise in 32 bits, which vectorises."""
    word = (((noise & _WORD) ^ ((slot * 0x61C88647) & _WORD)) * 0x21F0AAAD) & _WORD
    word = ((word ^ (word >> 15)) * 0x735A2D97) & _WORD
    return indicator(word >= dropout.threshold) * dropout.scale


@formula
def gated(value: Values, opening: Values, keep: Values) -> tuple[Values, Values, Values]:
    """The output, and its slopes with respect to value and gate. `opening` is sigmoid(gate)."""
    value_slope = opening * keep
    output = value * value_slope
    return output, value_slope, output * (1.0 - opening)


@formula
def mask_terms(score: Values, threshold: Values, is_entmax: bool) -> tuple[Values, Values]:
    """A column's share of the mask, and the slope by which the threshold acts on it."""
    excess = maximum(score - threshold, 0.0)
    if is_entmax:
        return excess * excess, excess
    return excess, indicator(excess > 0.0)


@formula
def threshold_step(total: Values, total_slope: Values, is_entmax: bool) -> Values:
    """Newton's step towards shares that add up to 1. For entmax it works on the total's root."""
    step = (total - sqrt(total) if is_entmax else total - 1.0) / total_slope
    return where(step > SMALLEST_STEP, step, 0.0)


@formula
def entropy_term(share: Values) -> Values:
    return (0.0 - share) * log(share + _ENTROPY_FLOOR)


@formula
def entropy_slope(share: Values) -> Values:
    floored = share + _ENTROPY_FLOOR
    return 0.0 - (log(floored) + share / floored)
