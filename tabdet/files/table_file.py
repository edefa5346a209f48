"""A file's names and rows, without what spreadsheets leave around a table."""

from __future__ import annotations

import difflib
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Collection, Iterable
from functools import cached_property
from typing import Any

from tabdet.files.cell_format import CellFormat
from tabdet.files.notices import say
from tabdet.files.options import DataOptions, as_list
from tabdet.files.source import Source, literal
from tabdet.files.text_file import TextFile
from tabdet.table.cells import show

_TOTAL = re.compile(r"(grand )?(totals?|sum)\b\W*(.*)", re.IGNORECASE)
_PANDAS_INDEX = re.compile(r"__index_level_\d+__|Unnamed: 0")
# Numbers that differ only in their inner digits fit the same spellings, so one stands for all.
_SURVEY = r"""SELECT place, min(cell), count(*)
FROM (SELECT unnest({}) AS place, unnest([{}]) AS cell FROM cells) WHERE NOT list_contains({}, cell)
GROUP BY place, left(cell, 2), suffix(cell, '0'), CASE
    WHEN regexp_full_match(cell, '\D?\d*(\D\d\d\d)*([.,]\d*)?([eE][-+]?\d+)?')
    THEN translate(cell, '012345678', '999999999') ELSE cell END ORDER BY ALL"""


class TableFile:
    """The rows are `cells` in `sql`, with columns c0, c1 and so on. A line with any `expected` name
    may be the header. For a later file, `record` is what training noted of its own."""

    def __init__(
        self, source: Source, options: DataOptions, expected: Collection[str], record: Any = None
    ) -> None:
        self.label, self.sql, self.streams = source.label, source.sql, source.streams
        self.parts, self.notes = source.parts, source.notes
        self.names, self._kinds = list(source.kinds), list(source.kinds.values())
        self.is_parquet = bool(self._kinds)
        self.has_header, self.delimiter, self.record = True, "", record
        self.cell_format, self._expected = CellFormat(options), set(map(folded, expected))
        self.unused: set[int] = set()  # Columns without a name or value, as after a last comma.
        self.cells: dict[int, Counter[str]] = {}  # of the columns that `survey` has seen
        self.formats: dict[int, CellFormat] = {}  # of those whose spelling is settled
        # A saved data frame index is no input: it would leak the order of the rows.
        left_out: set[int] = set()
        if not self.is_parquet:
            first = self._load(TextFile(source, options, self._has_names), options.header)
            left_out = {*self.unused, *[0] * (not first[0])} if self.has_header else set()
        left_out |= {at for at, name in enumerate(self.names) if _PANDAS_INDEX.fullmatch(name)}
        self.possible_inputs = [at for at in range(len(self.names)) if at not in left_out]

    def as_record(self) -> dict[str, Any]:
        """What a model keeps, to read later files alike."""
        spellings = sorted({each.spelling for each in self.formats.values()} - {""})
        style = {"delimiter": self.delimiter, "spellings": spellings}
        return {"columns": self.names, "has_header": self.has_header, "style": style}

    def survey(self, positions: Iterable[int]) -> None:
        """Count the cells of these columns that are not missing, unless that is done."""
        if new := sorted(set(positions) - set(self.cells)):
            columns = ", ".join(f"c{at}::VARCHAR" for at in new)
            query = _SURVEY.format(new, columns, self.cell_format.gaps_sql)
            self.cells |= {at: Counter() for at in new}
            for at, cell, count in self.sql.execute(query).fetchall():
                self.cells[at][cell] = count

    @cached_property
    def n_rows(self) -> int:
        ((n_rows,),) = self.sql.execute("SELECT count(*) FROM cells").fetchall()
        if not n_rows:
            raise ValueError(f"{self.label} has no rows.")
        return n_rows

    def kind_of(self, at: int) -> str:
        return self.stored_kind(at) or self.cell_format.kind_of(self.cells[at])

    def stored_kind(self, at: int) -> str | None:
        """The kind of a Parquet column's type. Its text is "category"; a text file's is None."""
        return self._kinds[at] if self.is_parquet else None

    def holds_text(self, at: int) -> bool:
        return self.stored_kind(at) in (None, "category")

    def format_of(self, at: int) -> CellFormat:
        """The options do not apply to Parquet's typed columns."""
        if self.holds_text(at):
            return self.formats.get(at, self.cell_format)
        return CellFormat(DataOptions())

    def find(self, name: str, purpose: str) -> int:
        """A column's position. Tries the exact name, then any letter case, then a position."""
        found = [at for at, own in enumerate(self.names) if own == name]
        found = found or [at for at, own in enumerate(self.names) if folded(own) == folded(name)]
        if len(found) > 1:
            raise ValueError(f"{self.label} has {len(found)} columns named {name!r}.")
        if found:
            return found[0]
        n_columns = len(self.names) - (name[:1] == "-" and len(self.names) - 1 in self.unused)
        if purpose.startswith("--") and name in map(str, range(-n_columns, n_columns)):
            return int(name) % n_columns
        close = difflib.get_close_matches(name, self.names, 1, 0.8)
        hint = f"Is it {close[0]!r}?" if close else f"It has {show(self.names, 30)}."
        hint += " See --data.header true and --data.skip." * (not close and not self.is_parquet)
        raise ValueError(f"{self.label} has no column {name!r}, which {purpose} needs. {hint}")

    def find_all(self, names: object, purpose: str) -> list[int]:
        return [self.find(name, purpose) for name in as_list(names, self.names)]

    def _load(self, text: TextFile, header: bool | None) -> list[str]:
        """Gives the first row of the table."""
        if header is None and self.record and not self.record.get("has_header", True):
            header = any(map(self._has_names, text.sample.values()))
        top = self._find_top(text, header)
        if top > min(text.sample) or text.has_title:
            say(f"skipped the {top} line(s) above the table in {self.label}.")
        text.load(top)
        rows = [row for at, row in text.sample.items() if at >= top and len(row) == text.width]
        is_named = self._has_names(rows[0]) or not self._is_data(rows)
        self.has_header, self.delimiter = is_named if header is None else header, text.delimiter
        if self.has_header and _is_sparse(rows[0], rows):
            raise ValueError(
                f"Line {top + 1} of {self.label} looks like a title, as it names few columns. Pass "
                "--data.skip with the number of lines above the header."
            )
        self.names = [name * self.has_header or numbered(at) for at, name in enumerate(rows[0])]
        self.unused = {at for at in range(text.width) if not any(row[at] for row in rows)}
        self._drop_other_rows(text.width)
        return rows[0]

    def _has_names(self, row: list[str]) -> bool:
        names = self._expected - set(map(str, range(-len(row), len(row))))  # Those are positions.
        return not names.isdisjoint(map(folded, row))

    def _find_top(self, text: TextFile, header: bool | None) -> int:
        """Any line above a header is a title. Above data, only a lone field is."""
        table = {at: row for at, row in text.sample.items() if len(row) == text.width}
        full = [at for at in list(table)[:50] if not _is_sparse(table[at], table.values())]
        named = [at for at in full if self._has_names(table[at])]
        for top in (named[:1] + full[:1]) * (header is not False):
            below = [row for at, row in table.items() if at >= top]
            if (top == full[0] and top in named) or not self._is_data(below):
                return top
        for top, row in text.sample.items():
            is_lone = text.width > 1 and not any(row[1:])
            if not (is_lone and (len(row) == 1 or self._heads_values([row, *table.values()]))):
                return top
        return min(text.sample)

    def _heads_values(self, rows: list[list[str]]) -> bool:
        """Whether the first row has a word above a column of numbers or dates."""
        form, columns = self.cell_format, zip(*rows, strict=False)
        below = (Counter(cells) for first, *cells in columns if form.look(first) == "category")
        return any(set(own) - form.missing and form.kind_of(own) != "category" for own in below)

    def _is_data(self, rows: list[list[str]]) -> bool:
        """Whether the first row looks like data rather than a header, judged by the rows below."""
        if (first := rows[0]) == [str(at) for at in range(len(first))] and len(first) > 1:
            return False  # pandas numbers the columns of an array like this.
        if self._heads_values(rows):  # Among numbers with decimals, a word is a faulty value.
            return first[0][:1].isdigit() and any(re.fullmatch(r"-?\d+\.\d+", c) for c in first)
        n_recurring = sum(bool(cell) and cell in rest for cell, *rest in zip(*rows, strict=True))
        has_value = any(self.cell_format.look(cell) not in ("category", None) for cell in first)
        return has_value or 2 * n_recurring > len(first)

    def _drop_other_rows(self, width: int) -> None:
        """Drop the header and blank rows, and refuse a last row of totals."""
        sql, is_blank = self.sql, f"concat({', '.join(f'c{at}' for at in range(width))}) = ''"
        ((last,),) = sql.execute(f"SELECT max(rowid) FROM cells WHERE NOT {is_blank}").fetchall()
        (row,) = sql.execute(f"FROM cells WHERE rowid = {last}").fetchall()
        sql.execute(f"DELETE FROM cells WHERE rowid < {int(self.has_header)}")
        query = f"DELETE FROM cells WHERE {f'rowid > {last}' if self.streams else is_blank}"
        if (n_blank := sql.execute(query).fetchall()[0][0]) and len(row) > 1:
            warnings.warn(f"Skipped {n_blank} row(s) of {self.label} with no value.", stacklevel=1)
        at, word = next((at, cell) for at, cell in enumerate(row) if cell)
        is_odd = f"SELECT count(*) > 2 AND count_if(c{at} = {literal(word)}) = 1 FROM cells"
        if (total := _TOTAL.fullmatch(word)) and sql.execute(is_odd).fetchall()[0][0]:
            finding = f"The last row of {self.label} starts with {word!r}, like a row of totals."
            if not self.streams and not total[3]:
                raise ValueError(f"{finding} Delete it, or if it is data, move it up.")
            warnings.warn(f"{finding} It is read as data: delete it if it is not.", stacklevel=1)


def _is_sparse(row: list[str], table: Collection[list[str]]) -> bool:
    """Whether a row leaves too many columns without a name to be a header."""
    unnamed = [at for at, name in enumerate(row) if not name and any(each[at] for each in table)]
    return 2 * len(unnamed) >= max(len(row), 3)


def numbered(position: int) -> str:
    return f"column{position}"


def composed(text: str) -> str:
    """Strip and NFC-normalise, so that text that looks the same compares equal."""
    return unicodedata.normalize("NFC", text.strip())


def folded(name: str) -> str:
    return composed(name).casefold()
