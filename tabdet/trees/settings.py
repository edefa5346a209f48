"""The hyperparameters of boosting, and the rules behind their "auto" defaults."""

from __future__ import annotations

from dataclasses import dataclass

from tabdet.settings import Auto, Settings, integer, number, setting, with_auto

MAX_ROUNDS = 10**6
_MOST_ROWS_TO_BAG = 200_000


@dataclass(kw_only=True, eq=False)
class BoostSettings(Settings):
    n_estimators: int | Auto = setting(
        "auto",
        integer(1, MAX_ROUNDS).or_one_of("auto"),
        "The most boosting rounds for a member, counting those of a warm start.",
    )
    learning_rate: float = setting(0.05, number("(0, inf)"), "The factor on each tree's values.")
    max_leaf_nodes: int | None = setting(
        31,
        integer(2, 2**16).or_one_of(None),
        "The most leaves in a tree. None leaves the limit to max_depth.",
    )
    max_depth: int | None = setting(
        None, integer(1).or_one_of(None), "The most splits from the root to a leaf."
    )
    min_samples_leaf: int | Auto = setting(
        "auto", integer(1).or_one_of("auto"), "The fewest sampled rows in a leaf."
    )
    l2_regularization: float = setting(
        1.0, number("[0, inf)"), "Added to a leaf's sum of Hessians, which shrinks small leaves."
    )
    max_bins: int = setting(
        255, integer(2, 255), "The most bins for a column, beside the one for missing values."
    )
    subsample: float = setting(0.75, number("(0, 1]"), "Share of rows drawn for each tree.")
    max_features: float = setting(0.6, number("(0, 1]"), "Share of columns drawn for each split.")


def resolve_folds(settings: BoostSettings, n_rows: int, splits_rows: bool) -> BoostSettings:
    if splits_rows and n_rows <= _MOST_ROWS_TO_BAG:
        return with_auto(settings, n_members=5, validation_fraction=0.2)
    return with_auto(settings, n_members=1, validation_fraction=0.1)


def resolve_training(
    settings: BoostSettings, n_rows: int, stops_early: bool, earlier_rounds: int
) -> BoostSettings:
    if settings.max_leaf_nodes is None and (settings.max_depth is None or settings.max_depth > 16):
        raise ValueError("max_leaf_nodes=None needs a max_depth of at most 16.")
    return with_auto(
        settings,
        n_estimators=min(MAX_ROUNDS, earlier_rounds + (2000 if stops_early else 300)),
        patience=60,
        min_samples_leaf=max(1, min(10, n_rows // 100)),
    )
