"""Reading a large file in tiles of rows and columns, few of which are in memory at a time."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from tabdet import progress
from tabdet.files import columns
from tabdet.files.columns import Arrays, Reader, Readers, TextCodes
from tabdet.files.source import literal
from tabdet.files.table_file import TableFile
from tabdet.parallel import threads
from tabdet.parallel.process_group import share_of
from tabdet.table.coded import Coded
from tabdet.table.stored_matrix import Store, StoredColumn, StoredMatrix

Share = tuple[int, int]  # a worker's rank, and the number of workers
WHOLE: Share = 0, 1
_CELLS_IN_MEMORY, _CELLS_PER_TILE = 2**24, 2**21
_CELLS_IN_A_TEXT = 8  # what a Python string costs, while its tile is read
_ROWS_PER_BAND = 2**17
_ROW_GROUPS = "SELECT DISTINCT row_group_id, row_group_num_rows"


class _Band(NamedTuple):
    query: str  # of consecutive rows of `cells`
    n_rows: int


def is_large(file: TableFile, n_columns: int) -> bool:
    return file.n_rows * n_columns > _CELLS_IN_MEMORY


class Tiles:
    """One worker's consecutive rows. It opens only the parts that hold them."""

    def __init__(self, file: TableFile, share: Share) -> None:
        own = share_of(file.n_rows, *share)
        self._file, self.first_row, self.n_rows = file, own.start, own.stop - own.start
        bands = _parquet_bands(file, own) if file.is_parquet else _text_bands(file, own)
        self._bands = list(bands) or [_Band("FROM cells LIMIT 0", 0)]

    def read(self, readers: Readers) -> Arrays:
        """As arrays. Those of numbers are mapped, since a fit seldom needs them again."""

        def load(column: Any) -> Any:
            if isinstance(column, Coded):
                return Coded(column.cells, np.asarray(column.codes))
            if column.dtype.kind != "f":
                return np.asarray(column)
            return StoredMatrix([column], np.float64).dense().numpy()[:, 0]

        stored = self.store(readers, np.ones(self.n_rows, bool))
        return {role: {name: load(c) for name, c in own.items()} for role, own in stored.items()}

    def store(self, readers: Readers, is_kept: np.ndarray) -> dict[str, dict[str, Any]]:
        """These rows go to disk, as `StoredColumn`s, or for text as `Coded` ones."""
        file, store = self._file, Store()
        listed = [each for own in readers.values() for each in own.values()]
        chosen, texts = columns.selections(file, readers), defaultdict[int, TextCodes](TextCodes)
        stored = [StoredColumn(store) for _ in listed]

        def tiles() -> Iterator[dict[int, np.ndarray]]:
            first = 0
            for band in progress.counted(self._bands if listed else [], f"Reading {file.label}"):
                own, first = is_kept[first : first + band.n_rows], first + band.n_rows
                rows = slice(None) if own.all() else own
                for batch in _batches(listed, band.n_rows):
                    query = f"SELECT {', '.join(chosen[at] for at in batch)} FROM ({band.query})"
                    tile = file.sql.execute(query).fetchnumpy().values()
                    if any(len(cells) != band.n_rows for cells in tile):
                        raise ValueError(f"{file.label} changed while it was read.")
                    yield {at: cells[rows] for at, cells in zip(batch, tile, strict=True)}

        def write(tile: dict[int, np.ndarray]) -> None:
            for at, cells in tile.items():
                if cells.dtype == object:
                    stored[at].append(texts[at].add(cells))
                else:
                    stored[at].append(columns.as_typed(file, listed[at], cells))

        # Only this thread reads, since DuckDB 1.3 can crash or hang if several fetch at once.
        threads.one_behind(write, tiles())
        unseen, results = defaultdict[Reader, Counter[str]](Counter), list[Any](stored)
        for at, found in texts.items():
            cells = columns.as_cells(file, listed[at], found, unseen[listed[at]])
            results[at] = Coded(cells, stored[at])
        columns.report_unseen(file, readers, unseen)
        in_order = iter(results)
        return {role: {name: next(in_order) for name in own} for role, own in readers.items()}


def _batches(readers: list[Reader], n_rows: int) -> Iterator[range]:
    """Consecutive readers that fill a tile."""
    start, n_cells = 0, 0
    for at, reader in enumerate(readers, 1):
        n_cells += n_rows * (1 if reader.kind in ("number", "flag") else _CELLS_IN_A_TEXT)
        if n_cells >= _CELLS_PER_TILE or at == len(readers):
            yield range(start, at)
            start, n_cells = at, 0


def _parquet_bands(file: TableFile, own: slice) -> Iterator[_Band]:
    """They end where row groups do, so that none is unpacked twice."""
    first, hides_row_numbers = 0, "file_row_number" in map(str.lower, file.names)
    for path, query in file.parts:
        groups = f"{_ROW_GROUPS} FROM parquet_metadata({literal(path)})"
        sizes = [size for _, size in sorted(file.sql.execute(groups).fetchall())]
        ends = [0]
        for end in np.cumsum(sizes).tolist():
            is_short = len(ends) > 1 and ends[-1] - ends[-2] < _ROWS_PER_BAND
            ends[len(ends) - is_short :] = [end]
        for start, stop in pairwise(ends):
            start, stop = max(start, own.start - first), min(stop, own.stop - first)
            if start < stop and hides_row_numbers:
                yield _Band(f"{query} LIMIT {stop - start} OFFSET {start}", stop - start)
            elif start < stop:
                within = f"file_row_number >= {start} AND file_row_number < {stop}"
                yield _Band(f"{query} WHERE {within}", stop - start)
        first += ends[-1]


def _text_bands(file: TableFile, own: slice) -> Iterator[_Band]:
    """Row ids have gaps where a header or blank rows were."""
    counted = f"SELECT rowid // {_ROWS_PER_BAND}, count(*) FROM cells GROUP BY ALL ORDER BY ALL"
    first = 0
    for number, n_rows in file.sql.execute(counted).fetchall():
        start, stop = max(0, own.start - first), min(n_rows, own.stop - first)
        if start < stop:
            within = (
                f"rowid >= {number * _ROWS_PER_BAND} AND rowid < {(number + 1) * _ROWS_PER_BAND}"
            )
            yield _Band(
                f"FROM cells WHERE {within} LIMIT {stop - start} OFFSET {start}", stop - start
            )
        first += n_rows
