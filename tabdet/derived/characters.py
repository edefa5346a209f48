"""What each character counts as in text, by Unicode 3.2, which every Python carries unchanged.

Saved models depend on this table, so it must never change.
"""

from __future__ import annotations

from functools import cache
from unicodedata import ucd_3_2_0 as unicode

import numpy as np

SPACE, IGNORED = 32, 0
ALONE = 1 << 21  # a flag for a character that is a word by itself
N_LISTED = 0x10000  # Any later character, such as an emoji, is itself and alone.

_WITH_CASE = range(0x2600)
_ACCENTS = range(0x300, 0x370)
_VARIANT_SELECTORS = range(0xFE00, 0xFE10)
_WITHOUT_SPACES = range(0x3040, 0xA000), range(0xF900, 0xFB00)  # kana and ideographs
_LIKE = {
    "\N{GREEK SMALL LETTER FINAL SIGMA}": "\N{GREEK SMALL LETTER SIGMA}",
    "\N{RIGHT SINGLE QUOTATION MARK}": "'",
    "\N{LATIN SMALL LETTER DOTLESS I}": "i",
}


@cache
def folded() -> np.ndarray:
    """(N_LISTED,) int32: each character without case, accent and width, or SPACE or IGNORED."""
    by_name = {unicode.name(chr(code), ""): chr(code) for code in _WITH_CASE}
    small = {
        letter: by_name.get(name.replace("CAPITAL", "SMALL"), letter)
        for name, letter in by_name.items()
        if "CAPITAL" in name
    }
    return np.array([_fold(chr(code), small) for code in range(N_LISTED)], np.int32)


def _fold(character: str, small: dict[str, str]) -> int:
    if unicode.decomposition(character):
        parts = [each for each in unicode.normalize("NFKD", character) if ord(each) not in _ACCENTS]
        character = parts[0] if len(parts) == 1 else character
    character = small.get(character, character)
    character = _LIKE.get(character, character)
    code, category = ord(character), unicode.category(character)
    if code in _ACCENTS or code in _VARIANT_SELECTORS or category == "Cf" or character == "'":
        return IGNORED
    is_mark = (category[0] == "P" and character not in "!?%#@") or character == "|"
    if category[0] == "Z" or category == "Cc" or is_mark:
        return SPACE
    is_alone = category[0] in "PS" or any(code in block for block in _WITHOUT_SPACES)
    return code | ALONE * is_alone
