"""The hyperparameters of TabNet, and the rules behind their "auto" defaults."""

from __future__ import annotations

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, NamedTuple, TypeVar

from tabdet.exact.elementary import log
from tabdet.exact.primitives import clamp
from tabdet.learning.gradient_settings import GradientSettings
from tabdet.learning.long_tables import fewer_members
from tabdet.objectives.settings import (
    ClassificationLossSettings,
    MultiTaskLossSettings,
    RegressionLossSettings,
)
from tabdet.settings import (
    COLUMN,
    Auto,
    Rule,
    integer,
    number,
    one_of,
    setting,
    values_of,
    with_auto,
)

_ROWS_FOR_SMALL_BATCHES = 1500


class Design(NamedTuple):
    """An architecture in which nothing is left open."""

    n_d: int = 48
    n_a: int = 16
    n_steps: int = 2
    gamma: float = 1.5
    n_shared: int = 1
    n_independent: int = 1
    mask_type: str = "entmax"
    numeric_embedding: int | None = 6
    category_embedding: int = 6
    grouped_features: Any = None


def _inheritable(name: str, rule: Rule, description: str) -> Any:
    usual = f'"auto" is {Design._field_defaults[name]!r}, unless a pretrainer has another value.'
    return setting("auto", rule.or_one_of("auto"), f"{description} {usual}")


@dataclass(kw_only=True, eq=False)
class Architecture:
    n_d: int | Auto = _inheritable(
        "n_d",
        integer(1),
        "The width of what each decision step passes to the output layer. Wider networks can learn "
        "more, and are slower.",
    )
    n_a: int | Auto = _inheritable(
        "n_a",
        integer(1),
        "The width of the attention, from which each step picks the columns for the next one.",
    )
    n_steps: int | Auto = _inheritable(
        "n_steps",
        integer(1),
        "The number of decision steps. Each has a mask, which weighs the columns that it looks at.",
    )
    gamma: float | Auto = _inheritable(
        "gamma",
        number("[1, inf)"),
        "How freely a later step may use a column again. At 1, steps are pushed hardest towards "
        "different columns.",
    )
    n_shared: int | Auto = _inheritable(
        "n_shared", integer(0), "The number of gated layers that all steps share."
    )
    n_independent: int | Auto = _inheritable(
        "n_independent", integer(0), "The number of gated layers that each step has to itself."
    )
    mask_type: str = _inheritable(
        "mask_type",
        one_of("entmax", "sparsemax"),
        'How attention scores become a mask: by "entmax", or by "sparsemax", which leaves out more '
        "columns.",
    )
    numeric_embedding: int | Auto | None = _inheritable(
        "numeric_embedding",
        integer(1).or_one_of(None),
        "The width of each number's embedding, which is a learnt piecewise-linear map. None passes "
        "the scaled number on, with a missing value at the mean.",
    )
    category_embedding: int | Auto = _inheritable(
        "category_embedding", integer(1), "The width of each category's embedding."
    )
    grouped_features: Any = _inheritable(
        "grouped_features",
        COLUMN.listed().listed().or_one_of(None),
        "Lists of related columns, such as a latitude and a longitude. The columns of each list "
        "share one weight in the masks.",
    )

    def design(self) -> Design:
        """Groups must be given by position. They are sorted, so their order cannot matter."""
        chosen = {k: v for k, v in values_of(self, Architecture).items() if v != "auto"}
        chosen |= {k: int(v) for k, v in chosen.items() if isinstance(v, Integral)}
        design = Design(**chosen)
        groups = sorted(sorted(map(int, group)) for group in design.grouped_features or ())
        columns = [column for group in groups for column in group]
        if repeated := [column for column in columns if columns.count(column) > 1]:
            raise ValueError(f"grouped_features lists column {repeated[0]} more than once.")
        groups = [group for group in groups if len(group) > 1]
        return design._replace(gamma=float(design.gamma), grouped_features=groups or None)


@dataclass(kw_only=True, eq=False)
class NetworkSettings(GradientSettings, Architecture):
    arithmetic: str = setting(
        "exact",
        one_of("exact", "native"),
        '"exact" gives the same model on every machine. "native" uses the ordinary float32 '
        "operations of torch, whose results may differ between machines.",
    )
    dropout: float | Auto = setting(
        "auto",
        number("[0, 1)").or_one_of("auto"),
        'The share of gated units that are dropped in training, against overfitting. "auto" is '
        "0.15, up to 0.45 for a classifier with few rows, and 0 for pretraining.",
    )


@dataclass(kw_only=True, eq=False)
class TabNetSettings(NetworkSettings):
    relax_below: float | Auto | None = setting(
        "auto",
        number("(0, 1)").or_one_of("auto", None),
        "Eases regularisation for targets with little noise. Once the validation loss is under "
        "this share of the loss of the best constant, dropout ends and weight_decay falls to a "
        'tenth. "auto" is 0.02 for a regressor that leaves both at "auto", and else None, which '
        "keeps both to the end.",
    )
    lambda_sparse: float = setting(
        0.05,
        number("[0, inf)"),
        "The penalty on the entropy of the masks, as a share of the batch's loss. More gives "
        "sparser masks.",
    )
    resampling: float | Auto = setting(
        "auto",
        number("[0, 1)").or_one_of("auto"),
        "The share of training cells that are replaced by those of another row, against "
        'overfitting. "auto" is 0, and up to 0.1 for a classifier with few rows.',
    )
    mixing: float = setting(
        0.0,
        number("[0, 1]"),
        "The share of training rows that are mixed with another row and its target, as in mixup, "
        "against overfitting.",
    )


@dataclass(kw_only=True, eq=False)
class TabNetClassifierSettings(TabNetSettings, ClassificationLossSettings):
    pass


@dataclass(kw_only=True, eq=False)
class TabNetRegressorSettings(TabNetSettings, RegressionLossSettings):
    pass


@dataclass(kw_only=True, eq=False)
class TabNetMultiTaskSettings(TabNetSettings, MultiTaskLossSettings):
    pass


@dataclass(kw_only=True, eq=False)
class PretrainSettings(NetworkSettings):
    pretraining_ratio: float = setting(
        0.15, number("(0, 1)"), "The share of cells that are corrupted, for the network to restore."
    )


Network = TypeVar("Network", bound=NetworkSettings)


def resolve_folds(settings: Network, n_rows: int, splits_rows: bool) -> Network:
    if isinstance(settings, PretrainSettings):
        return with_auto(settings, n_members=1, validation_fraction=0.1)
    return with_auto(settings, n_members=fewer_members(3, n_rows), validation_fraction=0.125)


def resolve_training(
    settings: TabNetSettings, n_rows: int, *, stops_early: bool, classifies: bool, fine_tunes: bool
) -> TabNetSettings:
    few = scarcity(n_rows) if classifies else 0.0
    relaxes = not classifies and settings.dropout == settings.weight_decay == "auto"

    def blend(with_many: float, with_few: float) -> float:
        return round(1e4 * (with_many + few * (with_few - with_many))) / 1e4

    settings = with_auto(
        settings,
        learning_rate=blend(0.01, 0.004 if fine_tunes else 0.003),
        weight_decay=blend(0.3, 1.0),
        dropout=blend(0.15, 0.25 if fine_tunes else 0.45),
        relax_below=0.02 if relaxes else None,
        resampling=blend(0.0, 0.05 if fine_tunes else 0.1),
        batch_size=64 if n_rows < _ROWS_FOR_SMALL_BATCHES else 128 if n_rows < 6000 else 256,
    )
    least = 6000 if n_rows < _ROWS_FOR_SMALL_BATCHES else 3000  # Small batches are cheap.
    n_steps = max(least, n_rows // 4) if stops_early else max(600, n_rows // 8)
    return _with_schedule(settings, n_rows, min(n_steps, 30_000), patience=500)


def resolve_pretraining(settings: PretrainSettings, n_rows: int) -> PretrainSettings:
    settings = with_auto(
        settings, learning_rate=0.01, weight_decay=0.02, dropout=0.0, batch_size=256
    )
    return _with_schedule(settings, n_rows, n_steps=4000, patience=600)


def _with_schedule(settings: Network, n_rows: int, n_steps: int, patience: int) -> Network:
    """`n_steps` and `patience` count batches."""
    return with_auto(
        settings,
        max_epochs=max(20, settings.epochs_for(n_steps, n_rows)),
        patience=max(4, settings.epochs_for(patience, n_rows)),
    )


def with_architecture(
    settings: Network, inherited: dict[str, Any] | None = None, source: str = ""
) -> Network:
    """Where it is "auto" a setting follows the inherited network, and elsewhere it must agree."""
    if inherited is None:
        return replace(settings, **settings.design()._asdict())
    settings = with_auto(settings, **{name: inherited[name] for name in Design._fields})
    for name, own in settings.design()._asdict().items():
        if own != inherited[name]:
            raise ValueError(
                f"{name} is {own!r}, but the network that {source} starts from was built with "
                f"{inherited[name]!r}."
            )
    return with_architecture(settings)


def suits_gpu(settings: NetworkSettings, n_rows: int, n_columns: int, n_threads: int) -> bool:
    """Whether a step would take the CPU longer than it takes to start a GPU's many operations."""
    design = replace(settings, grouped_features=None).design()
    width, n_layers = design.n_d + design.n_a, design.n_shared + design.n_independent
    n_inputs = n_columns * (design.numeric_embedding or 1)
    products = 2 * width * (n_inputs + width * (n_layers - 1)) * (design.n_steps + 1)
    batch_size = 256 if settings.batch_size == "auto" else settings.batch_size
    return products * min(batch_size, n_rows) >= 100_000_000 * n_threads


def scarcity(n_rows: int) -> float:
    """1 up to 300 labelled rows, falling on a log scale to 0 at 3,000."""
    return clamp(log(3000 / n_rows) / log(10.0), 0.0, 1.0)
