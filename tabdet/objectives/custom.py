"""A user's torch function as a loss, with derivatives from autograd."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from math import isnan
from typing import Any

import torch
from torch import Tensor

from tabdet.exact import sums
from tabdet.exact.elementary import power_of_two
from tabdet.exact.scatters import put_at
from tabdet.exact.transfers import sent
from tabdet.objectives.base import Objective
from tabdet.objectives.classification import BinaryLogLoss
from tabdet.objectives.regression import typical_residual
from tabdet.parallel import workers
from tabdet.parallel.row_sums import mean_over_rows, total_over_rows
from tabdet.table import runs


@dataclass(frozen=True, eq=False)
class CustomLoss(Objective):
    """The function gets raw scores in the target's unit, and rows sorted by group and key. So even
    its ordinary float sums do not depend on the input order."""

    function: Callable[..., Any]
    keys: Tensor  # (rows,)
    groups: Tensor | None  # (rows,), if the loss couples them
    is_flat: bool  # whether one output is passed as a vector
    classifies: bool
    unit: Tensor  # (outputs,): the model's raw scores are in this unit
    curvature: Tensor  # (outputs,): divides both derivatives, so that Hessians are near 1
    leaf_rule: str = "newton"
    max_step: float = Objective.max_step

    @cached_property
    def typical_loss(self) -> float:
        return (self.unit * self.curvature * self.unit).max().item()

    def on(self, rows: Tensor) -> CustomLoss:
        groups = None if self.groups is None else self.groups.to(rows.device)[rows]
        return replace(self, keys=self.keys.to(rows.device)[rows], groups=groups)

    def start(self, y: Tensor, weight: Tensor, offset: Tensor | None = None) -> Tensor:
        """The bisection's result, or the mean if that is better or the bisection diverged."""
        shift = torch.zeros_like(y) if offset is None else offset
        found, mean = super().start(y, weight, offset), mean_over_rows((y - shift).T, weight)
        at_found, at_mean = (
            total_over_rows(self.losses(each[:, None] + shift, y, weight)).item()
            for each in (found, mean)
        )
        has_run_away = not (found.abs() < 1e29 + 1e3 * mean.abs()).all()
        return mean if has_run_away or isnan(at_found) or at_mean < at_found else found

    def losses(self, raw: Tensor, y: Tensor, weight: Tensor) -> Tensor:
        order, by_row = self._order(weight), torch.zeros_like(weight)
        if not len(order):
            return by_row
        with torch.no_grad():
            losses = self._call(self._scores(raw, order), y, weight, order)[0]
        if self.groups is not None:  # Its losses need not belong to rows.
            return losses.flatten()
        return put_at(by_row, order, sum(losses.T[1:], losses.T[0]))

    def slopes(self, raw: Tensor, y: Tensor, weight: Tensor) -> Tensor:
        gradient = self._derivatives(raw, y, weight, with_hessian=False)[0]
        return gradient.clamp(-1e100, 1e100) * sent(self.unit, raw.device)[:, None]

    def fill_derivatives(self, raw: Tensor, y: Tensor, weight: Tensor, out: Tensor) -> None:
        gradient, hessian = self._derivatives(raw, y, weight, with_hessian=True)
        unit = sent(self.unit, raw.device)[:, None]
        curvature = sent(self.curvature, raw.device)[:, None]
        out[0] = gradient / unit / curvature
        out[1] = self._safe_hessian(gradient, hessian, raw, y, weight) / curvature
        if not out.isfinite().all():
            raise ValueError("The derivatives of loss are not finite at the current raw scores.")

    def with_leaf_rule(self, raw: Tensor, y: Tensor, weight: Tensor) -> CustomLoss:
        """Choose how leaves guard against vanishing Hessians, from the loss at unscaled `raw`.

        Losses that supply derivatives or couple rows may lack the row losses to backtrack on.
        """
        if self.groups is not None:
            return self
        order = self._order(weight)
        with torch.no_grad():
            parts = self._call(self._scores(raw, order), y, weight, order) if len(order) else []
        rule = "newton" if workers.count(len(parts) > 1) else "backtracking"
        if self.classifies:
            return replace(self, leaf_rule=rule, max_step=BinaryLogLoss.max_step)
        # A loss of the residual slopes towards y from either side of it.
        gaps = typical_residual(raw - y, weight)[:, None] * 0.01
        below, above = (
            self._derivatives(y + side, y, weight, with_hessian=False)[0] for side in (-gaps, gaps)
        )
        is_of_residual = not workers.count(int((~((below <= 0) & (above >= 0))).any()))
        is_flat = not workers.count(int((below != above).any()))
        return replace(self, leaf_rule="reweighted" if is_of_residual and not is_flat else rule)

    def rescaled(self, raw: Tensor, y: Tensor, weight: Tensor) -> CustomLoss:
        """Set `unit` and `curvature` to powers of two near the typical Newton step and Hessian.

        The leaf grid assumes steps near 1, and the L2 penalty Hessians near 1. `raw` is unscaled.
        """
        gradient, hessian = self._derivatives(raw, y, weight, with_hessian=True)
        curvature = mean_over_rows(self._safe_hessian(gradient, hessian, raw, y, weight).T)
        length = mean_over_rows(gradient.abs().T) / curvature
        unit, curvature = (
            power_of_two(sums.exponent_above(torch.where((x > 1e-150) & (x < 1e150), x, 1.0) * 0.7))
            for x in (length, curvature)
        )
        return replace(self, unit=unit, curvature=curvature)

    def _safe_hessian(
        self, gradient: Tensor, hessian: Tensor, raw: Tensor, y: Tensor, weight: Tensor
    ) -> Tensor:
        """|Hessian|, with zeros replaced by the reweighted least squares value, as in `Pinball`.
        Under the "reweighted" leaf rule, that value is a floor for all rows."""
        hessian, is_reweighted = hessian.abs(), self.leaf_rule == "reweighted"
        if not is_reweighted and not workers.count(int(((hessian == 0) & (gradient != 0)).any())):
            return hessian
        unit = sent(self.unit, raw.device)[:, None]
        if self.classifies:
            return torch.where(hessian == 0, gradient.abs(), hessian)
        residuals = raw - y / unit
        distance = (residuals.abs() + typical_residual(residuals, weight)[:, None]) * unit
        least = gradient.abs() / distance
        return torch.where(hessian < least if is_reweighted else hessian == 0, least, hessian)

    def _derivatives(
        self, raw: Tensor, y: Tensor, weight: Tensor, *, with_hessian: bool
    ) -> tuple[Tensor, Tensor]:
        """Weighted, as (outputs, rows). The Hessian is each row's sum of second derivatives
        within one output: the diagonal if rows are independent, else the curvature that a row
        meets when all rows move together, as those of a leaf do."""
        order, result = self._order(weight), raw.new_zeros(2, *raw.shape)
        if not len(order):
            return result[0], result[1]
        scores = self._scores(raw, order).requires_grad_()
        with torch.enable_grad():
            losses, *supplied = self._call(scores, y, weight, order)
            if supplied:
                gradient, hessian = supplied
            elif not losses.requires_grad:
                raise ValueError("loss must compute its result from the raw scores, with torch.")
            else:
                gradient = _derivative(losses, scores, create_graph=with_hessian)
                hessian = torch.zeros_like(scores)
                for k in range(scores.shape[1] * with_hessian):
                    hessian[:, k] = _derivative(gradient[:, k], scores, retain_graph=True)[:, k]
                # In the linear tails of a loss such as log-cosh, autograd gives inf / inf.
                hessian = torch.where(hessian == hessian, hessian, 0.0)
        put_at(result, (..., order), torch.stack([gradient, hessian]).detach().transpose(1, 2))
        return result[0], result[1]

    def _order(self, weight: Tensor) -> Tensor:
        """Sorted row indices, without the rows of weight 0, which belong to evaluation sets."""
        order = self._sorted.to(weight.device)
        return order[weight[order] > 0]

    @cached_property
    def _sorted(self) -> Tensor:
        order = torch.argsort(self.keys, stable=True)
        return order if self.groups is None else order[self.groups[order].argsort(stable=True)]

    def _scores(self, raw: Tensor, order: Tensor) -> Tensor:
        return raw.T[order] * sent(self.unit, raw.device)

    def _call(self, scores: Tensor, y: Tensor, weight: Tensor, order: Tensor) -> list[Tensor]:
        """The weighted losses, then the weighted derivatives if the function supplies them."""
        y, weight, extras = y.T[order], weight[order], {}
        if self.groups is not None:
            extras["groups"] = runs.numbers(self.groups.to(order.device)[order])
        y = y[:, 0].long() if self.classifies else y[:, 0] if self.is_flat else y
        result = self.function(scores[:, 0] if self.is_flat else scores, y, **extras)
        parts = list(result) if isinstance(result, tuple) else [result]
        if len(parts) not in (1, 3) or not all(isinstance(part, Tensor) for part in parts):
            raise ValueError("loss must return a tensor of losses, or (losses, gradient, hessian).")
        losses, *supplied = (part.double() for part in parts)
        if any(part.numel() != scores.numel() for part in supplied):
            raise ValueError("The gradient and hessian from loss must have the raw scores' shape.")
        if losses.ndim and len(losses) == len(weight):
            losses = losses.reshape(len(weight), -1) * weight[:, None]
        elif self.groups is None:
            raise ValueError(
                f"loss must return a loss for each row, but gave shape {tuple(losses.shape)} for "
                f"{len(weight)} rows. A loss from torch.nn needs reduction='none'."
            )
        elif (weight != 1).any():
            raise ValueError("With weights, loss must return a loss for each row.")
        return [losses, *(part.reshape(scores.shape) * weight[:, None] for part in supplied)]


def _derivative(outputs: Tensor, scores: Tensor, **options: bool) -> Tensor:
    """Of the sum of `outputs`; zeros if they do not depend on the scores."""
    if not outputs.requires_grad:
        return torch.zeros_like(scores)
    seed = torch.ones_like(outputs)
    return torch.autograd.grad(outputs, scores, seed, materialize_grads=True, **options)[0]
