"""Reading the settings that say something of each column."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Any

from tabdet.settings import AnySettings
from tabdet.table.columns import open_table
from tabdet.table.encoding import Encoding
from tabdet.table.lookup import listed_positions
from tabdet.table.schema import Schema

_NEEDS = {"date_features": ("datetime", "dates"), "text_features": ("category", "text")}


def by_position(settings: AnySettings, encoding: Encoding, X: Any) -> AnySettings:
    """With lists of columns as ascending positions in the schema."""
    schema, table, lists = encoding.schema, open_table(X), dict[str, Any]()
    if (groups := getattr(settings, "grouped_features", None)) not in ("auto", None):
        lists["grouped_features"] = schema.find_groups(groups, "grouped_features", X)
        _refuse_repeats(lists["grouped_features"], encoding)
    if settings.categorical_features is not None:
        listed = listed_positions(settings.categorical_features, table.names, table.shape[1])
        sources = schema.positions_in(X)
        lists["categorical_features"] = [at for at, own in enumerate(sources) if own in listed]
    if not isinstance(sets := getattr(settings, "interaction_cst", None), str | None):
        found = schema.find_groups(sets, "interaction_cst", X)
        lists["interaction_cst"] = sorted(sorted(set(own)) for own in found)
    constrained = directions(getattr(settings, "monotonic_cst", None), schema)
    for at, (direction, levels) in enumerate(zip(constrained, schema.n_levels, strict=True)):
        if direction and levels:
            raise ValueError(
                f"monotonic_cst constrains {name_in_x(encoding, at)!r}, but its categories have "
                "no order. Give it an ordered dtype."
            )
    for name, (kind, noun) in _NEEDS.items():
        if (entries := getattr(settings, name)) in ("auto", None):
            continue
        positions = {schema.position_of(entry, name, X) for entry in entries}
        for at in sorted(positions):
            entry = name_in_x(encoding, at)
            if schema.kinds[at] != kind and at not in schema.blank:
                raise ValueError(f"{name} lists {entry!r}, which does not hold {noun}.")
            if constrained[at]:
                raise ValueError(f"{name} lists {entry!r}, so monotonic_cst could not hold for it.")
        lists[name] = sorted(at for at in positions if at not in schema.blank)
    return replace(settings, **lists)


def name_in_x(encoding: Encoding, column: int) -> str | int:
    """One of the model's inputs as the user knows it: by its name, or else its position in X."""
    names = encoding.schema.names
    return names[column] if names else encoding.offset_columns.position_in_x(column)


def directions(monotonic_cst: Any, schema: Schema) -> list[int]:
    """For each column: 1 where predictions may only rise with it, -1 only fall, else 0."""
    n_columns = len(schema.kinds)
    names = schema.names or tuple(map(str, range(n_columns)))
    if hasattr(monotonic_cst, "items"):  # a dict, or a pandas Series by name
        given = {str(name): direction for name, direction in monotonic_cst.items()}
        if unknown := sorted(set(given) - set(names)):
            raise ValueError(f"monotonic_cst names columns that X lacks: {unknown}.")
        found = [given.get(name, 0) for name in names]
    else:
        found = [0] * n_columns if monotonic_cst is None else list(monotonic_cst)
    if len(found) != n_columns or any(each not in (-1, 0, 1) for each in found):
        raise ValueError(f"monotonic_cst must give -1, 0 or 1 for each of the {n_columns} columns.")
    return list(map(int, found))


def _refuse_repeats(groups: list[list[int]], encoding: Encoding) -> None:
    counts = Counter(at for group in groups for at in group)
    if repeated := [name_in_x(encoding, at) for at, count in counts.items() if count > 1]:
        raise ValueError(f"grouped_features lists column {repeated[0]!r} more than once.")
