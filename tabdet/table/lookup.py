"""Finding the columns of X by name or by position."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from tabdet.table.cells import show


def refuse_duplicates(names: Sequence[str]) -> None:
    find_names(names, names)


def find_names(needed: Sequence[str], names: Sequence[str]) -> list[int]:
    counts = Counter(names)
    if absent := [name for name in needed if name not in counts]:
        raise ValueError(f"X is missing columns that were present at fit: {show(absent, 20)}.")
    if repeated := sorted({name for name in needed if counts[name] > 1}):
        raise ValueError(f"X has duplicate column names: {show(repeated, 20)}.")
    positions = {name: position for position, name in enumerate(names)}
    return [positions[name] for name in needed]


def listed_positions(
    features: Any,
    names: tuple[str, ...] | None,
    n_columns: int,
    setting: str = "categorical_features",
) -> set[int]:
    """The columns that this setting lists."""
    if features is None:
        return set()
    if isinstance(features, str) or not isinstance(features, Iterable):
        raise ValueError(
            f"{setting} must be None or a list of names, of positions or of one bool "
            f"per column, got {features!r}."
        )
    entries = list(features)
    if entries and all(isinstance(entry, bool | np.bool_) for entry in entries):
        if len(entries) != n_columns:
            raise ValueError(
                f"{setting} is a mask of length {len(entries)}, but X has {n_columns} columns."
            )
        return {position for position, entry in enumerate(entries) if entry}
    return {find_position(entry, setting, names, n_columns) for entry in entries}


def find_position(entry: Any, argument: str, names: tuple[str, ...] | None, n_columns: int) -> int:
    is_integer = isinstance(entry, Integral)
    if is_integer and not isinstance(entry, bool) and 0 <= int(entry) < n_columns:
        return int(entry)
    if not is_integer and names is not None and str(entry) in names:
        return names.index(str(entry))
    raise ValueError(
        f"{argument} holds {entry!r}, which is neither a position from 0 to "
        f"{n_columns - 1} nor a column name of X{'' if names else ' (it has no names)'}."
    )
