"""Converting a file's cells to arrays, given the kind of each column."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tabdet.cli.cell_format import CellFormat, Misfit, advice
from tabdet.cli.survey import kind_from, sides
from tabdet.cli.table_file import TableFile, composed, say
from tabdet.table.cells import show

NOUNS = {
    "number": "numbers",
    "flag": "true or false",
    "datetime": "dates",
    "duration": "times",
    "category": "categories",
    "code": "categories",
}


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

    def read(self, cells: Any, file: TableFile) -> np.ndarray:
        form, stored = file.format_of(self.position), file.kinds and file.kinds[self.position]
        if self.kind == "blank":
            return np.full(len(cells), np.nan)
        if isinstance(cells, np.ndarray) and cells.dtype != object:
            return cells
        if self.kind == "text":
            return np.array(cells, object)
        if stored == "nested":
            raise Misfit(cells[0], "No model reads lists: leave the column out with --data.ignore.")
        if self.kind not in ("category", "code"):
            return form.read(cells, self.kind)
        # In Parquet, "NA" is a word and spaces count.
        gaps, tidy = ({""}, str) if stored == "category" else (form.missing, composed)
        texts = (text for text in dict.fromkeys(cells) if text not in gaps or text in self._known)
        # An unseen value is passed on, since a model may read its words.
        found = {text: self._level(text, form) or tidy(text) for text in texts}
        if self.levels and (unseen := {t for t in found if found[t] not in self._known}):
            self.n_unseen += sum(map(unseen.__contains__, cells))
            self.unseen = sorted({*self.unseen, *unseen})[:6]
        return np.fromiter(map(found.get, cells), object, len(cells))

    def _level(self, text: str, form: CellFormat) -> str | None:
        if self.levels is not None:
            level = self._known.get(text) or self._known.get(composed(text))
            return level or self._known.get(form.as_code(text) or " ")
        code = form.as_code(text) if self.kind == "code" else None
        if code and self._first_texts.setdefault(code, text) != text and not self._has_warned:
            self._has_warned, twin = True, self._first_texts[code]
            warnings.warn(f"{twin!r} and {text!r} are read as one category.", stacklevel=1)
        return code


# Both are keyed by role, such as "X", and then by column name.
Readers = dict[str, dict[str, Reader]]
Arrays = dict[str, dict[str, np.ndarray]]


def read_chunks(file: TableFile, readers: Readers) -> Iterator[Arrays]:
    """After the last chunk, it warns of categories that the model never saw."""
    listed = [(role, name, each) for role, own in readers.items() for name, each in own.items()]
    _settle(file, [r for role, _, r in listed if r.kind in ("number", "datetime") or role == "y"])
    n_rows = 0
    for chunk in file.chunks([(reader.position, reader.kind) for _, _, reader in listed]):
        arrays: Arrays = {role: {} for role in readers}
        faults = []
        for (role, name, reader), cells in zip(listed, chunk, strict=True):
            try:
                arrays[role][name] = reader.read(cells, file)
            except Misfit as misfit:
                row = n_rows + list(cells).index(misfit.args[0]) + 1
                faults.append(_describe(file, reader, row, *misfit.args))
        _refuse(faults)
        n_rows += len(chunk[0])
        yield arrays
    if not n_rows:
        raise ValueError(f"{file.label} has no rows.")
    for name, reader in readers.get("X", {}).items():
        if reader.n_unseen:
            warnings.warn(
                f"In {reader.n_unseen} row(s) of {file.label}, {name!r} has a value that the "
                f"model never saw ({show(reader.unseen)}). As a category, it counts as missing.",
                stacklevel=1,
            )


def read_whole(file: TableFile, readers: Readers) -> Arrays:
    chunks = list(read_chunks(file, readers))
    if len(chunks) == 1:
        return chunks[0]
    return {
        role: {name: np.concatenate([chunk[role].pop(name) for chunk in chunks]) for name in own}
        for role, own in readers.items()
    }


def _settle(file: TableFile, readers: list[Reader]) -> None:
    """Choose each column's spelling from all of its cells, before any is converted."""
    file.survey(each.position for each in readers)
    found = {r: own for r in readers if (own := file.surveys.get(r.position)) and own.example}
    delimiter = file.delimiter if file.usual is None else None
    clear = [own for own in found.values() if not own.is_in_doubt(delimiter)]
    others = {own.forms[0].side for own in clear if len(sides(own.forms)) == 1}
    faults = []
    for reader, own in found.items():
        form = own.forms[0] if own in clear else own.settled_by(others, file.usual or ())
        column = f"{file.names[reader.position]!r} of {file.label}"
        if form is None and reader.kind != "category":
            faults.append(
                f"Column {column} has {own.example!r}, which can be read in two ways. "
                f"{advice(own.forms)} {reader.advice}"
            )
        elif form and form is not own.form:
            own.form, value = form, form.value(own.example, kind_from(own.looks))
            if value and form.spelling and (form.spelling != "." or own not in clear):
                value = str(value).removesuffix(" 00:00:00")
                why = "" if own in clear or form.side in others else ", as training would"
                say(f"in {column}, reading {own.example!r} as {value}{why}, and the rest alike.")
    _refuse(faults)


def _refuse(faults: list[str]) -> None:
    if faults:
        more = [f"{len(faults) - 5} more column(s) have such cells."] * (len(faults) > 5)
        raise ValueError("\n".join(faults[:5] + more))


def _describe(file: TableFile, reader: Reader, row: int, text: str, fix: str) -> str:
    may_be_header = row == 1 and file.kinds is None and not any(map(str.isdigit, text))
    above = "If this row is the real header, pass --data.skip; if it has units, delete it."
    return (
        f"Column {file.names[reader.position]!r} of {file.label} is read as "
        f"{NOUNS.get(reader.kind, 'lists')}, but data row {row} has {show([text])}. "
    ) + " ".join(filter(None, [fix, reader.advice, above * may_be_header]))
