"""From a category's value to the index of its level, in a graph. The rest become NaN."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tabdet.export import characters
from tabdet.export.control import by_row, in_chunks
from tabdet.export.indexing import counting_to, looked_up, size_of
from tabdet.export.tracing import STRING, cast
from tabdet.table import digests
from tabdet.table.cells import as_number, object_array
from tabdet.table.digests import Digest
from tabdet.table.levels import is_named, named

# Patterns take time by the square of the length, and space by the number of characters.
_MOST_CHARACTERS, _MOST_BITS = 100, 11
_ROWS_PER_CHUNK = 1024


def of_strings(texts: Tensor, levels: Sequence[str]) -> Tensor:
    places = _named_places(levels)
    index = looked_up(texts, object_array(named(levels)), places, torch.nan)
    if hashed := _hashed(levels):
        is_new = index != index
        index[is_new] = _by_hash(texts[is_new], hashed)
    return index


def are_numbers(levels: Sequence[str]) -> bool:
    """Whether `of_numbers` can tell these levels apart."""
    are_named = all(as_number(own) == own == as_number(repr(float(own))) for own in named(levels))
    return are_named and all(own.is_whole for own in _hashed(levels).values())


def of_numbers(numbers: Tensor, levels: Sequence[str]) -> Tensor:
    places = _named_places(levels)
    index = looked_up(numbers + 0.0, np.array(list(map(float, named(levels)))), places, torch.nan)
    if hashed := _hashed(levels):
        is_new = (index != index) & (numbers == numbers.round()) & (numbers.abs() < 2.0**63)
        index[is_new] = _by_hash(cast(numbers[is_new].long(), STRING), hashed)
    return index


def _named_places(levels: Sequence[str]) -> Tensor:
    return torch.tensor([at for at, level in enumerate(levels) if is_named(level)]).double()


def _hashed(levels: Sequence[str]) -> dict[int, Digest]:
    return {at: Digest.from_level(own) for at, own in enumerate(levels) if not is_named(own)}


def _by_hash(texts: Any, hashed: dict[int, Digest]) -> Tensor:
    hashes, lengths, n_bits, _ = np.array(list(hashed.values())).T
    length, bits = max(1, int(lengths.max())), max(1, int(n_bits.max()))

    def find(found: Tensor) -> Tensor:
        return looked_up(found, hashes, torch.tensor(list(hashed)).double(), torch.nan)

    def of_short_texts(chunk: Tensor) -> Tensor:
        symbols, is_read = characters.symbols_by_patterns(chunk, length, bits)
        terms = digests.term(symbols, torch.arange(length)) * (symbols > 0)
        return torch.where(is_read, find(_wrapping_sum(terms)), torch.nan)

    def hash_of(text: Tensor) -> Tensor:
        codes = characters.code_points(text)
        return _wrapping_sum(digests.term(codes + 1, counting_to(size_of(codes))))

    if length <= _MOST_CHARACTERS and bits <= _MOST_BITS:
        return in_chunks(of_short_texts, texts, _ROWS_PER_CHUNK)
    return find(by_row(hash_of, texts))


def _wrapping_sum(terms: Tensor) -> Tensor:
    """By halves, as a runtime's own sum may saturate, or add in floats."""
    return ((terms >> 32).sum(-1) << 32) + (terms & (2**32 - 1)).sum(-1)
