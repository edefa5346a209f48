"""Settings as JSON, in a form that keeps tuples and the keys of dicts."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from pathlib import PurePath
from typing import Any

import torch
from sklearn.base import BaseEstimator

Convert = Callable[[Any], Any]


def _refuse(value: Any) -> Any:
    raise TypeError(type(value))


def plain_items(values: dict[str, Any], describe: Convert = _refuse) -> dict[str, Any]:
    """Those of the values that are numbers, text, None, estimators that `describe` takes, or
    containers of these."""
    items = {}
    for name, value in values.items():
        with suppress(TypeError):
            items[name] = _to_plain(value, describe)
    return items


def from_plain(value: Any, restore: Convert = _refuse) -> Any:
    """`restore` undoes `describe`."""
    match value:
        case {"dict": items}:
            return dict(from_plain(items, restore))
        case {"tuple": entries}:
            return tuple(from_plain(entries, restore))
        case {"estimator": description}:
            return restore(description)
        case list():
            return [from_plain(each, restore) for each in value]
    return value


def _to_plain(value: Any, describe: Convert) -> Any:
    if hasattr(value, "tolist"):  # NumPy and pandas
        value = value.tolist()
    match value:
        case torch.device() | PurePath():
            return str(value)
        case BaseEstimator():
            return {"estimator": describe(value)}
        case tuple():
            return {"tuple": _to_plain(list(value), describe)}
        case dict():
            return {"dict": _to_plain(list(value.items()), describe)}
        case list() | range():
            return [_to_plain(each, describe) for each in value]
        case str() | int() | float() | None:
            return value
    return _refuse(value)
