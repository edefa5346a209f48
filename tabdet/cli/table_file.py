"""A file's header and rows, checked for what spreadsheets leave around a table."""

from __future__ import annotations

import difflib
import re
import unicodedata
import warnings
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from tabdet.cli.cell_format import CellFormat, kind_from
from tabdet.cli.options import DataOptions, as_list
from tabdet.cli.source import Source
from tabdet.table.cells import show

_TOTAL = re.compile(r"(grand )?(totals?|sum)\b.*", re.IGNORECASE)
_PANDAS_INDEX = re.compile(r"__index_level_\d+__|Unnamed: 0")
_UNDECODED = "\N{REPLACEMENT CHARACTER}"


class Chunk(NamedTuple):
    first_row: int  # counted from 1, below the header
    columns: list[list[str]]


class TableFile:
    """If the first line holds any of the `expected` column names, it is taken as the header."""

    def __init__(
        self, source: Source, options: DataOptions, expected: Collection[str] = ()
    ) -> None:
        self.label, self.kinds, self._source = source.label, source.kinds, source
        self._checks_encoding = self.kinds is None and options.encoding is None
        self.cell_format = CellFormat(options)
        self.names, self.has_header = source.names or [], True
        self.unused: set[int] = set()  # Columns with no name and no value, as after a last comma.
        self.writes_every_row = False  # At prediction, blank rows get an output too.
        self._has_row_labels = False
        if source.names is not None:
            return
        columns = next(self._without_blank_rows(warns=False), None)
        if columns is None:
            raise ValueError(f"{self.label} is empty.")
        first = [cells[0] for cells in columns]
        self.has_header = options.header
        if options.header is None:
            names = set(expected) - set(map(str, range(-len(first), len(first))))
            self.has_header = not set(map(folded, names)).isdisjoint(map(folded, first))
            self.has_header = self.has_header or not self._is_data(columns)
        given = first if self.has_header else [""] * len(first)
        self.unused = {at for at, cells in enumerate(columns) if not any(cells) and self.has_header}
        self.names = [name or numbered(at) for at, name in enumerate(given)]
        self._has_row_labels = self.has_header and not first[0]
        self._check_encoding(Chunk(0, [[name] for name in given]))
        unnamed = [at for at, name in enumerate(given) if not name and at not in self.unused]
        if self.has_header and 2 * len(unnamed) >= max(len(given), 3):
            raise ValueError(
                f"The first line of {self.label} ({show([name for name in given if name])}) leaves "
                f"{len(unnamed)} columns without a name. If it is a title, pass --data.skip with "
                "the number of lines above the header."
            )

    @property
    def possible_inputs(self) -> list[int]:
        """Candidate features. A saved data frame index is left out: it would leak row order."""
        return [
            at
            for at, name in enumerate(self.names)
            if at not in self.unused
            and not _PANDAS_INDEX.fullmatch(name)
            and not (at == 0 and self._has_row_labels)
        ]

    def find(self, name: str, purpose: str) -> int:
        """A column's position. Tries the exact name, then any letter case, then a position."""
        for normalise in (str, folded):
            found = [at for at, own in enumerate(self.names) if normalise(own) == normalise(name)]
            if len(found) > 1:
                raise ValueError(f"{self.label} has {len(found)} columns named {name!r}.")
            if found:
                return found[0]
        if purpose.startswith("--") and name in map(str, range(-len(self.names), len(self.names))):
            return int(name) % len(self.names)
        close = difflib.get_close_matches(name, self.names, 1, 0.8)
        hint = f"Is it {close[0]!r}?" if close else f"It has {show(self.names, 30)}."
        if not self.has_header:
            hint += (
                " Its first line was read as data; if it has the names, pass --data.header true."
            )
        elif not close and self.kinds is None:
            hint += (
                " If those are not the names, see --data.skip, --data.header and --data.delimiter."
            )
        raise ValueError(f"{self.label} has no column {name!r}, which {purpose} needs. {hint}")

    def find_all(self, names: object, purpose: str) -> list[int]:
        return [self.find(name, purpose) for name in as_list(names, self.names)]

    def chunks(self, *, warns: bool = True) -> Iterator[Chunk]:
        n_rows, last = 0, None
        for number, columns in enumerate(self._without_blank_rows(warns)):
            if not number and self.has_header and self.kinds is None:
                columns = [cells[1:] for cells in columns]
            if columns[0]:
                last = Chunk(n_rows + 1, columns)
                self._check_encoding(last)
                n_rows += len(columns[0])
                yield last
        if last is None:
            raise ValueError(f"{self.label} has no rows.")
        self._refuse_totals(last)

    def _without_blank_rows(self, warns: bool) -> Iterator[list[list[str]]]:
        """Chunks as lists of columns. With `writes_every_row`, blank rows inside the table stay."""
        n_blank, has_begun = 0, False
        waiting: list[list[str]] = []
        for rows in self._source.chunks():
            if self.kinds is not None:  # Parquet has no stray spaces or blank lines to clean up.
                yield [[cell or "" for cell in cells] for cells in zip(*rows, strict=True)]
                continue
            kept = []
            for row in ([cell.strip() if cell else "" for cell in row] for row in rows):
                if any(row):
                    kept += [*waiting, row]
                    has_begun, waiting = True, []
                elif has_begun and self.writes_every_row:
                    waiting.append(row)
                else:
                    n_blank += has_begun and len(row) > 1
            if kept:
                yield list(map(list, zip(*kept, strict=True)))
        if (n_blank := n_blank + len(waiting)) and warns:
            warnings.warn(f"Skipped {n_blank} row(s) of {self.label} with no value.", stacklevel=1)

    def _is_data(self, columns: Sequence[list[str]]) -> bool:
        """Whether the first row looks like data rather than a header, judged by the rows below."""
        first = [cells[0] for cells in columns]
        if first == [str(at) for at in range(len(first))] and len(first) > 1:
            return False  # pandas numbers the columns of an array like this.
        looks = [self.cell_format.looks([cell]) for cell in first]
        below = [self.cell_format.looks(cells[1:1000]) for cells in columns]
        for own, rest in zip(looks, below, strict=True):
            if "category" in own and rest and kind_from(rest) != "category":
                return False
        n_recurring = sum(bool(cells[0]) and cells[0] in cells[1:] for cells in columns)
        return any(own and "category" not in own for own in looks) or 2 * n_recurring > len(first)

    def _check_encoding(self, chunk: Chunk) -> None:
        for name, cells in zip(self.names, chunk.columns, strict=True):
            if self._checks_encoding and _UNDECODED in "".join(cells):
                odd = next(cell for cell in cells if _UNDECODED in cell)
                place = f"column {name!r}" if chunk.first_row else "the header"
                raise ValueError(
                    f"{self.label} is not UTF-8: {place} holds {show([odd])}. Pass "
                    "--data.encoding, such as cp1252 for Western text from Windows, or utf-16."
                )

    def _refuse_totals(self, chunk: Chunk) -> None:
        cells = next((cells for cells in chunk.columns if cells[-1]), [""])
        is_odd = len(cells) > 2 and cells.count(cells[-1]) == 1
        if self.kinds is None and is_odd and _TOTAL.fullmatch(cells[-1]):
            finding = (
                f"The last row of {self.label} starts with {cells[-1]!r}, like a row of totals."
            )
            if not self.writes_every_row:
                raise ValueError(f"{finding} Delete it, or if it is data, move it up.")
            warnings.warn(finding, stacklevel=1)


def numbered(position: int) -> str:
    return f"column{position}"


def composed(text: str) -> str:
    """Strip and NFC-normalise, so that text that looks the same compares equal."""
    return unicodedata.normalize("NFC", text.strip())


def folded(name: str) -> str:
    return composed(name).casefold()
