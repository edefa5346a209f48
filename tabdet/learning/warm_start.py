"""Which settings and rows a warm start may have, given those of the fit that it continues."""

from __future__ import annotations

import warnings
from dataclasses import replace
from typing import Any

from tabdet.learning.column_settings import name_in_x
from tabdet.learning.fitted import Fitted
from tabdet.objectives.problem import Data
from tabdet.parallel import workers
from tabdet.settings import AnySettings, Settings, check, with_auto
from tabdet.table.cells import show
from tabdet.table.ranges import n_beyond, ranges_of
from tabdet.table.table import Table

# Without drift, a new row lies outside the range of n others with probability 2 / (n + 1).
_SHARE_BEYOND, _ROWS_BEYOND = 0.02, 20


def continued(
    given: AnySettings, earlier: dict[str, Any], fixed: tuple[str, ...], chosen: tuple[str, ...]
) -> AnySettings:
    """The `fixed` settings may not change. Those and the `chosen` ones are kept where "auto"."""
    check(given)
    settings = with_auto(
        given, **{name: earlier[name] for name in fixed + chosen if name in earlier}
    )
    if earlier["validation_fraction"] is not None:  # Another share would take in training rows.
        settings = with_auto(settings, validation_fraction=earlier["validation_fraction"])
    if getattr(settings, "loss", None) == "auto":
        raise ValueError("This model's loss was a function, which no file holds: set loss again.")
    for name in fixed:
        if getattr(settings, name) != earlier[name]:
            raise ValueError(
                f"{name} is {getattr(settings, name)!r}, but warm_start continues a model "
                f"with {earlier[name]!r}."
            )
    if settings.random_state is None:  # With the same seed, members keep their folds.
        return replace(settings, random_state=earlier["random_state"])
    return settings


def check_rows(settings: Settings, earlier: Fitted, data: Data, has_new_rows: bool) -> None:
    knows_latest = data.refits and "ranges" in earlier.origin  # Then only later rows validate.
    if data.folds[0].valid is not None and not knows_latest:
        _check_validation_is_unseen(settings, earlier.settings, has_new_rows)
    if earlier.origin.get("has_offset") and data.table.offset is None:
        warnings.warn(
            "warm_start continues a model that had an offset, but these rows have none, so it "
            "trains on with an offset of 0. Pass offset= again, or set offset_column.",
            stacklevel=1,
        )
    if has_new_rows:
        _warn_of_wider_ranges(earlier, data.table)


def _warn_of_wider_ranges(earlier: Fitted, table: Table) -> None:
    ranges = earlier.origin.get("first_ranges", earlier.origin.get("ranges"))
    if ranges is None:
        warnings.warn(
            "warm_start keeps the first fit's bins and scales, so it learns little about values "
            "beyond that fit's range. A model from tabdet 0.1 cannot tell whether there are any.",
            stacklevel=1,
        )
        return
    share = max(_SHARE_BEYOND, min(0.25, _ROWS_BEYOND / earlier.origin["n_rows"]))
    most, schema = share * workers.count(len(table)), earlier.encoding.schema
    wider = [
        str(name_in_x(earlier.encoding, at))
        for at, (span, new) in enumerate(zip(ranges, ranges_of(table, schema, ranges), strict=True))
        if span
        and new != list(span)
        and workers.count(n_beyond(table.values[:, at].numpy(), span, 0.0)) > most
    ]
    if wider:
        warnings.warn(
            f"Many values of column(s) {show(wider)} are beyond the range of the first fit. "
            "warm_start keeps that fit's bins and scales, so it learns little about them. "
            "Fit afresh instead.",
            stacklevel=1,
        )


def _check_validation_is_unseen(
    settings: Settings, earlier: dict[str, Any], has_new_rows: bool
) -> None:
    """Rows that an earlier fit trained on would give a late stop and narrow intervals."""
    names = "random_state", "validation_fraction", "time_column"
    if all(getattr(settings, name, None) == earlier.get(name) for name in names):
        return
    advice = "Keep its random_state, validation_fraction and time_column, or pass an eval_set."
    if not has_new_rows:
        raise ValueError(
            f"warm_start would validate on rows that the last fit trained on. {advice}"
        )
    warnings.warn(
        "warm_start may validate on rows that the last fit trained on, unless all are new. "
        + advice,
        stacklevel=2,
    )
