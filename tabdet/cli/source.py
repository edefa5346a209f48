"""A path that the user gave, with a private DuckDB database. Parquet becomes its view `cells`."""

from __future__ import annotations

import glob
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import duckdb

PARQUET_SUFFIXES = ".parquet", ".pq", ".parq"
OTHER_SUFFIXES = ".xlsx", ".xls", ".ods", ".zip", ".json", ".jsonl", ".feather", ".tabdet"
_SETTINGS = "SET enable_progress_bar = false; SET TimeZone = 'UTC'; SET Calendar = 'gregorian'"
# A decimal's direct cast is not the nearest float, and a float's text is another float64.
_CASTS = {"decimal": "::VARCHAR", "float": "::DOUBLE"}
_TYPES = {
    "nested": "list|array|struct|map|union|interval",
    "number": r"\w*int|u?integer|float|double|decimal",
    "flag": "boolean",
    "datetime": "date|timestamp.*",
    "duration": "time.*",
    "category": ".*",
}


class Source(NamedTuple):
    label: str
    folder: Path  # for temporary files
    sql: duckdb.DuckDBPyConnection
    kinds: dict[str, str]  # of Parquet's columns, by name; none for text
    streams: bool  # As at prediction: rows come in chunks, and blank ones inside the table stay.


@contextmanager
def opened(label: str, streams: bool = False) -> Iterator[Source]:
    if label.lower().endswith(OTHER_SUFFIXES):
        raise ValueError(f"{label} is not a CSV, TSV or Parquet file: save its table as one.")
    if not (parts := parts_of(label)) and (Path(label).is_dir() or not Path(label).exists()):
        raise FileNotFoundError(f"There is no file {label}, and no Parquet part in or matching it.")
    with tempfile.TemporaryDirectory(prefix="tabdet-") as folder:
        config: Any = {"autoinstall_known_extensions": False, "temp_directory": folder}
        config |= {"threads": 1, "memory_limit": "2GB"} if streams else {}  # The rest goes to disk.
        try:
            with duckdb.connect(config=config).execute(_SETTINGS) as sql:
                kinds = _view(sql, label, parts) if parts else {}
                yield Source(label, Path(folder), sql, kinds, streams)
        except duckdb.Error as error:  # Its advice is on options that the user does not have.
            *quoted, cause = str(error).split("\nPossible")[0].strip().splitlines()
            place = "".join(f"{line[:150]}. " for line in quoted[:2])
            raise ValueError(f"Cannot read {label}: {place}{cause}") from None


def parts_of(label: str) -> list[Path]:
    """The Parquet files in a folder, or those that match a pattern, in order of name."""
    found = []
    for match in [label] if Path(label).exists() else glob.glob(label, recursive=True):
        # Writers keep unfinished parts under names that start with _ or a point.
        within = glob.glob("**", root_dir=match, recursive=True) if Path(match).is_dir() else [""]
        found += [Path(match, each) for each in within if "/_" not in f"/{Path(each).as_posix()}"]
    return sorted({p for p in found if p.suffix.lower() in PARQUET_SUFFIXES and p.is_file()})


def literal(value: str | Path) -> str:
    """As SQL. DuckDB takes every path for a pattern."""
    text = glob.escape(value.absolute().as_posix()) if isinstance(value, Path) else value
    return "'" + text.replace("'", "''") + "'"


def _view(sql: duckdb.DuckDBPyConnection, label: str, parts: list[Path]) -> dict[str, str]:
    selects, first, types = [], dict[str, str](), dict[str, str]()
    for path in parts:
        table, n_within = f"read_parquet({literal(path)}, hive_partitioning = false)", 0
        stored, columns = enumerate(sql.sql(f"FROM {table}").types, 1), {}
        # The names are from the schema, as DuckDB renames X beside x.
        schema = f"SELECT name, num_children FROM parquet_schema({literal(path)}) OFFSET 1"
        for name, n_children in sql.execute(schema).fetchall():
            if not n_within:
                if name in columns:
                    raise ValueError(f"{path} has several columns named {name!r}.")
                at, own = next(stored)
                columns[name] = f"#{at}{_CASTS.get(own.id, '')}"
                types |= {name: own.id} if own.id in _CASTS else {}
            n_within = max(n_within - 1, 0) + (n_children or 0)
        # A folder such as year=2024 holds a column, unless the user's path goes through it.
        for folder in [each for each in path.parts[:-1] if each not in Path(label).parts]:
            if pair := re.fullmatch("(.+?)=(?:__HIVE_DEFAULT_PARTITION__|(.*))", unquote(folder)):
                columns.setdefault(pair[1], literal(pair[2] or ""))
        if odd := sorted(columns.keys() ^ (first := first or columns)):
            raise ValueError(f"Only one of {parts[0]} and {path} has {odd[0]!r}.")
        chosen = ", ".join(f"{columns[name]} AS c{at}" for at, name in enumerate(first))
        selects.append(f"SELECT {chosen} FROM {table}")
    sql.execute(f"CREATE VIEW cells AS {' UNION ALL '.join(selects)}")
    types = dict(zip(first, (own.id for own in sql.view("cells").types), strict=True)) | types
    return {name: next(k for k in _TYPES if re.fullmatch(_TYPES[k], types[name])) for name in types}
