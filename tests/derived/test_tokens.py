import hashlib
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tabdet.derived import characters, tokens
from tabdet.table.schema import Texts

PRIME = 2**31 - 1


def bags_of(*texts):
    found = tokens.tokenize(Texts(list(texts), np.arange(len(texts))))
    return [
        [sorted(own.slots[own.starts[at] : own.starts[at + 1]]) for own in found[:2]]
        for at in range(len(texts))
    ]


def by_definition(text):
    table, line, words = characters.folded(), [32], [[]]
    for code in map(ord, text[:4000] + " "):
        code = int(table[code]) if code < 2**16 else code | characters.ALONE
        if code and not code == line[-1] == 32:
            line.append(code)
    for before, code in pairwise(line):
        words += [[]] * (code == 32 or bool((before | code) & characters.ALONE))
        words[-1] = words[-1] + [code] * (code != 32)
    a, b, c, d = tokens._A, tokens._B, tokens._C, tokens._D
    hashes = [sum(x * a ** (len(w) - i) for i, x in enumerate(w)) % PRIME for w in words if w]
    hashes += [first * b + second * c for first, second in pairwise(hashes)]
    runs = [line[at : at + n] for n in (3, 4) for at in range(len(line) - n + 1)]
    grams = [sum(x * k for x, k in zip(run, (a, b, c, d), strict=False)) for run in runs]
    return [sorted({each % PRIME % 2**18 for each in own}) for own in (hashes, grams)]


@given(st.lists(st.text("aAb é!,\t好👍\u0301\ud800") | st.text(), max_size=4))
def test_tokens_equal_their_definition(texts):
    assert bags_of(*texts) == list(map(by_definition, texts))


@pytest.mark.parametrize(
    ("text", "same"),
    [
        ("Crème Brûlée", "cre\u0300me  brulee."),
        ("ΟΔΟΣ", "οδός"),
        ("ПЛОХО", " плохо\n"),
        ("\uff21\uff22\uff23\u3000\uff11", "abc 1"),
        ("wasn\u2019t", "wasn't"),
        ("Action|Comedy", "action, comedy"),
    ],
)
def test_case_accents_width_and_spacing_do_not_count(text, same):
    first, second, other = bags_of(text, same, text + "x")
    assert first == second != other


def test_chunks_and_long_cells():
    texts = [f"word{at} " * (at % 900) for at in range(1000)]
    assert bags_of(*texts)[::111] == list(map(by_definition, texts[::111]))
    assert bags_of("ab " * 10**6 + "late") == bags_of("ab " * 1333 + "a")


def test_the_table_of_characters_never_changes():
    digest = hashlib.sha256(characters.folded().astype("<i4").tobytes()).hexdigest()
    assert digest[:16] == "8091bd244dc57fa2"
