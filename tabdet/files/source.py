"""A path that the user gave, with a private DuckDB database. Parquet becomes its view `cells`."""

from __future__ import annotations

import glob
import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import unquote

from tabdet.files.pandas_notes import PandasNotes
from tabdet.memory import installed_memory
from tabdet.parallel import threads

if TYPE_CHECKING:
    import duckdb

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


class _Select(NamedTuple):
    path: Path
    columns: list[str]  # as SQL
    layout: tuple[list[str], list[str]]  # the file's own names and types


class Source(NamedTuple):
    label: str
    folder: Path  # for temporary files
    sql: duckdb.DuckDBPyConnection
    kinds: dict[str, str]  # of Parquet's columns, by name; none for text
    streams: bool  # As at prediction: rows come in chunks, and blank ones inside the table stay.
    parts: list[Part]
    notes: PandasNotes
    scope: ExitStack  # closes files, which Windows lets no other program replace until then


@contextmanager
def opened(label: str, streams: bool = False) -> Iterator[Source]:
    import duckdb  # A model that reads no file need not wait for it.

    if label.lower().endswith(OTHER_SUFFIXES):
        raise ValueError(f"{label} is not a CSV, TSV or Parquet file: save its table as one.")
    if not (paths := parts_of(label)) and (Path(label).is_dir() or not Path(label).exists()):
        raise FileNotFoundError(f"There is no file {label}, and no Parquet part in or matching it.")
    # On Windows, a virus scanner may have a file open that is to be removed.
    with tempfile.TemporaryDirectory(prefix="tabdet-", ignore_cleanup_errors=True) as folder:
        config: Any = {"autoinstall_known_extensions": False, "temp_directory": folder}
        n_bytes = 2 * 10**9 if streams else installed_memory() // 4  # The rest goes to disk.
        config |= {"threads": 1 if streams else threads.available(), "memory_limit": f"{n_bytes}B"}
        try:
            with duckdb.connect(config=config).execute(_SETTINGS) as sql, ExitStack() as scope:
                kinds, parts = _view(sql, label, paths) if paths else ({}, [])
                notes = _notes(sql, paths)
                yield Source(label, Path(folder), sql, kinds, streams, parts, notes, scope)
        except duckdb.Error as error:  # Its advice is on options that the user does not have.
            raise ValueError(f"Cannot read {label}: {_explained(str(error))}") from None


def _explained(error: str) -> str:
    """One of DuckDB's errors, with what to do about it."""
    *quoted, cause = error.split("\nPossible")[0].strip().splitlines()
    if line := re.search(r"CSV Error on Line: (\d+)\nOriginal Line: (.*)", error):
        start = f"line {line[1]}, {line[2].strip()[:150]!r}, has"
        if widths := re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", cause):
            # DuckDB stops counting at the first field too many.
            amount = "few" if int(widths[2]) < int(widths[1]) else "many"
            return (
                f"{start} too {amount} fields for a table of {widths[1]} columns. Correct it. "
                "If the table is misread, pass --data.delimiter or --data.skip."
            )
        if "unterminated quote" in cause:
            return f"{start} a quote that is never closed. Close or remove the quote."
    place = "".join(f"{each[:150]}. " for each in quoted[:2])
    advice = ". Raise the limit with `ulimit -n`." * cause.endswith("many open files")
    return f"{place}{cause}{advice}"


def parts_of(label: str) -> list[Path]:
    """The Parquet files in a folder, or those that match a pattern, in order of name."""
    found = []
    for match in [label] if Path(label).exists() else glob.glob(label, recursive=True):
        # Writers keep unfinished parts under names that start with _ or a point.
        within = glob.glob("**", root_dir=match, recursive=True) if Path(match).is_dir() else [""]
        found += [Path(match, each) for each in within if "/_" not in f"/{Path(each).as_posix()}"]
    parts = {p for p in found if p.suffix.lower() in PARQUET_SUFFIXES and p.is_file()}
    return sorted(parts, key=lambda path: path.parts)  # Windows's own order ignores case.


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
        relation, n_within = sql.sql(f"FROM {_scan([path])}"), 0
        stored, columns = enumerate(relation.types, 1), {}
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
        layout = relation.columns, list(map(str, relation.types))
        selects.append(_Select(path, [columns[name] for name in first], layout))
    # A union has a file open for each scan, and macOS allows 256. So like parts share a scan.
    runs = groupby(selects, lambda each: (each.columns, each.layout))
    scans = [_query(own, [each.path for each in run]) for (own, _), run in runs]
    # One flat union: DuckDB 1.3 loses rows from nested ones.
    sql.execute(f"SET max_expression_depth = {min(1000 + len(paths), _DEEPEST_QUERY)}")
    sql.execute(f"CREATE VIEW cells AS {' UNION ALL '.join(scans)}")
    shared = sql.view("cells").types
    types = dict(zip(first, (own.id for own in shared), strict=True)) | types
    kinds = {n: next(k for k in _TYPES if re.fullmatch(_TYPES[k], types[n])) for n in types}
    return kinds, [
        Part(path, _query([f"{c}::{kind}" for c, kind in zip(own, shared, strict=True)], [path]))
        for path, own, _ in selects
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


def _query(columns: list[str], paths: list[Path]) -> str:
    named = ", ".join(f"{own} AS c{at}" for at, own in enumerate(columns))
    return f"SELECT {named} FROM {_scan(paths)}"


def _scan(paths: list[Path]) -> str:
    return f"read_parquet([{', '.join(map(literal, paths))}], hive_partitioning = false)"
