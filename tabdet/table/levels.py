"""The levels that a model keeps of a category column, and finding values among them.

A level is a canonical text. In a column of many levels, a rare one is likely to be a name, an
identifier or a sentence, so only its hash is kept.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from tabdet.parallel import workers
from tabdet.table.cells import FEW_LEVELS, as_number
from tabdet.table.digests import MARK, Digest

MAX_LEVELS = 1_000_000
_CHARACTERS_OF_A_SENTENCE = 40
_ROWS_TO_NAME = 5
_ROWS_OF_A_COMMON_LEVEL = 10


def count(texts: Sequence[str], codes: np.ndarray) -> Counter[str]:
    """The rows of each text over all workers, from the result of `Column.factorize`."""
    own = dict(zip(texts, np.bincount(codes, minlength=len(texts)).tolist(), strict=True))
    counts = Counter[str]()
    for share in workers.gather(own):
        counts.update(share)
    return counts


def is_open(counts: Counter[str]) -> bool:
    """Whether a tenth of the filled cells have rare values, so that new rows bring new ones."""
    n_rare = sum(n for n in counts.values() if n < _ROWS_OF_A_COMMON_LEVEL)
    return len(counts) > FEW_LEVELS and 10 * n_rare >= counts.total() - counts[""]


def keep(counts: Counter[str], label: str) -> tuple[str, ...]:
    """The levels, in the order of their texts' code points."""
    if len(counts) <= FEW_LEVELS:
        lone = [t for t, n in counts.items() if n == 1 and len(t) >= _CHARACTERS_OF_A_SENTENCE]
        return _with_hashes(sorted(counts), lone)
    n_with = Counter(counts.values())
    # By Good and Turing's estimate, a value seen once comes back 2 * n2 / n1 times in as many rows.
    singles_return = 40 * n_with[2] >= n_with[1] or not is_open(counts)
    fewest = 1 if singles_return and len(counts) <= MAX_LEVELS else 2
    texts = sorted(text for text, n in counts.items() if n >= fewest)
    if len(texts) > MAX_LEVELS:
        raise ValueError(
            f"Found {len(texts):,} categories that recur in {label}, and at most "
            f"{MAX_LEVELS:,} are supported. If it holds identifiers, drop it."
        )
    return _with_hashes(texts, [text for text in texts if counts[text] < _ROWS_TO_NAME])


def _with_hashes(texts: list[str], rare: list[str]) -> tuple[str, ...]:
    # A fraction names nobody, and an exported model could not spell it to hash it.
    rare = [text for text in rare if text.lstrip("-").isdigit() or as_number(text) != text]
    hashed = dict(zip(rare, _hashed(rare), strict=True))
    return tuple(hashed.get(text, text) for text in texts)


def is_named(level: str) -> bool:
    return not level.startswith(MARK)


def named(levels: Sequence[str]) -> list[str]:
    return list(filter(is_named, levels))


def places_of(levels: Sequence[str]) -> dict[str, int]:
    return {level: at for at, level in enumerate(levels)}


def find(texts: Sequence[str], places: Mapping[str, int], has_hashes: bool = True) -> np.ndarray:
    """The float64 index of each text, NaN if it is no level. `places` is from `places_of`."""
    index = np.array([places.get(text, np.nan) for text in texts], float)
    if has_hashes and len(places) and len(absent := np.flatnonzero(np.isnan(index))):
        index[absent] = [
            places.get(each, np.nan) for each in _hashed([texts[i] for i in absent.tolist()])
        ]
    return index


def _hashed(texts: Sequence[str]) -> list[str]:
    return [each.level for each in Digest.of(texts)]
