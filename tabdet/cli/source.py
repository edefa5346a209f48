"""A CSV, TSV or Parquet file as chunks of text. DuckDB splits it, and guesses no type.

The delimiter is found here, since DuckDB's sniffer takes a file with uneven lines for one column,
and prefers decimal commas to semicolons. Text is first copied to plain UTF-8, since DuckDB's reader
knows few encodings, and one kind of line end at a time.
"""

from __future__ import annotations

import csv
import glob
import gzip
import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import duckdb

from tabdet.cli.options import DataOptions

PARQUET_SUFFIXES = ".parquet", ".pq", ".parq"
OTHER_SUFFIXES = ".xlsx", ".xls", ".ods", ".zip", ".json", ".jsonl", ".feather", ".tabdet"

_CELLS_PER_CHUNK = 2**19
_DELIMITERS = "\t;|,"
_SAMPLE_LINES = 500
_TEXT = """read_csv(
    $path, auto_detect = false, header = false, delim = $delimiter, columns = $columns,
    quote = '"', escape = '"', hive_partitioning = false)"""
_PARQUET = "read_parquet($path, hive_partitioning = false)"
_KIND_OF_TYPE = {
    r".*(\[\d*\]|STRUCT.*|MAP.*|UNION.*|INTERVAL)": "nested",
    r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL.*": "number",
    r"BOOLEAN": "flag",
    r"DATE|TIMESTAMP.*": "datetime",
    r"TIME.*": "duration",
    r".*": "category",
}


class Layout(NamedTuple):
    delimiter: str
    width: int


class Source:
    """A Parquet file has `names` and `kinds`. In a text file, any header is the first row."""

    def __init__(self, label: str, path: Path, layout: Layout | None) -> None:
        self.label, self._path, self._layout = label, path, layout
        self.names: list[str] | None = None
        self.kinds: list[str] | None = None
        # DuckDB treats every path as a glob pattern.
        self._parameters: dict[str, Any] = {"path": glob.escape(str(path.absolute()))}
        if layout is not None:
            texts = {f"c{at}": "VARCHAR" for at in range(layout.width)}
            self._query = f"FROM {_TEXT}"
            self._parameters |= {"delimiter": layout.delimiter, "columns": texts}
            return
        self._query = f"DESCRIBE FROM {_PARQUET}"
        self.names, types = map(list, list(zip(*next(self.chunks()), strict=True))[:2])
        self.kinds = [
            next(kind for form, kind in _KIND_OF_TYPE.items() if re.fullmatch(form, each))
            for each in types
        ]
        # Widen FLOAT first: its shortest text would parse to a different float64.
        casts = ["::DOUBLE" * (each == "FLOAT") + "::VARCHAR" for each in types]
        columns = ", ".join(f"#{number}{cast}" for number, cast in enumerate(casts, 1))
        self._query = f"SELECT {columns} FROM {_PARQUET}"

    def chunks(self) -> Iterator[list[tuple[Any, ...]]]:
        """Rows of text, with None for an empty cell."""
        settings: Any = {"autoinstall_known_extensions": False, "threads": 1}
        with duckdb.connect(config=settings) as connection:
            try:
                connection.execute("SET enable_progress_bar = false")
                result = connection.execute(self._query, self._parameters)
                width = len(result.description or ())
                while rows := result.fetchmany(_CELLS_PER_CHUNK // width + 2):
                    yield rows
            except duckdb.Error as error:
                if self._layout is not None:
                    _refuse_uneven_lines(self.label, self._path, self._layout)
                reason = str(error).splitlines()[0]
                raise ValueError(f"Cannot read {self.label}: {reason}") from None


@contextmanager
def opened(path: str, options: DataOptions) -> Iterator[Source]:
    if Path(path).is_dir() or not Path(path).exists():
        raise FileNotFoundError(f"There is no file {path}.")
    if path.lower().endswith(OTHER_SUFFIXES):
        raise ValueError(f"{path} is not a CSV, TSV or Parquet file: save its table as one.")
    if path.lower().endswith(PARQUET_SUFFIXES):
        yield Source(path, Path(path), None)
        return
    with tempfile.TemporaryDirectory(prefix="tabdet-") as folder:
        plain = Path(folder, "table.csv")
        yield Source(path, plain, _copy_plainly(path, plain, options))


def _copy_plainly(path: str, copy: Path, options: DataOptions) -> Layout:
    """Copy the file as UTF-8, keeping its line numbers. With no encoding given, bad bytes become
    U+FFFD, so that a later error can name their column."""
    opener: Any = gzip.open if path.lower().endswith(".gz") else open
    errors = "strict" if options.encoding else "replace"
    try:
        with (
            opener(path, "rt", encoding=options.encoding or "utf-8-sig", errors=errors) as file,
            copy.open("w", encoding="utf-8", newline="") as out,
        ):
            out.writelines("\n" for _ in islice(file, options.skip))
            sample = list(islice(file, _SAMPLE_LINES))
            if "\0" in "".join(sample[:1]):
                raise ValueError(
                    f"{path} is not UTF-8 text. If it is UTF-16, pass --data.encoding utf-16. "
                    "The name of a Parquet file must end in .parquet."
                )
            layout = _layout(path, sample, options)
            ends = re.escape(layout.delimiter)
            padded = re.compile(rf'(?:^|(?<={ends})) *("(?:[^"]|"")*") *(?={ends}|$)')
            for line in chain(sample, file):
                if ' "' in line or '" ' in line:
                    line = padded.sub(r"\1", line)
                is_blank = line.isspace() and line.count(layout.delimiter) != layout.width - 1
                out.write("\n" if is_blank else line)
    except (LookupError, UnicodeError, EOFError) as error:
        raise ValueError(f"Cannot read {path} as {options.encoding or 'text'}: {error}.") from None
    return layout


def _refuse_uneven_lines(label: str, copy: Path, layout: Layout) -> None:
    with copy.open(encoding="utf-8", newline="") as file:
        reader = csv.reader(file, delimiter=layout.delimiter, skipinitialspace=True, strict=True)
        line, odd, has_begun = 1, None, False
        try:
            for row in reader:
                if row and len(row) != layout.width:
                    odd = odd or (line, len(row))
                has_begun |= len(row) == layout.width and not odd
                if odd and (has_begun or len(row) == layout.width):
                    break
                line = reader.line_num + 1
        except csv.Error as error:
            raise ValueError(
                f"Line {line} of {label} has a quote that does not close at the end of a field "
                f'({error}). Within a quoted field, write a quote as "".'
            ) from None
    if odd:
        advice = "Mend it, or pass --data.delimiter."
        if not has_begun:
            advice = (
                f"If it is a title, pass --data.skip {line - 1}. If it is the header, give it a "
                "name for each column, or pass --data.delimiter."
            )
        raise ValueError(
            f"Line {odd[0]} of {label} has {odd[1]} field(s) between {layout.delimiter!r}, but "
            f"most have {layout.width}. {advice}"
        )


def _layout(path: str, sample: list[str], options: DataOptions) -> Layout:
    """Choose the delimiter under which most lines have the same number of fields."""
    if options.delimiter:
        delimiter = "\t" if options.delimiter in ("tab", r"\t") else options.delimiter
        return Layout(delimiter, _usual_width(sample, delimiter)[1])
    found = {each: _usual_width(sample, each) for each in _DELIMITERS}
    found = {each: (n_lines, width) for each, (n_lines, width) in found.items() if width > 1}
    best = [each for each in found if found[each][0] == max(found.values())[0]]
    if len(best) > 1 and best[0] != "\t" and (options.decimal != "," or best[1] != ","):
        raise ValueError(
            f"The fields of {path} may be between {best[0]!r} or {best[1]!r}. "
            "Pass --data.delimiter."
        )
    return Layout(best[0], found[best[0]][1]) if best else Layout(",", 1)


def _usual_width(lines: Iterable[str], delimiter: str) -> tuple[int, int]:
    """How many rows have the commonest number of fields, and that number."""
    widths: Counter[int] = Counter()
    with suppress(csv.Error):
        rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        widths.update(len(row) for row in rows if any(map(str.strip, row)))
    return max(((count, width) for width, count in widths.items()), default=(0, 1))
