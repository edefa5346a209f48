"""Settings as JSON, in a form that keeps tuples, sets and the keys of dicts."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import PurePath
from typing import Any

import torch
from sklearn.base import BaseEstimator

Convert = Callable[[Any], Any]


def _refuse(value: Any) -> Any:
    raise TypeError(type(value))


def plain_items(
    values: dict[Any, Any], omitted: list[str], describe: Convert = _refuse
) -> dict[Any, Any]:
    """Those of the values that are numbers, text, None, estimators that `describe` takes, or
    containers of these. The others' names are added to `omitted`, also from dicts within."""
    items = {}
    for name, value in values.items():
        try:
            items[name] = _to_plain(value, omitted, describe)
        except TypeError:
            omitted.append(str(name))
    return items


def from_plain(value: Any, restore: Convert = _refuse) -> Any:
    """`restore` undoes `describe`."""
    match value:
        case {"dict": items}:
            return dict(from_plain(items, restore))
        case {"tuple": entries}:
            return tuple(from_plain(entries, restore))
        case {"set": entries}:
            return set(from_plain(entries, restore))
        case {"frozenset": entries}:
            return frozenset(from_plain(entries, restore))
        case {"estimator": description}:
            return restore(description)
        case list():
            return [from_plain(each, restore) for each in value]
    return value


def _to_plain(value: Any, omitted: list[str], describe: Convert) -> Any:
    if hasattr(value, "tolist"):  # NumPy and pandas
        value = value.tolist()
    match value:
        case torch.device() | PurePath():
            return str(value)
        case BaseEstimator():
            return {"estimator": describe(value)}
        case tuple():
            return {"tuple": _to_plain(list(value), omitted, describe)}
        case set() | frozenset():  # Their own order differs from process to process.
            entries = sorted(_to_plain(list(value), omitted, describe), key=repr)
            return {"set" if isinstance(value, set) else "frozenset": entries}
        case dict():
            items = plain_items(value, omitted, describe).items()
            return {"dict": [{"tuple": [_to_plain(k, [], describe), v]} for k, v in items]}
        case list() | range():
            return [_to_plain(each, omitted, describe) for each in value]
        case str() | int() | float() | None:
            return value
    return _refuse(value)
