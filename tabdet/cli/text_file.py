"""A text file as rows of fields.

Python's `csv` splits them. DuckDB's reader would need a copy of the file in UTF-8 with one kind of
line end, and its sniffer takes uneven lines for one column, and decimal commas for delimiters.
"""

from __future__ import annotations

import csv
import gzip
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import islice, pairwise
from typing import Any

from tabdet.cli.options import DataOptions
from tabdet.cli.source import Source

Row = tuple[int, list[str], str]  # its line's number, its fields and its text
_SAMPLE_LINES = 1000
_WORD = re.compile(r'"([^"]*)"|(\S+)')


class TextFile:
    """`has_names` says whether some fields name a column that the command needs."""

    def __init__(
        self, source: Source, options: DataOptions, has_names: Callable[[list[str]], bool]
    ) -> None:
        csv.field_size_limit(2**24)
        self._source, self._encoding, self.skip = source, options.encoding, options.skip
        self._cuts: list[int | None] = []
        lines = list(islice(self._lines(), _SAMPLE_LINES))
        given = "\t" if options.delimiter in ("tab", r"\t") else options.delimiter
        if told := re.match(r'"?sep=(.)\W*$', "".join(lines[:1])):  # as Excel is told
            given, self.skip, lines = given or told[1], self.skip + 1, lines[1:]
        first = next((line for line in lines if line.strip()), None)
        if first is None:
            raise ValueError(f"{source.label} is empty.")
        is_alone = has_names([first])
        self.delimiter = given or ("" if is_alone else self._likeliest(lines, options.decimal))
        if not (given or is_alone or set(first) & set("\t;|,")):
            self._try_spaces(lines, has_names)
        self.delimiter = self.delimiter or ","
        self.sample = list(self._split(lines, self.delimiter))
        self.width = 1 if is_alone and not given else _usual_width(self.sample)[1]

    def rows(self, first_line: int) -> Iterator[list[str]]:
        """All have the same width. A row without a value is [], and a blank line is left out."""
        mark = re.escape(self.delimiter)
        field = rf' *+(?:"(?:[^"]++|"")*+" *+|(?!")[^{mark}\n]*+)'
        well_quoted = re.compile(rf"{field}(?:{mark}{field})*+\s*")
        for line, row, text in self._split(self._lines(), self.delimiter):
            if line < first_line or row == ["```"]:  # as copied from Markdown
                continue
            if '"' in text and self.delimiter != "spaces" and not well_quoted.fullmatch(text):
                raise ValueError(
                    f"Line {line} of {self._source.label} has a quote that does not close at the "
                    'end of a field. Within a quoted field, write a quote as "".'
                )
            if not "".join(row).strip():
                yield from [[]] * (len(row) > 1 or self.width == 1)
            elif len(row) == self.width:
                yield row
            else:
                raise ValueError(
                    f"Line {line} of {self._source.label} has {len(row)} field(s) between "
                    f"{self.delimiter!r}, but most have {self.width}. Mend it, or pass "
                    "--data.delimiter, or --data.skip with the number of lines above the table."
                )

    def _lines(self) -> Iterator[str]:
        label, encoding = self._source.label, self._encoding or "utf-8"
        opener: Any = gzip.open if label.lower().endswith(".gz") else open
        try:
            with opener(self._source.paths[0], "rt", encoding=encoding) as file:
                yield from (line.lstrip("\ufeff") for line in islice(file, self.skip, None))
        except (LookupError, UnicodeError, EOFError) as error:
            raise ValueError(
                f"Cannot read {label} as {encoding}: {error}. Pass --data.encoding, such as cp1252 "
                "for Western text from Windows, or utf-16. A Parquet file's name ends in .parquet."
            ) from None

    def _split(self, lines: Iterable[str], delimiter: str) -> Iterator[Row]:
        if delimiter == "spaces":
            for at, line in enumerate(lines, self.skip + 1):
                fields = [line[a:b] for a, b in pairwise(self._cuts)] if line.strip() else []
                yield at, fields or ["".join(each) for each in _WORD.findall(line)], line
            return
        taken: list[str] = []
        number, noted = self.skip + 1, (taken.append(line) or line for line in lines)  # type: ignore[func-returns-value]
        try:
            for row in csv.reader(noted, delimiter=delimiter, skipinitialspace=delimiter != " "):
                yield number, row, "".join(taken)
                number += len(taken)
                taken.clear()
        except csv.Error as error:
            raise ValueError(f"Line {number} of {self._source.label}: {error}.") from None

    def _likeliest(self, lines: list[str], decimal: str | None) -> str:
        """The delimiter under which most lines have the same number of fields, if there is one."""
        found = {each: _usual_width(self._split(lines, each)) for each in "\t;|,"}
        found = {each: (n_lines, width) for each, (n_lines, width) in found.items() if width > 1}
        in_numbers = not re.search(r"\D,|,\D", "".join(lines[len(lines) // 2 :]))
        if len(found) > 1 and (in_numbers or decimal == ","):
            found.pop(",", None)
        best = [each for each in found if found[each][0] == max(found.values())[0]]
        if len(best) > 1 and best[0] != "\t":
            raise ValueError(
                f"The fields of {self._source.label} may be between {best[0]!r} or {best[1]!r}. "
                "Pass --data.delimiter."
            )
        return "".join(best[:1])

    def _try_spaces(self, lines: list[str], has_names: Callable[[list[str]], bool]) -> None:
        """Fields are words if all lines have as many. Otherwise they lie between blank margins."""
        words = [row for _, row, _ in self._split(lines, "spaces")]
        named = [at for at, row in enumerate(words[:10]) if has_names(row)]
        # A title would fill the margins. It may hold a name too, but then a blank line ends it.
        top = next((at for at in named if at and not words[at - 1]), min(named, default=0))
        rows = list(filter(None, words[top:]))
        if self.delimiter and not (named and set(lines[top]).isdisjoint("\t;|,")):
            return
        is_even = len(set(map(len, rows))) == 1
        if not is_even and any("  " in line for line in lines):
            self._cuts = _cuts(filter(str.strip, islice(self._lines(), top, None)))
        if len(self._cuts) > 2 or (is_even and len(rows[0]) > 1):
            self.delimiter, self.skip = "spaces", self.skip + top
            del lines[:top]


def _cuts(lines: Iterator[str]) -> list[int | None]:
    """Where aligned columns start. One with no name or no value is a word of its neighbour."""
    header = next(lines)
    named = {at for at, letter in enumerate(header) if not letter.isspace()}
    filled = {at for line in lines for at, letter in enumerate(line) if not letter.isspace()}
    used = named | filled
    starts = {at for at in used if at - 1 not in used}
    for start in sorted(starts):
        end = next(at for at in range(start, max(used) + 2) if at not in used)
        span = range(max(at for at in {0, *starts} if at <= start), end)
        if named.isdisjoint(span) or filled.isdisjoint(span):
            # Names that end where their columns do belong to the words before them.
            if end + 1 in used and (start - 2 in named or start - 2 not in used):
                starts.discard(end + 1)
            elif start - 2 in used:
                starts.discard(start)
    return [*sorted(starts), None]


def _usual_width(rows: Iterable[Row]) -> tuple[int, int]:
    """How many rows have the number of fields that covers most cells, and that number."""
    widths = Counter(len(row) for _, row, _ in rows if "".join(row).strip())
    width = max(widths, key=lambda each: (each * widths[each], widths[each]), default=1)
    return widths[width], width
