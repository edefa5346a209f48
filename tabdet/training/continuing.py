"""Which settings a warm start may have, given those of the fit that it continues."""

from __future__ import annotations

import warnings
from dataclasses import replace
from typing import Any

from tabdet.settings import AnySettings, Settings, check, with_auto


def continued(
    given: AnySettings, earlier: dict[str, Any], fixed: tuple[str, ...], chosen: tuple[str, ...]
) -> AnySettings:
    """The `fixed` settings may not change. Those and the `chosen` ones are kept where "auto"."""
    check(given)
    settings = with_auto(
        given, **{name: earlier[name] for name in fixed + chosen if name in earlier}
    )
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


def check_validation_is_unseen(
    settings: Settings, earlier: dict[str, Any], has_new_rows: bool
) -> None:
    """Rows that an earlier fit trained on would give a late stop and narrow intervals."""
    names = "random_state", "validation_fraction"
    if all(getattr(settings, name) == earlier[name] for name in names):
        return
    advice = "Keep its random_state and validation_fraction, or pass an eval_set."
    if not has_new_rows:
        raise ValueError(
            f"warm_start would validate on rows that the last fit trained on. {advice}"
        )
    warnings.warn(
        "warm_start may validate on rows that the last fit trained on, unless all are new. "
        + advice,
        stacklevel=2,
    )
