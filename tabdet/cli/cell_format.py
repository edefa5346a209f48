"""Parsing numbers, dates and missing values from text, with advice when a cell is invalid."""

from __future__ import annotations

import datetime as dt
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from shlex import quote
from typing import Any

import numpy as np

from tabdet.cli.options import DataOptions, as_list, entries
from tabdet.table.cells import canonical_text

MISSING = frozenset(["NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "?"])
_FLAGS = {"true": "1", "false": "0"}
_ISO_DATE = re.compile(r"(\d{4})([-/])(\d\d?)\2(\d\d?)([T ].+)?", re.ASCII)
_TIME = re.compile(r"\d\d?:\d\d(:\d\d(\.\d+)?)?", re.ASCII)
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_LIKE_A_DATE = re.compile(
    rf"(\d\d?([-/])\d\d?\2(\d\d){{1,2}}|\d\d?\.\d\d?\.\d{{4}}|\d\d\.\d\d\.\d\d"
    rf"|\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?\.?[- ]?{_MONTH}[-. ,]*\d{{2,4}}"
    rf"|{_MONTH}\.? \d\d?,? \d{{4}})(,?[T ]\d.*)?",
    re.IGNORECASE,
)
_LIKE_A_NUMBER = re.compile(
    r"[-+\N{MINUS SIGN}($€£¥\s]*[.,]?\d"
    r"[\d.,'\N{RIGHT SINGLE QUOTATION MARK}\N{FULLWIDTH FULL STOP}\s]*([eE][-+]?\d+)?[%$€£¥)]?"
)
# 870 beside 1.250 suggests that the point separates thousands: a program that writes decimals would
# give 870.000 and 1.250, or 870 and 1.25.
_GROUPED_BY_POINTS = re.compile(r"(?:[-+]?(?:[1-9]\d{0,2}\.\d{3}|\d{1,3})\n)++")
_TIME_ADVICE = "Write a time as 13:45:00. A duration of a day or more has no form in a file."
_NUMBER_STYLES = [(",", None), (".", ","), (",", "."), (".", " "), (",", " "), (".", "'")]
_DAY_MONTH_ORDERS = ("%d", "%m"), ("%m", "%d")
_DATE_FORMATS = [
    *(f"{a}{s}{b}{s}{y}" for s in "/.-" for a, b in _DAY_MONTH_ORDERS for y in ("%Y", "%y")),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y", "%Y.%m.%d"),
]
_TIME_FORMATS = "", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"
_DATE_STYLES = [date + time for date in _DATE_FORMATS for time in _TIME_FORMATS]


class Misfit(Exception):
    """A cell that cannot be read as its column's kind."""

    def __init__(self, text: str, advice: str) -> None:
        self.text, self.advice = text, advice


class CellFormat:
    def __init__(self, options: DataOptions) -> None:
        given = [*map(str, entries(options.missing)), *as_list(options.missing)]
        self.missing = (MISSING | set(given)) - set(as_list(options.not_missing)) | {""}
        self._has_marks = bool(options.decimal or options.thousands)
        decimal = options.decimal or ("," if options.thousands == "." else ".")
        if decimal == options.thousands:
            raise ValueError("--data.decimal and --data.thousands must differ.")
        marks = options.thousands or ""
        marks += "\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}" if marks == " " else ""
        whole = rf"(?:[1-9]\d{{0,2}}(?:[{marks}]\d{{3}})+|\d+)" if marks else r"\d+"
        number = rf"[-+]?(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d{{1,3}})?"
        self._lines_of_numbers = re.compile(rf"(?:{number}\n)*+", re.ASCII)
        self._to_plain = str.maketrans({decimal: "."} | dict.fromkeys(marks))
        self._date_formats = list(map(str, entries(options.date_format)))
        self._missing_numbers = [  # -999 also stands for -999.0
            float(text.translate(self._to_plain)) for text in given if self._are_numbers([text])
        ]

    def looks(self, cells: Sequence[str]) -> Counter[str]:
        """How many of the cells that are not missing look like each kind."""
        present = [cell for cell in cells if cell not in self.missing]
        if self._are_numbers(present):
            are_dates = any(  # such as 20240131
                all((day := _parsed(text, each)) and f"{day:{each}}" == text for text in present)
                for each in self._date_formats
            )
            return +Counter({"datetime" if are_dates else "number": len(present)})
        looks: Counter[str] = Counter()
        for text, count in Counter(present).items():
            looks[self._guess_kind(text)] += count
        return looks

    def numbers(self, cells: Sequence[str]) -> np.ndarray:
        """True and false are 1 and 0."""
        is_present = [cell not in self.missing for cell in cells]
        texts = present = [cell for cell, keep in zip(cells, is_present, strict=True) if keep]
        if not self._are_numbers(texts):
            texts = [_FLAGS.get(text.lower(), text) for text in present]
            if odd := next((text for text in texts if not self._are_numbers([text])), None):
                raise Misfit(odd, self._advice_on_number(odd, present))
        lines = "\n".join([*texts, ""])
        if not self._has_marks and _GROUPED_BY_POINTS.fullmatch(lines):
            grouped = re.search(r".+\...0$", lines, re.MULTILINE)
            if grouped and re.search(r"^[-+]?[1-9]\d*$", lines, re.MULTILINE):
                advice = "Pass --data.thousands . or --data.decimal . to say which."
                raise Misfit(grouped[0], advice)
        values = np.full(len(cells), np.nan)
        values[is_present] = list(map(float, lines.translate(self._to_plain).split()))
        values[np.isin(values, self._missing_numbers)] = np.nan
        return values

    def times(self, cells: Sequence[str], kind: str) -> np.ndarray:
        """Parse cells of the kind "datetime" or "duration" into an object array."""
        read = self._date if kind == "datetime" else _time_of_day
        found = {text: read(text) for text in dict.fromkeys(cells) if text not in self.missing}
        if odd := [text for text, value in found.items() if value is None]:
            advice = _advice_on_date(odd[0], odd) if kind == "datetime" else _TIME_ADVICE
            raise Misfit(odd[0], advice)
        return np.array(list(map(found.get, cells)), object)

    def as_code(self, text: str) -> str | None:
        """The category level that this number or boolean would get if passed from Python."""
        text = _FLAGS.get(text.lower(), text)
        if not self._are_numbers([text]):
            return None
        return canonical_text(Decimal(text.translate(self._to_plain)))

    def _are_numbers(self, texts: Sequence[str]) -> bool:
        lines = "\n".join([*texts, ""])
        return bool(self._lines_of_numbers.fullmatch(lines)) and lines.count("\n") == len(texts)

    def _guess_kind(self, text: str) -> str:
        if self._are_numbers([text]):
            return "number"
        if text.lower() in _FLAGS:
            return "flag"
        if _LIKE_A_DATE.fullmatch(text) or self._date(text) is not None:
            return "datetime"
        if _time_of_day(text) is not None:
            return "duration"
        return "number" if _LIKE_A_NUMBER.fullmatch(text) else "category"

    def _date(self, text: str) -> Any:
        for each in self._date_formats:
            if (moment := _parsed(text, each)) is not None:
                return moment
        if match := _ISO_DATE.fullmatch(text):
            text = f"{match[1]}-{match[3]:0>2}-{match[4]:0>2}{match[5] or ''}"
            with suppress(ValueError):
                moment = dt.datetime.fromisoformat(text.removesuffix(" UTC"))
                has_nanoseconds = moment.tzinfo is None and re.search(r"\.\d{7,9}$", text)
                return np.datetime64(text) if has_nanoseconds else moment
        return None

    def _advice_on_number(self, odd: str, cells: Sequence[str]) -> str:
        if not _LIKE_A_NUMBER.fullmatch(odd):
            return f"If it stands for no value, pass --data.missing {quote(odd)}."
        styled = [text for text in cells if _LIKE_A_NUMBER.fullmatch(text)]
        fitting: dict[str, str] = {}  # options by decimal mark
        for decimal, thousands in _NUMBER_STYLES:
            style = CellFormat(DataOptions(decimal=decimal, thousands=thousands))
            if style._are_numbers(styled):
                grouping = f" --data.thousands {quote(thousands)}" if thousands else ""
                fitting.setdefault(decimal, f"--data.decimal {decimal}{grouping}")
        if not fitting:
            return "Write plain numbers: ASCII digits in one style, with no unit or currency."
        return f"Pass {' or '.join(fitting.values())} if that is how it is meant."


def kind_from(looks: Counter[str]) -> str:
    """The kind that at least half of the cells look like. The others will be reported as errors."""
    if set(looks) == {"flag"}:
        return "flag"
    kinds = "number", "datetime", "duration"
    return next((kind for kind in kinds if 2 * looks[kind] >= looks.total()), "category")


def _parsed(text: str, date_format: str) -> dt.datetime | None:
    try:
        return dt.datetime.strptime(text, date_format)
    except (ValueError, re.error):
        return None


def _time_of_day(text: str) -> dt.time | None:
    with suppress(ValueError):
        if _TIME.fullmatch(text):
            return dt.time.fromisoformat("0" * (text[1] == ":") + text)
    return None


def _advice_on_date(odd: str, cells: Sequence[str]) -> str:
    if not any(map(str.isdigit, odd)):
        return f"If it stands for no value, pass --data.missing {quote(odd)}."
    dated = [text for text in cells[:2000] if any(map(str.isdigit, text))]
    fitting = [each for each in _DATE_STYLES if all(_parsed(text, each) for text in dated)]
    if not fitting:
        return "Write dates as 2024-01-31, or pass a --data.date_format such as '%d/%m/%Y'."
    formats = " or ".join(map(repr, fitting[:2]))
    return f"Pass --data.date_format {formats} if that is how it is meant."
