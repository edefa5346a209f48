"""A gate's arithmetic. A row's position in a gate runs from -0.5, all left, to 0.5, all right."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from tabdet.exact.compiler import formula
from tabdet.exact.primitives import Values, maximum, minimum, where
from tabdet.soft.layout import Layout

NARROWEST = 1 / 2**20  # A narrower gate is a hard split.
_LEAST_REACH = 1 / 2**40  # A node that gets a smaller share of a row is skipped.


class Gates(NamedTuple):
    """A member's weights, in the units of its features."""

    cut: Tensor  # (splits,)
    steepness: Tensor  # (splits,): 1 / width, and infinite for a hard split
    value: Tensor  # (leaves,)

    @classmethod
    def of(cls, layout: Layout, weights: Tensor) -> Gates:
        thresholds, widths, values = weights.split(layout.sizes)
        spans = torch.where(widths.abs() < NARROWEST, 0.0, widths.abs()) * layout.scale
        return cls(layout.origin + thresholds * layout.scale, spans.reciprocal(), values)


class Grids(NamedTuple):
    """Rounding constants for the sums of a backward pass: floats, or one for each output."""

    splits: Values
    leaves: Values


@formula
def position(x: Values, cut: Values, steepness: Values, missing: Values) -> Values:
    # Exactly at a hard split's threshold the product is NaN, which `maximum` sends left.
    return where(x >= x, minimum(maximum((x - cut) * steepness, -0.5), 0.5), missing)


@formula
def opening(at: Values) -> Values:
    """The share that goes right: a cubic that meets 0 and 1 with a slope of 0."""
    return minimum(maximum(at * (1.5 - at * at * 2.0) + 0.5, 0.0), 1.0)


@formula
def divide(reach: Values, at: Values) -> tuple[Values, Values]:
    """The shares of a row that reach the left and the right child."""
    right = reach * opening(at)
    left = reach - right
    return where(left > _LEAST_REACH, left, 0.0), where(right > _LEAST_REACH, right, 0.0)


@formula
def blend(left: Values, right: Values, at: Values) -> Values:
    """A split node's value for a row: its children's values, weighted by the gate."""
    return left + (right - left) * opening(at)


@formula
def position_gradient(left: Values, right: Values, at: Values, flow: Values) -> Values:
    """The gradient with respect to the position. `flow` is the gradient of the node's value."""
    return (right - left) * (1.5 - at * at * 6.0) * flow
