"""The hyperparameters of differentiable trees, and the rules behind their "auto" defaults."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from tabdet.exact import sums
from tabdet.learning.early_stopping import Plateau
from tabdet.learning.gradient_settings import GradientSettings, UpdateFactors
from tabdet.objectives.settings import ClassificationLossSettings, RegressionLossSettings
from tabdet.settings import Auto, Settings, number, setting, values_of, with_auto
from tabdet.soft.layout import Layout
from tabdet.trees import settings as boosting
from tabdet.trees.settings import BoostSettings, TreeSettings

_BOOSTING_PATIENCE = 20
_PLATEAU_BATCHES = 60
_MOST_VISITS = 10**11  # of rows to nodes in all epochs, were every gate open
_RATES = 0.15, 0.3, 0.5  # of thresholds, widths and leaves, over learning_rate
TREE_SETTINGS = tuple(name for name in values_of(TreeSettings()) if not hasattr(Settings, name))


@dataclass(kw_only=True, eq=False)
class SoftSettings(GradientSettings, TreeSettings):
    boosting_rate: float | Auto = setting(
        "auto",
        number("(0, inf)").or_one_of("auto"),
        "The learning rate of the boosting that grows the trees, before gradient descent tunes "
        'them. "auto" is chosen by short trial fits, and is at most 0.3.',
    )
    gate_width: float = setting(
        0.3,
        number("[0, inf)"),
        "How soft the splits are when tuning starts, as the share of rows that a split sends both "
        "ways. Wider suits smoother targets, and 0 is a hard split.",
    )
    tol: float | Auto | None = setting(
        "auto",
        number("[0, 1)").or_one_of("auto", None),
        'Tuning also stops once the validation loss no longer falls by this share. "auto" is '
        "0.001, or None if patience is given. None leaves early stopping to patience.",
    )


@dataclass(kw_only=True, eq=False)
class SoftClassifierSettings(SoftSettings, ClassificationLossSettings):
    pass


@dataclass(kw_only=True, eq=False)
class SoftRegressorSettings(SoftSettings, RegressionLossSettings):
    pass


def for_boosting(settings: SoftSettings, n_rows: int, n_outputs: int) -> BoostSettings:
    """The settings of the forest that is to be softened."""
    trees = values_of(replace(settings, patience=_BOOSTING_PATIENCE), TreeSettings)
    own = BoostSettings(**trees, learning_rate=settings.boosting_rate)
    own = with_auto(own, n_estimators=max(20, min(100, 600 // n_outputs)))
    return boosting.resolve_limits(own, n_rows, stops_early=True, earlier_rounds=0)


def with_trees_of(boosted: BoostSettings, settings: SoftSettings) -> SoftSettings:
    chosen = {name: getattr(boosted, name) for name in TREE_SETTINGS}
    return replace(settings, boosting_rate=boosted.learning_rate, **chosen)


def resolve_training(
    settings: SoftSettings, n_rows: int, n_nodes: int, stops_early: bool
) -> SoftSettings:
    settings = with_auto(settings, learning_rate=0.01, weight_decay=0.0, batch_size=256)
    wanted = settings.epochs_for(2000 if stops_early else 300, n_rows)
    return with_auto(
        settings,
        max_epochs=min(wanted, 500, max(3, _MOST_VISITS // (n_rows * n_nodes))),
        patience=max(3, min(100, settings.epochs_for(300, n_rows))),
        tol=0.001 if settings.patience == "auto" else None,
    )


def plateau(settings: SoftSettings, steps_per_epoch: int) -> Plateau | None:
    if settings.tol is None:
        return None
    return Plateau(float(settings.tol), -(-_PLATEAU_BATCHES // steps_per_epoch))


def update_factors(layout: Layout, weights: Tensor) -> UpdateFactors:
    """Leaves move in proportion to their mean size, whatever the number of trees."""
    values = weights.detach().split(layout.sizes)[2]
    size = sums.total(values.abs(), 0).item() / len(values) + 1e-30

    def by_part(*factors: float) -> Tensor:
        return values.new_tensor(factors).repeat_interleave(values.new_tensor(layout.sizes).long())

    rates = by_part(*_RATES[:2], _RATES[2] * size)
    return UpdateFactors(rates, by_part(0.0, 0.0, 1 / (_RATES[2] * size)), torch.zeros_like(rates))
