"""A CSV, TSV or Parquet file as chunks of text. DuckDB splits it, and guesses no type."""

from __future__ import annotations

import glob
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb

from tabdet.cli.delimiters import Layout, copy_plainly, refuse_uneven_lines
from tabdet.cli.options import DataOptions

PARQUET_SUFFIXES = ".parquet", ".pq", ".parq"
OTHER_SUFFIXES = ".xlsx", ".xls", ".ods", ".zip", ".json", ".jsonl", ".feather", ".tabdet"

_CELLS_PER_CHUNK = 2**19
_TEXT = """read_csv(
    $path, auto_detect = false, header = false, delim = $delimiter, columns = $columns,
    quote = '"', escape = '"', hive_partitioning = false)"""
_PARQUET = "read_parquet($path, hive_partitioning = false)"
_KIND_OF_TYPE = {
    r".*(\[\d*\]|STRUCT.*|MAP.*|UNION.*|INTERVAL)": "nested",
    r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL.*": "number",
    r"BOOLEAN": "flag",
    r"DATE|TIMESTAMP.*": "datetime",
    r"TIME.*": "duration",
    r".*": "category",
}


class Source:
    """A Parquet file has `names` and `kinds`. In a text file, any header is the first row."""

    def __init__(self, label: str, path: Path, layout: Layout | None) -> None:
        self.label, self._path, self._layout = label, path, layout
        self.names: list[str] | None = None
        self.kinds: list[str] | None = None
        # DuckDB treats every path as a glob pattern.
        self._parameters: dict[str, Any] = {"path": glob.escape(str(path.absolute()))}
        if layout is not None:
            texts = {f"c{at}": "VARCHAR" for at in range(layout.width)}
            self._query = f"FROM {_TEXT}"
            self._parameters |= {"delimiter": layout.delimiter, "columns": texts}
            return
        self._query = f"DESCRIBE FROM {_PARQUET}"
        self.names, types = map(list, list(zip(*next(self.chunks()), strict=True))[:2])
        self.kinds = [
            next(kind for form, kind in _KIND_OF_TYPE.items() if re.fullmatch(form, each))
            for each in types
        ]
        # Widen FLOAT first: its shortest text would parse to a different float64.
        casts = ["::DOUBLE" * (each == "FLOAT") + "::VARCHAR" for each in types]
        columns = ", ".join(f"#{number}{cast}" for number, cast in enumerate(casts, 1))
        self._query = f"SELECT {columns} FROM {_PARQUET}"

    def chunks(self) -> Iterator[list[tuple[Any, ...]]]:
        """Rows of text, with None for an empty cell."""
        settings: Any = {"autoinstall_known_extensions": False, "threads": 1}
        with duckdb.connect(config=settings) as connection:
            try:
                connection.execute("SET enable_progress_bar = false")
                result = connection.execute(self._query, self._parameters)
                width = len(result.description or ())
                while rows := result.fetchmany(_CELLS_PER_CHUNK // width + 2):
                    yield rows
            except duckdb.Error as error:
                if self._layout is not None:
                    refuse_uneven_lines(self.label, self._path, self._layout)
                reason = str(error).splitlines()[0]
                raise ValueError(f"Cannot read {self.label}: {reason}") from None


@contextmanager
def opened(path: str, options: DataOptions) -> Iterator[Source]:
    if Path(path).is_dir() or not Path(path).exists():
        raise FileNotFoundError(f"There is no file {path}.")
    if path.lower().endswith(OTHER_SUFFIXES):
        raise ValueError(f"{path} is not a CSV, TSV or Parquet file: save its table as one.")
    if path.lower().endswith(PARQUET_SUFFIXES):
        yield Source(path, Path(path), None)
        return
    with tempfile.TemporaryDirectory(prefix="tabdet-") as folder:
        plain = Path(folder, "table.csv")
        yield Source(path, plain, copy_plainly(path, plain, options))
