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

from tabdet.files.pandas_notes import PandasNotes
from tabdet.memory import installed_memory
from tabdet.parallel import threads

PARQUET_SUFFIXES = ".parquet", ".pq", ".parq"
OTHER_SUFFIXES = ".xlsx", ".xls", ".ods", ".zip", ".json", ".jsonl", ".feather", ".tabdet"
_SETTINGS = """SET enable_progress_bar = false; SET TimeZone = 'UTC'; SET Calendar = 'gregorian';
SET enable_external_file_cache = false"""
# A decimal's direct cast is not the nearest float, and a float's text is another float64.
_CASTS = {"decimal": "::VARCHAR", "float": "::DOUBLE"}
_DEEPEST_QUERY = 5000
_TYPES = {
    "nested": "list|array|struct|map|union|interval",
    "number": r"\w*int|u?integer|float|double|decimal",
    "flag": "boolean",
    "datetime": "date|timestamp.*",
    "duration": "time.*",
    "category": ".*",
}


class Part(NamedTuple):
    path: Path
    query: str  # of its rows in `cells`. A condition on `file_row_number` may follow.


class Source(NamedTuple):
    label: str
    folder: Path  # for temporary files
    sql: duckdb.DuckDBPyConnection
    kinds: dict[str, str]  # of Parquet's columns, by name; none for text
    streams: bool  # As at prediction: rows come in chunks, and blank ones inside the table stay.
    parts: list[Part]
    notes: PandasNotes


@contextmanager
def opened(label: str, streams: bool = False) -> Iterator[Source]:
    if label.lower().endswith(OTHER_SUFFIXES):
        raise ValueError(f"{label} is not a CSV, TSV or Parquet file: save its table as one.")
    if not (paths := parts_of(label)) and (Path(label).is_dir() or not Path(label).exists()):
        raise FileNotFoundError(f"There is no file {label}, and no Parquet part in or matching it.")
    with tempfile.TemporaryDirectory(prefix="tabdet-") as folder:
        config: Any = {"autoinstall_known_extensions": False, "temp_directory": folder}
        n_bytes = 2 * 10**9 if streams else installed_memory() // 4  # The rest goes to disk.
        config |= {"threads": 1 if streams else threads.available(), "memory_limit": f"{n_bytes}B"}
        try:
            with duckdb.connect(config=config).execute(_SETTINGS) as sql:
                kinds, parts = _view(sql, label, paths) if paths else ({}, [])
                yield Source(label, Path(folder), sql, kinds, streams, parts, _notes(sql, paths))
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


def _view(
    sql: duckdb.DuckDBPyConnection, label: str, paths: list[Path]
) -> tuple[dict[str, str], list[Part]]:
    """Gives each column's kind, and the parts."""
    selects, first, types = [], dict[str, str](), dict[str, str]()
    for path in paths:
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
                columns.setdefault(pair[1], literal(pair[2]) if pair[2] else "NULL::VARCHAR")
        if odd := sorted(columns.keys() ^ (first := first or columns)):
            raise ValueError(f"Only one of {paths[0]} and {path} has {odd[0]!r}.")
        selects.append(([columns[name] for name in first], table))
    # One flat union: DuckDB 1.3 loses rows from nested ones.
    sql.execute(f"SET max_expression_depth = {min(1000 + len(paths), _DEEPEST_QUERY)}")
    sql.execute(f"CREATE VIEW cells AS {' UNION ALL '.join(_query(*each) for each in selects)}")
    shared = sql.view("cells").types
    types = dict(zip(first, (own.id for own in shared), strict=True)) | types
    kinds = {n: next(k for k in _TYPES if re.fullmatch(_TYPES[k], types[n])) for n in types}
    return kinds, [
        Part(path, _query([f"{c}::{kind}" for c, kind in zip(own, shared, strict=True)], table))
        for path, (own, table) in zip(paths, selects, strict=True)
    ]


def _notes(sql: duckdb.DuckDBPyConnection, paths: list[Path]) -> PandasNotes:
    found: dict[Path, PandasNotes] = {}
    for path in paths:
        query = f"SELECT value FROM parquet_kv_metadata({literal(path)}) WHERE key = 'pandas'"
        for (text,) in sql.execute(query).fetchall():
            found[path] = PandasNotes.of(text)
    units: dict[str, str] = {}
    for path, notes in found.items():
        if odd := [
            name for name, unit in notes.units.items() if units.setdefault(name, unit) != unit
        ]:
            raise ValueError(
                f"{path} has the durations of {odd[0]!r} in another unit than earlier parts."
            )
    return next(iter(found.values()), PandasNotes())._replace(units=units)


def _query(columns: list[str], table: str) -> str:
    return f"SELECT {', '.join(f'{own} AS c{at}' for at, own in enumerate(columns))} FROM {table}"
