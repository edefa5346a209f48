"""The registry of losses. Each entry says all that the rest of tabdet needs to know of one."""

from __future__ import annotations

from collections.abc import Callable
from math import fsum
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tabdet.exact import rng
from tabdet.exact.elementary import exp, log
from tabdet.objectives import gaps, regression
from tabdet.objectives.base import Objective
from tabdet.objectives.classification import log_loss
from tabdet.objectives.cox import Cox
from tabdet.objectives.problem import Data
from tabdet.objectives.ranking import LambdaRank
from tabdet.objectives.scale import Scale
from tabdet.settings import with_auto
from tabdet.table import quantiles
from tabdet.table.table import Table
from tabdet.table.target import CLASSIFICATION, RANKING, REGRESSION, SURVIVAL, Target

_DEFAULTS = {REGRESSION: "squared_error", RANKING: "lambdarank", SURVIVAL: "cox"}


class Built(NamedTuple):
    """A loss, set up for one fit's targets."""

    objective: Objective
    scale: Scale  # with an entry for each output
    y: Tensor  # (all rows, targets), as the objective takes them
    unit: float = 1.0  # turns the objective's loss into the one that is reported
    variance_power: float = 0.0  # the power of the mean that the variance is taken to follow


class Loss(NamedTuple):
    task: str
    # From the settings, the target, the data and the scale that a warm start must keep.
    build: Callable[[Any, Target, Data, Scale | None], Built]
    link: str  # "identity" or "log"; classes always get probabilities
    metrics: tuple[str, ...]  # reported without being asked for
    has_spread: bool  # whether a fit learns intervals


def entry(choice: Any, target: Target) -> Loss:
    """For the setting `loss`. A function, or a list by task, is reported like the default loss."""
    is_named = isinstance(choice, str) and choice != "auto"
    loss = LOSSES[choice if is_named else _default(target)]
    if loss.task != target.each_task[0].task:
        raise ValueError(f"loss={choice!r} is not for {target.task}.")
    return loss


def resolve(settings: Any, target: Target, table: Table) -> Any:
    settings, delta = with_auto(settings, loss=_default(target)), 1.0
    if not target.is_regression:
        return settings
    if settings.loss == "huber" and settings.huber_delta == "auto":
        deviations = quantiles.median_and_deviation(table, table.target_without_offset(), 0)[
            1
        ].tolist()
        delta = fsum(deviations) / len(deviations) or 1.0
    return with_auto(settings, huber_delta=delta)


def additive(
    objective: Callable[[Any, Scale], Objective],
    degree: int,
    factor: float = 1.0,
    is_robust: bool = True,
) -> Loss:
    """A regression loss of the standardised residual, made by `objective(settings, scale)`.

    It is reported times `factor`, in the target's unit to the power `degree`, which is 1 or 2.
    """

    def build(settings: Any, target: Target, data: Data, kept: Scale | None) -> Built:
        scale = _standard_scale(data.table, kept, is_robust)
        units = [unit * unit if degree == 2 else unit for unit in scale.unit.tolist()]
        unit = factor * (fsum(units) / len(units) / len(units))
        y = scale.standardise(data.joined("target"))
        return Built(objective(settings, scale), scale, y, unit)

    return Loss(REGRESSION, build, "identity", ("rmse", "mae"), has_spread=True)


def _log_linked(objective: Callable[[float], Objective], power: float | None = None) -> Loss:
    """Targets are divided by their mean, whose logarithm is the scale's centre."""

    def build(settings: Any, target: Target, data: Data, kept: Scale | None) -> Built:
        own = power or float(settings.tweedie_power)
        y, table = data.joined("target"), data.table
        mean, _ = gaps.by_target(Scale.of, table.target, table.weight)
        if (y <= 0).any() if own == 2 else (y < 0).any() or (mean <= 0).any():
            rule = "positive" if own == 2 else "at least 0, and not all 0"
            least = y[y == y].amin().item()
            raise ValueError(
                f"loss={settings.loss!r} needs y to be {rule}, but its least is {least}."
            )
        scale = kept or Scale(log(mean), torch.ones_like(mean))
        unit = 2 * fsum(exp(scale.center * (2 - own)).tolist()) / len(mean) / len(mean)
        return Built(objective(own), scale, y / exp(scale.center), unit, own)

    return Loss(REGRESSION, build, "log", ("rmse", "mae"), has_spread=True)


def _log_loss(settings: Any, target: Target, data: Data, kept: Scale | None) -> Built:
    return Built(log_loss(target.n_outputs), Scale.identity(target.n_scores), data.joined("target"))


def _lambdarank(settings: Any, target: Target, data: Data, kept: Scale | None) -> Built:
    # An evaluation set may number its queries from 0 again.
    tables = enumerate(data.tables)
    groups = torch.cat([rng.draw(rng.stream(0, "queries", at), own.units) for at, own in tables])
    y, keys, weight = map(data.joined, ("target", "keys", "weight"))
    objective = LambdaRank(groups, keys, y[:, 0], weight, settings.ndcg_depth)
    return Built(objective, Scale.identity(1), y)


def _cox(settings: Any, target: Target, data: Data, kept: Scale | None) -> Built:
    y = data.joined("target")
    return Built(Cox(y.T), Scale.identity(1), y)


def _huber(settings: Any, scale: Scale) -> Objective:
    deltas = scale.unit.new_tensor(settings.huber_delta) / scale.unit
    return regression.Huber(deltas.clamp(1e-6, 1e30))


def _default(target: Target) -> str:
    return _DEFAULTS.get(target.task, "log_loss")


def _standard_scale(table: Table, kept: Scale | None, is_robust: bool) -> Scale:
    y = table.target_without_offset()
    center, unit = kept or gaps.by_target(Scale.of, y, table.weight)
    if is_robust and kept is None:  # Outliers must not set a robust loss's scale.
        median, deviation = quantiles.median_and_deviation(table, y, 0)
        center, unit = median.where(deviation > 0, center), deviation.where(deviation > 0, unit)
    if table.offset is not None:  # A unit of 0 would erase the offset from raw scores.
        unit = torch.where(unit > 0, unit, 1.0)
    if kept is not None and ((unit == 0) & (y != center) & (y == y)).any():
        raise ValueError("warm_start cannot continue a model whose target was constant.")
    return Scale(center, unit)


LOSSES: dict[str, Loss] = {
    "log_loss": Loss(CLASSIFICATION, _log_loss, "identity", ("log_loss", "accuracy"), False),
    "squared_error": additive(lambda *_: regression.SquaredError(), 2, 2.0, is_robust=False),
    "absolute_error": additive(lambda *_: regression.Pinball(0.5), 1, 2.0),
    "huber": additive(_huber, 2),
    "quantile": additive(lambda settings, scale: regression.Pinball(settings.quantile), 1),
    "poisson": _log_linked(lambda power: regression.Poisson(), 1.0),
    "gamma": _log_linked(lambda power: regression.Gamma(), 2.0),
    "tweedie": _log_linked(regression.Tweedie),
    "lambdarank": Loss(RANKING, _lambdarank, "identity", ("ndcg",), False),
    "cox": Loss(SURVIVAL, _cox, "identity", ("concordance",), False),
}
