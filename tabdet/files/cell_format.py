"""What a cell of text looks like, and its value in one spelling of numbers and dates."""

from __future__ import annotations

import datetime as dt
import re
from collections import Counter
from contextlib import suppress
from functools import lru_cache
from typing import Any

from tabdet.files.options import DataOptions, as_list, entries
from tabdet.files.source import literal
from tabdet.table.cells import as_date, as_number

_MISSING = {"NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "?"}
_FLAGS = {"true": "1", "false": "0"}
# A number's spelling is its decimal and thousands marks. A date's is its format without the time.
MARKS = [point + mark for point in ".," for mark in ("", *",. '") if mark != point]
_ORDERS = "dmY", "mdY", "Ymd", "dmy", "mdy", "ymd"
DATES = [mark.join(f"%{part}" for part in order) for mark in "/.-" for order in _ORDERS]
NAMED_MONTHS = ["%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y"]
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:t?ember|ober|r?uary|ch|il|ust|[eyt])?"
_DAY = r"\d\d?(st|nd|rd|th)?"
_LOOKS = {
    "flag": "|".join(_FLAGS),
    "datetime": r"(\d\d?(-\d\d?-|/\d\d?/)(\d\d){1,2}|\d\d?\.\d\d?\.\d{4}|\d\d\.\d\d\.\d\d"
    rf"|\d{{4}}[-/.]\d\d?[-/.]\d\d?|(\d{{4}}|{_DAY})[-./ ]*{_MONTH}[-./ ,]*\d{{2,4}}"
    rf"|{_MONTH}\.?[- ]{_DAY},?[- ]\d{{2,4}})(,?[T ]\d.*)?",
    "category": r"(?![1-9]\d{0,2}(\.\d{3})+$)\d+(\.\d+){2,}",  # a version, such as 1.2.3
    "number": r"[-+\u2212($€£¥\s]*[.,]?\d[\d.,'\u2019\uff0e\s]*(e[-+\u2212]?\d+)?[-%$€£¥)]?",
    "duration": r"([01]?\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d+)?)?(\s?[AP]M)?",
}
_LOOK = re.compile("|".join(f"(?P<{kind}>{look})" for kind, look in _LOOKS.items()), re.I)
_ADDRESS = re.compile(r"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)(\.|$)){4}")
_TIME = re.compile(r"(\d\d?)(:\d\d(?::\d\d(?:\.\d+)?)?)\s?([AP]M)? ?(Z|UTC|[-+][\d:]+)?", re.I)
# Other minus signs, spaces and apostrophes, and the full-width forms, with their plain twins.
_SIGNS = "\u2212\xa0\u202f\u2009\u2019\uff0d\uff0e" + "".join(map(chr, range(0xFF10, 0xFF1A)))
_PLAIN = "-   '-.0123456789"
_TO_PLAIN = str.maketrans(_SIGNS, _PLAIN)
_OWED = re.compile(r"^\((.+)\)$|^(.+)-$")  # Accounts write -5 as (5) or 5-.


class CellFormat:
    """With no `spelling`, it reads numbers as the options say, and dates as they or ISO do."""

    def __init__(self, options: DataOptions, spelling: str = "") -> None:
        self.given = [*map(str, entries(options.missing)), *as_list(options.missing)]
        self.missing = (_MISSING | set(self.given)) - set(as_list(options.not_missing)) | {""}
        self.gaps_sql = f"[{', '.join(map(literal, self.missing))}]"
        self.options, self.spelling = options, spelling
        self._date_formats = list(map(str, entries(options.date_format)))
        decimal = options.decimal or ("," if options.thousands == "." else ".")
        marks = spelling if spelling in MARKS else decimal + (options.thousands or "")
        if marks not in MARKS:
            raise ValueError("--data.decimal and --data.thousands must differ.")
        self._point, self._mark = point, mark = marks[0], marks[1:]
        self.side = spelling if "%" in spelling else point  # Formats of one side agree on values.
        # Windows's command prompt knows only double quotes.
        number_marks = f'decimal "{point}"' + f' --data.thousands "{mark}"' * bool(mark)
        option = f'date_format "{spelling}"' if "%" in spelling else number_marks
        self.option = f"--data.{option}"
        whole = rf"(?:[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+|\d+)" if mark else r"\d+"
        number = rf"[-+]?(?:{whole}(?:[{point}]\d*)?|[{point}]\d+)(?:[eE][-+]?\d{{1,3}})?"
        self._number = re.compile(number, re.ASCII)

    def look(self, text: str) -> str | None:
        """The kind that a cell seems to be of, in any spelling. None if it is missing."""
        if text in self.missing:
            return None
        if self._date_formats and not self.value(text) and self._date(text):
            return "datetime"
        return match.lastgroup if (match := _LOOK.fullmatch(text)) else "category"

    def kind_of(self, cells: Counter[str]) -> str:
        """The kind that at least half of the cells look like. The others will be errors."""
        looks = Counter[str]()
        for text, count in cells.items():
            if look := self.look(text):
                looks[look] += count
        if set(looks) == {"flag"}:
            return "flag"
        if cells and all(map(_ADDRESS.fullmatch, cells)):  # 192.168.100.200 is not billions.
            return "category"
        for each in self._date_formats if set(looks) == {"number"} else ():  # such as 20240131
            if all((day := _parsed(text, each)) and f"{day:{each}}" == text for text in cells):
                return "datetime"
        kinds = "number", "datetime", "duration"
        return next((kind for kind in kinds if 2 * looks[kind] >= looks.total()), "category")

    def value(self, text: str, kind: str = "number") -> Any:
        """None if it does not fit. A number is given as Python writes it, and true as 1."""
        if kind in ("datetime", "duration"):
            return self._date(text) if kind == "datetime" else _time_of_day(text)
        text = _FLAGS.get(text.lower(), text if text.isascii() else text.translate(_TO_PLAIN))
        fits = self._number.fullmatch(text := _OWED.sub(r"-\1\2", text))
        return fits and text.replace(self._mark, "").replace(self._point, ".")

    def number_sql(self, column: str, cells: Counter[str]) -> str:
        """`value` as a double, for a column of which these cells all fit."""
        text = column
        if not all(map(str.isascii, cells)):
            text = f"translate({text}, {literal(_SIGNS)}, {literal(_PLAIN)})"
        if any(map(_OWED.match, cells)):
            text = rf"regexp_replace({text}, '{_OWED.pattern}', '-\1\2')"
        if self._mark or self._point != ".":
            text = f"replace(replace({text}, {literal(self._mark)}, ''), '{self._point}', '.')"
        number = f"coalesce(TRY_CAST({text} AS DOUBLE), TRY_CAST({column} AS BOOLEAN)::DOUBLE)"
        return f"CASE WHEN NOT list_contains({self.gaps_sql}, {column}) THEN {number} END"

    def as_code(self, text: str) -> str | None:
        """The category level that this number or boolean would get if passed from Python."""
        return as_number(self.value(text) or "")

    def _date(self, text: str) -> Any:
        """One with a zone is given in UTC."""
        moment = _parsed(text, *self._date_formats)
        if moment is None and re.match(r"\d{4}-\d\d-\d\d($|[T ])", text):
            with suppress(ValueError):
                moment = dt.datetime.fromisoformat(text)
                if re.search(r"\.\d{7,9}$", text):
                    return as_date(text)  # Python drops nanoseconds.
        if moment is None and (parts := re.fullmatch(r"(.+?)(?:(?:,? +|T)(\d\d?:\d\d.*))?", text)):
            day = _parsed(parts[1], *self._date_formats, self.spelling, "%Y-%m-%d", "%Y/%m/%d")
            time = _time_of_day(parts[2] or "0:00")
            moment = dt.datetime.combine(day, time) if day and time else None
        with suppress(OverflowError):
            return moment and moment.replace(tzinfo=None) - (moment.utcoffset() or dt.timedelta())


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
        marks = rf"(?i){_MONTH}|(?<=\d)(?:st|nd|rd|th)|[-./,]"  # 1st-May, 2024 becomes 1 May 2024.
        tidy = re.sub(marks, r" \1 ", text).strip() if each in NAMED_MONTHS else text
        with suppress(ValueError, re.error):
            return dt.datetime.strptime(tidy, each)
    return None
