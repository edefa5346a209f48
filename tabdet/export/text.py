"""The columns that are read from text, in a graph. Python reads them in kernels, character by
character. Here a text is one vector, and the hashes and summaries are the same formulas."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tabdet.derived import tokens
from tabdet.derived.characters import ALONE, IGNORED, N_LISTED, SPACE, folded
from tabdet.derived.text_components import TextComponents
from tabdet.derived.text_statistics import GRAMS, TextStatistics
from tabdet.derived.tokens import MOST_CHARACTERS, N_SLOTS, PRIME, WORD_BASE
from tabdet.export.characters import code_points
from tabdet.export.control import by_row
from tabdet.export.indexing import counting_to, looked_up, size_of
from tabdet.export.tracing import blank, node


def read(texts: Any, steps: Sequence[Any]) -> list[Tensor]:
    """What each of one column's steps reads, as (rows, width). An empty text is missing."""
    widths: list[int] = []

    def totals_of(text: Tensor) -> Tensor:
        line = _folded(code_points(text)[:MOST_CHARACTERS])
        words, grams = _distinct(_words(line)), _distinct(_grams(line))
        parts = []
        for step in steps:
            if isinstance(step, TextComponents):
                totals, size = _values(step, grams).sum(0), (size_of(line) - 2).clamp(min=0)
            else:
                slots = grams if step.bags == GRAMS else words
                values, size = _values(step, slots), size_of(slots)
                totals = torch.stack([values.sum(0), values.amax(0), values.amin(0)], 1).flatten()
            parts.append(torch.cat([totals, size.double()[None]]))
        widths.extend(map(len, parts))
        return torch.cat(parts)

    is_missing, columns = node("Equal", texts, "", like=blank(torch.bool, 0))[:, None], []
    for step, own in zip(steps, by_row(totals_of, texts).split(widths, 1), strict=True):
        totals = own[:, :-1]
        totals = totals.unflatten(1, (-1, 3)) if isinstance(step, TextStatistics) else totals
        columns.append(torch.where(is_missing, torch.nan, step.from_totals(totals, own[:, -1])))
    return columns


def _folded(codes: Tensor) -> Tensor:
    """Folded characters, between single spaces."""
    listed = torch.from_numpy(folded())[codes % N_LISTED].long()
    codes, space = torch.where(codes < N_LISTED, listed, codes | ALONE), torch.tensor([SPACE])
    line = torch.cat([space, codes[codes != IGNORED], space])
    return torch.cat([space, line[1:][(line[1:] != SPACE) | (line[:-1] != SPACE)]])


def _words(line: Tensor) -> Tensor:
    """A word's polynomial is the difference of two running sums, times a power of its base."""
    codes, following = line[1:-1], line[2:]
    at, is_letter = counting_to(size_of(codes)), codes != SPACE
    running = (codes * is_letter * _powers(-1)[at] % PRIME).cumsum(0)
    is_end = is_letter & tokens.ends_word(codes, following)
    ends = running[is_end]
    earlier = torch.cat([torch.tensor([0]), ends])[:-1]
    words = (ends - earlier) % PRIME * _powers(1)[at[is_end] + 1] % PRIME
    return torch.cat([words, tokens.pair_hash(words[:-1], words[1:])])


def _powers(sign: int) -> Tensor:
    return torch.tensor([pow(WORD_BASE, sign * n, PRIME) for n in range(MOST_CHARACTERS + 1)])


def _grams(line: Tensor) -> Tensor:
    threes = tokens.trigram_hash(line[:-2], line[1:-1], line[2:])
    return torch.cat([threes, tokens.fourgram_hash(threes[:-1], line[3:])])


def _distinct(hashes: Tensor) -> Tensor:
    return node("Unique", hashes % PRIME % N_SLOTS)


def _values(step: TextComponents | TextStatistics, slots: Tensor) -> Tensor:
    """(tokens + 1, any), with zeros for tokens outside the vocabulary, and in the last row."""
    vocabulary = step.vocabulary.numpy().astype(np.int64)
    zeros = torch.zeros(1, step.values.shape[1])
    places = looked_up(slots, vocabulary, torch.arange(len(vocabulary)), len(vocabulary))
    return torch.cat([torch.cat([step.values, zeros])[places].double(), zeros])
