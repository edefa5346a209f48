"""Converting a file's cells to arrays, given the kind of each column."""

from __future__ import annotations

import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from itertools import compress, count
from typing import Any, NamedTuple, NoReturn

import numpy as np

from tabdet.files import spelling
from tabdet.files.cell_format import CellFormat
from tabdet.files.table_file import TableFile, composed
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
    takes_empty: bool = False  # An input does, while an empty label or group is missing.


ByName = dict[str, Reader]
Readers = dict[str, ByName]  # by role, such as "X"
Arrays = dict[str, dict[str, np.ndarray]]


def read_chunks(file: TableFile, readers: Readers) -> Iterator[Arrays]:
    """There is one chunk, unless the file streams. After the last, it reports unseen values."""
    chosen = selections(file, readers)
    queries = [f"SELECT {', '.join(chosen)} FROM cells"]
    if file.n_rows and file.streams:
        file.sql.execute(f"CREATE TABLE chosen AS {queries[0]}")
        starts = range(0, file.n_rows, size := _CELLS_PER_CHUNK // len(chosen) + 1)
        queries = [f"FROM chosen WHERE rowid >= {at} AND rowid < {at + size}" for at in starts]
    unseen = defaultdict[Reader, Counter[str]](Counter)

    def convert(reader: Reader, cells: np.ndarray) -> np.ndarray:
        if reader.kind == "kept" or cells.dtype != object:
            return as_typed(file, reader, cells)
        codes = TextCodes()
        index = codes.add(cells)
        return as_cells(file, reader, codes, unseen[reader])[index]

    for query in queries:
        cells = iter(file.sql.execute(query).fetchnumpy().values())
        yield {
            role: {name: convert(reader, next(cells)) for name, reader in own.items()}
            for role, own in readers.items()
        }
    report_unseen(file, readers, unseen)


def selections(file: TableFile, readers: Readers) -> list[str]:
    """What to select from `cells` for each reader, once the spellings are settled."""
    listed = [each for own in readers.values() for each in own.values()]
    spelt = {r.position: r.kind for r in listed if r.kind in ("number", "flag", "datetime")}
    spelt = {each.position: each.kind for each in readers.get("y", {}).values()} | spelt
    file.survey(at for at, kind in spelt.items() if _needs_survey(file, at, kind))
    spelling.settle(file, spelt)
    return [f"{_select(file, each)} AS a{at}" for at, each in enumerate(listed)]


def report_unseen(file: TableFile, readers: Readers, unseen: Mapping[Reader, Counter[str]]) -> None:
    for reader in filter(unseen.get, unseen):
        name, new = file.names[reader.position], unseen[reader]
        finding = f"In {new.total()} row(s) of {file.label}, {name!r} has {show(sorted(new))}"
        if reader in readers.get("y", {}).values():
            raise ValueError(f"{finding}, but the classes are {show(reader.levels, 10)}.")
        warnings.warn(f"{finding}, which the model never saw and takes as missing.", stacklevel=1)


class TextCodes:
    """Numbers a column's distinct texts as they come, so that each is worked on once."""

    def __init__(self) -> None:
        self.codes: defaultdict[str, int] = defaultdict(count().__next__)
        self.counts = np.zeros(0, np.int64)

    def add(self, cells: np.ndarray) -> np.ndarray:
        index = np.fromiter(map(self.codes.__getitem__, cells.tolist()), np.int32, len(cells))
        counts = np.bincount(index, minlength=len(self.codes))
        counts[: len(self.counts)] += self.counts
        self.counts = counts
        return index


def _needs_survey(file: TableFile, at: int, kind: str) -> bool:
    return file.holds_text(at) if kind == "category" else not _is_typed(file, at, kind)


def _is_typed(file: TableFile, at: int, kind: str) -> bool:
    kinds = {file.stored_kind(at), kind}
    return kinds == {"datetime"} or kinds <= {"number", "flag"}


def _select(file: TableFile, reader: Reader) -> str:
    at, kind = reader.position, reader.kind
    if kind == "blank":
        return "'nan'::DOUBLE"
    if kind != "kept" and file.stored_kind(at) == "nested":
        column = f"{file.names[at]!r} of {file.label}"
        raise ValueError(f"{column} holds lists. Leave it out with --data.ignore.")
    if kind == "duration" and file.names[at] in file.notes.units:
        return f"coalesce(c{at}::BIGINT, {-(2**63)})"  # NumPy's NaT
    if kind not in ("number", "flag"):
        text = f"coalesce(c{at}::VARCHAR, '')" if kind == "kept" else f"c{at}::VARCHAR"
        return f"c{at}" if _is_typed(file, at, kind) else text
    if _is_typed(file, at, kind):
        return f"coalesce(c{at}::DOUBLE, 'nan')"
    if not all(map((form := file.format_of(at)).value, file.cells[at])):
        _refuse(file, reader)
    return f"coalesce({form.number_sql(f'c{at}::VARCHAR', file.cells[at])}, 'nan')"


def as_typed(file: TableFile, reader: Reader, cells: Any) -> np.ndarray:
    """Finish what DuckDB began, for numbers, dates, or text that is kept as it is."""
    if reader.kind == "duration":
        return cells.view(f"m8[{file.notes.units[file.names[reader.position]]}]")
    form = file.format_of(reader.position)
    for number in filter(None, map(form.value, form.given * (cells.dtype == float))):
        cells = np.where(cells == float(number), np.nan, cells)  # -999 stands for -999.0 too.
    return np.ma.filled(cells)  # Only dates have gaps: NaT.


def as_cells(file: TableFile, reader: Reader, found: TextCodes, unseen: Counter[str]) -> np.ndarray:
    """What each distinct text stands for, or None."""
    form, kind, texts = file.format_of(reader.position), reader.kind, list(found.codes)
    if kind in ("datetime", "duration"):
        times = {t: form.value(t, kind) for t in texts if t is not None and t not in form.missing}
        if None in times.values():
            _refuse(file, reader)
        return object_array(list(map(times.get, texts)))
    # In Parquet, "NA" is a word, spaces count, and so does an empty string that the model knows.
    is_stored = file.stored_kind(reader.position) == "category"
    is_empty_a_gap = not reader.takes_empty or (reader.levels and "" not in reader.levels)
    gaps, tidy = ({""} if is_empty_a_gap else set(), str) if is_stored else (form.missing, composed)
    cells = {text: tidy(text) for text in texts if text is not None and text not in gaps}
    if kind == "code" and not reader.levels:
        cells = {text: form.as_code(text) or text for text in cells}
        if both := twins(cells):
            column = f"{file.names[reader.position]!r} of {file.label}"
            warnings.warn(f"{show(both)} are read as one category in {column}.", stacklevel=1)
    written = [text for text in texts if text is not None]
    known = _levels_of(written, reader, form) if reader.levels else {}
    if reader.levels and not reader.is_open and (new := cells.keys() - known):
        unseen.update({text: int(found.counts[found.codes[text]]) for text in new})
    # An unseen value is passed on, since a model may read its words.
    return object_array(list(map((cells | known).get, texts)))


def twins(keys: dict[str, str]) -> list[str]:
    """The texts that share their key with another."""
    counts = Counter(keys.values())
    return [text for text, key in keys.items() if counts[key] > 1]


def _levels_of(texts: list[str], reader: Reader, form: CellFormat) -> dict[str, str]:
    """The texts that are levels, hashed ones too: as numbers, in composed form, or exactly."""
    named = {composed(level): level for level in levels.named(reader.levels)}
    # A level such as 007 shows that the column held text, in which 07 is not 7.
    holds_codes = reader.kind != "text" and all(as_number(own) in (None, own) for own in named)
    found, places = dict[str, str](), dict.fromkeys(reader.levels, 0)
    guesses: list[Callable[[str], str | None]] = [composed, lambda t: named.get(composed(t)), str]
    for guess in [form.as_code, *guesses] if holds_codes else guesses:  # A later match wins.
        tried = {text: own for text in texts if (own := guess(text)) is not None}
        found |= compress(tried.items(), levels.find(list(tried.values()), places) == 0)
    return found


def _refuse(file: TableFile, reader: Reader) -> NoReturn:
    at, kind, form = reader.position, reader.kind, file.format_of(reader.position)
    rows = enumerate(file.sql.execute(f"SELECT coalesce(c{at}::VARCHAR, '') FROM cells").fetchall())
    row, odd = next((n, t) for n, (t,) in rows if form.look(t) and form.value(t, kind) is None)
    advice = ["If that means unknown, pass it as --data.missing."]
    if kind == "datetime":
        advice.append("If the dates are misread, give their form as --data.date_format.")
    elif kind == "number":
        advice.append("If the numbers are misread, pass --data.decimal or --data.thousands.")
    advice.append(
        "If the column holds categories, list it in --model.categorical_features, or for a target "
        "pass --data.task classification."
    )
    raise ValueError(
        f"Column {file.names[at]!r} of {file.label} is read as {NOUNS[kind]}, but data row "
        f"{row + 1} has {show([odd])}. A column takes one spelling, with no unit or word. "
        + " ".join(advice)
    )
