"""Choosing the one spelling that fits all of a column's numbers or dates, or asking."""

from __future__ import annotations

import re
from typing import NamedTuple

from tabdet.files.cell_format import DATES, MARKS, NAMED_MONTHS, CellFormat
from tabdet.files.notices import say
from tabdet.files.table_file import TableFile

_LIST = re.compile(r"([1-9]\d*)(?:,([1-9]\d*))?")


class _Fitting(NamedTuple):
    forms: list[CellFormat]  # the first of each side that fits a column's cells
    example: str  # a cell that shows the spelling, if any does
    in_doubt: bool


def settle(file: TableFile, kinds: dict[int, str]) -> None:
    """Fill `file.formats` for these columns of numbers or dates. Some may be of class labels."""
    options = file.cell_format.options
    marks = [""] if options.decimal or options.thousands else MARKS
    dates = ["", *DATES * (not options.date_format), *NAMED_MONTHS]
    numbers, days = ([CellFormat(options, each) for each in own] for own in (marks, dates))
    found = {
        at: _fitting(file, at, days if kind == "datetime" else numbers, kind)
        for at, kind in kinds.items()
        if at not in file.formats and file.holds_text(at)
    }
    # A column in doubt follows those that fit one side only, or else the usual spellings.
    shown = {
        own.forms[0].side for own in found.values() if len(own.forms) == 1 and not own.in_doubt
    }
    usual = _usual_spellings(file)
    for at, (forms, example, in_doubt) in found.items():
        left = [each for each in forms if each.side in shown or not in_doubt]
        left = left or [f for f in forms if any(own.startswith(f.spelling) for own in usual)]
        column = f"{file.names[at]!r} of {file.label}"
        if not in_doubt or (len(left) == 1 and not (left[0].side in example and _is_odd(file, at))):
            file.formats[at] = form = left[0] if example else file.cell_format
            if not in_doubt and form.spelling in ("", "."):  # Only a sign or digit may be unusual.
                example = "" if form.spelling == "" else _respelt(file, at)
            if example:
                value = str(form.value(example, kinds[at])).removesuffix(" 00:00:00")
                say(f"in {column}, reading {example!r} as {value}, and the rest alike.")
        elif kinds[at] != "category":
            raise ValueError(
                f"Column {column} has {example!r}, which can be read in two ways. Pass "
                f"{' or '.join(each.option for each in forms)}. If it holds categories, list it in "
                "--model.categorical_features."
            )


def _usual_spellings(file: TableFile) -> list[str]:
    """Those of training, if it had this delimiter, and a point unless commas are likely."""
    style = (file.record or {}).get("style", {})
    trained = style.get("spellings", [])
    usual = list(trained) if style.get("delimiter") == file.delimiter else []
    suggests_commas = file.delimiter == ";" or any(each[0] == "," for each in trained)
    return usual if suggests_commas else [*usual, "."]


def _respelt(file: TableFile, at: int) -> str:
    form = file.formats[at]
    numbers = (text for text in file.cells[at] if form.look(text) == "number")
    return next((text for text in numbers if form.value(text) not in (None, text)), "")


def _fitting(file: TableFile, at: int, candidates: list[CellFormat], kind: str) -> _Fitting:
    form, sides = file.cell_format, dict[str, CellFormat]()
    look = "datetime" if kind == "datetime" else "number"  # Stray words are errors later.
    texts = [text for text in file.cells[at] if not text.lstrip("+-").isdigit()]
    texts = [text for text in texts if look == "number" or not form.value(text, kind)]
    texts = [text for text in texts if form.look(text) == look]
    for form in candidates:
        if form.side not in sides and all(form.value(text, kind) for text in texts):
            sides[form.side] = form
    if not (forms := list(sides.values())):  # The one that fits most leaves the odd cell an error.
        forms = [max(candidates, key=lambda f: sum(bool(f.value(t, kind)) for t in texts[:1000]))]
        return _Fitting(forms, next((t for t in texts if forms[0].value(t, kind)), ""), False)
    for text in texts * (len(forms) > 1):
        if len({form.value(text, kind) for form in forms}) > 1:
            return _Fitting(forms, text, True)
    # 1,2 may list two choices. Between semicolons, only pairs that all rise are suspect.
    pairs = [*map(_LIST.fullmatch, file.cells[at])] if forms[0].spelling == "," else [None]
    rise = (p and (file.delimiter != ";" or int(p[1]) < float(p[2] or "inf")) for p in pairs)
    return _Fitting(forms, "".join(texts[:1]), file.record is None and all(rise))


def _is_odd(file: TableFile, at: int) -> bool:
    """Decimals are written as 870.000 and 1.250, or as 870 and 1.25, but not as 870 and 1.250."""
    forms = r"[-+]?[1-9]\d*", r"[-+]?\d+[.,]\d\d0"
    return all(any(re.fullmatch(each, text) for text in file.cells[at]) for each in forms)
