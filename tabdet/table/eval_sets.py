"""The forms that `eval_set` may take, and the names of its sets."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tabdet.table.table import Rows

_EVAL_SET_FORMS = (
    "eval_set must be (X, y), (X, y, weight[, offset[, groups]]), or a dict or list of these"
)


def named_eval_sets(eval_set: Any) -> dict[str, Rows]:
    if eval_set is None:
        return {}
    if isinstance(eval_set, Mapping):
        named = dict(eval_set)
    elif isinstance(eval_set, list | tuple) and all(map(_is_one_set, eval_set)):
        named = {f"valid{i or ''}": each for i, each in enumerate(eval_set)}
    else:
        named = {"valid": eval_set}
    for each in named.values():
        if not isinstance(each, tuple | list) or not 1 <= len(each) <= len(Rows._fields):
            raise ValueError(f"{_EVAL_SET_FORMS}, but holds a {type(each).__name__}.")
    names = _names(named)
    return {name: Rows(*each) for name, each in zip(names, named.values(), strict=True)}


def check_score_names(sets: Iterable[str], scores: Sequence[str]) -> None:
    """`history_` joins the two names, so "a_log" and "loss" give the same as "a" and "log_loss"."""
    joined = [f"{name}_{score}" for name in {"train", *sets} for score in scores]
    if repeated := sorted(name for name in joined if joined.count(name) > 1):
        raise ValueError(
            f"history_ would have two scores named {repeated[0]!r}. Rename a set in eval_set."
        )


def _names(keys: Iterable[Any]) -> list[str]:
    """A set may be named "train", as in pytorch-tabnet. Its scores then replace those of the
    training rows. The last set decides early stopping, and learners take "" for no such set."""
    names = list(map(str, keys))
    if names and not names[-1]:
        names[-1] = "valid"
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(
            f"eval_set has two sets named {repeated[0]!r}. Names count as their text, and an "
            "empty last one as 'valid'."
        )
    return names


def _is_one_set(item: Any) -> bool:
    """A sequence that starts with a table, unlike an X given as a list of rows."""
    return isinstance(item, tuple) or (
        isinstance(item, list) and bool(item) and len(getattr(item[0], "shape", ())) == 2
    )
