"""What comes with each row besides X and y: its weight, offset and group."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from tabdet.parallel import workers
from tabdet.table.column import Column
from tabdet.table.columns import Columns


def read_weights(sample_weight: Any, n_rows: int) -> np.ndarray | None:
    """(rows,) float64 weights: finite, not negative, and not all zero over all workers."""
    if sample_weight is None:
        return None
    column = _read(sample_weight, "sample_weight", n_rows, None)
    if column.kinds - {"number"}:
        raise ValueError(
            f"sample_weight must be numbers, but holds {column.examples(other_than='number')}."
        )
    weights = column.numbers()
    if (weights < 0).any():
        raise ValueError(f"sample_weight must not be negative, but holds {weights.min()}.")
    if not any(workers.gather(bool(weights.any()))):
        raise ValueError("sample_weight is zero for every row. At least one must be positive.")
    return weights


def read_groups(groups: Any, n_rows: int, keep: np.ndarray | None = None) -> np.ndarray | None:
    """(rows,) int64 hashes of the labels. Unlike codes, they do not depend on the other rows."""
    if groups is None:
        return None
    texts, codes = _read(groups, "groups", n_rows, keep).factorize()
    return text_hashes(texts)[codes]


def read_times(column: Column) -> np.ndarray:
    """(rows,) float64, from the `time_column`."""
    column = column.as_dates()
    if len(column.kinds) > 1 or "category" in column.kinds or column.declared:
        raise ValueError(
            f"The time_column, {column.label}, must hold dates or numbers, but holds categories "
            f"({column.examples()}). Convert it, as with pandas.to_datetime."
        )
    if n_missing := workers.count(column.n_missing):
        raise ValueError(
            f"The time_column, {column.label}, is missing in {n_missing} row(s). Fill those in, or "
            "drop the rows."
        )
    return column.numbers()


def text_hashes(texts: Iterable[str]) -> np.ndarray:
    digests = b"".join(
        hashlib.blake2b(text.encode("utf-8", "surrogatepass"), digest_size=8).digest()
        for text in texts
    )
    return np.frombuffer(digests, "<i8").astype(np.int64)


def _read(data: Any, argument: str, n_rows: int, keep: np.ndarray | None) -> Column:
    table = Columns(data, argument)
    if table.shape != (n_rows,):
        raise ValueError(
            f"{argument} must have one value per row of X, shape ({n_rows},), got {table.shape}."
        )
    column = table.read(0, keep)
    if column.n_missing:
        raise ValueError(f"Found {column.n_missing} missing value(s) (NaN or null) in {argument}.")
    return column


def read_offset(offset: Any, n_rows: int, keep: np.ndarray | None = None) -> np.ndarray | None:
    """float64 (rows, outputs)."""
    if offset is None:
        return None
    table = Columns(offset, "offset")
    if len(table.shape) not in (1, 2) or table.shape[0] != n_rows or 0 in table.shape[1:]:
        raise ValueError(
            f"offset must have a row for each of {n_rows} rows, not shape {table.shape}."
        )
    columns = table.read_all(keep)
    if any(column.n_missing or column.kinds - {"number"} for column in columns):
        raise ValueError("offset must be numbers, with none missing.")
    return np.column_stack([column.numbers() for column in columns])
