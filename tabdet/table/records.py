"""Tables made of Python's own containers: a list of dicts, or a dict of lists."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any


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


def check_columns(columns: Mapping[Any, Any], argument: str) -> None:
    for name, own in columns.items():
        is_sized = hasattr(own, "__len__") and getattr(own, "ndim", 1) == 1
        if not is_sized or isinstance(own, str | bytes | Mapping | set | frozenset):
            raise ValueError(
                f"{argument} is a dict, so each entry must be a list of one column's values, but "
                f"{name!r} is a {type(own).__name__}. For a single row, pass [row]."
            )
    if len(lengths := {len(own): name for name, own in columns.items()}) > 1:
        found = ", ".join(f"{name!r} has {n}" for n, name in lengths.items())
        raise ValueError(f"The columns of {argument} differ in length: {found}.")
    if len(set(map(str, columns))) < len(columns):
        raise ValueError(f"{argument} has duplicate column names: keys count as their text.")
