"""A CSV, TSV or Parquet file as chunks of text. DuckDB splits it, and guesses no type."""

from __future__ import annotations

import csv
import glob
import gzip
import re
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any

import duckdb

from tabdet.cli.options import DataOptions

_CELLS_PER_CHUNK = 2**19
_DELIMITERS = ",;\t|"
_READ_TEXT = """FROM read_csv(
    $path, header = false, all_varchar = true, skip = 0, quote = '"', escape = '"', comment = '',
    hive_partitioning = false {})"""
_PARQUET = "read_parquet($path, hive_partitioning = false)"
_KIND_OF_TYPE = {
    r".*(\[\d*\]|STRUCT.*|MAP.*|UNION.*|INTERVAL)": "nested",
    r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL.*": "number",
    r"BOOLEAN": "flag",
    r"DATE|TIMESTAMP.*": "datetime",
    r"TIME.*": "duration",
    r".*": "category",
}


class Source:
    """A Parquet file has `names` and `kinds`. In a text file, any header is the first row."""

    def __init__(self, label: str, path: Path, is_parquet: bool, options: DataOptions) -> None:
        self.label, self._path = label, path
        self._delimiter = "\t" if options.delimiter == "tab" else options.delimiter
        self.names: list[str] | None = None
        self.kinds: list[str] | None = None
        # DuckDB takes every path for a pattern.
        self._parameters = {"path": glob.escape(str(path.absolute()))}
        if not is_parquet:
            self._query = _READ_TEXT.format(", delim = $delimiter" if self._delimiter else "")
            self._parameters |= {"delimiter": self._delimiter} if self._delimiter else {}
            return
        self._query = f"DESCRIBE FROM {_PARQUET}"
        self.names, types = map(list, list(zip(*next(self.chunks()), strict=True))[:2])
        self.kinds = [
            next(kind for form, kind in _KIND_OF_TYPE.items() if re.fullmatch(form, each))
            for each in types
        ]
        # A double's text gives back its bits, but a float's would not as a double.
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
                if width == 1 and self.names is None:  # Also how DuckDB meets uneven lines.
                    self._refuse_uneven_lines()
                while rows := result.fetchmany(_CELLS_PER_CHUNK // width + 2):
                    yield rows
            except duckdb.Error as error:
                if "read_csv" in self._query:
                    self._refuse_uneven_lines()
                raise ValueError(
                    f"Cannot read {self.label}: {str(error).splitlines()[0]}"
                ) from None

    def _refuse_uneven_lines(self) -> None:
        with self._path.open(encoding="utf-8", newline="") as file:
            start = list(islice(file, 200))
            delimiter = self._delimiter or max(
                _DELIMITERS,
                key=lambda each: (sum(each in line for line in start), each in "".join(start[:1])),
            )
            file.seek(0)
            reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=True)
            first_lines: dict[int, int] = {}  # by number of fields
            counts: Counter[int] = Counter()
            line = 1
            try:
                for row in reader:
                    if row:
                        first_lines.setdefault(len(row), line)
                        counts[len(row)] += 1
                    line = reader.line_num + 1
            except csv.Error:
                raise ValueError(
                    f"Line {line} of {self.label} has a quote that does not close at the end of a "
                    'field. Within a quoted field, write a quote as "".'
                ) from None
        if len(counts) < 2:
            return
        usual = max(counts, key=lambda width: (counts[width], width))
        width, line = next(each for each in first_lines.items() if each[0] != usual)
        advice = "Mend it, or pass --data.delimiter."
        if line < first_lines[usual]:
            advice = (
                f"If the table starts at line {first_lines[usual]}, pass --data.skip "
                f"{first_lines[usual] - 1}. Otherwise mend the line, or pass --data.delimiter."
            )
        raise ValueError(
            f"Line {line} of {self.label} has {width} field(s) between {delimiter!r}, but most "
            f"have {usual}. {advice}"
        )


@contextmanager
def opened(path: str, options: DataOptions) -> Iterator[Source]:
    given = Path(path).expanduser()
    if given.is_dir() or not given.exists():
        raise FileNotFoundError(f"There is no file {path}.")
    if given.suffix.lower() in (".xlsx", ".xls", ".ods", ".zip", ".json", ".jsonl", ".tabdet"):
        raise ValueError(f"{path} is not a CSV, TSV or Parquet file: save its table as one.")
    if given.suffix.lower() in (".parquet", ".pq", ".parq"):
        yield Source(path, given, True, options)
        return
    # DuckDB reads few encodings and one kind of line end at a time, so it is given a plain copy.
    with tempfile.TemporaryDirectory(prefix="tabdet-") as folder:
        plain = Path(folder, "table.csv")
        _copy_as_utf8(given, plain, options)
        yield Source(path, plain, False, options)


def _copy_as_utf8(path: Path, copy: Path, options: DataOptions) -> None:
    """Lines keep their numbers. With no encoding given, bad bytes stay to be found by column."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    errors = "strict" if options.encoding else "replace"
    try:
        with (
            opener(path, "rt", encoding=options.encoding or "utf-8-sig", errors=errors) as lines,
            copy.open("w", encoding="utf-8", newline="") as out,
        ):
            out.writelines("\n" for _ in islice(lines, options.skip))
            first = lines.readline(2**24)
            if "\0" in first:
                raise ValueError(
                    f"{path} is not UTF-8 text. If it is UTF-16, pass --data.encoding utf-16. "
                    "The name of a Parquet file must end in .parquet."
                )
            out.writelines("\n" if line.isspace() else line for line in chain([first], lines))
    except (LookupError, UnicodeError, EOFError) as error:
        raise ValueError(f"Cannot read {path} as {options.encoding or 'text'}: {error}.") from None
