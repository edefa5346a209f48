"""What a column of text holds, and which spellings fit all of it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Sequence

from tabdet.cli.cell_format import FLAGS, MONTH, CellFormat

_DAY = r"\d\d?(st|nd|rd|th)?"
_LOOKS = {
    "flag": "|".join(FLAGS),
    "datetime": r"(\d\d?([-/])\d\d?\2(\d\d){1,2}|\d\d?\.\d\d?\.\d{4}|\d\d\.\d\d\.\d\d"
    rf"|\d{{4}}[-/.]\d\d?[-/.]\d\d?|(\d{{4}}|{_DAY})[-./ ]*{MONTH}[-./ ,]*\d{{2,4}}"
    rf"|{MONTH}\.?[- ]{_DAY},?[- ]\d{{2,4}})(,?[T ]\d.*)?",
    "number": r"[-+\u2212($€£¥\s]*[.,]?\d[\d.,'\u2019\uff0e\s]*(e[-+\u2212]?\d+)?[%$€£¥)]?",
    "duration": r"([01]?\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d+)?)?(\s?[AP]M)?",
}
_PATTERNS = {kind: re.compile(look, re.IGNORECASE) for kind, look in _LOOKS.items()}
# What some cell in a column of numbers may be, as patterns for a line.
_TRAITS = {
    "whole": r"\n-?[1-9]\d*\n",
    "padded": r"\n-?\d+[.,]\d\d0\n",
    "code": r"\n(0\d\d|9\d{15}|\d{17})",
    "not digits": r"\n\d*+.",
    "no list": r"\n(?![1-9]\d*+(,[1-9]\d*+)?\n).",
}


class Survey:
    """`forms` are those that fit every cell so far, and `form` is the one to read with."""

    def __init__(self, form: CellFormat) -> None:
        self.form, self.forms = form, list[CellFormat]()
        self.looks, self._traits = Counter[str](), set[str]()
        self.example = ""  # A cell that needs a spelling: if any is ambiguous, one of those.

    @property
    def holds_codes(self) -> bool:
        """Only digits, of which a float would drop leading zeros or the last ones."""
        return self._traits & {"code", "not digits"} == {"code"}

    def add(self, cells: Sequence[str]) -> None:
        present = [cell for cell in cells if cell not in self.form.missing]
        self.looks += looks([*self.forms, self.form][0], present)
        kind = kind_from(self.looks)
        if kind not in ("number", "datetime") or not present:
            return
        forms = self.forms or self.form.candidates(kind)
        if kind == "number":
            lines = "\n".join(["", *present, ""])
            self._traits |= {name for name, trait in _TRAITS.items() if re.search(trait, lines)}
            pairs = re.findall(r"(\d+),(\d+)", lines * ("no list" not in self._traits))
            self._traits |= {"falling" for a, b in pairs if int(a) >= int(b)}
            if len(sides(self.forms)) == 1 and forms[0].plain(present):
                return
            texts = [text for text in dict.fromkeys(present) if not text.lstrip("+-").isdigit()]
        else:
            texts = [text for text in dict.fromkeys(present) if self.form.value(text, kind) is None]
        texts = list(filter(_PATTERNS[kind].fullmatch, texts))  # Stray words are errors later.
        fitting = [f for f in forms if f.plain(texts) or all(f.value(t, kind) for t in texts)]
        # If none fits, the one that fits most makes the error name the odd cell.
        self.forms = fitting or [
            max(forms, key=lambda f: sum(bool(f.value(text, kind)) for text in texts[:1000]))
        ]
        self.example = self.example or "".join(texts[:1])
        for text in texts * (len(sides(self.forms)) > 1 and "ambiguous" not in self._traits):
            if len({form.value(text, kind) for form in self.forms}) > 1:
                self.example, self._traits = text, self._traits | {"ambiguous"}
                break

    def is_in_doubt(self, delimiter: str | None) -> bool:
        """Without a delimiter, the column is known not to hold lists such as 1,2."""
        is_list = "," in self.example and "not digits" in self._traits
        is_list &= "no list" not in self._traits and bool(delimiter and self.forms[0].spelling)
        # Semicolons come with decimal commas, so there only pairs that all rise are suspect.
        is_list &= delimiter != ";" or "falling" not in self._traits
        return is_list or ("ambiguous" in self._traits and len(sides(self.forms)) > 1)

    def settled_by(self, others: Collection[str], usual: Collection[str]) -> CellFormat | None:
        """The form on the side of the file's other columns, or else the one that training met."""
        hinted = [each for each in self.forms if each.side in others]
        hinted = hinted or [each for each in self.forms if each.spelling in usual]
        if len(sides(hinted)) != 1:
            return None
        # Decimals are written as 870.000 and 1.250, or as 870 and 1.25, but not as 870 and 1.250.
        is_odd = {"whole", "padded"} <= self._traits and hinted[0].side in self.example
        return None if is_odd else hinted[0]


def sides(forms: Sequence[CellFormat]) -> set[str]:
    return {each.side for each in forms}


def looks(form: CellFormat, cells: Sequence[str]) -> Counter[str]:
    """How many of the cells that are not missing look like each kind, in any spelling."""
    present = [cell for cell in cells if cell not in form.missing]
    if form.plain(present):
        are_dates = any(  # such as 20240131
            all((day := form.value(t, "datetime")) and f"{day:{each}}" == t for t in present)
            for each in form.date_formats
        )
        return Counter({"datetime" if are_dates else "number": len(present)})
    found = Counter[str]()
    for text, count in Counter(present).items():
        kind = next((kind for kind, look in _PATTERNS.items() if look.fullmatch(text)), "category")
        is_told = form.date_formats and form.value(text, "datetime") and not form.plain([text])
        found["datetime" if is_told else kind] += count
    return found


def kind_from(looks: Counter[str]) -> str:
    """The kind that at least half of the cells look like. The others will be reported as errors."""
    if set(looks) == {"flag"}:
        return "flag"
    kinds = "number", "datetime", "duration"
    return next((kind for kind in kinds if 2 * looks[kind] >= looks.total()), "category")
