"""Parquet parts as chunks of columns, which DuckDB reads by their types."""

from __future__ import annotations

import glob
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import duckdb
import numpy as np

from tabdet.cli.source import Source

_KIND_OF_TYPE = {
    r".*(\[\d*\]|STRUCT.*|MAP.*|UNION.*|INTERVAL)": "nested",
    r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL.*": "number",
    r"BOOLEAN": "flag",
    r"DATE|TIMESTAMP.*": "datetime",
    r"TIME.*": "duration",
    r".*": "category",
}
_SETTINGS = "SET enable_progress_bar = false; SET TimeZone = 'UTC'; SET Calendar = 'gregorian'"


class Parquet:
    def __init__(self, source: Source) -> None:
        self._label = source.label
        self._connection = duckdb.connect(config={"autoinstall_known_extensions": False})
        self._connection.execute(_SETTINGS)
        self._parts = {path: self._columns(path) for path in source.paths}
        self.names = list(self._parts[source.paths[0]])
        for path, columns in self._parts.items():
            if odd := sorted(set(columns) ^ set(self.names)):
                raise ValueError(f"Only one of {source.paths[0]} and {path} has {odd[0]!r}.")
        # Parts may differ in a column's type, as when one holds only nulls.
        query = "DESCRIBE FROM read_parquet($1, hive_partitioning = false, union_by_name = true)"
        types = [*self._run(query, source.paths)["column_type"], *["VARCHAR"] * len(self.names)]
        self.kinds = list(map(_kind_of, types[: len(self.names)]))

    def chunks(self, wanted: Sequence[tuple[int, str]], n_rows: int) -> Iterator[list[Any]]:
        """For each (position, kind), an array if that is the stored kind, or else text."""
        for path, columns in self._parts.items():
            chosen = [_select(*columns[self.names[at]], kind) for at, kind in wanted]
            query = (
                f"SELECT {', '.join(f'{each} AS c{at}' for at, each in enumerate(chosen))} "
                "FROM read_parquet($1, hive_partitioning = false, file_row_number = true) "
                "WHERE file_row_number >= $2 AND file_row_number < $3"
            )
            total = self._run("SELECT num_rows FROM parquet_file_metadata($1)", [path])["num_rows"]
            for start in range(0, total[0], n_rows):
                arrays = self._run(query, [path], start, start + n_rows).values()
                yield [np.ma.filled(each) for each in arrays]  # Only dates have gaps: NaT.

    def _columns(self, path: Path) -> dict[str, tuple[str, str]]:
        """Each column's SQL and type, by the name in the file: DuckDB would rename X beside x."""
        schema = self._run("SELECT name, num_children FROM parquet_schema($1)", [path])
        names, n_within = [], 0
        for name, n_children in list(zip(*(a.tolist() for a in schema.values()), strict=True))[1:]:
            names += [name] * (not n_within)
            n_within = max(n_within - 1, 0) + (n_children or 0)
        if twins := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"{path} has several columns named {twins[0]!r}.")
        query = "DESCRIBE FROM read_parquet($1, hive_partitioning = false)"
        types = self._run(query, [path])["column_type"]
        columns = {name: (f"#{at + 1}", types[at]) for at, name in enumerate(names)}
        # A folder such as year=2024 holds a column, unless the user's path goes through it.
        for folder in [each for each in path.parts[:-1] if each not in Path(self._label).parts]:
            name, equals, value = map(unquote, folder.partition("="))
            value = value.replace("'", "''").replace("__HIVE_DEFAULT_PARTITION__", "")
            if equals:
                columns.setdefault(name, (f"'{value}'", "VARCHAR"))
        return columns

    def _run(self, query: str, paths: list[Path], *others: int) -> dict[str, Any]:
        try:  # DuckDB takes every path for a pattern.
            parameters = [[glob.escape(str(path.absolute())) for path in paths], *others]
            return self._connection.execute(query, parameters).fetchnumpy()
        except duckdb.Error as error:
            raise ValueError(f"Cannot read {self._label}: {str(error).splitlines()[0]}") from None


def _kind_of(sql_type: str) -> str:
    return next(kind for form, kind in _KIND_OF_TYPE.items() if re.fullmatch(form, sql_type))


def _select(column: str, sql_type: str, kind: str) -> str:
    stored = _kind_of(sql_type)
    if stored == kind == "datetime":
        return column
    if {stored, kind} <= {"number", "flag"}:  # A decimal's direct cast is not the nearest float.
        return f"coalesce({column}{'::VARCHAR' * ('DECIMAL' in sql_type)}::DOUBLE, 'nan')"
    # A FLOAT's shortest text would parse to another float64.
    return f"coalesce({column}{'::DOUBLE' * (sql_type == 'FLOAT')}::VARCHAR, '')"
