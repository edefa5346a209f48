"""Detecting a text file's delimiter and width, and copying the file into a form DuckDB can read.

DuckDB's own sniffer takes a file with uneven lines for one column, and prefers decimal commas to
semicolons. Its reader knows few encodings, and one kind of line end at a time.
"""

from __future__ import annotations

import csv
import gzip
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from tabdet.cli.options import DataOptions

_DELIMITERS = "\t;|,"
_SAMPLE_LINES = 500


class Layout(NamedTuple):
    delimiter: str
    width: int


def copy_plainly(path: str, copy: Path, options: DataOptions) -> Layout:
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


def refuse_uneven_lines(label: str, copy: Path, layout: Layout) -> None:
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
