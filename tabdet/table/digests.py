"""What a model keeps of a rare level in place of its text.

The hash is a sum over characters, so that an exported model can compute it too. Saved models depend
on it, so it must never change.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tabdet.exact.compiler import formula, kernel
from tabdet.exact.primitives import Values
from tabdet.exact.rng import mix

MARK = "\udfff"  # Half of a surrogate pair, with which no real text starts.
_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,14}")


class Digest(NamedTuple):
    hash: int
    # The rest tells an export what it must be able to read.
    length: int
    n_bits: int  # of the greatest symbol, which is a code point plus 1
    is_whole: int = 0  # whether the text is that of an integer which a double holds exactly

    @classmethod
    def of(cls, texts: Sequence[str]) -> list[Digest]:
        codes = np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), "<u4")
        found = np.zeros((4, len(texts)), np.int64)
        found[1], found[3] = list(map(len, texts)), [bool(_WHOLE.fullmatch(t)) for t in texts]
        _digest_kernel(codes, found[1], found[0].view(np.uint64), found[2])
        return list(map(cls._make, found.T.tolist()))

    @classmethod
    def from_level(cls, level: str) -> Digest:
        return cls(*(int(part, 16) for part in level.removeprefix(MARK).split()))

    @property
    def level(self) -> str:
        return f"{MARK}{self.hash:x} {self.length:x} {self.n_bits:x}" + " 1" * self.is_whole


@formula
def term(symbol: Values, position: Values) -> Values:
    """A text's hash is the sum of these, modulo 2**64."""
    return mix((position << 21) + symbol)


@kernel
def _digest_kernel(
    codes: np.ndarray, lengths: np.ndarray, hashes: np.ndarray, n_bits: np.ndarray
) -> None:
    start = 0
    for text in range(len(lengths)):
        for position in range(lengths[text]):
            symbol = np.int64(codes[start + position]) + 1
            hashes[text] += np.uint64(term(symbol, position))
            while symbol >> n_bits[text]:
                n_bits[text] += 1
        start += lengths[text]
