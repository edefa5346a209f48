"""Columns of X that hold the offset. They are taken out of X, so no model learns from them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
from torch import Tensor

from tabdet.table.columns import drop_columns, open_table
from tabdet.table.lookup import find_names, find_position
from tabdet.table.schema import POSITION_FIELDS, Schema

# Settings that may name columns of X by position.
BY_POSITION = (
    "categorical_features",
    "date_features",
    "text_features",
    "grouped_features",
    "interaction_cst",
    "monotonic_cst",
    "time_column",
)


@dataclass(frozen=True)
class OffsetColumns:
    positions: tuple[int, ...] = ()  # in the X of the fit, in the order of the raw scores
    names: tuple[str, ...] | None = None
    n_columns: int = 0  # of that X

    @classmethod
    def find(cls, setting: Any, X: Any) -> OffsetColumns:
        """From the setting `offset_column`."""
        if setting is None:
            return cls()
        table, entries = open_table(X), setting if isinstance(setting, list | tuple) else [setting]
        n_columns = table.shape[1]
        found = tuple(find_position(e, "offset_column", table.names, n_columns) for e in entries)
        if len(set(found)) == n_columns:
            raise ValueError("offset_column leaves X no column to learn from.")
        return cls(found, table.names and tuple(table.names[at] for at in found), n_columns)

    def remove(self, X: Any) -> Any:
        """X, or its `Remainder` without the offset columns. A data frame may lack them already."""
        if not self.positions:
            return X
        names = open_table(X).names
        if names is not None and self.names is not None:
            return drop_columns(X, [at for at, name in enumerate(names) if name in self.names])
        return drop_columns(X, self._locate(X))

    def read(self, X: Any, keep: np.ndarray | None = None) -> np.ndarray:
        """(rows, outputs). Rows outside `keep` are not looked at, and get 0."""
        table = open_table(X)
        offset = np.zeros((table.shape[0], len(self.positions)))
        for own, position in zip(offset.T, self._locate(X), strict=True):
            column = table.read(position, keep)
            if column.n_missing or column.kinds - {"number"}:
                raise ValueError(
                    f"The offset_column, {column.label}, must hold numbers, with none missing."
                )
            own[slice(None) if keep is None else keep] = column.numbers()
        return offset

    def widen(self, by_input: Tensor, dim: int) -> Tensor:
        """From the model's inputs to the columns of X along `dim`, with zeros for the offset."""
        if not self.positions:
            return by_input
        shape = list(by_input.shape)
        shape[dim] = self.n_columns
        result = by_input.new_zeros(shape)
        result.transpose(0, dim)[self._inputs] = by_input.transpose(0, dim)
        return result

    def position_in_x(self, position: int) -> int:
        """Of one of the model's inputs."""
        return self._inputs[position] if self.positions else position

    def widen_schema(self, schema: Schema) -> Schema:
        """The schema of the model's inputs, with the offset columns put back in."""
        if not self.positions:
            return schema

        def widened(by_input: Iterable[Any], own: Iterable[Any]) -> tuple[Any, ...]:
            places = dict(zip(self._inputs, by_input, strict=True))
            places |= zip(self.positions, own, strict=True)
            return tuple(places[at] for at in range(self.n_columns))

        return Schema(
            schema.names and self.names and widened(schema.names, self.names),
            widened(schema.kinds, ["number"] * len(self.positions)),
            widened(schema.levels, [()] * len(self.positions)),
            *(tuple(map(self.position_in_x, getattr(schema, name))) for name in POSITION_FIELDS),
        )

    def narrow_settings(self, settings: Any) -> Any:
        """Convert column positions in the settings from those of X to the model's inputs."""
        if not self.positions:
            return settings
        given = {name: getattr(settings, name) for name in BY_POSITION if hasattr(settings, name)}
        return replace(settings, **{name: self.narrow(name, v) for name, v in given.items()})

    def to_json(self) -> list[Any]:
        return [list(self.positions), self.names and list(self.names), self.n_columns]

    @classmethod
    def from_json(cls, state: list[Any]) -> OffsetColumns:
        return cls(tuple(state[0]), state[1] and tuple(state[1]), state[2])

    @property
    def _inputs(self) -> list[int]:
        return [at for at in range(self.n_columns) if at not in self.positions]

    def _locate(self, X: Any) -> list[int]:
        table = open_table(X)
        if table.names is not None and self.names is not None:
            return find_names(self.names, table.names)
        if table.shape[1] != self.n_columns:
            raise ValueError(
                f"X has {table.shape[1]} features, but the model is expecting {self.n_columns} "
                "features as input, its offset_column among them."
            )
        return list(self.positions)

    def narrow(self, setting: str, value: Any) -> Any:
        """`narrow_settings` for a single setting."""
        if not self.positions:
            return value
        if hasattr(value, "items"):  # constraints by column
            return {self._narrow_key(setting, key): own for key, own in value.items() if own != 0}
        if isinstance(value, Iterable) and not isinstance(value, str):
            entries = list(value)
            is_mask = all(isinstance(each, bool | np.bool_) for each in entries)
            if setting != "monotonic_cst" and not (is_mask and entries):
                return [self.narrow(setting, each) for each in entries]
            if len(entries) != self.n_columns:
                raise ValueError(f"{setting} needs an entry for each of {self.n_columns} columns.")
            for at in [at for at in self.positions if entries[at]]:
                self.narrow(setting, at)  # This raises, as it is an offset column.
            return [entries[at] for at in self._inputs]
        if value in (*self.positions, *(self.names or ())):
            raise ValueError(f"{setting} names {value!r}, which is the offset_column.")
        if isinstance(value, Integral):
            position = find_position(value, setting, self.names, self.n_columns)
            return position - sum(at < position for at in set(self.positions))
        return value

    def _narrow_key(self, setting: str, key: Any) -> Any:
        """A dict's key counts as its text, which is a name, or in an array a position."""
        text = str(key)
        return self.narrow(setting, int(text) if not self.names and text.isdecimal() else text)
