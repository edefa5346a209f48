"""The code points of strings in a graph. ONNX has no operator for that, so here are two ways."""

from __future__ import annotations

from itertools import groupby

import torch
from torch import Tensor

from tabdet.export.tracing import STRING, blank, node

_WORD = 2**32 - 1
# By a character's bytes in UTF-8: the bits of each that count, and their place in the code point.
_MASKS = torch.tensor([[0] * 4, [127, 0, 0, 0], [31, 63, 0, 0], [15, 63, 63, 0], [7, 63, 63, 63]])
_PLACES = torch.tensor([[64 ** (n - 1 - at) if at < n else 0 for at in range(4)] for n in range(5)])


def matches(texts: Tensor, pattern: str) -> Tensor:
    return node("RegexFullMatch", texts, like=blank(torch.bool, *texts.shape), pattern=pattern)


def symbols_by_patterns(texts: Tensor, length: int, n_bits: int) -> tuple[Tensor, Tensor]:
    """With standard operators, for short texts in an early script.

    Returns (texts, length) code points plus 1, with 0 beyond a text's end; and whether each text
    lies within `length` and `n_bits`. A pattern tests one bit at a fixed position, and padding
    moves each character there in turn.
    """
    padding = [" " * (length - 1 - at) for at in range(length)]
    padded = node("StringConcat", padding, texts[:, None], like=blank(STRING, 0, length))
    codes, bits = range(2**n_bits - 1), []
    for bit in range(n_bits):
        wanted = _any_of([code for code in codes if (code + 1) >> bit & 1])
        bits.append(matches(padded, f"(?s).{{{length - 1}}}{wanted}.*").long() << bit)
    return sum(bits[1:], bits[0]), matches(texts, f"{_any_of(list(codes))}{{0,{length}}}")


def _any_of(codes: list[int]) -> str:
    def spelt(code: int) -> str:
        return f"\\x{code:02x}" if code < 256 else chr(code)

    runs = [
        [code for _, code in run] for _, run in groupby(enumerate(codes), lambda x: x[1] - x[0])
    ]
    return "[" + "".join(f"{spelt(run[0])}-{spelt(run[-1])}" for run in runs) + "]"


def code_points(text: Tensor) -> Tensor:
    """Of one text of any kind, by ONNX Runtime's own operators.

    One of these cuts it into characters, and another hashes each. MurmurHash3 loses nothing of up
    to four bytes, so running it backwards gives them.
    """
    settings = {"mark": 0, "mincharnum": 1, "pad_value": "", "separators": ("",)}
    characters = node("Tokenizer", text[None], like=blank(STRING, 1, 0), **settings)[0]
    a, b, c = (
        matches(characters, f"[\\x00-\\x{{{last}}}]").long() for last in ("7f", "7ff", "ffff")
    )
    n_bytes = 4 - a - b - c
    word = node("MurmurHash3", characters, like=blank(torch.int32, 0), positive=0).long() & _WORD
    word = _divided(word ^ (word >> 16), 0xC2B2AE35)
    word = _divided(word ^ (word >> 13) ^ (word >> 26), 0x85EBCA6B)
    word = word ^ (word >> 16) ^ n_bytes
    word = torch.where(n_bytes == 4, _rotated(_divided(word - 0xE6546B64, 5), 13), word)
    word = _divided(_rotated(_divided(word, 0x1B873593), 15), 0xCC9E2D51)
    shifted = word[:, None] // 256 ** torch.arange(4)
    return ((shifted & _MASKS[n_bytes]) * _PLACES[n_bytes]).sum(1)


def _divided(word: Tensor, factor: int) -> Tensor:
    """Modulo 2**32."""
    return (word * pow(factor, -1, 2**32)) & _WORD


def _rotated(word: Tensor, bits: int) -> Tensor:
    """To the right."""
    return (word >> bits) | ((word << (32 - bits)) & _WORD)
