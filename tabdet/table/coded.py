"""A long column of text, as its distinct cells and each row's index among them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tabdet.table.column import Column, checked_column


@dataclass(frozen=True, eq=False)
class Coded:
    """Acts as the 1-D array `cells[codes]`."""

    cells: np.ndarray  # objects, with None for a missing value
    codes: Any  # an array of integers, or a `StoredColumn` of them

    dtype = np.dtype(object)

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> Coded:
        return Coded(self.cells, self.codes[rows])

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return self.cells[np.asarray(self.codes)]

    def compacted(self) -> Coded:
        """In memory, and with only the cells that some row has."""
        codes, is_used = np.asarray(self.codes), np.zeros(len(self.cells), bool)
        is_used[codes] = True
        return Coded(self.cells[is_used], (is_used.cumsum(dtype=np.int32) - 1)[codes])

    def column(self, label: str) -> Column:
        own = self.compacted()
        distinct = checked_column(label, own.cells, np.ones(len(own.cells), bool), False)
        return _CodedColumn.of(distinct, own.codes)


@dataclass(frozen=True, eq=False)
class _CodedColumn(Column):
    """It works on each distinct cell once."""

    distinct: Column = field(kw_only=True)
    codes: np.ndarray = field(kw_only=True)  # (rows,): into the rows of `distinct`

    @classmethod
    def of(cls, distinct: Column, codes: np.ndarray) -> Column:
        present = distinct.present[codes]
        values = _by_row(distinct, distinct.values, codes[present])
        return cls(
            distinct.label, values, present, distinct.kinds, False, distinct=distinct, codes=codes
        )

    @property
    def distinct_values(self) -> np.ndarray:
        return self.distinct.values

    def numbers(self) -> np.ndarray:
        return self.distinct.numbers()[self.codes]

    def as_dates(self, drop_others: bool = False) -> Column:
        dates = self.distinct.as_dates(drop_others)
        return self if dates is self.distinct else self.of(dates, self.codes)

    def factorize(self) -> tuple[list[str], np.ndarray]:
        texts, index = self.distinct.factorize()
        return texts, _by_row(self.distinct, index, self.codes[self.present])


def _by_row(distinct: Column, per_value: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """`per_value` is aligned with `distinct.values`, and no code is that of a missing cell."""
    per_cell = np.empty(len(distinct.present), per_value.dtype)
    per_cell[distinct.present] = per_value
    return per_cell[codes]
