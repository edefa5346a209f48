"""Tables made of Python's own containers: a list of dicts, a dict of lists, or one row."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tabdet.table import cells

_NO_COLUMNS = str, bytes, Mapping, set, frozenset


def are_records(data: Any) -> bool:
    is_rows = isinstance(data, list | tuple) and bool(data)
    return is_rows and all(isinstance(row, Mapping) for row in data)


def to_columns(records: Sequence[Mapping[Any, Any]]) -> dict[Any, list[Any]]:
    """A key that a row lacks is a missing value."""
    # Columns are in the order of the full rows if these agree, so that row order cannot matter.
    orders = set(map(tuple, records))
    keys = {key for order in orders for key in order}
    full = [order for order in orders if len(order) == len(keys)]
    names = full[0] if len(full) == 1 else sorted(keys, key=str)
    return {name: [row.get(name) for row in records] for name in names}


def is_row(data: Mapping[Any, Any]) -> bool:
    """Whether a dict holds single values, and not columns."""
    return bool(data) and all(map(_is_single, set(map(type, data.values()))))


def row_to_columns(row: Mapping[Any, Any]) -> dict[str, np.ndarray]:
    _check_names(row, "X")
    return dict(zip(map(str, row), cells.object_array(row.values())[:, None], strict=True))


def check_columns(columns: Mapping[Any, Any], argument: str) -> None:
    if others := [name for name, own in columns.items() if not _is_column(own)]:
        raise ValueError(_neither_columns_nor_row(columns, others, argument))
    if len(lengths := {len(own): name for name, own in columns.items()}) > 1:
        found = ", ".join(f"{name!r} has {n}" for n, name in lengths.items())
        raise ValueError(f"The columns of {argument} differ in length: {found}.")
    _check_names(columns, argument)


def _is_single(cell_type: type) -> bool:
    if hasattr(cell_type, "__len__"):
        return issubclass(cell_type, str | bytes)
    return cells.kind_of(cell_type) != "unsupported"


def _is_column(own: Any) -> bool:
    is_sized = hasattr(own, "__len__") and getattr(own, "ndim", 1) == 1
    return is_sized and not isinstance(own, _NO_COLUMNS)


def _neither_columns_nor_row(data: Mapping[Any, Any], others: list[Any], argument: str) -> str:
    def entry(name: Any) -> str:
        return f"{name!r} is a {type(data[name]).__name__}"

    rule = f"{argument} is a dict, so each entry must be a list of one column's values"
    if argument != "X":
        return f"{rule}, but {entry(others[0])}."
    rule += ", or each a single value of one row"
    if odd := [name for name in others if not _is_single(type(data[name]))]:
        return f"{rule}, but {entry(odd[0])}."
    column = next(name for name, own in data.items() if _is_column(own))
    return f"{rule}, but it mixes the two: {entry(column)} and {entry(others[0])}."


def _check_names(columns: Mapping[Any, Any], argument: str) -> None:
    if len(set(map(str, columns))) < len(columns):
        raise ValueError(f"{argument} has duplicate column names: keys count as their text.")
