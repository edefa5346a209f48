"""Converting a file's cells to arrays, given the kind of each column."""

from __future__ import annotations

import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import compress
from typing import Any, NamedTuple, NoReturn

import numpy as np

from tabdet.cli import spelling
from tabdet.cli.cell_format import CellFormat
from tabdet.cli.table_file import TableFile, composed
from tabdet.table import levels
from tabdet.table.cells import as_number, object_array, show

NOUNS = {
    "number": "numbers",
    "flag": "true or false",
    "datetime": "dates",
    "duration": "times",
    "category": "categories",
    "code": "categories",
    "text": "text",
}
_CELLS_PER_CHUNK = 2**19


class Reader(NamedTuple):
    """Its kind is a key of NOUNS ("code" is a category written as a number), "kept" to leave the
    cells unchanged, or "blank" to read them all as missing."""

    position: int
    kind: str
    levels: tuple[str, ...] = ()  # of a fitted model's category
    is_open: bool = False  # New values are usual, as in free text.


ByName = dict[str, Reader]
Readers = dict[str, ByName]  # by role, such as "X"
Arrays = dict[str, dict[str, np.ndarray]]


def read_chunks(file: TableFile, readers: Readers) -> Iterator[Arrays]:
    """There is one chunk, unless the file streams. After the last, it reports unseen values."""
    listed = [each for own in readers.values() for each in own.values()]
    spelt = {r.position: r.kind for r in listed if r.kind in ("number", "flag", "datetime")}
    spelt = {each.position: each.kind for each in readers.get("y", {}).values()} | spelt
    file.survey(at for at, kind in spelt.items() if not _is_typed(file, at, kind))
    spelling.settle(file, spelt)
    chosen = ", ".join(f"{_select(file, each)} AS a{at}" for at, each in enumerate(listed))
    ((n_rows,),) = file.sql.execute("SELECT count(*) FROM cells").fetchall()
    if not n_rows:
        raise ValueError(f"{file.label} has no rows.")
    queries, size = [f"SELECT {chosen} FROM cells"], _CELLS_PER_CHUNK // len(listed) + 1
    if file.streams:
        file.sql.execute(f"CREATE TABLE chosen AS {queries[0]}")
        starts = range(0, n_rows, size)
        queries = [f"FROM chosen WHERE rowid >= {at} AND rowid < {at + size}" for at in starts]
    unseen = defaultdict[Reader, Counter[str]](Counter)
    for query in queries:
        cells = iter(file.sql.execute(query).fetchnumpy().values())
        yield {
            role: {name: _convert(file, r, next(cells), unseen[r]) for name, r in own.items()}
            for role, own in readers.items()
        }
    for reader in filter(unseen.get, unseen):
        name, new = file.names[reader.position], unseen[reader]
        finding = f"In {new.total()} row(s) of {file.label}, {name!r} has {show(sorted(new))}"
        if reader in readers.get("y", {}).values():
            raise ValueError(f"{finding}, but the classes are {show(reader.levels, 10)}.")
        warnings.warn(f"{finding}, which the model never saw and takes as missing.", stacklevel=1)


def _is_typed(file: TableFile, at: int, kind: str) -> bool:
    kinds = {file.kinds[at] if file.kinds else "text", kind}
    return kinds == {"datetime"} or kinds <= {"number", "flag"}


def _select(file: TableFile, reader: Reader) -> str:
    at, kind = reader.position, reader.kind
    if kind == "blank":
        return "'nan'::DOUBLE"
    if kind != "kept" and file.kinds and file.kinds[at] == "nested":
        raise ValueError(f"{file.names[at]!r} of {file.label} holds lists: see --data.ignore.")
    if kind not in ("number", "flag"):
        return f"c{at}" if _is_typed(file, at, kind) else f"coalesce(c{at}::VARCHAR, '')"
    if _is_typed(file, at, kind):
        return f"coalesce(c{at}::DOUBLE, 'nan')"
    if not all(map((form := file.format_of(at)).value, file.cells[at])):
        _refuse(file, reader)
    return f"coalesce({form.number_sql(f'c{at}::VARCHAR', file.cells[at])}, 'nan')"


def _convert(file: TableFile, reader: Reader, cells: Any, unseen: Counter[str]) -> np.ndarray:
    """Finish what DuckDB began. Text is worked on once for each distinct cell."""
    form, kind = file.format_of(reader.position), reader.kind
    if cells.dtype != object or kind == "kept":
        for number in filter(None, map(form.value, form.given * (cells.dtype == float))):
            cells = np.where(cells == float(number), np.nan, cells)  # -999 stands for -999.0 too.
        return np.ma.filled(cells)  # Only dates have gaps: NaT.
    texts = list(dict.fromkeys(cells))
    if kind in ("datetime", "duration"):
        found = {text: form.value(text, kind) for text in texts if text not in form.missing}
        if None in found.values():
            _refuse(file, reader)
        return object_array(list(map(found.get, cells)))
    # In Parquet, "NA" is a word and spaces count.
    is_stored = file.kinds and file.kinds[reader.position] == "category"
    gaps, tidy = ({""}, str) if is_stored else (form.missing, composed)
    found = {text: tidy(text) for text in texts if text not in gaps}
    if kind == "code" and not reader.levels:
        found = {text: form.as_code(text) or text for text in found}
        if both := twins(found):
            warnings.warn(f"{show(both)} are read as one category.", stacklevel=1)
    known = _levels_of(texts, reader, form) if reader.levels else {}
    if reader.levels and not reader.is_open and (new := found.keys() - known):
        unseen.update(filter(new.__contains__, cells))
    # An unseen value is passed on, since a model may read its words.
    return object_array(list(map((found | known).get, cells)))


def twins(keys: dict[str, str]) -> list[str]:
    """The texts that share their key with another."""
    counts = Counter(keys.values())
    return [text for text, key in keys.items() if counts[key] > 1]


def _levels_of(texts: list[str], reader: Reader, form: CellFormat) -> dict[str, str]:
    """The texts that are levels, hashed ones too: as numbers, in composed form, or best exactly."""
    named = {composed(level): level for level in levels.named(reader.levels)}
    # A level such as 007 shows that the column held text, in which 07 is not 7.
    holds_codes = reader.kind != "text" and all(as_number(own) in (None, own) for own in named)
    found, places = dict[str, str](), dict.fromkeys(reader.levels, 0)
    for guess in [*[form.as_code] * holds_codes, composed, lambda t: named.get(composed(t)), str]:
        tried = {text: own for text in texts if (own := guess(text)) is not None}
        found |= compress(tried.items(), levels.find(list(tried.values()), places) == 0)
    return found


def _refuse(file: TableFile, reader: Reader) -> NoReturn:
    at, kind, form = reader.position, reader.kind, file.format_of(reader.position)
    rows = enumerate(file.sql.execute(f"SELECT coalesce(c{at}::VARCHAR, '') FROM cells").fetchall())
    row, odd = next((n, t) for n, (t,) in rows if form.look(t) and form.value(t, kind) is None)
    option = "--data.date_format" if kind == "datetime" else "--data.decimal, --data.thousands"
    raise ValueError(
        f"Column {file.names[at]!r} of {file.label} is read as {NOUNS[kind]}, but data row "
        f"{row + 1} has {show([odd])}. A column takes one spelling, with no unit or word. See "
        f"--data.missing, {option}, and --model.categorical_features or --data.task."
    )
