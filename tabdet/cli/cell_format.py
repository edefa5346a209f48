"""Parsing numbers, dates and missing values from text that has one spelling."""

from __future__ import annotations

import datetime as dt
import re
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from shlex import quote
from typing import Any

import numpy as np

from tabdet.cli.options import DataOptions, as_list, entries
from tabdet.table.cells import canonical_text

MISSING = frozenset(["NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "?"])
FLAGS = {"true": "1", "false": "0"}
MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:t?ember|ober|r?uary|ch|il|ust|[eyt])?"
# A number's spelling is its decimal and thousands marks. A date's is its format without the time.
_MARKS = [point + mark for point in ".," for mark in ("", *",. '") if mark != point]
_ORDERS = "dmY", "mdY", "Ymd", "dmy", "mdy", "ymd"
_DATES = [mark.join(f"%{part}" for part in order) for mark in "/.-" for order in _ORDERS]
_NAMED_MONTHS = ["%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y"]
_DAY_AND_TIME = re.compile(r"(.+?)(?:(?:,? +|T)(\d\d?:\d\d.*))?")
_TIME = re.compile(r"(\d\d?)(:\d\d(?::\d\d(?:\.\d+)?)?)\s?([AP]M)? ?(Z|UTC|[-+][\d:]+)?", re.I)
_SIGNS = str.maketrans("\N{MINUS SIGN}\xa0\u202f\u2009\N{RIGHT SINGLE QUOTATION MARK}", "-   '")
_SIGNS |= {0xFEE0 + code: code for code in b"0123456789.-"}  # full-width forms


class Misfit(Exception):
    """Its arguments are a cell that cannot be read as its column's kind, and advice."""


class CellFormat:
    """With no `spelling`, it reads numbers as the options say, and dates as they or ISO do."""

    def __init__(self, options: DataOptions, spelling: str = "") -> None:
        given = [*map(str, entries(options.missing)), *as_list(options.missing)]
        self.missing = (MISSING | set(given)) - set(as_list(options.not_missing)) | {""}
        self.options, self.spelling = options, spelling
        self.date_formats = list(map(str, entries(options.date_format)))
        decimal = options.decimal or ("," if options.thousands == "." else ".")
        marks = spelling if spelling in _MARKS else decimal + (options.thousands or "")
        if marks not in _MARKS:
            raise ValueError("--data.decimal and --data.thousands must differ.")
        self._point, self._mark = point, mark = marks[0], marks[1:]
        self.side = spelling if "%" in spelling else point  # Formats of one side agree on values.
        self.option = f"decimal {point}" + f" --data.thousands {quote(mark)}" * bool(mark)
        self.option = f"date_format {spelling!r}" if "%" in spelling else self.option
        whole = rf"(?:[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+|\d+)" if mark else r"\d+"
        number = rf"[-+]?(?:{whole}(?:[{point}]\d*)?|[{point}]\d+)(?:[eE][-+]?\d{{1,3}})?"
        self._lines_of_numbers = re.compile(rf"(?:{number}\n)*+", re.ASCII)
        # -999 also stands for -999.0.
        self._missing_numbers = [float(code) for code in map(self.as_code, given) if code]

    def candidates(self, kind: str) -> list[CellFormat]:
        """The formats that the options leave open for numbers or dates."""
        spellings = ["", *_DATES * (not self.date_formats), *_NAMED_MONTHS]
        if kind == "number":
            spellings = [""] if self.options.decimal or self.options.thousands else _MARKS
        return [CellFormat(self.options, each) for each in spellings]

    def read(self, cells: Sequence[str], kind: str) -> np.ndarray:
        """Floats, with true and false as 1 and 0, or objects for dates and times."""
        is_present = [cell not in self.missing for cell in cells]
        texts = [cell for cell, keep in zip(cells, is_present, strict=True) if keep]
        is_number = kind in ("number", "flag")
        parsed = self.plain(texts) if is_number else None
        if parsed is None:
            found = {text: self.value(text, kind) for text in dict.fromkeys(texts)}
            if odd := [text for text, value in found.items() if value is None]:
                raise Misfit(odd[0], self._advice_on(odd[0], kind))
            parsed = list(map(found.__getitem__, texts))
        values = np.full(len(cells), np.nan if is_number else None)
        values[is_present] = list(map(float, parsed)) if is_number else parsed
        if is_number:
            values[np.isin(values, self._missing_numbers)] = np.nan
        return values

    def value(self, text: str, kind: str) -> Any:
        read = {"datetime": self._date, "duration": _time_of_day}.get(kind, self.as_code)
        return read(text)

    def as_code(self, text: str) -> str | None:
        """The category level that this number or boolean would get if passed from Python."""
        plain = self.plain([FLAGS.get(text.lower(), text)])
        return canonical_text(Decimal(plain[0])) if plain else None

    def plain(self, texts: Sequence[str]) -> list[str] | None:
        """The texts as Python writes numbers, if they all are numbers."""
        lines = "\n".join([*texts, ""])
        lines = lines if lines.isascii() else lines.translate(_SIGNS)
        if not self._lines_of_numbers.fullmatch(lines) or lines.count("\n") != len(texts):
            return None
        return lines.replace(self._mark, "").replace(self._point, ".").split()

    def _date(self, text: str) -> Any:
        """One with a zone is given in UTC."""
        moment = _parsed(text, *self.date_formats)
        if moment is None and re.match(r"\d{4}-\d\d-\d\d($|[T ])", text):
            with suppress(ValueError):
                moment = dt.datetime.fromisoformat(text)
                if moment.tzinfo is None and re.search(r"\.\d{7,9}$", text):
                    return np.datetime64(text)  # It has nanoseconds.
        if moment is None and (parts := _DAY_AND_TIME.fullmatch(text)):
            day = _parsed(parts[1], *self.date_formats, self.spelling, "%Y-%m-%d", "%Y/%m/%d")
            time = _time_of_day(parts[2] or "0:00")
            moment = dt.datetime.combine(day, time) if day and time else None
        with suppress(OverflowError):
            return moment and moment.replace(tzinfo=None) - (moment.utcoffset() or dt.timedelta())

    def _advice_on(self, odd: str, kind: str) -> str:
        if not any(map(str.isdigit, odd)):
            return f"If it stands for no value, pass --data.missing {quote(odd)}."
        others = CellFormat(DataOptions()).candidates(kind)
        if fitting := [each for each in others if each.value(odd, kind) is not None]:
            return f"A column takes one spelling. {advice(fitting)}"
        if kind in ("number", "flag"):
            return "Write plain numbers: ASCII digits in one style, with no unit or currency."
        return "Write dates as 2024-01-31 and times as 13:45:00, or pass a --data.date_format."


def advice(formats: Sequence[CellFormat]) -> str:
    options = {each.side: f"--data.{each.option}" for each in reversed(formats)}
    return f"Pass {' or '.join(reversed(options.values()))} if that is how it is meant."


def _time_of_day(text: str) -> dt.time | None:
    with suppress(ValueError):
        if parts := _TIME.fullmatch(text):
            hour, rest, half, zone = (each.upper() for each in parts.groups(""))
            hour = str(int(hour) % 12 + 12 * (half == "PM")) if half else hour
            return dt.time.fromisoformat(f"{hour:0>2}{rest}{zone.replace('UTC', 'Z')}")
    return None


@lru_cache(maxsize=2**16)
def _parsed(text: str, *date_formats: str) -> dt.datetime | None:
    for each in date_formats:
        marks = rf"(?i){MONTH}|(?<=\d)(?:st|nd|rd|th)|[-./,]"  # 1st-May, 2024 becomes 1 May 2024.
        tidy = re.sub(marks, r" \1 ", text).strip() if each in _NAMED_MONTHS else text
        with suppress(ValueError, re.error):
            return dt.datetime.strptime(tidy, each)
    return None
