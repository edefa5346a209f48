"""A file's header and rows, without what spreadsheets leave around a table."""

from __future__ import annotations

import difflib
import re
import sys
import unicodedata
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice, takewhile
from typing import Any

from tabdet.cli.cell_format import CellFormat
from tabdet.cli.options import DataOptions, as_list
from tabdet.cli.parquet import Parquet
from tabdet.cli.source import Source
from tabdet.cli.survey import Survey, kind_from, looks
from tabdet.cli.text_file import TextFile
from tabdet.table.cells import show

_CELLS_PER_CHUNK = 2**19
_MOST_TITLE_LINES = 50
_TOTAL = re.compile(r"(grand )?(totals?|sum)\b\W*(.*)", re.IGNORECASE)
_PANDAS_INDEX = re.compile(r"__index_level_\d+__|Unnamed: 0")


class TableFile:
    """A line that holds any of the `expected` column names may be the header."""

    def __init__(
        self, source: Source, options: DataOptions, expected: Collection[str] = ()
    ) -> None:
        self.label, self.cell_format = source.label, CellFormat(options)
        self.has_header, self.delimiter = True, ""
        self.kinds: list[str] | None = None  # as Parquet stores them
        self.unused: set[int] = set()  # Columns without a name or value, as after a last comma.
        self.writes_every_row = False  # At prediction, blank rows get an output too.
        self.surveys: dict[int, Survey] = {}
        self.usual: list[str] | None = None  # After training: the spellings that it met.
        self._expected = set(map(folded, expected))
        self._has_row_labels = self._ends_with_mark = self._is_checked = False
        if source.is_parquet:
            self._parquet = Parquet(source)
            self.names, self.kinds = self._parquet.names, self._parquet.kinds
            return
        self._text = text = TextFile(source, options, self._has_names)
        sample = [(line, [cell.strip() for cell in row]) for line, row, _ in text.sample]
        sample = [(line, row) for line, row in sample if any(row)] or [(1, [""] * text.width)]
        top = self._find_top([row for _, row in sample], options.header)
        self._first_line, self.delimiter = sample[top][0], text.delimiter
        if top or text.skip > options.skip:
            say(f"skipped the {self._first_line - 1} line(s) above the table in {self.label}.")
        if self.delimiter == "spaces":
            say(f"reading {self.label} as columns between spaces.")
        next(text.rows(self._first_line), None)  # A first line of another width is refused.
        rows = [row for _, row in sample[top:] if len(row) == text.width]
        self.has_header = options.header
        if options.header is None:
            self.has_header = self._has_names(rows[0]) or not self._is_data(rows)
        given = rows[0] if self.has_header else [""] * text.width
        self.names = [name or numbered(at) for at, name in enumerate(given)]
        self.unused = {at for at in range(text.width) if not any(row[at] for row in rows)}
        self._has_row_labels = not given[0]
        self._ends_with_mark = text.width - 1 in self.unused and not options.drop_unlabelled
        if self.has_header and _is_sparse(given, rows):
            raise ValueError(
                f"The first line of {self.label} ({show(list(filter(None, given)))}) leaves most "
                "columns without a name. If it is a title, pass --data.skip 1."
            )

    @property
    def possible_inputs(self) -> list[int]:
        """Candidate features. A saved data frame index is left out: it would leak row order."""
        left_out = {at for at, name in enumerate(self.names) if _PANDAS_INDEX.fullmatch(name)}
        left_out |= {*self.unused, *[0] * self._has_row_labels} if self.has_header else set()
        return [at for at in range(len(self.names)) if at not in left_out]

    @property
    def style(self) -> dict[str, Any]:
        """What a model keeps, to settle the doubts of later files."""
        met = {each.form.spelling for each in self.surveys.values()}
        return {"delimiter": self.delimiter, "spellings": sorted(met - {""})}

    def follow(self, style: dict[str, Any]) -> None:
        """A file with another delimiter has another author, of whom training tells nothing."""
        met = style.get("spellings", [])
        is_plain = self.delimiter == "," and not any(each[0] == "," for each in met)
        self.usual = met * (style.get("delimiter") == self.delimiter) + ["."] * is_plain

    def survey(self, positions: Iterable[int]) -> None:
        """Look through those of these columns that hold text, unless that is done."""
        new = set(positions) - set(self.surveys)
        wanted = [(at, "text") for at in new if not self.kinds or self.kinds[at] == "category"]
        self.surveys |= {at: Survey(self.cell_format) for at, _ in wanted}
        for chunk in self.chunks(wanted) if wanted else ():
            for (at, _), cells in zip(wanted, chunk, strict=True):
                self.surveys[at].add(cells)

    def kind_of(self, at: int) -> str:
        return self.kinds[at] if self.kinds else kind_from(self.surveys[at].looks)

    def format_of(self, at: int) -> CellFormat:
        """The options do not apply to Parquet's typed columns."""
        if self.kinds and self.kinds[at] != "category":
            return CellFormat(DataOptions())
        return self.surveys[at].form if at in self.surveys else self.cell_format

    def find(self, name: str, purpose: str) -> int:
        """A column's position. Tries the exact name, then any letter case, then a position."""
        for normalise in (str, folded):
            found = [at for at, own in enumerate(self.names) if normalise(own) == normalise(name)]
            if len(found) > 1:
                raise ValueError(f"{self.label} has {len(found)} columns named {name!r}.")
            if found:
                return found[0]
        n_columns = len(self.names) - (name[:1] == "-" and self._ends_with_mark)
        if purpose.startswith("--") and name in map(str, range(-n_columns, n_columns)):
            return int(name) % n_columns
        close = difflib.get_close_matches(name, self.names, 1, 0.8)
        hint = f"Is it {close[0]!r}?" if close else f"It has {show(self.names, 30)}."
        if not self.has_header:
            hint += " If its first line is not data but names, pass --data.header true."
        elif not close and self.kinds is None:
            hint += " If those are not names, see --data.skip, --data.header and --data.delimiter."
        raise ValueError(f"{self.label} has no column {name!r}, which {purpose} needs. {hint}")

    def find_all(self, names: object, purpose: str) -> list[int]:
        return [self.find(name, purpose) for name in as_list(names, self.names)]

    def chunks(self, wanted: Sequence[tuple[int, str]]) -> Iterator[list[Any]]:
        """The cells for each (position, kind): text, unless Parquet stores them as that kind."""
        size = _CELLS_PER_CHUNK // len(self.names) + 2
        if self.kinds is not None:
            # Typed cells are small, and each chunk decodes its row groups anew.
            yield from self._parquet.chunks(wanted, size * (8 if self.writes_every_row else 512))
            return
        rows, last = self._rows(), list[list[str]]()
        while chunk := list(islice(rows, size)):
            columns, last = list(zip(*chunk, strict=True)), [*last[-2:], *chunk]
            yield [list(map(str.strip, columns[at])) for at, _ in wanted]
        if len(last) > 2 and not self._is_checked:
            self._refuse_totals(last)
        self._is_checked = True

    def _rows(self) -> Iterator[list[str]]:
        """With `writes_every_row`, the rows without a value that lie inside the table stay."""
        n_blank = 0
        for row in islice(self._text.rows(self._first_line), int(self.has_header), None):
            if row and n_blank and self.writes_every_row:
                yield from [[""] * len(row)] * n_blank
                n_blank = 0
            n_blank += not row
            if row:
                yield row
        if n_blank and len(self.names) > 1 and not self._is_checked:
            warnings.warn(f"Skipped {n_blank} row(s) of {self.label} with no value.", stacklevel=1)

    def _has_names(self, row: list[str]) -> bool:
        names = self._expected - set(map(str, range(-len(row), len(row))))  # Those are positions.
        return not names.isdisjoint(map(folded, row))

    def _find_top(self, rows: list[list[str]], header: bool | None) -> int:
        """The table's first row. What lies above a header is a title; else only a lone field is."""
        width, top = self._text.width, rows[:_MOST_TITLE_LINES]
        table = [row for row in rows if len(row) == width]
        full = [
            at for at, row in enumerate(top) if len(row) == width and not _is_sparse(row, table)
        ]
        named = [at for at in full if self._has_names(rows[at])]
        for at in (named[:1] + full[:1]) * (header is not False):
            below = [row for row in rows[at:] if len(row) == width]
            if (at == full[0] and at in named) or not self._is_data(below):
                return at
        lone = takewhile(lambda row: width > 1 and not any(row[1:]), top[:-1])
        titles = takewhile(lambda row: len(row) == 1 or self._heads_values([row, *table]), lone)
        return len(list(titles))

    def _heads_values(self, rows: list[list[str]]) -> bool:
        """Whether the first row has a word above a column of numbers or dates."""
        form, columns = self.cell_format, zip(*rows, strict=True)
        below = (looks(form, cells[1:]) for cells in columns if looks(form, cells[:1])["category"])
        return any(each and kind_from(each) != "category" for each in below)

    def _is_data(self, rows: list[list[str]]) -> bool:
        """Whether the first row looks like data rather than a header, judged by the rows below."""
        first = rows[0]
        if first == [str(at) for at in range(len(first))] and len(first) > 1:
            return False  # pandas numbers the columns of an array like this.
        own = looks(self.cell_format, first)
        if self._heads_values(rows):  # Among numbers with decimals, a word is a faulty value.
            return first[0][:1].isdigit() and any(re.fullmatch(r"-?\d+\.\d+", c) for c in first)
        columns = zip(*rows, strict=True)
        n_recurring = sum(bool(cells[0]) and cells[0] in cells[1:] for cells in columns)
        return own.total() > own["category"] or 2 * n_recurring > len(first)

    def _refuse_totals(self, rows: list[list[str]]) -> None:
        at, word = next((at, cell) for at, cell in enumerate(rows[-1]) if cell.strip())
        total = _TOTAL.fullmatch(word.strip())
        if total and all(row[at] != word for row in rows[:-1]):
            finding = f"The last row of {self.label} starts with {word!r}, like a row of totals."
            if not self.writes_every_row and not total[3]:
                raise ValueError(f"{finding} Delete it, or if it is data, move it up.")
            warnings.warn(finding, stacklevel=1)


def _is_sparse(row: list[str], table: list[list[str]]) -> bool:
    """Whether a row leaves too many columns without a name to be a header."""
    unnamed = [at for at, name in enumerate(row) if not name and any(each[at] for each in table)]
    return 2 * len(unnamed) >= max(len(row), 3)


def say(line: str) -> None:
    print(f"tabdet: {line}", file=sys.stderr)


def numbered(position: int) -> str:
    return f"column{position}"


def composed(text: str) -> str:
    """Strip and NFC-normalise, so that text that looks the same compares equal."""
    return unicodedata.normalize("NFC", text.strip())


def folded(name: str) -> str:
    return composed(name).casefold()
