"""The hyperparameters of boosting, and the rules behind their "auto" defaults."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from tabdet.exact.primitives import clamp
from tabdet.learning import long_tables
from tabdet.learning.interactions import INTERACTIONS, has_stumps
from tabdet.learning.long_tables import fewer_members, length_of, root
from tabdet.objectives.settings import (
    ClassificationLossSettings,
    RankingLossSettings,
    RegressionLossSettings,
    SurvivalLossSettings,
)
from tabdet.settings import (
    AnySettings,
    Auto,
    Rule,
    Settings,
    integer,
    number,
    one_of,
    setting,
    with_auto,
)

MAX_ROUNDS, MAX_BINS = 10**6, 255
LEAST_GAIN = 0.001  # of the score, for a trial to change a setting
_SUBSET_LEVELS = 32
_MEMBERS, PLAIN_LEAVES = 6, 31
FEW_ROWS = 3000  # Below this, validation is noisy and rounds are cheap.
CONSTRAINTS = Rule(
    lambda value: isinstance(value, Iterable) and not isinstance(value, str), "a list or dict"
).or_one_of(None)


@dataclass(kw_only=True, eq=False)
class TreeSettings(Settings):
    n_estimators: int | Auto = setting(
        "auto",
        integer(1, MAX_ROUNDS).or_one_of("auto"),
        "The most boosting rounds for each member, counting those before a warm start. Early "
        'stopping usually ends a fit sooner. "auto" is 2,000, or 300 without early stopping; for a '
        "soft forest it is at most 100.",
    )
    max_leaf_nodes: int | Auto | None = setting(
        "auto",
        integer(2, 2**16).or_one_of("auto", None),
        "The most leaves in a tree. Larger trees find more interactions, and overfit sooner. "
        '"auto" picks 7, 31 or 127 by short trial fits, and more on very large tables. None needs '
        "a max_depth of at most 16.",
    )
    max_depth: int | None = setting(
        None,
        integer(1).or_one_of(None),
        "The most splits from the root to a leaf. None leaves the size of a tree to "
        "max_leaf_nodes.",
    )
    min_samples_leaf: int | Auto = setting(
        "auto",
        integer(1).or_one_of("auto"),
        'The fewest sampled rows in a leaf. More gives smoother predictions. "auto" is one for '
        "every 100 rows, from 1 to 10.",
    )
    l2_regularization: float | Auto = setting(
        "auto",
        number("[0, inf)").or_one_of("auto"),
        "The L2 penalty on leaf values, which shrinks those of small leaves most. It is added to "
        'the sum of Hessians. "auto" is 1, or less for ranking and for many or nearly separable '
        "classes.",
    )
    max_bins: int | Auto = setting(
        "auto",
        integer(2, MAX_BINS).or_one_of("auto"),
        "The most bins that a column is cut into, beside the one for missing values. Trees split "
        'only between bins. "auto" is 255, or fewer with many classes.',
    )
    subsample: float | Auto = setting(
        "auto",
        number("(0, 1]").or_one_of("auto"),
        'The share of rows drawn at random for each tree. "auto" is usually 0.7 under 20,000 rows, '
        "and else 1.",
    )
    max_features: float = setting(
        0.5, number("(0, 1]"), "The share of columns drawn at random for each split."
    )
    splitter: str = setting(
        "auto",
        one_of("auto", "best", "random"),
        '"best" tries every threshold of a column. "random" tries one at random, which suits '
        'smooth targets. "auto" chooses by short trial fits.',
    )
    n_pairs: int | Auto = setting(
        "auto",
        integer(0, 100).or_one_of("auto"),
        "How many sums, differences, products and ratios of two important columns the trees may "
        'split on too. "auto" picks 0 or 24 by short trial fits.',
    )
    max_subset_levels: int | Auto = setting(
        "auto",
        integer(0).or_one_of("auto"),
        "A category with up to this many distinct values is split into two subsets of them. One "
        'with more is target-encoded. "auto" is 32, unless short trial fits prefer 2 or max_bins.',
    )


@dataclass(kw_only=True, eq=False)
class BoostSettings(TreeSettings):
    learning_rate: float | Auto = setting(
        "auto",
        number("(0, inf)").or_one_of("auto"),
        "The factor on the values of each tree. A lower rate needs more rounds, and is often a "
        'little more accurate. "auto" aims at a few hundred rounds, with a rate that is usually '
        "from 0.03 to 0.2.",
    )
    monotonic_cst: Any = setting(
        None,
        CONSTRAINTS,
        "Forces the direction of a column's effect: 1 if predictions may only rise with it, -1 if "
        "they may only fall, and 0 if they are free. Give a value for each column, or a dict by "
        "name.",
    )
    interaction_cst: Any = setting(
        None,
        INTERACTIONS,
        "The sets of columns that may interact. The splits from a root to a leaf all use one set, "
        'and unlisted columns form another. "pairwise" allows any two columns, and '
        '"no_interactions" gives an additive model.',
    )
    l1_regularization: float = setting(
        0.0,
        number("[0, inf)"),
        "The L1 penalty on leaf values, which sets weak leaves to 0, as LightGBM's lambda_l1 does. "
        "For squared error it is in the unit of the target.",
    )
    min_split_gain: float = setting(
        0.0,
        number("[0, inf)"),
        "The gain that a split must exceed, as LightGBM's min_gain_to_split. For squared error it "
        "is a fall in the sum of squared errors, in the unit of the target squared.",
    )


@dataclass(kw_only=True, eq=False)
class BoostClassifierSettings(ClassificationLossSettings, BoostSettings):
    pass


@dataclass(kw_only=True, eq=False)
class BoostRegressorSettings(RegressionLossSettings, BoostSettings):
    pass


@dataclass(kw_only=True, eq=False)
class BoostRankerSettings(RankingLossSettings, BoostSettings):
    pass


@dataclass(kw_only=True, eq=False)
class BoostSurvivalSettings(SurvivalLossSettings, BoostSettings):
    pass


Boost = TypeVar("Boost", bound=BoostSettings)


def resolve_folds(settings: AnySettings, n_rows: int, splits_rows: bool) -> AnySettings:
    if not splits_rows:
        return with_auto(settings, n_members=1, validation_fraction=0.1)
    # A forecast trains on its validation rows too, and a short period would judge it badly.
    least = 0.05 if getattr(settings, "time_column", None) is None else 0.1
    share = max(least, round(200 / root(length_of(n_rows))) / 1000)
    return with_auto(settings, n_members=fewer_members(_MEMBERS, n_rows), validation_fraction=share)


def growth_of(n_rows: int) -> float:
    """How much larger than on the sample trees get, and how much further a fit goes."""
    return root(root(length_of(n_rows)))


def resolve_limits(settings: Boost, n_rows: int, stops_early: bool, earlier_rounds: int) -> Boost:
    if settings.max_leaf_nodes is None and (settings.max_depth is None or settings.max_depth > 16):
        raise ValueError("max_leaf_nodes=None needs a max_depth of at most 16.")
    return with_auto(
        settings,
        n_estimators=min(MAX_ROUNDS, earlier_rounds + (2000 if stops_early else 300)),
        patience=patience(n_rows),
        max_bins=MAX_BINS,
        subsample=0.7 if n_rows < 20_000 else 1.0,
        min_samples_leaf=leaf_rows(n_rows),
    )


def patience(n_rows: int) -> int:
    return 60 if n_rows < FEW_ROWS else 30


def leaf_rows(n_rows: int) -> int:
    return max(1, min(10, n_rows // 100))


def l2_of(settings: TreeSettings) -> float:
    return 1.0 if settings.l2_regularization == "auto" else float(settings.l2_regularization)


def suits_gpu(n_rows: int, n_columns: int, n_threads: int) -> bool:
    """Whether a tree would take the CPU longer than it takes to start a GPU's many operations."""
    return n_rows * n_columns >= 15_000_000 * n_threads


def suits_trials(n_rows: int) -> bool:
    return n_rows >= 100


def trial_members(n_rows: int) -> int:
    return 4 if n_rows < FEW_ROWS else 2


def worth_trying(
    settings: Boost, n_rows: int, n_levels: Sequence[int], has_derived: bool
) -> dict[str, list[Any]]:
    """For each "auto" setting, values to try in turn until one beats that of plain trees."""
    has_more = any(_SUBSET_LEVELS < levels <= int(settings.max_bins) for levels in n_levels)
    has_fewer = any(2 < levels <= _SUBSET_LEVELS for levels in n_levels)
    # Derived columns already hold much of what large trees would find.
    has_rows_for_large_trees = n_rows >= (10_000 if has_derived else FEW_ROWS)
    options: dict[str, list[Any]] = {
        "n_pairs": [] if has_stumps(vars(settings)) else [24],
        "splitter": ["random"],
        "max_leaf_nodes": [7, 127] if has_rows_for_large_trees else [7],
        "max_subset_levels": [settings.max_bins] * has_more + [2] * has_fewer,
    }
    return {name: values for name, values in options.items() if getattr(settings, name) == "auto"}


def with_plain_trees(settings: Boost, n_rows: int) -> Boost:
    """What "auto" means where no trial says otherwise."""
    return with_auto(
        with_rate(settings, min(50.0, 15 * length_of(n_rows)), n_rows, 1),
        max_leaf_nodes=min(127, int(PLAIN_LEAVES * length_of(n_rows))),
        l2_regularization=l2_of(settings),
        splitter="best",
        n_pairs=0,
        max_subset_levels=_SUBSET_LEVELS,
    )


def for_all_rows(given: Boost, tried: Boost, distance: float, n_rows: int, n_members: int) -> Boost:
    """`tried` has the tree size and the rate that suit the sample, on which it went `distance`."""
    if n_rows <= long_tables.USUAL_ROWS:
        return tried
    growth = growth_of(n_rows)
    if given.max_leaf_nodes == "auto":
        leaves = int(with_auto(tried, max_leaf_nodes=PLAIN_LEAVES).max_leaf_nodes or 0)
        tried = replace(tried, max_leaf_nodes=min(255, round(leaves * growth)))
    if given.learning_rate == "auto":
        # A lower rate averages out noise as members do, so it makes up for each that has gone.
        n_wanted = max(2.0, _MEMBERS / root(length_of(n_rows)))
        rate = float(tried.learning_rate)
        lower = rate * clamp(n_members / n_wanted, max(0.5, 1 / growth), 1.0)
        rate = clamp(distance / int(given.n_estimators), lower, rate)
        tried = replace(tried, learning_rate=round(rate * 1000) / 1000)
    return tried


def with_rate(
    settings: Boost, distance: float, n_rows: int, n_outputs: int, haste: float = 1.0
) -> Boost:
    """A rate that covers `distance`, in rounds times rate, in a few hundred rounds over `haste`."""
    n_rounds = 150 if n_outputs > 1 else 400 if n_rows < FEW_ROWS else 220
    rate = min(clamp(distance / n_rounds, 0.03, 0.1) * haste, 0.2)
    rate = clamp(distance / int(settings.n_estimators), rate, 0.3)
    return with_auto(settings, learning_rate=round(rate * 1000) / 1000)
