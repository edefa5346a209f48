"""A text file as the table `cells`. DuckDB splits it, once a sample has shown where.

Its sniffer takes uneven lines for one column and decimal commas for delimiters, and its reader
needs UTF-8 with one kind of line end.
"""

from __future__ import annotations

import csv
import gzip
import re
from collections import Counter
from collections.abc import Callable, Generator
from contextlib import suppress
from itertools import chain, islice, pairwise
from typing import Any

from tabdet import progress
from tabdet.files.notices import say
from tabdet.files.options import DataOptions
from tabdet.files.source import Source, literal

_SAMPLE_LINES, _LINES_PER_STEP = 1000, 2**14
_DELIMITERS = "\t;|,"
_WORD = re.compile(r'"([^"]*)"|(\S+)')
HasNames = Callable[[list[str]], bool]  # Whether fields name a column that the command needs.


class TextFile:
    """`sample` has the first rows that hold a value, by the number of lines above them."""

    def __init__(self, source: Source, options: DataOptions, has_names: HasNames) -> None:
        self._source, self._rest = source, _lines(source.label, options.encoding or "utf-8")
        source.scope.callback(self._rest.close)
        lines = ["\n" for _ in islice(self._rest, options.skip)]
        self._lines = lines = [*lines, *islice(self._rest, _SAMPLE_LINES)] or [""]
        top = next((at for at, line in enumerate(lines) if line.strip()), 0)
        mark = "\t" if options.delimiter in ("tab", r"\t") else options.delimiter
        self.has_title = False
        if told := re.match(r'"?sep=(.)\W*$', lines[top]):  # as Excel is told
            mark, lines[top], self.has_title = mark or told[1], "\n", True
        if not (is_alone := not mark and has_names([lines[top]])) and not mark:
            mark = self._likeliest(options.decimal)
            if set(lines[top]).isdisjoint(_DELIMITERS) and self._try_spaces(has_names, bool(mark)):
                mark = "\t"
        self.delimiter = mark or ","
        self.sample = _split(lines[: options.skip + _SAMPLE_LINES], self.delimiter)
        if not self.sample:
            raise ValueError(f"{source.label} is empty.")
        self.width = 1 if is_alone else _usual_width(self.sample)[1]

    def load(self, n_above: int) -> None:
        """Cells are stripped, and never NULL. A line of another width is an error."""
        copy, mark = self._source.folder / "table.csv", self.delimiter
        ends, is_quoted = re.escape(mark), False
        padded = re.compile(rf'(?:^|(?<={ends})) *("(?:[^"]++|"")*+") *(?={ends}|$)')
        with copy.open("w", encoding="utf-8", newline="") as out:
            out.write("\n" * n_above)  # Messages give the numbers of lines.
            batches = iter(lambda: list(islice(self._rest, _LINES_PER_STEP)), [])
            rest = chain.from_iterable(progress.counted(batches, f"Scanning {self._source.label}"))
            for line in chain(self._lines[n_above:], rest):
                if not is_quoted and (line.strip() == "```" or not line.strip(f"{mark} \t\xa0\n")):
                    line = mark * (self.width - 1) * (mark in line) + "\n"
                elif '"' in line:
                    is_quoted ^= line.count('"') % 2 == 1
                    line = padded.sub(r"\1", line) if ' "' in line or '" ' in line else line
                out.write(line)
        self._source.sql.execute(
            rf"""CREATE TABLE cells AS
            SELECT coalesce(regexp_replace(COLUMNS(*), '^[\s\pZ]+|[\s\pZ]+$', '', 'g'), '')
            FROM read_csv({literal(copy)}, delim = {literal(mark)}, skip = {n_above},
                columns = { {f"c{at}": "VARCHAR" for at in range(self.width)} }, header = false,
                quote = '"', escape = '"', auto_detect = false, hive_partitioning = false)"""
        )

    def _likeliest(self, decimal: str | None) -> str:
        """The delimiter under which most lines have the same number of fields, if there is one."""
        lines = self._lines
        found = {each: _usual_width(_split(lines, each)) for each in _DELIMITERS}
        found = {each: (n_lines, width) for each, (n_lines, width) in found.items() if width > 1}
        best = [each for each in found if found[each][0] == max(found.values())[0]]
        in_numbers = not re.search(r"\D,|,\D", "".join(lines[len(lines) // 2 :]))
        if len(found) > 1 and "," in best and (in_numbers or decimal == ","):
            best = [max(found.keys() - {","}, key=lambda each: (found[each], each))]
        if len(best) > 1 and best[0] != "\t":
            raise ValueError(
                f"The fields of {self._source.label} may be between {best[0]!r} or {best[1]!r}. "
                "Pass --data.delimiter."
            )
        return "".join(best[:1])

    def _try_spaces(self, has_names: HasNames, needs_names: bool) -> bool:
        """Put tabs between words if all lines have as many, or else in the blank margins."""
        lines = self._lines
        named = [at for at, line in enumerate(lines[:10]) if has_names(_words(line))]
        # A title would fill the margins. It may hold a name too, but then a blank line ends it.
        top = next((at for at in named if at and lines[at - 1].isspace()), min(named, default=0))
        if needs_names and not (named and set(lines[top]).isdisjoint(_DELIMITERS)):
            return False
        lines += self._rest  # Any line may narrow a margin.
        table = list(filter(str.strip, lines[top:]))
        rows = list(map(_words, table))
        if len(set(map(len, rows))) > 1:
            cuts = _cuts(table) if any("  " in line for line in table) else []
            rows = [[line[a:b].strip() for a, b in pairwise(cuts)] for line in table]
        if not rows or len(rows[0]) < 2:
            return False
        self.has_title |= any(map(str.strip, lines[:top]))
        quoted = ("\t".join('"' + each.replace('"', '""') + '"' for each in row) for row in rows)
        lines[:] = ["\n"] * top + [f"{line}\n" for line in quoted]
        say(f"reading {self._source.label} as columns between spaces.")
        return True


def _lines(label: str, encoding: str) -> Generator[str]:
    opener: Any = gzip.open if label.lower().endswith(".gz") else open
    try:
        with opener(label, "rt", encoding=encoding) as file:
            yield from (line.lstrip("\ufeff") for line in file)
    except (LookupError, UnicodeError, EOFError) as error:
        raise ValueError(
            f"Cannot read {label} as {encoding}: {error}. Pass --data.encoding, such as cp1252 "
            "for Western text from Windows, or utf-16. A Parquet file's name ends in .parquet."
        ) from None


def _split(lines: list[str], delimiter: str) -> dict[int, list[str]]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " ")
    rows, n_above = {}, 0
    with suppress(csv.Error):  # A long field ends the sample.
        for row in reader:
            rows[n_above], n_above = list(map(str.strip, row)), reader.line_num
    return {at: row for at, row in rows.items() if any(row)}


def _usual_width(rows: dict[int, list[str]]) -> tuple[int, int]:
    """How many rows have the number of fields that covers most cells, and that number."""
    widths = Counter(map(len, rows.values()))
    width = max(widths, key=lambda each: (each * widths[each], widths[each]), default=1)
    return widths[width], width


def _words(line: str) -> list[str]:
    return ["".join(each) for each in _WORD.findall(line)]


def _cuts(lines: list[str]) -> list[int | None]:
    """Where aligned columns start. One with no name or no value is a word of its neighbour."""
    named = {at for at, letter in enumerate(lines[0]) if not letter.isspace()}
    filled = {at for line in lines[1:] for at, letter in enumerate(line) if not letter.isspace()}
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
