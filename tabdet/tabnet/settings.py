"""The hyperparameters of TabNet, and the rules behind their "auto" defaults."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from typing import Any, TypeVar

from tabdet.exact.elementary import log
from tabdet.exact.primitives import clamp
from tabdet.settings import Auto, Settings, integer, number, one_of, setting, with_auto

_MOST_ROWS_TO_BAG = 100_000


@dataclass(kw_only=True, eq=False)
class Architecture:
    n_d: int = setting(48, integer(1), "Units that each step gives to the decision.")
    n_a: int = setting(16, integer(1), "Units from which each step picks the next one's columns.")
    n_steps: int = setting(2, integer(1), "Steps, each with a mask over the columns.")
    gamma: float = setting(
        1.5, number("[1, inf)"), "How freely a later step may use a column again; 1 is least."
    )
    n_shared: int = setting(1, integer(0), "Gated layers that all steps share.")
    n_independent: int = setting(1, integer(0), "Gated layers of each step's own.")
    mask_type: str = setting(
        "entmax", one_of("entmax", "sparsemax"), "How scores become a mask; sparsemax is sparser."
    )
    numeric_embedding: int | None = setting(
        6,
        integer(1).or_one_of(None),
        "Values that each number becomes, by a learnt piecewise-linear map. None passes the "
        "scaled number on, with a missing one at the mean.",
    )
    category_embedding: int = setting(6, integer(1), "Values that each category becomes.")


@dataclass(kw_only=True, eq=False)
class NetworkSettings(Settings, Architecture):
    arithmetic: str = setting(
        "exact",
        one_of("exact", "native"),
        '"native" runs the network on stock float32 operations, outside the same-bits promise.',
    )
    max_epochs: int | Auto = setting(
        "auto", integer(1).or_one_of("auto"), "The most passes over the training rows in one fit."
    )
    batch_size: int | Auto = setting("auto", integer(1).or_one_of("auto"), "Rows in a step.")
    learning_rate: float | Auto = setting(
        "auto", number("(0, inf)").or_one_of("auto"), "AdamW's constant rate."
    )
    weight_decay: float | Auto = setting(
        "auto", number("[0, inf)").or_one_of("auto"), "AdamW's decay of the weight matrices."
    )
    dropout: float | Auto = setting(
        "auto", number("[0, 1)").or_one_of("auto"), "Share of gated units dropped in training."
    )


@dataclass(kw_only=True, eq=False)
class TabNetSettings(NetworkSettings):
    lambda_sparse: float = setting(
        0.05, number("[0, inf)"), "Weight of the masks' entropy, as a share of the batch's loss."
    )
    resampling: float | Auto = setting(
        "auto",
        number("[0, 1)").or_one_of("auto"),
        "Share of training cells replaced by another row's, against overfitting.",
    )


@dataclass(kw_only=True, eq=False)
class PretrainSettings(NetworkSettings):
    pretraining_ratio: float = setting(
        0.15, number("(0, 1)"), "Share of cells replaced by another row's, to be reconstructed."
    )


Network = TypeVar("Network", bound=NetworkSettings)


def resolve_folds(settings: Network, n_rows: int) -> Network:
    if isinstance(settings, PretrainSettings):
        return with_auto(settings, n_members=1, validation_fraction=0.1)
    n_members = 3 if n_rows <= _MOST_ROWS_TO_BAG else 1
    return with_auto(settings, n_members=n_members, validation_fraction=0.125)


def resolve_training(
    settings: TabNetSettings, n_rows: int, *, stops_early: bool, classifies: bool, fine_tunes: bool
) -> TabNetSettings:
    few = scarcity(n_rows) if classifies else 0.0

    def blend(with_many: float, with_few: float) -> float:
        return round(1e4 * (with_many + few * (with_few - with_many))) / 1e4

    settings = with_auto(
        settings,
        learning_rate=blend(0.01, 0.01 if fine_tunes else 0.003),
        weight_decay=blend(0.3, 1.0),
        dropout=blend(0.15, 0.2 if fine_tunes else 0.45),
        resampling=blend(0.0, 0.1),
        batch_size=64 if n_rows < 1500 else 128 if n_rows < 6000 else 256,
    )
    n_steps = max(3000, n_rows // 4) if stops_early else max(600, n_rows // 8)
    return _with_schedule(settings, n_rows, min(n_steps, 30_000), patience=500)


def resolve_pretraining(settings: PretrainSettings, n_rows: int) -> PretrainSettings:
    settings = with_auto(
        settings, learning_rate=0.01, weight_decay=0.02, dropout=0.0, batch_size=256
    )
    return _with_schedule(settings, n_rows, n_steps=1500, patience=300)


def _with_schedule(settings: Network, n_rows: int, n_steps: int, patience: int) -> Network:
    """`n_steps` and `patience` count batches, and are rounded up to whole epochs."""
    per_epoch = -(-n_rows // int(settings.batch_size))
    return with_auto(
        settings,
        max_epochs=max(20, -(-n_steps // per_epoch)),
        patience=max(4, -(-patience // per_epoch)),
    )


def with_architecture(settings: Network, inherited: dict[str, Any], source: str) -> Network:
    """A setting left at its default follows the inherited network. Any other must agree."""
    for each in fields(Architecture):
        own, theirs = getattr(settings, each.name), inherited[each.name]
        if own not in (each.default, theirs):
            raise ValueError(
                f"{each.name} is {own!r}, but the network that {source} starts from was built "
                f"with {theirs!r}."
            )
    return replace(settings, **{each.name: inherited[each.name] for each in fields(Architecture)})


def scarcity(n_rows: int) -> float:
    """1 up to 300 labelled rows, falling on a log scale to 0 at 3,000."""
    return clamp(log(3000 / n_rows) / log(10.0), 0.0, 1.0)
