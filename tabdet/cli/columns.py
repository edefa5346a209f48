"""Converting a file's text cells to arrays, given the kind of each column."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from tabdet.cli.cell_format import CellFormat, Misfit, kind_from
from tabdet.cli.options import DataOptions
from tabdet.cli.table_file import TableFile, composed
from tabdet.table.cells import show

NOUNS = {
    "number": "numbers",
    "flag": "true or false",
    "datetime": "dates",
    "duration": "times",
    "category": "categories",
    "code": "categories",
}
_PARQUET_FORMAT = CellFormat(DataOptions(decimal="."))


@dataclass(eq=False)
class Reader:
    """Converts one column. Its kind is a key of NOUNS ("code" is a category written as a number),
    "text" to keep the cells unchanged, or "blank" to read them all as missing."""

    position: int
    kind: str
    levels: Sequence[str] | None = None  # of a fitted model's category
    advice: str = ""  # added to the error message if a cell cannot be parsed
    n_unseen: int = 0
    unseen: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        levels, self._has_warned = self.levels or (), False
        self._first_texts: dict[str, str] = {}
        self._known = {composed(level): level for level in levels} | {each: each for each in levels}

    def read(self, cells: list[str], file: TableFile) -> np.ndarray:
        stored = None if file.kinds is None else file.kinds[self.position]
        form = format_of(file, stored)
        if stored == "nested" and self.kind not in ("text", "blank"):
            raise ValueError(
                f"Column {file.names[self.position]!r} of {file.label} holds lists, records or "
                "intervals, which no model reads. Leave it out with --data.ignore."
            )
        match self.kind:
            case "text":
                return np.array(cells, object)
            case "blank":
                return np.full(len(cells), np.nan)
            case "number" | "flag":
                return form.numbers(cells)
            case "datetime" | "duration":
                return form.times(cells, self.kind)
        is_typed = stored == "category"  # In Parquet, "NA" is a word and spaces count.
        found = {text: self._level(text, form, is_typed) for text in dict.fromkeys(cells)}
        if self.levels is not None:
            gaps = {""} if is_typed else form.missing
            unseen = {text for text, level in found.items() if level is None and text not in gaps}
            self.n_unseen += sum(map(unseen.__contains__, cells))
            self.unseen = sorted({*self.unseen, *unseen})[:6]
        return np.array(list(map(found.get, cells)), object)

    def _level(self, text: str, form: CellFormat, is_typed: bool) -> str | None:
        if text in self._known:
            return self._known[text]
        if not text or (text in form.missing and not is_typed):
            return None
        if self.levels is not None:
            return self._known.get(composed(text)) or self._known.get(form.as_code(text) or " ")
        code = form.as_code(text) if self.kind == "code" else None
        if code and self._first_texts.setdefault(code, text) != text and not self._has_warned:
            self._has_warned, twin = True, self._first_texts[code]
            warnings.warn(f"{twin!r} and {text!r} are read as one category.", stacklevel=1)
        return code or (text if is_typed else composed(text))


# Both are keyed by role, such as "X", and then by column name.
Readers = dict[str, dict[str, Reader]]
Arrays = dict[str, dict[str, np.ndarray]]


def format_of(file: TableFile, kind: str | None) -> CellFormat:
    """The format of a column's cells. The options do not apply to Parquet's typed columns."""
    return file.cell_format if file.kinds is None or kind == "category" else _PARQUET_FORMAT


def survey(file: TableFile, positions: Sequence[int]) -> dict[int, tuple[str, bool]]:
    """Each column's kind, and whether all its cells look like that kind."""
    if file.kinds is not None:
        return {at: (file.kinds[at], True) for at in positions}
    looks: dict[int, Counter[str]] = {at: Counter() for at in positions}
    for chunk in file.chunks(warns=False):
        for at in positions:
            looks[at] += file.cell_format.looks(chunk.columns[at])
    return {at: (kind_from(own), len(own) <= 1) for at, own in looks.items()}


def read_chunks(file: TableFile, readers: Readers) -> Iterator[Arrays]:
    """After the last chunk, it warns of categories that the model never saw."""
    for chunk in file.chunks():
        arrays: Arrays = {role: {} for role in readers}
        faults = []
        for role, own in readers.items():
            for name, reader in own.items():
                cells = chunk.columns[reader.position]
                try:
                    arrays[role][name] = reader.read(cells, file)
                except Misfit as misfit:
                    row = chunk.first_row + cells.index(misfit.text)
                    faults.append(_describe(file, reader, row, misfit))
        if faults:
            more = [f"{len(faults) - 5} more column(s) have such cells."] * (len(faults) > 5)
            raise ValueError("\n".join(faults[:5] + more))
        yield arrays
    for name, reader in readers["X"].items():
        if reader.n_unseen:
            warnings.warn(
                f"In {reader.n_unseen} row(s) of {file.label}, {name!r} has a category that the "
                f"model never saw ({show(reader.unseen)}). It is read as missing.",
                stacklevel=1,
            )


def read_whole(file: TableFile, readers: Readers) -> Arrays:
    chunks = list(read_chunks(file, readers))
    return {
        role: {name: np.concatenate([chunk[role].pop(name) for chunk in chunks]) for name in own}
        for role, own in readers.items()
    }


def _describe(file: TableFile, reader: Reader, row: int, misfit: Misfit) -> str:
    parts = [
        f"Column {file.names[reader.position]!r} of {file.label} is read as "
        f"{NOUNS[reader.kind]}, but data row {row} has {show([misfit.text])}.",
        misfit.advice,
        reader.advice,
    ]
    if row == 1 and file.kinds is None and not any(map(str.isdigit, misfit.text)):
        parts.append(
            "If this row is the real header, pass --data.skip; if it has units, delete it."
        )
    return " ".join(filter(None, parts))
