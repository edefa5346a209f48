"""The forms that `eval_set` may take."""

from __future__ import annotations

from collections.abc import Mapping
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
    return {str(name): Rows(*each) for name, each in named.items()}


def _is_one_set(item: Any) -> bool:
    """A sequence that starts with a table, unlike an X given as a list of rows."""
    return isinstance(item, tuple) or (
        isinstance(item, list) and bool(item) and len(getattr(item[0], "shape", ())) == 2
    )
