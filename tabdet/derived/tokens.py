"""Text as sets of hashed words and character n-grams.

Hashes are sums of products modulo a prime, in int64, so that any runtime can repeat them. Saved
models depend on every constant here.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch

from tabdet.derived.characters import ALONE, IGNORED, N_LISTED, SPACE, folded
from tabdet.exact.compiler import formula, kernel, routine
from tabdet.exact.primitives import Values
from tabdet.parallel import threads
from tabdet.table.schema import Texts

MOST_CHARACTERS = 4000  # of a cell; the rest is not read
N_SLOTS = 2**18
PRIME = 2**31 - 1
_A, _B, _C, _D = 1_103_515_245, 1_664_525_011, 690_695_077, 1_812_433_253
WORD_BASE = _A  # A word's hash is a polynomial in this, modulo PRIME.
_CHARACTERS_PER_CHUNK = 2**19
_CPU = torch.device("cpu")


class Bags(NamedTuple):
    """For each distinct text, and for a last one that is empty: its tokens, once each."""

    starts: np.ndarray  # (texts + 2,) int64
    slots: np.ndarray  # int32, below N_SLOTS


class Tokens(NamedTuple):
    words: Bags  # single words, and pairs of neighbours
    grams: Bags  # runs of three and of four characters
    lengths: np.ndarray  # (texts + 1,): characters that were read
    text_of_row: np.ndarray  # (rows,): a missing or empty value has the last text

    @property
    def is_missing(self) -> np.ndarray:
        return self.text_of_row == len(self.lengths) - 1


def tokenize(texts: Texts) -> Tokens:
    cells = [*(text[:MOST_CHARACTERS] for text in texts.distinct), ""]
    sizes, table = np.fromiter(map(len, cells), np.int64, len(cells)), folded()
    # The padding counts too, so that a chunk of short texts is no larger than any other.
    cuts = np.flatnonzero(np.diff((sizes + 2).cumsum() // _CHARACTERS_PER_CHUNK)) + 1
    counts = np.zeros((3, len(cells) + 1), np.int64)  # of words, n-grams and characters

    def run(span: tuple[int, int]) -> list[np.ndarray]:
        own = slice(*span)
        codes = np.frombuffer("".join(cells[own]).encode("utf-32-le", "surrogatepass"), "<u4")
        slots = np.empty((2, 2 * len(codes) + 1), np.int32)
        scratch = np.empty(MOST_CHARACTERS + 2, np.int64), np.zeros((2, N_SLOTS), np.int32)
        _tokenize_kernel(codes, sizes[own], table, *scratch, slots, counts, span[0] + 1)
        return [slots[kind, : counts[kind, 1:][own].sum()].copy() for kind in range(2)]

    chunks = threads.each(run, list(zip([0, *cuts], [*cuts, len(cells)], strict=True)), _CPU)
    words, grams = (
        Bags(counts[kind].cumsum(), np.concatenate([own[kind] for own in chunks]))
        for kind in range(2)
    )
    text_of_row = np.where(sizes[texts.codes] > 0, texts.codes, len(cells) - 1)
    return Tokens(words, grams, counts[2, 1:], text_of_row)


@formula
def ends_word(code: Values, following: Values) -> Values:
    return (following == SPACE) | ((code | following) & ALONE != 0)


@formula
def pair_hash(first: Values, second: Values) -> Values:
    return first * _B + second * _C


@formula
def trigram_hash(first: Values, second: Values, third: Values) -> Values:
    return first * _A + second * _B + third * _C


@formula
def fourgram_hash(trigram: Values, fourth: Values) -> Values:
    return trigram + fourth * _D


@kernel
def _tokenize_kernel(
    codes: np.ndarray,
    sizes: np.ndarray,
    table: np.ndarray,
    line: np.ndarray,
    last_seen: np.ndarray,
    slots: np.ndarray,
    counts: np.ndarray,
    first_text: int,
) -> None:
    start = n_words = n_grams = 0
    for at in range(len(sizes)):
        text, length = first_text + at, _fold(codes[start : start + sizes[at]], table, line)
        start += sizes[at]
        counts[0, text] = _words(line[:length], text, last_seen[0], slots[0, n_words:])
        counts[1, text] = _grams(line[:length], text, last_seen[1], slots[1, n_grams:])
        counts[2, text] = max(0, length - 2)
        n_words += counts[0, text]
        n_grams += counts[1, text]


@routine
def _fold(codes: np.ndarray, table: np.ndarray, line: np.ndarray) -> int:
    """Fill `line` with folded characters, between single spaces. Returns its length."""
    line[0], length = SPACE, 1
    for i in range(len(codes) + 1):
        code = np.int64(codes[i]) if i < len(codes) else np.int64(SPACE)
        code = np.int64(table[code]) if code < N_LISTED else code | ALONE
        if code != IGNORED and (code != SPACE or line[length - 1] != SPACE):
            line[length] = code
            length += 1
    return length


@routine
def _words(line: np.ndarray, text: int, last_seen: np.ndarray, out: np.ndarray) -> int:
    count, word, previous = 0, 0, -1
    for i in range(1, len(line) - 1):
        if line[i] == SPACE:
            continue
        word = (word + line[i]) * WORD_BASE % PRIME
        if ends_word(line[i], line[i + 1]):
            count = _add(word, text, last_seen, out, count)
            if previous >= 0:
                count = _add(pair_hash(previous, word), text, last_seen, out, count)
            previous, word = word, 0
    return count


@routine
def _grams(line: np.ndarray, text: int, last_seen: np.ndarray, out: np.ndarray) -> int:
    count = 0
    for i in range(len(line) - 2):
        three = trigram_hash(line[i], line[i + 1], line[i + 2])
        count = _add(three, text, last_seen, out, count)
        if i + 3 < len(line):
            count = _add(fourgram_hash(three, line[i + 3]), text, last_seen, out, count)
    return count


@routine
def _add(total: int, text: int, last_seen: np.ndarray, out: np.ndarray, count: int) -> int:
    slot = np.uint64(total) % np.uint64(PRIME) % np.uint64(N_SLOTS)
    is_new = last_seen[slot] != text
    last_seen[slot], out[count] = text, slot
    return count + is_new
