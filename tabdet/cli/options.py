"""Options that several commands share, and the reading of those that name columns."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Collection
from dataclasses import fields
from typing import Any

from tabdet.files.options import DataOptions, as_list, entries
from tabdet.learning.interactions import NO_INTERACTIONS, PAIRWISE

LAYOUT = ("delimiter", "encoding", "header", "skip")
CELL_FORMAT = ("missing", "not_missing", "decimal", "thousands", "date_format")
COLUMN_SETTINGS = "time_column", "offset_column"
COLUMN_LISTS = "categorical_features", "text_features", "date_features"
REPEATABLE = [
    *(f"--data.{name}" for name in ("ignore", "missing", "not_missing", "date_format")),
    *(f"--model.{name}" for name in COLUMN_LISTS),
    "--model.interaction_cst",
    "--keep",
]
_LIST = r"\[[^][]*\]"


def add_data_options(parser: Any, names: Collection[str] | None = None) -> None:
    group = parser.add_argument_group("the data")
    kinds = {"header": bool | None, "drop_unlabelled": bool, "skip": int}
    for each in fields(DataOptions):
        if names is None or each.name in names:
            flag, text = f"--data.{each.name}", each.metadata["description"].replace("%", "%%")
            kind = kinds.get(each.name, as_gathered if flag in REPEATABLE else as_typed)
            group.add_argument(flag, type=kind, default=each.default, help=text)


def as_typed(value: Any) -> Any:
    """Keeps the parser from reading a name such as `no` or `1.0` as YAML."""
    return value


def as_gathered(value: Any) -> Any:
    """Undoes the JSON in which the parser gathers the values of a repeated option."""
    return json.loads(value) if isinstance(value, str) and value.startswith('["') else value


def as_interactions(value: Any, as_columns: Callable[[Any], Any]) -> Any:
    """`interaction_cst`, from a config's lists or from words such as `a,b` and `[[a, b], [c]]`.

    `as_columns` reads one set, and gives a list, a lone column or None.
    """
    given = entries(value)
    if given in ([], [None], ["null"]):
        return None
    if given in ([PAIRWISE], [NO_INTERACTIONS]):
        return given[0]
    sets = []
    for each in given:
        if isinstance(each, str) and re.fullmatch(rf"\[\s*({_LIST}\s*,?\s*)+\]", each):
            sets += re.findall(_LIST, each[1:-1])
        else:  # A printed config has such a word as lists.
            is_nested = all(isinstance(own, list) for own in entries(each))
            sets += entries(each) if is_nested else [each]
    return [entries(as_columns([str(word) for word in entries(own)])) for own in sets]


def add_times(parser: Any) -> None:
    text = "For a survival model: the times to give the chance of outlasting, as a,b."
    parser.add_argument("--times", type=as_typed, help=text)


def times_of(parser: Any, config: Any) -> dict[str, float]:
    """By how they were written."""
    try:
        return {text: float(text) for text in as_list(config.times)}
    except ValueError:
        return parser.error("--times must be numbers, in the unit of the training times")
